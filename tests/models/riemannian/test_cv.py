import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone, config_context
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from skwlra import RiemannianWLRACV, _riemannian_cv
from skwlra.datasets import make_weighted_low_rank
from skwlra.model_selection import EntrySplitter
from tests.helpers import (
    FITTED_ARRAYS,
    assert_close,
    assert_same_fit,
    each_center,
    each_penalty,
    each_shape,
    fitted_matrix,
    planted,
    tight,
    to_sparse,
    wlra,
)
from tests.inputs import DEGENERATE


def search(n_components=(1, 2, 3), **parameters):
    defaults = {"lam": (0.01, 0.3), "cv": 2, "random_state": 0}
    return RiemannianWLRACV(n_components, **defaults | parameters)


def assert_same_search(first, second):
    assert_same_fit(first, second)
    assert pd.DataFrame(first.cv_results_).equals(pd.DataFrame(second.cv_results_))


@pytest.mark.parametrize(
    ("estimator", "check"),
    [
        pytest.param(estimator, check, id=check.func.__name__)
        for estimator, check in estimator_checks.estimator_checks_generator(search((1, 2), cv=1))
    ],
)
def test_estimator_checks(estimator, check):
    check(estimator)


# The output checks mix frames and arrays on purpose.
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "name",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
    ],
)
def test_feature_name_and_output_checks(name):
    getattr(estimator_checks, name)("RiemannianWLRACV", search((1, 2), cv=1))


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("shape", "rank", "penalty"),
    [
        ((150, 25), 1, "frobenius"),
        ((150, 25), 5, "frobenius"),
        ((40, 150), 7, "frobenius"),
        ((150, 25), 3, "nuclear"),
    ],
)
def test_the_planted_rank_is_found(shape, rank, penalty):
    data = make_weighted_low_rank(*shape, rank, random_state=rank)
    model = RiemannianWLRACV(penalty=penalty, random_state=0).fit(data.X, weights=data.weights)
    assert model.n_components_ == rank == len(model.components_)
    assert np.std(fitted_matrix(model) - data.truth) < 0.2


@each_penalty
def test_exact_data_gets_no_more_than_its_rank(penalty):
    X = planted((60, 15), 3, noise=0)[0]
    assert RiemannianWLRACV(penalty=penalty, cv=1, random_state=0).fit(X).n_components_ == 3


@each_shape
@each_penalty
@pytest.mark.parametrize("center", [None, "columns"])
def test_scores_are_those_of_refits_on_the_splits(shape, penalty, center):
    X, W = planted(shape, noise=0.5, missing=0.1)
    splitter, options = EntrySplitter(2, random_state=3), {"penalty": penalty, "center": center}
    results = search([2], lam=[0.1, 1.0], cv=splitter, **options).fit(X, weights=W).cv_results_
    assert results["params"] == [{"n_components": 2, "lam": lam} for lam in (1.0, 0.1)]
    for index, split in enumerate(splitter.split(X, weights=W)):
        # The search divides weights by their mean over all entries, a refit by that of its own.
        shift = W[~np.isnan(X)].mean() / W[~np.isnan(split.X_train)].mean()
        for lam, score in zip((1.0, 0.1), results[f"split{index}_test_score"], strict=True):
            refit = tight(lam=lam * shift, **options)
            refit.fit(split.X_train, weights=split.weights_train)
            assert -score == pytest.approx(split.rmse(fitted_matrix(refit)) ** 2, rel=0.03)


def test_the_table_sums_up_the_splits_and_points_at_the_choice():
    X, W = planted()
    model = search([3, 1, 2, 2], lam=np.array([0.01, 1, 0]), cv=3).fit(X, weights=W)
    table = pd.DataFrame(model.cv_results_)
    splits = table.filter(like="split")
    assert splits.shape == (9, 3)
    assert_allclose(table.mean_test_score, splits.mean(axis=1))
    assert_allclose(table.std_test_score, splits.std(axis=1, ddof=0))
    assert_array_equal(table.rank_test_score, table.mean_test_score.rank(ascending=False))
    best = table.iloc[model.best_index_]
    assert best.params == {"n_components": model.n_components_, "lam": model.lam_}
    assert (best.param_n_components, best.param_lam, best.rank_test_score) == (2, model.lam_, 1)


@pytest.mark.sampled
@each_shape
@pytest.mark.parametrize(
    "options",
    [
        {"lam": "auto"},
        {"lam": "auto", "penalty": "nuclear", "scale": "std"},
        {"center": "both", "n_init": 2},
        {"scale": "weights", "batch_size": 5, "n_jobs": 2},
    ],
    ids=str,
)
def test_the_last_fit_is_that_of_the_plain_estimator(shape, options):
    X, W = planted(shape)
    model = search(**options).fit(X, weights=W)
    plain = wlra(model.n_components_, **options | {"lam": model.lam_}).fit(X, weights=W)
    assert_same_fit(model, plain)
    assert model.noise_variance_ == plain.noise_variance_
    if options != {"lam": "auto"}:  # whose residuals take the ridge of a prior
        assert_array_equal(model.residuals(X, weights=W), plain.residuals(X, weights=W))


