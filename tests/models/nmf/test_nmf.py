import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls
from sklearn import config_context
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skwlra import MissingWeightsWarning, WeightedNMF, WLRAImputer
from skwlra._backend.gaussians import pack
from skwlra._backend.nonnegative import solve_nonnegative
from skwlra.model_selection import EntrySplitter
from tests.data.dask.arrays import lazy
from tests.helpers import assert_close, each_dtype, each_route
from tests.inputs import BAD_INPUTS, DEGENERATE, FORMS
from verification.benchmarks.suites.sources import matched, planted_sources

X, W, G, F = planted_sources(150, 14, 3, seed=0)
# At full rank all entries are fitted exactly, and the faint term of the gaps falls very slowly.
MAY_NOT_CONVERGE = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def nmf(rank=3, **parameters):
    """Without a penalty. The default one has its tests in test_gaps.py."""
    return WeightedNMF(rank, **{"lam": 0.0, "n_init": 3, "random_state": 0} | parameters)


@pytest.fixture(scope="module")
def model():
    return nmf().fit(X, weights=W)


def rows_by_nnls(model, X, W):
    roots, values = np.sqrt(W * ~np.isnan(X)), np.nan_to_num(X)
    pairs = zip(roots, values, strict=True)
    return np.array([nnls(model.components_.T * r[:, None], r * a)[0] for r, a in pairs])


@each_route
@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 19), st.integers(1, 25), st.integers(0, 8), st.integers(0, 99))
def test_the_kernel_reaches_the_minimum_of_nnls(size, height, decades, seed):
    rng = np.random.default_rng(seed)
    A = rng.normal(0.5, 1, (11, height, size)) * 10 ** rng.uniform(0, decades, size)
    b, points = rng.normal(size=(11, height)), np.zeros((11, size))
    gains = solve_nonnegative(pack(A.mT @ A), np.einsum("ihl,ih->il", A, b), np.zeros(size), points)
    losses = np.sum((b - np.einsum("ihl,il->ih", A, points)) ** 2, axis=1)
    scaled = A / np.linalg.norm(A, axis=1, keepdims=True)
    assert points.min() >= 0
    assert_allclose(
        losses, [nnls(*pair)[1] ** 2 for pair in zip(scaled, b, strict=True)], atol=1e-6
    )
    assert_allclose(gains, np.sum(b**2, axis=1) - losses, atol=1e-6)


@each_dtype
def test_planted_sources_are_recovered(dtype):
    fitted = nmf().fit(X.astype(dtype), weights=W)
    assert fitted.components_.dtype == fitted.embedding_.dtype == dtype
    assert matched(fitted.components_, F)[1].min() > 0.99


def test_factors_have_a_fixed_order_and_scale(model):
    assert min(model.components_.min(), model.embedding_.min()) == 0
    assert_allclose(model.embedding_.mean(axis=0), 1)
    assert np.all(np.diff(model.components_.sum(axis=1)) < 0)
    assert_close(nmf(random_state=1).fit(X, weights=W).components_, model.components_, 0.02)


def test_chi2_is_in_the_users_weights(model):
    squares = W * (X - model.embedding_ @ model.components_) ** 2
    counts = np.sum(~np.isnan(X), axis=0)
    expected = counts.sum() - 3 * (150 + 14)
    assert model.chi2_ == pytest.approx(np.nansum(squares))
    assert model.reduced_chi2_ == pytest.approx(model.chi2_ / expected)
    assert model.reduced_chi2_ == pytest.approx(1, abs=0.15)
    by_column = np.nansum(squares, axis=0) / (expected * counts / counts.sum())
    assert_allclose(model.column_reduced_chi2_, by_column)
    assert model.chi2_ <= model.start_chi2_[0] < 1.05 * model.chi2_
    assert model.objective_ == pytest.approx(model.chi2_ / W[~np.isnan(X)].sum())
    assert np.diff(model.history_["objective"]).max() <= 1e-9 * model.objective_


def test_a_column_with_understated_error_bars_stands_out():
    understated = W * np.where(np.arange(14) == 5, 4, 1)
    assert nmf().fit(X, weights=understated).column_reduced_chi2_.argmax() == 5


def test_new_rows_are_solved_as_by_nnls(model):
    rows, weights = planted_sources(20, 14, 3, seed=1)[:2]
    assert_close(model.transform(rows, weights=weights), rows_by_nnls(model, rows, weights), 1e-7)
    assert_allclose(model.transform(X, weights=W), model.embedding_, atol=1e-9)
    assert_allclose(model.inverse_transform(G), G @ model.components_)
    assert not model.transform(np.full((1, 14), np.nan), weights=W[:1]).any()


