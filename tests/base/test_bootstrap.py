"""`bootstrap`, on the models with orthonormal components."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import orthogonal_procrustes
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from skwlra import (
    BayesianWLRA,
    ImplicitWLRA,
    RiemannianWLRA,
    RiemannianWLRACV,
    WeightedNMF,
    WeightsFromColumns,
)
from skwlra._base.aligned_axes import Axes, aligned
from skwlra._selection.resampling import Bootstrap, Resampling

rng = np.random.default_rng(0)
# The two components are equally strong, so every refit finds another rotation of them.
SCORES = rng.normal(0, 3, (150, 2))
X = rng.normal(SCORES @ np.linalg.qr(rng.normal(size=(10, 2))).Q.T, 0.2)
W = rng.uniform(0.5, 2, X.shape)
BOTH = pytest.mark.parametrize("model", [RiemannianWLRA(2), BayesianWLRA(2)], ids=repr)


def seeded(model):
    return clone(model).set_params(random_state=0)


@BOTH
def test_the_spread_is_that_of_a_regression_on_the_scores(model):
    model = seeded(model).fit(X)
    outside = 1 - np.sum(model.components_**2, axis=0)
    expected = 0.2 * np.sqrt(outside) / model.singular_values_[:, None]
    ratios = model.bootstrap(X, n_resamples=40).components.std(axis=0) / expected
    assert ratios.mean() == pytest.approx(1, abs=0.1)


@given(st.integers(0, 2**31), st.integers(1, 4), st.integers(0, 3))
def test_alignment_is_scipys_procrustes(seed, rank, spare):
    rng = np.random.default_rng(seed)
    found, known = np.linalg.qr(rng.normal(size=(2, rank + spare, rank))).Q
    result = aligned(Axes(found.T, np.ones(rank)), Axes(known.T, np.ones(rank)), rng)
    assert_allclose(result.T, found @ orthogonal_procrustes(found, known)[0], atol=1e-8)


@given(st.integers(0, 2**31), st.integers(1, 40), st.integers(1, 10))
def test_blocks_are_consecutive_rows(seed, n_rows, block):
    rows = Resampling(1, block, None, None).rows(n_rows, np.random.default_rng(seed))
    assert len(rows) == n_rows
    assert 0 <= rows.min() <= rows.max() < n_rows
    assert np.all(((np.diff(rows) - 1) % n_rows == 0)[np.arange(1, n_rows) % block > 0])


def test_an_interval_holds_its_share_of_further_draws():
    draws = np.random.default_rng(0).random((25, 1, 4000))
    low, high = Bootstrap(draws, np.ones((25, 1))).interval(0.9)
    assert np.mean(high - low) == pytest.approx(0.9, abs=0.005)


@pytest.mark.parametrize(
    "model",
    [
        RiemannianWLRA(2, penalty="nuclear", scale="std", whiten=True),
        RiemannianWLRA(0.9, loss="huber"),
        RiemannianWLRA(2, center="both"),
        RiemannianWLRACV([1, 2]),
        BayesianWLRA(2, loss="student"),
    ],
    ids=repr,
)
def test_resamples_are_near_the_model_whatever_the_threads(model):
    model = seeded(model).fit(X, weights=W)
    result = model.bootstrap(pd.DataFrame(X), weights=W, n_resamples=3, block=5)
    assert np.abs(result.components - model.components_).max() < 0.1
    assert_array_equal(result.found_share, 1)
    again = model.set_params(n_jobs=2).bootstrap(X, weights=W, n_resamples=3, block=5)
    assert_array_equal(again.components, result.components)


def test_sparse_counts_are_resampled_with_their_zeros():
    counts = np.random.default_rng(0).poisson(np.exp(X / 2)).astype(float)
    model = RiemannianWLRA(2, loss="poisson", random_state=0).fit(counts)
    dense, sparse = (model.bootstrap(form(counts), n_resamples=2) for form in (np.array, csr_array))
    assert_allclose(sparse.components, dense.components, atol=1e-3)
    assert_array_equal(dense.found_share, 1)


def test_limits_and_features_go_with_their_rows():
    censored, below = np.maximum(X, -0.5), X < -0.5
    given = {"below": below, "row_features": pd.DataFrame(SCORES), "column_features": X[:2].T}
    model = BayesianWLRA(2, random_state=0).fit(censored, **given)
    result = model.bootstrap(censored, n_resamples=3, **given)
    assert np.abs(result.components - model.components_).max() < 0.05


@pytest.mark.parametrize(
    "model", [BayesianWLRA(3), RiemannianWLRA(3, penalty="nuclear", lam=6.0)], ids=repr
)
def test_what_the_data_leaves_open_has_a_wide_interval(model):
    holed = np.column_stack([X, np.full(len(X), np.nan)])
    result = seeded(model).fit(holed).bootstrap(holed, n_resamples=19)
    widths = -np.subtract(*result.interval())
    assert widths[:2, :-1].max() < 0.05
    assert min(widths[:, -1].min(), widths[2].min()) > 0.3
    assert_array_equal(result.found_share, [1, 1, 0])


def test_the_wrapper_passes_its_weights_on():
    model, both = RiemannianWLRA(2, random_state=0), np.hstack([X, W])
    found = WeightsFromColumns(model).fit(both).bootstrap(both, n_resamples=2)
    expected = model.fit(X, weights=W).bootstrap(X, weights=W, n_resamples=2)
    assert_allclose(found.components, expected.components, atol=1e-9)
    assert not hasattr(WeightsFromColumns(ImplicitWLRA()), "bootstrap")


@BOTH
def test_refits_that_stop_early_get_one_warning(model):
    model = seeded(model).fit(X, weights=W).set_params(max_iter=1, tol=0)
    with pytest.warns(ConvergenceWarning, match="3 of the 3 refits") as caught:
        model.bootstrap(X, weights=W, n_resamples=3)
    assert len(caught) == 1


@pytest.mark.parametrize("model", [RiemannianWLRA(), BayesianWLRA(), WeightedNMF()], ids=repr)
def test_bad_input_is_named(model):
    with pytest.raises(NotFittedError):
        model.bootstrap(X)
    model = seeded(model).fit(np.abs(X), weights=W)
    for data, options, message in [
        (X, {"block": 0}, "block must be an integer"),
        (X, {"block": 38}, "block must be at most 37"),
        (X, {"n_resamples": 10**6}, "at most 10000"),
        (X, {"weights": None}, "was fitted with weights"),
        (X[:1], {"weights": W[:1]}, "needs at least"),
        (X * np.nan, {}, "no observed entry"),
        (da.from_array(X), {}, "in bootstrap"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.bootstrap(data, **{"weights": W} | options)
    with pytest.raises(TypeError, match="takes no blocks"):
        model.bootstrap(X, weights=W, blocks=3)


def test_too_few_resamples_for_the_level_get_a_warning():
    X = np.random.default_rng(0).normal(size=(30, 4))
    resamples = RiemannianWLRA(1, random_state=0).fit(X).bootstrap(X, n_resamples=3)
    resamples.interval(0.5)
    with pytest.warns(UserWarning, match="needs 19 resamples, and there are 3"):
        resamples.interval(0.9)


def test_intervals_hold_the_loadings_of_columns_with_three_entries():
    held = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        V = rng.normal(size=(2, 40))
        X = rng.normal(rng.normal(size=(100, 2)) * [2, 1] @ V, 0.4)
        X[3:, :12] = np.nan
        model = RiemannianWLRA(2, lam=0.01, random_state=0).fit(X)
        low, high = model.bootstrap(X, n_resamples=19).interval(0.9)
        truth = model.components_[:, 12:] @ np.linalg.pinv(V[:, 12:]) @ V
        held.append(((low < truth) & (truth < high))[:, :12])
    assert np.mean(held) > 0.78  # four standard errors below 0.9
