import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import config_context
from sklearn.datasets import load_diabetes
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skwlra import BayesianWLRA, MissingWeightsWarning, RiemannianWLRACV, WLRAImputer
from tests.helpers import (
    assert_close,
    bayesian,
    each_dtype,
    fitted_matrix,
    planted,
    to_sparse,
    wlra,
)
from tests.inputs import BAD_INPUTS, DEGENERATE, FORMS
from verification.claims.laws import error_bars, ignorance, wild
from verification.claims.laws._survey import judge

X, W = planted()
HOLES = np.isnan(X)


def imputer(estimator=None, **parameters):
    return WLRAImputer(estimator, **{"random_state": 0} | parameters)


@each_dtype
@pytest.mark.parametrize(
    "estimator",
    [None, bayesian(3, center="both"), wlra(scale="std"), RiemannianWLRACV([1, 2], lam=[0.01])],
    ids=repr,
)
def test_holes_get_the_models_values_and_the_rest_is_untouched(estimator, dtype):
    data = X.astype(dtype)
    data.flags.writeable = False
    fitted = imputer(estimator)
    filled = fitted.fit_transform(data, weights=W)
    assert filled.dtype == dtype
    assert_array_equal(filled[~HOLES], data[~HOLES])
    assert_close(filled[HOLES], fitted_matrix(fitted.estimator_)[HOLES], 1e-5)
    assert not hasattr(estimator, "components_")


def test_it_beats_neighbours_on_a_real_table_in_mixed_units():
    full = load_diabetes(scaled=False).data * np.geomspace(1e-4, 1e4, 10)
    X, std = np.where(np.random.default_rng(0).random(full.shape) < 0.15, np.nan, full), full.std(0)
    ours = imputer().fit(X[:300]).transform(X[300:]) / std
    neighbours = KNNImputer().fit(X[:300] / std).transform(X[300:] / std)
    errors = [np.linalg.norm(filled - full[300:] / std) for filled in (ours, neighbours)]
    assert errors[0] < 0.95 * errors[1]


def test_new_rows_do_not_affect_one_another():
    fitted, rows = imputer().fit(X[5:]), np.vstack([X[:5], np.full(12, np.nan)])
    filled = fitted.transform(rows)
    assert_allclose(np.vstack([fitted.transform(row[None]) for row in rows]), filled)
    assert_allclose(filled[-1], fitted.estimator_.mean_)


@pytest.mark.thorough
@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_the_input_does_not_matter(form):
    data, weights = FORMS[form]((10 * X).round(), W)
    expected = imputer().fit_transform((10 * X).round(), weights=W)
    assert_array_equal(imputer().fit_transform(data, weights=weights), expected)


@pytest.mark.sampled
@pytest.mark.parametrize("case", DEGENERATE)
@pytest.mark.parametrize("sample_posterior", [False, True])
def test_degenerate_data_is_filled(case, sample_posterior):
    data, _ = DEGENERATE[case](X.copy())
    filled = imputer(sample_posterior=sample_posterior).fit_transform(data)
    assert np.isfinite(filled).all()
    assert_array_equal(filled + 0 * data, data)


@each_dtype
@pytest.mark.parametrize("marker", [-999, 0, -99.9, np.inf, None, pd.NA])
def test_a_marker_is_a_hole(marker, dtype):
    data = X.astype(dtype)
    marked = data if marker is None or marker is pd.NA else np.where(HOLES, dtype(marker), data)
    filled = imputer(missing_values=marker).fit_transform(marked)
    assert_array_equal(filled, imputer().fit_transform(data))


@pytest.mark.parametrize(
    "marker", [-999.9, np.float32(-999.9), 99999999, 9.969209968386869e36], ids=repr
)
@pytest.mark.parametrize(
    "mixed",
    [
        lambda data: pd.DataFrame(data).astype({0: "float32", 1: "Float32"}),
        lambda data: pl.DataFrame(data).cast({"column_0": pl.Float32}),
    ],
    ids=["pandas", "polars"],
)
def test_a_marker_is_found_in_each_columns_own_precision(mixed, marker):
    marked = mixed(np.where(HOLES, float(str(marker)), X))
    filled = imputer(missing_values=marker).fit_transform(marked)
    assert_array_equal(filled, imputer().fit_transform(mixed(X)))