@each_shape
def test_sparse_input_gives_the_same_search(shape):
    X, W = planted(shape)
    X[::3, 0] = 0
    sparse = search().fit(to_sparse(X), weights=to_sparse(W))
    assert_same_search(sparse, search().fit(X, weights=W))


@pytest.mark.sampled
@each_penalty
@pytest.mark.parametrize(("dtype", "unit"), [("f8", 1e100), ("f8", 1e-100), ("f4", 1e15)])
def test_units_do_not_matter(penalty, dtype, unit):
    X, W = (array.astype(dtype) for array in planted(noise=0.5))
    plain = search("auto", lam="auto", cv=1, penalty=penalty).fit(X, weights=W)
    scaled = clone(plain).fit(X * unit, weights=W / unit)
    assert scaled.n_components_ == plain.n_components_
    assert scaled.components_.dtype == dtype
    assert_close(fitted_matrix(scaled) / unit, fitted_matrix(plain), 1e-3)
    scores = [model.cv_results_["mean_test_score"][model.best_index_] for model in (scaled, plain)]
    assert scores[0] / unit**2 == pytest.approx(scores[1], rel=0.01)


@pytest.mark.sampled
@pytest.mark.parametrize("case", DEGENERATE)
@each_center
def test_degenerate_data_gives_a_finite_search(case, center):
    for shape, penalty, scale in (((12, 5), "frobenius", "std"), ((5, 12), "nuclear", None)):
        X = DEGENERATE[case](planted(shape, missing=0.1)[0])[0]
        model = search("auto", lam="auto", cv=1, penalty=penalty, center=center, scale=scale).fit(X)
        assert all(np.isfinite(getattr(model, name)).all() for name in FITTED_ARRAYS)
        assert np.isfinite(pd.DataFrame(model.cv_results_).drop(columns="params")).all(axis=None)
        if case in ("zeros", "constant", "excess rank") and center != "both":
            assert model.n_components_ == 1
            assert np.nanmax(np.abs(fitted_matrix(model) - X)) <= 0.02 * np.nanmax(X)


@each_shape
@each_penalty
def test_extreme_candidates_are_tried_and_passed_over(shape, penalty):
    X, W = planted(shape)
    model = search([2, 12], lam=[0, 0.01, 1e300], penalty=penalty).fit(X, weights=W)
    assert np.isfinite(model.cv_results_["mean_test_score"]).all()
    assert model.n_components_ == 2
    assert model.lam_ <= 0.01


def test_the_smallest_candidates_serve_where_nothing_can_be_hidden():
    model = search([3, 2]).fit(np.where(np.eye(4), 2.0, np.nan))
    assert (model.n_components_, model.lam_, model.best_index_) == (2, 0.01, -1)
    assert pd.DataFrame(model.cv_results_).empty


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("n_components", value) for value in ([], [1, 0], [2, 13], 1.5, "all", None, [[1]])],
        *[("lam", value) for value in ([], [1, -1], [np.nan], ["auto"], "best")],
        *[("cv", value) for value in (0, 0.2, None, KFold())],
        ("penalty", "l1"),
    ],
    ids=str,
)
def test_a_bad_parameter_is_named_and_leaves_the_earlier_fit(name, value):
    X = planted()[0]
    model = search(2, lam=0.1, cv=1).fit(X)
    earlier = pickle.loads(pickle.dumps(model))
    with pytest.raises(ValueError, match=name):
        model.set_params(**{name: value}).fit(X)
    assert_same_search(model, earlier)


def test_bad_data_and_interrupts_leave_the_earlier_fit(monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    X, W = planted()
    model = search().fit(X)
    earlier = pickle.loads(pickle.dumps(model))
    with pytest.raises(ValueError, match="weights"):
        model.fit(X[:, :5], weights=-W[:, :5])
    monkeypatch.setattr(_riemannian_cv, "fit", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[:, :5])
    assert_same_search(model, earlier)
    assert_array_equal(model.transform(X), earlier.transform(X))


def test_a_pipeline_routes_weights_and_survives_a_pickle():
    X, W = planted()
    y = np.nanmean(X, axis=1)
    model = search(cv=EntrySplitter(2, random_state=1))
    scores = clone(model).fit_transform(X, weights=W)
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(model, LinearRegression()).fit(X, y, weights=W)
        predictions = pickle.loads(pickle.dumps(pipeline)).predict(X, weights=W)
    assert_allclose(predictions, LinearRegression().fit(scores, y).predict(scores))


def test_the_search_finds_a_dip_in_the_upper_half_of_the_ranks():
    rng = np.random.default_rng(0)
    answers = 2.3 * np.hstack([np.eye(4)[rng.integers(4, size=600)] for _ in range(4)])
    X = rng.normal(answers + 0.3 * rng.normal(size=(600, 1)) * rng.normal(size=16), 0.1)
    gaps = rng.random(X.shape) < 0.1
    low, found = (
        fitted_matrix(RiemannianWLRACV(ranks, random_state=0).fit(np.where(gaps, np.nan, X)))
        for ranks in ([1, 2, 3, 4], "auto")
    )
    assert np.std((found - X)[gaps]) < 0.8 * np.std((low - X)[gaps])
