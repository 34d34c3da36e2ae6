"""Planted problems, and the estimator's formulas in literal dense NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_array

from skwlra import BayesianWLRA, RiemannianWLRA

TALL, WIDE = (40, 12), (12, 40)
CENTERS = [None, "columns", "both"]
FITTED_ARRAYS = ("components_", "singular_values_", "embedding_", "mean_", "row_offsets_", "scale_")

each_shape = pytest.mark.parametrize("shape", [TALL, WIDE], ids=["tall", "wide"])
each_penalty = pytest.mark.parametrize("penalty", ["frobenius", "nuclear"])
each_center = pytest.mark.parametrize("center", CENTERS)
each_scale = pytest.mark.parametrize("scale", [None, "std", "weights"])
each_route = pytest.mark.usefixtures("on_twins")
each_dtype = pytest.mark.parametrize("dtype", [np.float64, np.float32])


def planted(shape=TALL, rank=2, *, missing=0.2, noise=0.1, seed=0):
    """A low-rank matrix with offsets, noise and holes, and weights that go with the noise."""
    rng = np.random.default_rng(seed)
    m, n = shape
    weights = rng.uniform(0.3, 3, shape) * rng.uniform(1, 4, n)
    X = (rng.normal(size=(m, rank)) * np.linspace(3, 2, rank)) @ rng.normal(size=(rank, n))
    X += rng.normal(1, 0.5, n) + noise * rng.normal(size=shape) * np.sqrt(weights.mean() / weights)
    X[rng.random(shape) < missing] = np.nan
    return X, weights


def wlra(n_components=2, **parameters):
    return RiemannianWLRA(n_components, **{"lam": 0.05, "random_state": 0} | parameters)


def bayesian(n_components="auto", **parameters):
    return BayesianWLRA(n_components, **{"random_state": 0} | parameters)


def tight(n_components=2, **parameters):
    return wlra(n_components, **{"tol": 1e-14, "max_iter": 3000} | parameters)


def to_sparse(X):
    """The cells that are not NaN, zeros included."""
    cells = np.nonzero(~np.isnan(X))
    return coo_array((X[cells], cells), X.shape)


def low_rank_part(model):
    return model.embedding_.astype(float) @ model.components_


def fitted_matrix(model):
    return model.mean_ + model.row_offsets_[:, None] + low_rank_part(model) * model.scale_


def relative_weights(model, X, weights):
    """w/w̄ for the training data in the scaled space, and zero in the holes."""
    observed = ~np.isnan(X)
    weights = np.where(observed, 1.0 if weights is None else weights, 0.0)
    weights /= weights[observed].mean()
    return weights * model.scale_**2 if model.scale == "weights" else weights


def scaled_residuals(model, X):
    return np.nan_to_num((X - fitted_matrix(model)) / model.scale_)


def dense_objective(model, X, weights=None):
    """The objective per entry, without any shrinkage of offsets."""
    values = np.linalg.svd(low_rank_part(model), compute_uv=False)
    penalty = 2 * values.sum() if model.penalty == "nuclear" else values @ values
    loss = np.sum(relative_weights(model, X, weights) * scaled_residuals(model, X) ** 2)
    return (loss + model.lam_ * penalty) / np.count_nonzero(~np.isnan(X))


def assert_close(actual, expected, tolerance):
    """Equal up to `tolerance` times the largest expected magnitude."""
    atol = tolerance * np.abs(expected).max(initial=0)
    assert_allclose(actual, expected, rtol=0, atol=atol, equal_nan=False)


def assert_same_fit(first, second):
    for name in (*FITTED_ARRAYS, "lam_", "objective_", "n_iter_"):
        assert_array_equal(getattr(first, name), getattr(second, name), err_msg=name)