@pytest.mark.parametrize(
    ("marker", "value", "dtype", "is_hole"),
    [
        (-999.9, np.float32(-999.9), np.float64, True),
        (-999.9, -999.9, np.float16, True),
        (-999.9, -1000, np.float64, False),
        (99999999, 1e8, np.float64, False),
        (1e-60, 0, np.float32, False),
    ],
)
def test_a_rounded_marker_is_told_from_a_value(marker, value, dtype, is_hole):
    row = np.where(np.arange(12) == 0, np.float64(value), X[:1]).astype(dtype)
    assert (imputer(missing_values=marker).fit(X).transform(row)[0, 0] != row[0, 0]) == is_hole


ODD_COLUMNS = {
    "empty": np.full(300, np.nan),
    "one value": np.r_[1.0, np.full(299, np.nan)],
    "constant": np.zeros(300),
    "constant but once": np.r_[1e-3, np.zeros(299)],
    "nearly constant": 1 + 1e-6 * np.random.default_rng(1).normal(size=300),
}


@pytest.mark.parametrize(
    ("estimator", "column"),
    [*((None, column) for column in ODD_COLUMNS), (wlra(scale="std"), "nearly constant")],
)
def test_a_column_that_never_varied_does_not_spoil_new_rows(estimator, column):
    full = planted((400, 8), missing=0, noise=0.3)[0] * np.r_[1e5, np.ones(7)]
    data = np.where(np.random.default_rng(0).random(full.shape) < 0.2, np.nan, full)
    data[-1] = np.r_[1e5, np.full(7, np.nan)]
    data[:300, 0] = ODD_COLUMNS[column]
    filled = imputer(estimator).fit(data[:300]).transform(data[300:])[:, 1:]
    without = imputer(estimator).fit(data[:300, 1:]).transform(data[300:, 1:])
    errors = [np.linalg.norm((each - full[300:, 1:])[:-1]) for each in (filled, without)]
    assert errors[0] < 1.1 * errors[1]
    assert_allclose(filled[-1], without[-1], atol=0.1)


@pytest.mark.parametrize("options", [{}, {"sample_posterior": True}, {"estimator": wlra()}])
def test_an_empty_column_is_filled_as_in_scikit_learn(options):
    train = np.where(np.arange(12) == 0, np.nan, X + 50)
    ours, theirs = imputer(**options), SimpleImputer(keep_empty_features=True)
    assert_array_equal(ours.fit(train).transform(X)[:, 0], theirs.fit(train).transform(X)[:, 0])
    assert (ours.set_params(min_value=2).transform(train)[:, 0] == 2).all()


@pytest.mark.parametrize(
    "labels", [list("abcdefghijkl"), range(11, -1, -1)], ids=["text", "numbers"]
)
def test_a_series_of_bounds_goes_by_label(labels):
    frame, lowest = pd.DataFrame(X, columns=labels), np.linspace(-2, 2, 12)
    bounds = pd.Series(lowest, labels).sort_values(ascending=False)
    expected = imputer(min_value=lowest).fit_transform(X)
    assert_array_equal(imputer(min_value=bounds).fit_transform(frame), expected)
    with pytest.raises(ValueError, match=f"min_value.*no bound for the column '{labels[0]}'"):
        imputer(min_value=bounds.iloc[:-1].rename(str)).fit(frame)
    with pytest.raises(ValueError, match=r"max_value.*repeats a label"):
        imputer(max_value=pd.concat([bounds, bounds])).fit(frame)


def test_a_series_without_labels_goes_by_position():
    frame, lowest = pd.DataFrame(X).add_prefix("x"), np.linspace(-2, 2, 12)
    expected = imputer(min_value=lowest).fit_transform(X)
    assert_array_equal(imputer(min_value=pd.Series(lowest)).fit_transform(frame), expected)


