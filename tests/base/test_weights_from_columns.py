"""`WeightsFromColumns` in scikit-learn's tools, beside calls that pass the weights by hand."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from skwlra import (
    BayesianWLRA,
    ImplicitWLRA,
    MissingWeightsWarning,
    RiemannianWLRA,
    RiemannianWLRACV,
    WeightedNMF,
    WeightsFromColumns,
    WLRAImputer,
)

rng = np.random.default_rng(0)
FACTORS, SIGMA = rng.gamma(2, size=(90, 2)), rng.lognormal(-0.5, 1, (90, 6))
X = np.abs(rng.normal(FACTORS @ rng.random((2, 6)), SIGMA))
X[rng.random(X.shape) < 0.1] = np.nan
W, Y = SIGMA**-2.0, FACTORS[:, 0] > 1.7
VALUES = pd.DataFrame(X, 5 + np.arange(90), list("abcdef"))
FRAME = VALUES.join(pd.DataFrame(SIGMA, VALUES.index, VALUES.columns + "_err").iloc[:, ::-1])


def inner(lam=0.1):
    return RiemannianWLRA(2, lam=lam, random_state=0)


def wrapped(estimator=None):
    return WeightsFromColumns(estimator or inner(), suffix="_err", kind="sigma")


def by_hand(lam, train, test):
    model = inner(lam).fit(X[train], weights=W[train])
    classifier = LogisticRegression().fit(model.embedding_, Y[train])
    return classifier.predict_proba(model.transform(X[test], weights=W[test]))[:, 1]


@pytest.mark.parametrize("routing", [False, True])
def test_a_search_with_a_named_scorer_equals_a_loop_by_hand(routing):
    lams, folds, pipeline = [0.01, 1.0], KFold(3), make_pipeline(wrapped(), LogisticRegression())
    grid = {"weightsfromcolumns__estimator__lam": lams}
    with config_context(enable_metadata_routing=routing):
        search = GridSearchCV(pipeline, grid, scoring="roc_auc", cv=folds).fit(FRAME, Y)
        chances = cross_val_predict(pipeline, FRAME, Y, cv=folds, method="predict_proba")[:, 1]
        served = search.predict_proba(FRAME)[:, 1]
    for fold, (train, test) in enumerate(folds.split(X)):
        expected = [roc_auc_score(Y[test], by_hand(lam, train, test)) for lam in lams]
        assert_allclose(search.cv_results_[f"split{fold}_test_score"], expected)
        assert_allclose(chances[test], by_hand(0.1, train, test), rtol=1e-6)
    assert_allclose(served, by_hand(lams[search.best_index_], ..., ...), rtol=1e-6)


def test_in_a_column_transformer_and_frozen():
    expected, frame = inner().fit_transform(X, weights=W), FRAME.assign(age=1.0)
    step = ColumnTransformer([("low", wrapped(), list(FRAME))], remainder="passthrough")
    found = step.set_output(transform="pandas").fit_transform(frame)
    assert list(found) == ["low__riemannianwlra0", "low__riemannianwlra1", "remainder__age"]
    assert found.index.equals(FRAME.index)
    assert_allclose(found.iloc[:, :2], expected)
    frozen = FrozenEstimator(pickle.loads(pickle.dumps(wrapped().fit(FRAME))))
    assert_allclose(frozen.fit(FRAME[:3], None).transform(FRAME), expected)


@pytest.mark.parametrize(
    "estimator",
    [
        RiemannianWLRACV([1, 2], lam=[0.1], random_state=0),
        BayesianWLRA(random_state=0),
        WeightedNMF(2, lam=0.1, n_init=1, tol=1e-3, random_state=0),
        ImplicitWLRA(2, lam=1, confidence=2, random_state=0),
        WLRAImputer(random_state=0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_every_method_is_the_estimators_own(estimator):
    model, plain = wrapped(estimator).fit(FRAME), clone(estimator).fit(VALUES, weights=W)
    for name in ("transform", "reconstruct", "score", "score_samples", "residuals"):
        assert hasattr(model, name) == hasattr(plain, name)
        if hasattr(plain, name):
            assert_allclose(getattr(model, name)(FRAME), getattr(plain, name)(VALUES, weights=W))
    assert_array_equal(model.get_feature_names_out(list(FRAME)), plain.get_feature_names_out())


def test_an_imputer_keeps_its_categories():
    frame = FRAME.assign(kind=pd.Categorical(np.where(Y, "big", "small")), kind_err=1.0)
    frame.loc[5, "kind"] = np.nan
    filled = wrapped(WLRAImputer()).set_output(transform="pandas").fit_transform(frame)
    assert filled["kind"].dtype == frame["kind"].dtype
    assert list(filled) == [*"abcdef", "kind"]
    assert filled.notna().all(axis=None)


def test_batches_go_on_from_each_other():
    model, plain = wrapped(), inner()
    for rows in (slice(50), slice(50, None)):
        model.partial_fit(FRAME.iloc[rows])
        plain.partial_fit(X[rows], weights=W[rows])
    assert_allclose(model.estimator_.components_, plain.components_)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    st.sampled_from(["weight", "sigma"]),
    st.sampled_from([np.asarray, np.ma.masked_invalid, pd.DataFrame, pl.DataFrame, "sparse"]),
    st.integers(0, 100),
)
def test_halves_in_any_form_and_a_missing_partner_is_a_missing_cell(kind, form, seed):
    lost = np.random.default_rng(seed).random(X.shape) < 0.1
    table = np.hstack([X, np.where(lost, np.nan, W if kind == "weight" else SIGMA)])
    table = csr_array(np.nan_to_num(table)) if form == "sparse" else form(table)
    found = WeightsFromColumns(inner(), kind=kind).fit_transform(table)
    assert_allclose(found, inner().fit_transform(X, weights=W * ~lost), rtol=1e-6)


@pytest.mark.parametrize("marker", [0.0, -99.0])
def test_a_sigma_that_is_not_positive_is_refused_only_beside_a_value(marker):
    frame, model = FRAME.copy(), wrapped().fit(FRAME)
    frame.loc[frame["b"].isna(), "b_err"] = marker
    assert_allclose(model.transform(frame), model.transform(FRAME))
    frame.loc[7, ["b", "b_err"]] = 1.0, marker
    for method in (model.fit, model.transform):
        with pytest.raises(ValueError, match=rf"sigma {marker:g} at row 2 \(7\), .*'b_err'"):
            method(frame)
    assert_allclose(model.transform(FRAME), inner().fit_transform(X, weights=W))


@pytest.mark.parametrize(
    ("model", "table", "message"),
    [
        (wrapped(), FRAME.drop(columns="c_err"), "'c', but no column 'c_err'"),
        (wrapped(), FRAME.drop(columns="c"), "'c_err', but no column 'c'"),
        (wrapped(), FRAME.rename(columns={"c": "a"}), "several columns named 'a'"),
        (wrapped(), FRAME.to_numpy(), "needs a frame"),
        (wrapped(PCA()), FRAME, "whose fit takes weights"),
        (WeightsFromColumns(inner()), X[:, :5], "second half"),
        (WeightsFromColumns(inner(), kind="error"), X, "kind must be"),
        (WeightsFromColumns(inner(), suffix=""), FRAME, "suffix must be"),
    ],
)
def test_what_cannot_be_paired_is_refused(model, table, message):
    with pytest.raises(ValueError, match=message):
        model.fit(table)


def test_error_bars_that_are_read_as_weights_get_a_warning():
    with pytest.warns(UserWarning, match='kind="sigma"'):
        WeightsFromColumns(inner(), suffix="_err").fit(FRAME)


def test_lost_weights_are_not_blamed_on_routing_that_is_on():
    model = inner().fit(X, weights=W)
    with (
        config_context(enable_metadata_routing=True),
        pytest.warns(MissingWeightsWarning, match="routing is on, but a named scorer"),
    ):
        model.transform(X)


class EvenWeights(WeightsFromColumns):
    """scikit-learn's checks pass any number of columns, and no partners."""

    def _pairs(self, table):
        return np.arange(table.shape[1]), np.arange(table.shape[1])

    def _split(self, table, pairs):
        return table, None


