"""Profiles that are known in whole or in part."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize, nnls
from scipy.sparse import csr_array
from scipy.special import kl_div
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skwlra import WeightedNMF

NAN = np.nan
PROFILES = np.array(
    [[1, 2, 0, 0, 0.5, 0, 1, 0], [0, 0, 3, 1, 1, 0, 0, 2], [9, 0, 0, 4, 0, 7, 3, 1]], float
)
# The first has a ratio and a zero, the second is free, and the third is whole.
KNOWN = np.array([[1, 2, NAN, NAN, NAN, 0, NAN, NAN], [NAN] * 8, PROFILES[2]])
FIXED = ~np.isnan(KNOWN)


def table(missing=0.0, rows=60):
    rng = np.random.default_rng(0)
    signal = rng.gamma(0.7, size=(rows, 3)) @ PROFILES
    sigma = 0.02 + 0.03 * signal
    X = np.abs(rng.normal(signal, sigma))
    return np.where(rng.random(X.shape) < missing, NAN, X), sigma**-2


def fitted(X, W, known, rank=3, **options):
    model = WeightedNMF(rank, **{"n_init": 3, "random_state": 0} | options)
    return model.fit(X, weights=W, known_components=known)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "options", [{}, {"lam": 0}, {"lam": 0.001}, {"loss": "student"}, {"loss": "poisson"}], ids=str
)
def test_fixed_values_stay_exact_and_the_rest_is_found(options, dtype):
    X, W = table(missing=0.05)
    known, X = KNOWN * [[0.001], [1], [70]], X.astype(dtype)
    model = fitted(X, W, known, **options)
    assert_array_equal(model.components_[FIXED], known[FIXED].astype(dtype))
    assert_allclose(model.components_[0] / 0.001, PROFILES[0], atol=0.15)
    assert model.embedding_[:, 1].mean() == pytest.approx(1, rel=1e-3)
    scores = model.transform(X, weights=W)
    assert_allclose(scores, model.embedding_, rtol=1e-4, atol=1e-6)
    assert np.nanmedian(np.abs(scores @ model.components_ - X) * np.sqrt(W)) < 1


@pytest.mark.parametrize(("loss", "lam"), [("squared", 0), ("squared", 0.01), ("poisson", 0)])
def test_scipy_cannot_improve_on_the_fit(loss, lam):
    X, W = table(rows=20)
    W = W / W.mean() if loss == "squared" else np.ones_like(W)
    model = fitted(X, W, KNOWN, loss=loss, lam=lam, tol=1e-11, max_iter=20_000)

    def objective(unknowns):
        G, F = unknowns[:60].reshape(20, 3), KNOWN.copy()
        F[~FIXED] = unknowns[60:]
        losses = (X - G @ F) ** 2 if loss == "squared" else 2 * kl_div(X, G @ F + 1e-300)
        return np.sum(W * losses) + 2 * lam * np.linalg.norm(G, axis=0) @ np.linalg.norm(F, axis=1)

    found = np.append(model.embedding_, model.components_[~FIXED])
    best = minimize(objective, found, method="L-BFGS-B", bounds=[(0, None)] * len(found), tol=1e-14)
    assert objective(found) <= best.fun * (1 + 1e-6)
    assert model.objective_ * X.size == pytest.approx(objective(found), rel=1e-6)


def test_with_all_profiles_known_it_is_a_regression():
    X, W = table()
    model = WeightedNMF(3, lam=0, n_init=1)
    scores = model.fit_transform(X, weights=W, known_components=PROFILES)
    rows = [nnls(PROFILES.T * w[:, None], x * w)[0] for x, w in zip(X, np.sqrt(W), strict=True)]
    assert_allclose(scores, rows, atol=1e-8)
    assert model.reduced_chi2_ == pytest.approx(model.chi2_ / (60 * (8 - 3)))


@pytest.mark.filterwarnings("ignore:The positive values in rows")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@settings(max_examples=15, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([0, 0.01, 1e3]), st.integers(-30, 30))
def test_any_values_stay_fixed_and_their_unit_changes_no_prediction(seed, lam, power):
    (X, W), rng = table(rows=15), np.random.default_rng(seed)
    known = rng.random((3, 8)) * (rng.random((3, 8)) < 0.7) + np.eye(3, 8)
    known[rng.random((3, 8)) < 1.4 * rng.random((3, 1)) - 0.2] = NAN
    models = [
        fitted(X, W, known * unit, lam=lam, n_init=1, max_iter=40) for unit in (1, 2.0**power)
    ]
    assert_array_equal(models[0].components_[known == known], known[known == known])
    assert (models[0].components_ >= 0).all()
    assert_allclose(*(model.reconstruct(X, weights=W) for model in models), atol=1e-6)
    assert_array_equal(*(model.similar_columns([0], 2)[0] for model in models))


@pytest.mark.parametrize("seed", range(4))
def test_one_start_puts_each_source_in_the_row_that_describes_it(seed):
    known = np.full((3, 8), NAN)
    known[0, 2], known[1, 5] = 3, 7
    model = fitted(*table(), known, lam=0, n_init=1, random_state=seed)
    assert_allclose(model.components_[:2], PROFILES[1:], atol=0.4)


def test_factors_of_which_the_same_is_known_are_sorted():
    known = np.array([[NAN] * 8, PROFILES[1], [NAN] * 8])
    sums = fitted(*table(), known, lam=0).components_.sum(axis=1)
    assert sums[0] > sums[1] > sums[2]


def test_nothing_known_is_the_usual_fit():
    usual, free = (fitted(*table(), known, lam=0) for known in (None, np.full((3, 8), NAN)))
    assert_array_equal(usual.components_, free.components_)


def test_a_value_in_an_empty_column_does_not_disturb_the_unit():
    X, W = table()
    X[:, 0] = NAN
    with pytest.warns(UserWarning, match="explain none of X"):
        fitted(X, W, np.where(np.arange(24).reshape(3, 8) == 0, 1.0, NAN), n_init=1)
    model = fitted(X, W, KNOWN)
    assert np.nanmedian(np.abs(model.reconstruct(X, weights=W) - X) * np.sqrt(W)) < 1
    assert_allclose(model.components_[0], PROFILES[0], atol=0.15)


@pytest.mark.parametrize("lam", [0, 0.1])
def test_a_source_that_is_absent_keeps_its_profile(lam):
    X = np.outer(np.arange(1.0, 9), [1, 2, 0, 0])
    model = fitted(X, None, [[0, 0, 3, 1], [NAN] * 4], rank=2, lam=lam)
    assert_array_equal(model.components_[0], [0, 0, 3, 1])
    assert_allclose(model.embedding_[:, 0], 0, atol=1e-12)


@pytest.mark.parametrize("options", [{"lam": 0}, {"lam": 0.001}, {"lam": 0, "loss": "huber"}])
def test_bootstrap_keeps_them_fixed(options):
    X, W = table()
    known = KNOWN * [[1000], [1], [0.01]]
    model = pickle.loads(pickle.dumps(fitted(X, W, known, **options)))
    result = model.bootstrap(X, weights=W, n_resamples=4)
    assert_array_equal(result.components[:, FIXED], np.tile(known[FIXED], (4, 1)))
    assert_allclose(result.components[:, 0] / 1000, np.tile(PROFILES[0], (4, 1)), atol=0.15)
    assert result.components[:, 0, 4].std() > 0
    assert result.found.all()


@pytest.mark.parametrize("routing", [False, True])
def test_a_search_passes_them_whole(routing):
    X, model = table()[0], WeightedNMF(3, n_init=1, random_state=0)
    with sklearn.config_context(enable_metadata_routing=routing):
        search = GridSearchCV(model, {"lam": [0]}, cv=2, error_score="raise")
        found = [search.fit(X, known_components=KNOWN).best_estimator_]
        if routing:
            pipeline = make_pipeline(model.set_params(lam=0))
            pipeline.fit_transform(X, known_components=KNOWN)
            found.append(pipeline[0])
    for each in found:
        assert_array_equal(each.components_[FIXED], KNOWN[FIXED])


def test_frames_must_agree_on_their_columns():
    X, known = (pd.DataFrame(each, columns=list("abcdefgh")) for each in (table()[0], KNOWN))
    model = fitted(X, None, known.astype("Float64"), lam=0)
    assert_array_equal(model.components_[FIXED], KNOWN[FIXED])
    with pytest.raises(ValueError, match="known_components differs from the column labels of X"):
        fitted(X, None, known.iloc[:, ::-1])


@pytest.mark.parametrize(
    ("known", "message"),
    [
        (-KNOWN, "has -1.0 at row 0, column 0, and a fixed value must be finite"),
        (KNOWN + np.inf, "has inf at row 0, column 0"),
        (KNOWN[:2], r"has shape \(2, 8\), and needs shape \(3, 8\)"),
        (KNOWN.T, "needs shape"),
        (KNOWN[0], "needs shape"),
        ([[1, 2], [1]], "rows of different lengths"),
        (np.nan_to_num(KNOWN), "only zeros in row 1"),
        (csr_array(PROFILES), "is sparse"),
        (KNOWN * 1e-60, "float32 cannot hold"),
        (KNOWN * 1e60, "float32 cannot hold"),
        (KNOWN * 1e25, "orders of magnitude"),
    ],
)
def test_bad_input_is_refused(known, message):
    with pytest.raises(ValueError, match=message):
        fitted(table()[0].astype(np.float32), None, known)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_standard_errors_follow_the_unit_of_their_profile(loss):
    (X, W), units = table(rows=20), np.array([1024, 1, 1 / 1024])
    X[0, 2:] = NAN
    models = [fitted(X, W, known, lam=0, loss=loss) for known in (KNOWN, KNOWN * units[:, None])]
    usual, scaled = (model.transform(X, weights=W, return_std=True)[1] for model in models)
    assert_allclose(scaled * units, usual, rtol=1e-6)