def test_bounds_clip_only_the_filled_values():
    lowest, free = np.linspace(-2, 0, 12), imputer().fit_transform(X)
    filled = imputer(min_value=lowest, max_value=1).fit_transform(X)
    assert_array_equal(filled, np.where(HOLES, np.clip(free, lowest, 1), X))
    assert (filled != free).any()


@pytest.mark.filterwarnings("ignore:Skipping features")
@pytest.mark.parametrize("keep_empty_features", [False, True])
@pytest.mark.parametrize("add_indicator", [False, True])
def test_names_index_and_indicators_are_as_in_scikit_learn(add_indicator, keep_empty_features):
    frame = pd.DataFrame(X, index=np.arange(40)[::-1] * 3).add_prefix("x")
    frame["x0"], frame["x1"] = np.nan, frame["x1"].fillna(0)
    options = {"add_indicator": add_indicator, "keep_empty_features": keep_empty_features}
    ours, theirs = (
        each.set_output(transform="pandas").fit_transform(frame)
        for each in (imputer(**options), SimpleImputer(**options))
    )
    pd.testing.assert_frame_equal(
        ours.mask(frame.isna().reindex(columns=ours.columns, fill_value=False)),
        theirs.mask(frame.isna().reindex(columns=ours.columns, fill_value=False)),
    )


def test_weights_are_routed_and_missed():
    expected = imputer().fit_transform(X, weights=W)
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(imputer(), FunctionTransformer())
        assert_array_equal(pipeline.fit_transform(X, weights=W), expected)
    with pytest.warns(MissingWeightsWarning):
        assert not np.array_equal(pipeline[0].transform(X), expected)


def test_draws_follow_the_error_bars():
    sampler = imputer(sample_posterior=True).fit(X, weights=W)
    draws = np.array([sampler.transform(X, weights=W) for _ in range(400)])
    values, std = sampler.estimator_.reconstruct(X, weights=W, return_std=True)
    assert (draws[:, ~HOLES] == X[~HOLES]).all()
    standard = ((draws - values) / std)[:, HOLES]
    assert np.abs(standard.mean(axis=0)).max() < 0.2
    assert_allclose(standard.std(axis=0), 1, atol=0.15)
    assert standard.std() == pytest.approx(1, abs=0.02)


def test_draws_are_seeded_and_go_on_after_a_pickle():
    first, second = (imputer(sample_posterior=True).fit(X) for _ in range(2))
    earlier = first.transform(X)
    assert_array_equal(second.transform(X), earlier)
    later = pickle.loads(pickle.dumps(second)).transform(X)
    assert_array_equal(first.transform(X), later)
    assert (later != earlier)[HOLES].all()


def test_bounded_draws_are_like_the_free_draws_that_fall_inside():
    data = planted((600, 4), 1, noise=2)[0]
    sampler, rows = imputer(sample_posterior=True).fit(data), np.full((6000, 4), np.nan)
    free = pickle.loads(pickle.dumps(sampler)).transform(rows)[:, 0]  # from the same replicate
    sampler.set_params(min_value=[0, 1e4, 3, 1e300], max_value=[4, np.inf, 3, np.inf])
    inside, in_the_tail, fixed, beyond = sampler.transform(rows).T
    assert 0 < inside.min() < inside.max() < 4
    assert stats.ks_2samp(inside, free[(free > 0) & (free < 4)]).pvalue > 0.01
    assert 1e4 < in_the_tail.min() < in_the_tail.max() < 1e4 + 1
    assert (set(fixed), set(beyond)) == ({3}, {1e300})


def test_a_distant_bound_leaves_the_draws_as_they_are():
    free, bounded = (imputer(sample_posterior=True, min_value=low) for low in (-np.inf, -1e3))
    assert_allclose(bounded.fit_transform(X), free.fit_transform(X), atol=1e-8)


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_of_an_unseeded_imputer_draw_apart(copied):
    sampler = imputer(bayesian(), sample_posterior=True, random_state=None).fit(X)
    assert (copied(sampler).transform(X) != copied(sampler).transform(X))[HOLES].all()


