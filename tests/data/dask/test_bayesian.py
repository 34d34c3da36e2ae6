"""`BayesianWLRA` and `WLRAImputer` on Dask arrays, against the same data in memory."""

import pickle

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from skwlra import MissingWeightsWarning, WLRAImputer
from skwlra._data.opening import open_source
from skwlra._data.order_statistics import heaviest_after
from tests.data.dask.arrays import counting, lazy
from tests.helpers import FITTED_ARRAYS, assert_close, bayesian, planted, wlra

X, W = planted((120, 10), noise=0.5)
# Steep weights, a column without entries, and a whole chunk without any.
W = W * np.exp(3 * np.random.default_rng(0).normal(size=W.shape))
X[:, 4] = X[40:80] = np.nan
CHUNKS = (40, 6)


def assert_same_model(model, expected):
    assert (model.n_active_components_, model.n_iter_) == (
        expected.n_active_components_,
        expected.n_iter_,
    )
    for name in (*FITTED_ARRAYS, "noise_variance_", "explained_variance_ratio_", "elbo_"):
        assert_close(np.asarray(getattr(model, name)), getattr(expected, name), 1e-6)


@pytest.mark.parametrize(
    ("center", "kind", "weighted"),
    [("columns", "dense", True), ("both", "csr", False), (None, "dense", False)],
)
def test_the_fit_and_its_answers_are_those_in_memory(center, kind, weighted):
    array, weights = lazy(X, CHUNKS, kind), W if weighted else None
    model = bayesian(center=center, tol=1e-3).fit(array, weights=weights)
    expected = bayesian(center=center, tol=1e-3).fit(X, weights=weights)
    assert_same_model(model, expected)
    assert isinstance(model.embedding_, da.Array)

    def answers(model, data):
        yield model.transform(data, weights=weights)
        yield model.score(data, weights=weights)
        yield from model.reconstruct(data, weights=weights, return_std=True)
        yield from model.predict_entries([0, 50, 119, 0], [1, 2, 4, 9], return_std=True)

    for answer, in_memory in zip(answers(model, array), answers(expected, X), strict=True):
        assert_close(np.asarray(answer), in_memory, 1e-6)


@pytest.mark.thorough
def test_on_a_cluster(client):
    model = bayesian(3, tol=1e-2).fit(lazy(X, (40, -1)), weights=lazy(W, (60, -1)))
    assert_same_model(model, bayesian(3, tol=1e-2).fit(X, weights=W))


def test_noise_gives_a_model_without_components():
    noise = np.random.default_rng(0).normal(size=(60, 5))
    model = bayesian().fit(lazy(noise, (30, -1)))
    assert model.n_active_components_ == 0
    expected = bayesian().fit(noise).predict_entries(3, 1, return_std=True)
    assert_close(model.predict_entries(3, 1, return_std=True), expected, 1e-9)


def test_new_rows_stay_unread_and_a_pickle_holds_nothing_lazy():
    reads, model = [], bayesian(tol=1e-2).fit(lazy(X, (60, -1)))
    values = model.reconstruct(counting(X, (60, -1), reads))
    assert reads == []
    stored = pickle.dumps(model)
    assert b"dask" not in stored
    assert_close(pickle.loads(stored).reconstruct(X), values.compute(), 1e-12)
    with pytest.raises(ValueError, match="need the training rows"):
        pickle.loads(stored).predict_entries(0, 0, return_std=True)
    model.embedding_, model.row_offsets_ = da.compute(model.embedding_, model.row_offsets_)
    stored = pickle.dumps(model)
    assert b"dask" not in stored
    assert pickle.loads(stored).predict_entries(0, 0) == model.predict_entries(0, 0)
    with pytest.raises(ValueError, match="needs the training rows' covariances"):
        pickle.loads(stored).predict_entries(0, 0, return_std=True)
    with pytest.raises(ValueError, match="rows is a Dask collection, which is not served with ret"):
        model.predict_entries(da.arange(3), 0, return_std=True)


@pytest.mark.parametrize("estimator", [bayesian(tol=1e-3), wlra(max_iter=25, tol=1e-3)])
def test_the_imputer_fills_lazily(estimator):
    marked = np.nan_to_num(X, nan=-999)
    options = {"missing_values": -999, "add_indicator": True, "max_value": 3}
    imputer = WLRAImputer(estimator, **options, random_state=0)
    expected = imputer.fit_transform(marked)
    filled = imputer.fit_transform(lazy(marked, CHUNKS))
    assert (type(filled), filled.shape) == (da.Array, expected.shape)
    assert_close(filled.compute(), expected, 1e-6)


def test_a_tall_part_is_swept_in_pieces(monkeypatch):
    whole = bayesian(3, tol=1e-2).fit(X)
    monkeypatch.setattr("skwlra._models.bayes.pieces._LEAST_ROWS", 1)
    assert_same_model(bayesian(3, tol=1e-2).fit(lazy(X, -1)), whole)


def test_error_bars_for_a_huge_array_take_no_memory_until_computed():
    model, huge = bayesian(tol=1e-2).fit(X), da.zeros((10**10, 10), chunks=(10**9, -1))
    assert model.reconstruct(huge, return_std=True, new_weights=np.inf)[1].shape == huge.shape


def test_the_lazy_imputer_warns_at_once_and_sends_no_training_rows():
    tall, weights = planted((3000, 10))
    imputer = WLRAImputer(bayesian(tol=1e-2)).fit(tall, weights=weights)
    with pytest.warns(MissingWeightsWarning):
        filled, expected = imputer.transform(lazy(X, CHUNKS)), imputer.transform(X)
    assert len(pickle.dumps(filled)) < len(pickle.dumps(imputer)) / 4
    assert_close(filled.compute(), expected, 1e-9)
    with pytest.raises(ValueError, match="does not take a Dask array"):
        WLRAImputer(wlra(solver="entrywise")).fit(lazy(X, CHUNKS))


@settings(max_examples=6)
@given(st.integers(0, 99), st.sampled_from([np.float32, np.float64]))
def test_order_statistics_are_exact(seed, dtype):
    rng = np.random.default_rng(seed)
    weights = np.exp(8 * rng.normal(size=(20, 3)).round(seed % 3)).astype(dtype)
    skipped, ones = rng.integers(20, size=(2, 3)), lazy(np.ones_like(weights), (7, -1))
    with open_source(ones, weights, None, usual_weight=None, estimator=None) as source:
        falling = -np.sort(-weights, axis=0) / source.weight_unit
        found, overall = (heaviest_after(source, each) for each in (skipped, skipped[:, :1]))
    assert_array_equal(found, np.take_along_axis(falling, skipped, axis=0))
    assert_array_equal(overall, -np.sort(-falling.ravel())[skipped[:, :1]])