def test_score_leaves_each_entry_out(model):
    rows, weights, total = X[:6], W[:6] * ~np.isnan(X[:6]), 0.0
    for i, j in np.argwhere(weights):
        rest = weights[[i]] * (np.arange(14) != j)
        guess = rows_by_nnls(model, rows[[i]], rest)[0] @ model.components_[:, j]
        total += weights[i, j] * (rows[i, j] - guess) ** 2
    assert model.score(rows, weights=weights) == pytest.approx(-total / weights.sum())
    assert np.nanstd(model.residuals(X, weights=W)) == pytest.approx(1, abs=0.2)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("lam", [0, 2.0])
def test_it_minimises_the_objective_of_scikit_learns_nmf(lam):
    data = np.abs(np.random.default_rng(0).normal(G[:, :3] @ F / F.max(axis=0), 0.2))
    theirs = NMF(3, alpha_W=lam / 14, alpha_H=lam / 150, tol=1e-10, max_iter=5000)
    left, right = theirs.fit_transform(data), theirs.components_
    value = np.sum((data - left @ right) ** 2) + lam * (np.sum(left**2) + np.sum(right**2))
    ours = nmf(lam=lam, tol=1e-10).fit(data)
    assert ours.objective_ * data.size == pytest.approx(value, rel=1e-6)
    assert_close(ours.inverse_transform(ours.transform(data)), left @ right, 1e-3)


def test_units_do_not_matter(model):
    units = np.geomspace(1e-4, 1e4, 14)
    other = nmf().fit(X * units, weights=W / units**2)
    assert other.chi2_ == pytest.approx(model.chi2_, rel=1e-4)
    for factor in (1e-100, 1e100):
        scaled = nmf().fit(X * factor, weights=W / factor**2)
        assert_close(scaled.components_ / factor, model.components_, 1e-3)


@pytest.mark.parametrize("loss", ["huber", "student"])
def test_a_robust_loss_ignores_spikes(loss):
    spikes = np.random.default_rng(0).random(X.shape) < 0.02
    spoilt = X + 100 * spikes / np.sqrt(W)
    plain, robust = (nmf(loss=name).fit(spoilt, weights=W) for name in ("squared", loss))
    assert matched(robust.components_, F)[1].min() > 0.99
    errors = [
        np.sum(W * (m.embedding_ @ m.components_ - G @ F) ** 2 * ~spikes) for m in (plain, robust)
    ]
    assert errors[1] < 0.5 * errors[0]
    assert_close(robust.transform(spoilt, weights=W), robust.embedding_, 1e-6)


@pytest.mark.thorough
def test_searches_find_the_rank(model):
    with config_context(enable_metadata_routing=True):
        grid = {"weightednmf__n_components": [2, 3, 5]}
        search = GridSearchCV(make_pipeline(nmf()), grid, cv=3).fit(X, weights=W)
    assert_array_equal(search.best_estimator_[0].components_, model.components_)
    split = next(EntrySplitter(random_state=0).split(X, weights=W))
    fits = (nmf(rank).fit(split.X_train, weights=split.weights_train) for rank in (2, 3, 5))
    assert np.argmin([split.rmse(m.predict_entries(split.rows, split.cols)) for m in fits]) == 1


@pytest.mark.sampled
@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_the_input_does_not_matter(form):
    whole = (X / np.nanmax(X, axis=0) * 100).round()
    data, weights = FORMS[form](whole, np.sqrt(W))
    expected = nmf(tol=1e-3).fit_transform(whole, weights=np.sqrt(W))
    assert_array_equal(nmf(tol=1e-3).fit_transform(data, weights=weights), expected)


@pytest.mark.parametrize("case", DEGENERATE)
@pytest.mark.parametrize("lam", [0, 0.1, pytest.param("auto", marks=MAY_NOT_CONVERGE)])
def test_degenerate_data_gives_finite_factors(case, lam):
    data, rank = DEGENERATE[case](np.abs(X[:20, :6]))
    fitted = nmf(rank, lam=lam).fit(data)
    resamples = fitted.bootstrap(data, n_resamples=3)
    for found in (fitted.components_, fitted.transform(data), *resamples.interval(0.5)):
        assert np.isfinite(found).all()
        assert found.min() >= 0
    assert np.isfinite([fitted.score(data), *fitted.column_reduced_chi2_]).all()


def test_centred_data_gets_a_warning():
    with pytest.warns(UserWarning, match="Do not centre"):
        nmf().fit(X - np.nanmean(X, axis=0))
    with pytest.warns(UserWarning, match="100% of the weighted"):
        assert not nmf().fit(-np.abs(X)).components_.any()


def test_threads_dask_and_pickles_change_nothing():
    data, weights = planted_sources(4000, 14, 3, seed=0)[:2]
    one, two = (nmf(n_init=1, tol=1e-3, n_jobs=n).fit(data, weights=weights) for n in (1, 2))
    assert_array_equal(one.components_, two.components_)
    chunked = nmf(n_init=1, tol=1e-3).fit(lazy(data, (2000, 14)), weights=lazy(weights, (2000, 14)))
    assert_close(np.asarray(chunked.embedding_), one.embedding_, 1e-6)
    stored = pickle.loads(pickle.dumps(chunked))
    assert_close(stored.transform(data, weights=weights), one.embedding_, 1e-6)


