"""The fit minimises the stated objective, and the attributes describe it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import isotonic_regression
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning

from tests.helpers import (
    assert_close,
    dense_objective,
    each_center,
    each_dtype,
    each_penalty,
    each_scale,
    each_shape,
    fitted_matrix,
    low_rank_part,
    planted,
    relative_weights,
    scaled_residuals,
    tight,
    wlra,
)


def paper_gradient_norm(model, X, W):
    """‖∇G‖ at (U, x, V), for weights that sum to one."""
    x, V = model.singular_values_, model.components_.T
    U = model.embedding_ / x
    weights = relative_weights(model, X, W)
    pull = -2 * weights / weights.sum() * scaled_residuals(model, X)

    def project(point, vector):
        return vector - point @ (point.T @ vector + vector.T @ point) / 2

    parts = (
        project(U, pull @ V * x),
        np.diag(U.T @ pull @ V) + 2 * model.lambda_ * x,
        project(V, pull.T @ U * x),
    )
    return np.sqrt(sum(np.sum(part**2) for part in parts))


@each_shape
def test_a_tight_fit_is_a_stationary_point_of_the_papers_objective(shape):
    X, W = planted(shape)
    model = tight(center=None).fit(X, weights=W)
    assert model.lambda_ == 0.05 / np.count_nonzero(~np.isnan(X))
    assert paper_gradient_norm(model, X, W) < 1e-6 * model.objective_


@each_shape
@each_scale
@pytest.mark.parametrize("center", [None, "columns"])
def test_gradient_norm_is_the_papers(shape, center, scale):
    X, W = planted(shape)
    with pytest.warns(ConvergenceWarning):
        model = tight(center=center, scale=scale, max_iter=2).fit(X, weights=W)
    assert_allclose(model.gradient_norm_, paper_gradient_norm(model, X, W), rtol=1e-7)


@each_shape
def test_complete_unweighted_data_gives_pca(shape):
    X, _ = planted(shape, 4, missing=0, noise=0.5)
    model, pca = tight(3, lam=0).fit(X), PCA(3).fit(X)
    for name in ("components_", "mean_", "singular_values_", "explained_variance_"):
        assert_close(getattr(model, name), getattr(pca, name), 1e-6)
    assert_close(model.explained_variance_ratio_, pca.explained_variance_ratio_, 1e-6)
    assert_close(model.transform(X), pca.transform(X), 1e-6)


@each_shape
def test_the_frobenius_penalty_divides_a_complete_svd(shape):
    X, _ = planted(shape, 4, missing=0)
    U, s, Vt = np.linalg.svd(X)
    model = tight(3, lam=0.5, center=None).fit(X)
    assert_close(fitted_matrix(model), U[:, :3] * s[:3] / 1.5 @ Vt[:3], 1e-6)


@each_shape
@pytest.mark.parametrize("kept", [1, 2, 4])
def test_the_nuclear_penalty_soft_thresholds_a_complete_svd(shape, kept):
    X, _ = planted(shape, 4, missing=0)
    U, s, Vt = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    lam = (s[kept - 1] + s[kept]) / 2
    model = tight(5, lam=lam, penalty="nuclear").fit(X)
    assert_close(low_rank_part(model), U * np.maximum(s - lam, 0) @ Vt, 1e-6)
    assert_close(model.singular_values_, np.maximum(s[:5] - lam, 0), 1e-6)


@each_shape
@pytest.mark.parametrize("center", [None, "columns"])
@pytest.mark.parametrize("share", [0.95, 1.001, 1.05, 10])
def test_the_nuclear_fit_vanishes_from_the_largest_singular_value_upwards(shape, center, share):
    X, W = planted(shape)
    weights = relative_weights(wlra(), X, W)
    A = np.nan_to_num(X)
    means = np.average(A, axis=0, weights=weights) if center else 0
    lam = share * np.linalg.norm(weights * (A - means), 2)
    model = wlra(lam=lam, penalty="nuclear", center=center).fit(X, weights=W)
    assert model.embedding_.any() == model.singular_values_.any() == (share < 1)


@each_shape
@each_penalty
@each_scale
@pytest.mark.parametrize("center", [None, "columns"])
def test_the_optimality_conditions_hold(shape, penalty, center, scale):
    X, W = planted(shape)
    model = tight(penalty=penalty, center=center, scale=scale, lam=0.3).fit(X, weights=W)
    assert_allclose(model.objective_, dense_objective(model, X, W), rtol=1e-10)
    pull = relative_weights(model, X, W) * scaled_residuals(model, X)
    U, s, Vt = np.linalg.svd(low_rank_part(model))
    U, V, push = U[:, :2], Vt[:2].T, 0.3 * (s[:2] if penalty == "frobenius" else 1)
    assert_allclose(model.singular_values_, s[:2], rtol=1e-5)
    assert_close(pull @ V, U * push, 1e-4)
    assert_close(pull.T @ U, V * push, 1e-4)
    assert_allclose(pull.sum(axis=0) if center else model.mean_, 0, atol=1e-4)


@pytest.mark.sampled
@each_shape
@each_penalty
@each_center
@each_scale
@each_dtype
def test_every_view_of_the_fit_agrees(shape, penalty, center, scale, dtype):
    X, W = planted(shape)
    X = X.astype(dtype)
    model = wlra(3, penalty=penalty, center=center, scale=scale, lam=0.3)
    scores = model.fit_transform(X, weights=W)
    assert_array_equal(scores, model.transform(X, weights=W))
    assert_array_equal(scores[:, :3], model.embedding_)
    assert_array_equal(scores[:, 3] if center == "both" else 0, model.row_offsets_)
    rounding = 50 * np.finfo(dtype).eps
    cells = np.ix_(*map(range, shape))
    for matrix in model.inverse_transform(scores), model.predict_entries(*cells):
        assert matrix.dtype == dtype
        assert_close(matrix, fitted_matrix(model), rounding)
    V = model.components_
    assert_close(V @ V.T, np.eye(3), rounding)
    assert_array_equal(V.max(axis=1), np.abs(V).max(axis=1))
    assert (np.diff(model.singular_values_) <= 0).all()


@each_shape
@each_penalty
@each_center
def test_explained_variance_ratio_is_each_components_drop_in_residual(shape, penalty, center):
    X, W = planted(shape, 3)
    model = wlra(3, penalty=penalty, center=center, scale="std").fit(X, weights=W)
    A = (X - model.mean_ - model.row_offsets_[:, None]) / model.scale_
    Z, V = model.embedding_, model.components_
    losses = [np.nansum(W * (A - Z[:, :k] @ V[:k]) ** 2) for k in range(4)]
    plain = np.nansum(W * X, axis=0) / np.sum(W * ~np.isnan(X), axis=0) * bool(center)
    if center == "both":
        plain = fitted_matrix(wlra(1, lam=1e30, center=center, scale="std").fit(X, weights=W))
    losses[0] = np.nansum(W * ((X - plain) / model.scale_) ** 2)
    drops = isotonic_regression(-np.diff(losses), increasing=False).x
    # Offsets on both sides are found by a few sweeps, which the descent then finishes.
    tolerance = 1e-2 if center == "both" else 1e-9
    assert_allclose(model.explained_variance_ratio_, drops / losses[0], rtol=tolerance)


@each_shape
@each_penalty
@pytest.mark.parametrize("center", ["columns", "both"])
def test_without_a_penalty_the_scores_have_zero_mean(shape, penalty, center):
    X, W = planted(shape)
    X[0, 1:] = np.nan
    model = tight(lam=0, penalty=penalty, center=center).fit(X, weights=W)
    assert np.abs(model.embedding_.mean(axis=0)).max() < 1e-6 * model.embedding_.std()


def test_predict_entries_serves_more_cells_than_it_takes_at_once():
    model = wlra().fit(planted()[0])
    rows, cols = np.random.default_rng(0).integers(12, size=(2, 20_000))
    assert_close(model.predict_entries(rows, cols), fitted_matrix(model)[rows, cols], 1e-14)
    assert model.predict_entries([], []).shape == (0,)
