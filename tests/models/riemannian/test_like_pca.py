"""On complete, equally weighted data the default is scikit-learn's PCA."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale

from skwlra import RiemannianWLRA, RiemannianWLRACV
from tests.helpers import assert_close, each_shape, fitted_matrix, planted, wlra

WINE = load_wine().data
ATTRIBUTES = ("components_", "singular_values_", "mean_", "explained_variance_ratio_")


def complete(shape, seed=0):
    return planted(shape, 4, missing=0, noise=0.5, seed=seed)[0]


def restored(model, X):
    return model.inverse_transform(model.fit_transform(X))


@pytest.mark.parametrize("rank", range(1, 14))
def test_the_default_is_pca_on_wine_at_every_rank(rank):
    model, pca = RiemannianWLRA(rank).fit(WINE), PCA(rank, svd_solver="full").fit(WINE)
    assert model.lam_ == 0
    for name in (*ATTRIBUTES, "explained_variance_", "noise_variance_"):
        assert_allclose(getattr(model, name), getattr(pca, name), 1e-6, 1e-9, err_msg=name)
    assert_close(model.transform(WINE), pca.transform(WINE), 1e-9)


@given(
    st.integers(3, 40), st.integers(3, 40), st.floats(0, 1), st.integers(0, 6), st.integers(0, 99)
)
def test_the_error_is_that_of_an_svd_in_any_shape_and_units(m, n, share, decades, seed):
    rng = np.random.default_rng(seed)
    X, rank = rng.normal(size=(m, n)) * np.logspace(0, decades, n), 1 + int(share * (min(m, n) - 2))
    values = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)
    error = np.linalg.norm(restored(RiemannianWLRA(rank), X) - X)
    assert error == pytest.approx(np.linalg.norm(values[rank:]), rel=1e-4, abs=1e-12 * values[0])


@each_shape
def test_equal_weights_are_no_weights(shape):
    X = complete(shape)
    model = RiemannianWLRA(3).fit(X, weights=np.full(shape, 7.0))
    assert_close(model.components_, PCA(3).fit(X).components_, 1e-8)


def test_few_components_of_a_large_matrix_are_found_by_iteration(monkeypatch):
    monkeypatch.setattr("skwlra._models.riemannian.svd._LARGEST_DIRECT", 100)
    X = complete((300, 250))
    model, pca = RiemannianWLRA(3).fit(X), PCA(3, svd_solver="full").fit(X)
    assert_close(model.components_, pca.components_, 1e-8)
    assert model.noise_variance_ == pytest.approx(pca.noise_variance_)


def test_one_hole_leaves_nearly_pca():
    X = WINE.copy()
    X[5, 2] = np.nan
    ours, theirs = restored(RiemannianWLRA(3, random_state=0), X), restored(PCA(3), WINE)
    assert np.linalg.norm(ours - WINE) < 1.02 * np.linalg.norm(theirs - WINE)


def test_the_search_ends_in_pca():
    X = complete((60, 15))
    model = RiemannianWLRACV(random_state=0).fit(X)
    assert (model.n_components_, model.lam_) == (4, 0)
    assert_close(model.components_, PCA(4).fit(X).components_, 1e-8)


@each_shape
@pytest.mark.parametrize("size", [None, 0.3, 0.9, 0.999])
def test_none_and_shares_choose_the_rank_of_pca(shape, size):
    X = complete(shape)
    model, pca = RiemannianWLRA(size).fit(X), PCA(size, svd_solver="full").fit(X)
    assert model.n_components_ == pca.n_components_ == len(model.get_feature_names_out())
    assert_close(restored(model, X), restored(pca, X), 1e-9)


@pytest.mark.parametrize("share", [0.3, 0.8, 0.97])
def test_with_holes_a_share_takes_the_least_rank_that_explains_it(share):
    X, W = planted((80, 20), 5, seed=1)
    model = wlra(share, lam=1e-3).fit(X, weights=W)
    assert model.explained_variance_ratio_.sum() > share
    if model.n_components_ > 1:
        fewer = wlra(model.n_components_ - 1, lam=1e-3).fit(X, weights=W)
        assert fewer.explained_variance_ratio_.sum() <= share


def test_a_share_that_the_penalty_forbids_is_reported():
    with pytest.warns(UserWarning, match="No rank explains the share n_components=0.95"):
        model = wlra(0.95, lam=5.0).fit(planted()[0])
    assert model.explained_variance_ratio_.sum() < 0.95


@pytest.mark.parametrize("size", [0.0, 1.5, -0.2, "mle", True])
def test_other_sizes_are_refused(size):
    with pytest.raises(ValueError, match="n_components"):
        RiemannianWLRA(size).fit(WINE)


@each_shape
def test_whitening_and_covariance_are_those_of_pca(shape):
    X = complete(shape)
    model, pca = RiemannianWLRA(3, whiten=True), PCA(3, whiten=True, svd_solver="full")
    assert_close(model.fit_transform(X), pca.fit_transform(X), 1e-8)
    assert_close(model.transform(X + 1), pca.transform(X + 1), 1e-8)
    assert_close(restored(model, X), restored(pca, X), 1e-8)
    assert model.noise_variance_ == pytest.approx(pca.noise_variance_)
    assert_close(model.get_covariance(), PCA(3, svd_solver="full").fit(X).get_covariance(), 1e-8)


@pytest.mark.parametrize("center", ["columns", "both"])
def test_whitening_with_holes_changes_only_the_scores(center):
    X, W = planted((200, 12))
    model = wlra(whiten=True, center=center)
    scores = model.fit_transform(X, weights=W)
    assert_allclose((scores[:, :2] ** 2).sum(axis=0) / 199, 1, rtol=1e-6)
    assert_close(model.inverse_transform(scores), fitted_matrix(model), 1e-9)


def test_whitening_does_not_blow_up_a_component_of_rounding_noise():
    X = np.outer(np.arange(20.0), [1, 2, 3])
    assert np.abs(RiemannianWLRA(2, whiten=True).fit_transform(X)[:, 1]).max() < 1e-8


@pytest.mark.parametrize("scale", [None, "std"])
def test_with_holes_the_covariance_is_that_of_the_complete_rows(scale):
    rng = np.random.default_rng(0)
    loadings = rng.choice([-1.0, 1.0], size=(2, 20))
    full = rng.normal(rng.normal(size=(3000, 2)) @ loadings, 0.5)
    model = wlra(lam=0, scale=scale).fit(np.where(rng.random(full.shape) < 0.3, np.nan, full))
    assert_allclose(model.noise_variance_ * model.scale_**2, 0.25, rtol=0.15)
    assert_close(model.get_covariance(), np.cov(full.T), 0.05)


def with_levels(shape, sigma, seed=0):
    """Rank two, beside row offsets that follow the first score, and column offsets."""
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(shape[0], 2))
    levels = 2 * scores[:, :1] + rng.normal(size=(shape[0], 1)) + rng.normal(size=shape[1])
    truth = scores @ rng.normal(size=(2, shape[1])) + levels
    return rng.normal(truth, sigma), truth


@pytest.mark.parametrize("lam", ["auto", 0])
@pytest.mark.parametrize("shape", [(120, 8), (9, 60)])
def test_both_offsets_leave_the_pca_of_the_rows_less_their_means(shape, lam):
    X = with_levels(shape, 0.3)[0]
    model = RiemannianWLRA(2, center="both", lam=lam, tol=1e-12, random_state=0).fit(X)
    pca = PCA(2).fit(X - X.mean(axis=1, keepdims=True))
    for name in ("components_", "singular_values_", "explained_variance_ratio_"):
        assert_allclose(getattr(model, name), getattr(pca, name), atol=1e-4)
    assert_allclose(model.row_offsets_, X.mean(axis=1) - X.mean(), atol=1e-4)


@pytest.mark.parametrize("penalty", ["frobenius", "nuclear"])
def test_no_component_is_spent_on_holding_offsets(penalty):
    X, truth = with_levels((200, 8), 0.01)
    gaps = np.random.default_rng(1).random(X.shape) < 0.1
    model = RiemannianWLRA(2, center="both", penalty=penalty, random_state=0)
    fills = model.fit(np.where(gaps, np.nan, X)).predict_entries(*np.nonzero(gaps))
    assert np.std(fills - truth[gaps]) < 0.03


@pytest.mark.parametrize("seed", range(3))
def test_one_gap_leaves_the_variances_near_those_of_pca(seed):
    X = scale(load_wine().data)
    holed = X.copy()
    holed.flat[np.random.default_rng(seed).integers(X.size)] = np.nan
    variances = RiemannianWLRA(3).fit(holed).explained_variance_
    assert_allclose(variances, PCA(3).fit(X).explained_variance_, rtol=0.05)