def test_it_fills_holes_in_the_imputer(model):
    filled = WLRAImputer(nmf(), min_value=0, max_value=1e9).fit_transform(X, weights=W)
    assert_close(filled[np.isnan(X)], (model.embedding_ @ model.components_)[np.isnan(X)], 1e-6)


def test_it_says_what_went_wrong(model, capsys):
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        assert nmf(max_iter=3, verbose=1).fit(X).n_iter_ == 3
    assert "trying 3 starts" in capsys.readouterr().err
    with pytest.warns(MissingWeightsWarning):
        model.transform(X)
    with pytest.raises(NotFittedError):
        nmf().bootstrap(X)
    with pytest.raises(ValueError, match="n_resamples must be"):
        model.bootstrap(X, weights=W, n_resamples=0)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_components", 0),
        ("n_components", 15),
        ("lam", "best"),
        ("loss", "kl"),
        ("n_init", 10**6),
        ("max_iter", 0),
        ("tol", -1),
        ("n_jobs", 0),
        ("verbose", "yes"),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=f"{name}.* must be"):
        nmf().set_params(**{name: value}).fit(X)


@pytest.mark.parametrize(("data", "weights", "message"), BAD_INPUTS)
def test_bad_input_is_named(data, weights, message):
    with pytest.raises(ValueError, match=f"(?s){message}"):
        nmf().fit(data, weights=weights)


def test_resamples_are_matched_and_seeded(model):
    result = model.bootstrap(pd.DataFrame(X), weights=W, n_resamples=12)
    assert result.components.shape == (12, 3, 14)
    assert_array_equal(result.found_share, 1)
    assert_close(result.components.mean(axis=0), model.components_, 0.03)
    (low, high), (narrow, _) = result.interval(0.8), result.interval(0.5)
    assert np.all((low <= narrow) & (narrow <= high))
    threaded = pickle.loads(pickle.dumps(model)).set_params(n_jobs=2)
    assert_array_equal(
        threaded.bootstrap(X, weights=W, n_resamples=12).components, result.components
    )


@pytest.mark.thorough
def test_a_factor_of_noise_is_seldom_found_again():
    rng = np.random.default_rng(0)
    data = rng.normal(rng.exponential(size=(150, 1)) * rng.uniform(1, 2, 30), 0.3)
    assert nmf(4).fit(data).bootstrap(data, n_resamples=20).found_share.min() < 0.9


def test_empty_rows_and_columns_do_not_count(model):
    wider, weights = (np.pad(each, ((0, 150), (0, 3)), constant_values=np.nan) for each in (X, W))
    other = nmf().fit(wider, weights=weights)
    assert other.reduced_chi2_ == pytest.approx(model.reduced_chi2_, rel=1e-3)
    assert_close(other.components_[:, :14], model.components_, 0.02)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_few_nearly_exact_entries_do_not_stall_the_fit():
    rng = np.random.default_rng(0)
    sigma = np.where(rng.random(W.shape) < 0.03, 1e-4, 1) / np.sqrt(W)
    assert nmf(max_iter=300).fit(rng.normal(G @ F, sigma), weights=sigma**-2).reduced_chi2_ < 1.3


def test_equal_weights_take_the_same_path_as_none():
    whole = G @ F + np.random.default_rng(0).random(X.shape)
    plain, weighted = (nmf(tol=1e-3).fit(whole, weights=w) for w in (None, np.full(X.shape, 4.0)))
    assert weighted.n_iter_ == plain.n_iter_
    assert_close(weighted.components_, plain.components_, 1e-6)


def test_residuals_in_float32_show_an_outlier_on_a_high_level():
    rng = np.random.default_rng(0)
    X = rng.normal(rng.gamma(2, size=(200, 2)) @ rng.gamma(1, size=(2, 12)) + 1e4, 0.3)
    X[5, 5] += 5
    X = X.astype(np.float32)
    residuals = WeightedNMF(3, n_init=1, random_state=0).fit(X).residuals(X)
    assert residuals[5, 5] > 6
    assert 0.8 < residuals.std() < 1.2


def test_a_wholly_negative_column_is_named_even_beside_a_large_one():
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 2, (40, 4)) * [1000, 1, -1, 1]
    with pytest.warns(UserWarning, match="Column 2 of X has only negative values"):
        WeightedNMF(2, random_state=0).fit(X)
    X[:, 2] = rng.normal(size=40)
    assert WeightedNMF(2, random_state=0).fit(X).components_.shape == (2, 4)