@pytest.mark.thorough
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_workers_draw_apart_unless_seeded():
    code = """
import os, numpy as np, skwlra
X = np.random.default_rng(0).normal(size=(20, 3))
for seed in None, 0:
    sampler = skwlra.WLRAImputer(sample_posterior=True, random_state=seed).fit(X)
    sampler.transform(X)
    for _ in range(2):
        if os.fork() == 0:
            print(sampler.transform([[np.nan] * 3])[0, 0], flush=True)
            os._exit(0)
        os.wait()
"""
    draws = subprocess.check_output([sys.executable, "-c", code]).split()
    assert draws[0] != draws[1]
    assert draws[2] == draws[3]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"estimator": KNNImputer()}, "estimator must be"),
        ({"estimator": wlra(), "sample_posterior": True}, "needs a posterior"),
        ({"missing_values": "?"}, "missing_values must be.*na_values"),
        ({"min_value": [0, 1]}, "min_value must be.*12 features"),
        ({"max_value": np.nan}, "max_value must be"),
        ({"min_value": 2, "max_value": 1}, "min_value is above max_value"),
        ({"add_indicator": "yes"}, "add_indicator must be"),
        ({"keep_empty_features": None}, "keep_empty_features must be"),
    ],
)
def test_a_bad_parameter_is_named(parameters, message):
    with pytest.raises(ValueError, match=message):
        imputer(**parameters).fit(X)


@pytest.mark.parametrize("method", ["fit", "transform"])
@pytest.mark.parametrize(("data", "weights", "message"), BAD_INPUTS)
def test_bad_input_is_named_and_leaves_the_fit_usable(method, data, weights, message):
    fitted = imputer(bayesian(2, tol=1e-2))
    filled = fitted.fit_transform(X, weights=W)
    with pytest.raises(ValueError, match=f"(?s){message}"):
        getattr(fitted, method)(data, weights=weights)
    assert_array_equal(fitted.transform(X, weights=W), filled)


def test_a_dense_table_of_mostly_ones_is_not_taken_for_clicks():
    rng = np.random.default_rng(0)
    answers = np.where(rng.random((80, 6)) < 0.2, np.nan, 1.0 + (rng.random((80, 6)) < 0.2))
    filled = WLRAImputer(random_state=0).fit_transform(answers)
    assert filled[np.isnan(answers)].mean() == pytest.approx(np.nanmean(answers), abs=0.05)
    assert_array_equal(WLRAImputer(random_state=0).fit_transform(to_sparse(answers)), filled)


def test_a_subclass_gets_the_data_and_weights_as_matrices():
    class Doubting(BayesianWLRA):
        def fit(self, X, y=None, *, weights=None):
            self.seen_ = X.toarray(), weights.toarray()
            return super().fit(X, weights=weights.sqrt())

    X, W = planted()
    values, weights = WLRAImputer(Doubting(random_state=0)).fit(X, weights=W).estimator_.seen_
    assert_array_equal(values, np.nan_to_num(X))
    assert_array_equal(weights, W * ~np.isnan(X))


@pytest.mark.parametrize("seed", [60310, 120074, 130138])
def test_a_column_of_a_few_close_entries_cannot_vouch_for_a_far_new_value(seed):
    [result] = judge({"law-ignorance": ignorance.check}, seed, "WLRAImputer")
    assert result.faults == []


def test_a_skewed_columns_wide_fence_does_not_widen_the_range_of_its_loadings():
    [result] = judge({"law-wild": wild.check}, 130402, "WLRAImputer")
    assert result.faults == []


@pytest.mark.parametrize("seed", [210127, pytest.param(210214, marks=pytest.mark.thorough)])
def test_draws_are_wide_enough_where_rows_are_few_for_the_columns(seed):
    [result] = judge({"law-error-bars": error_bars.check}, seed, "WLRAImputer")
    assert result.faults == []