@parametrize_with_checks([EvenWeights(RiemannianWLRA(1, lam=0.1, tol=1e-3, absent="zero"))])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def fitted_to_names(*names):
    frame = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (20, 4)), columns=names)
    return WeightsFromColumns(RiemannianWLRA(1)).fit(frame)


@pytest.mark.parametrize(
    ("partner", "remedy"), [("{}_err", "Pass suffix='_err'"), ("e_{}", "begin with 'e_' last")]
)
def test_names_that_contradict_the_halves_are_refused(partner, remedy):
    with pytest.raises(ValueError, match=remedy):
        fitted_to_names("a", partner.format("a"), "bb", partner.format("bb"))


@pytest.mark.parametrize("partner", ["{}_err", "err_{}"])
def test_weights_with_the_names_of_error_bars_get_a_warning(partner):
    with pytest.warns(UserWarning, match='pass kind="sigma"'):
        fitted_to_names("a", "bb", partner.format("a"), partner.format("bb"))


@pytest.mark.parametrize("names", [("a", "b", "c", "d"), ("flux", "log_flux", "w", "log_w")])
def test_other_names_leave_the_halves_alone(names):
    assert fitted_to_names(*names).value_columns_.tolist() == [0, 1]


def test_a_pipeline_routes_return_std_to_it():
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=(40, 4)), rng.uniform(0.5, 2, (40, 4))
    plain = RiemannianWLRA(2, random_state=0).fit(values, weights=weights)
    with config_context(enable_metadata_routing=True):
        last = WeightsFromColumns(clone(plain)).set_transform_request(return_std=True)
        both = np.hstack([values, weights])
        found = make_pipeline(last).fit(both).transform(both, return_std=True)
    assert_allclose(found, plain.transform(values, weights=weights, return_std=True))


def test_the_estimators_other_arguments_are_routed_through_it():
    rng = np.random.default_rng(0)
    profiles = rng.gamma(1, size=(2, 8))
    values = rng.normal(rng.gamma(1, size=(60, 2)) @ profiles, 0.1)
    below, values, weights = values < 0.3, np.maximum(values, 0.3), rng.uniform(50, 200, (60, 8))
    plain, both = WeightedNMF(2, n_init=1, random_state=0), np.hstack([values, weights])
    with config_context(enable_metadata_routing=True):
        wrapped = GridSearchCV(WeightsFromColumns(plain), {}, cv=2).fit(both, below=below)
        direct = GridSearchCV(plain, {}, cv=2).fit(values, weights=weights, below=below)
        known = make_pipeline(WeightsFromColumns(plain)).fit(both, known_components=profiles)
    assert wrapped.best_score_ == pytest.approx(direct.best_score_)
    assert_allclose(known[0].estimator_.components_, profiles)
