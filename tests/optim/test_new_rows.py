"""`transform` and `score` against one least-squares solve for each row and each entry."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from skwlra import MissingWeightsWarning
from tests.helpers import (
    assert_close,
    each_center,
    each_penalty,
    each_scale,
    each_shape,
    planted,
    wlra,
)


def solve_row(model, row, weights):
    """The minimum-norm ridge solution, for `weights` already divided by the training mean."""
    seen = ~np.isnan(row)
    roots = np.sqrt(weights * (model.scale_**2 if model.scale == "weights" else 1))[seen]
    ridge = np.full(model.n_components, float(model.lam_))
    alive = np.ones(model.n_components, bool)
    if model.penalty == "nuclear" and model.lam_ > 0:
        alive = model.singular_values_ > 0
        ridge[alive] /= model.singular_values_[alive]
    design = np.vstack([roots[:, None] * model.components_.T[seen] * alive, np.diag(ridge**0.5)])
    target = np.append(roots * ((row - model.mean_) / model.scale_)[seen], 0 * ridge)
    return np.linalg.lstsq(design, target)[0]


def brute_force_score(X, W, shares, predict_row):
    error = mass = 0.0
    for i, j in np.argwhere(~np.isnan(X)):
        rest = X[i].copy()
        rest[j] = np.nan
        error += shares[i] * W[i, j] * (X[i, j] - predict_row(rest, W[i])[j]) ** 2
        mass += shares[i] * W[i, j]
    return -error / mass


def new_rows(n_columns):
    """Six rows, the first four with 0, 1, 2 and 3 entries."""
    X, W = planted((6, n_columns), missing=0, seed=1)
    for count in range(4):
        X[count, count:] = np.nan
    return X, W


@pytest.mark.sampled
@each_shape
@each_penalty
@each_scale
@pytest.mark.parametrize("lam", [0, 0.3, 5])
def test_new_rows_are_ridge_regressions(shape, penalty, scale, lam):
    X, W = planted(shape)
    rank = 3 if lam else 2
    model = wlra(rank, penalty=penalty, scale=scale, lam=lam).fit(X, weights=W)
    mean_weight = W[~np.isnan(X)].mean()
    rows, weights = new_rows(shape[1])
    expected = [solve_row(model, *pair) for pair in zip(rows, weights / mean_weight, strict=True)]
    assert_close(model.transform(rows, weights=weights), expected, 1e-9)

    def predict_row(row, w):
        scores = solve_row(model, row, w / mean_weight)
        return model.mean_ + scores @ model.components_ * model.scale_

    shares = np.array([1, 2, 3, 1, 0, 0.5])
    score = model.score(rows, weights=weights, sample_weight=shares)
    assert_allclose(score, brute_force_score(rows, weights, shares, predict_row), rtol=1e-7)


@each_penalty
@each_scale
def test_score_solves_the_row_offset_again_without_the_entry(penalty, scale):
    X, W = planted()
    X += np.random.default_rng(0).normal(0, 3, (len(X), 1))
    model = wlra(penalty=penalty, center="both", scale=scale).fit(X, weights=W)

    def predict_row(row, w):
        return model.inverse_transform(model.transform([row], weights=[w]))[0]

    rows, weights = new_rows(X.shape[1])
    expected = brute_force_score(rows, weights, np.ones(6), predict_row)
    assert_allclose(model.score(rows, weights=weights), expected, rtol=1e-7)


@each_scale
@each_center
def test_absent_weights_are_each_columns_training_mean(scale, center):
    X, W = planted()
    model = wlra(scale=scale, center=center).fit(X, weights=1e30 * W)
    means = 1e30 * np.mean(W, axis=0, where=~np.isnan(X), keepdims=True)
    for method in model.transform, model.score:
        with pytest.warns(MissingWeightsWarning, match="weights=W.*metadata_routing") as caught:
            result = method(X)
        assert caught[0].filename == __file__
        assert_close(result, method(X, weights=means), 1e-12)


def test_a_row_does_not_depend_on_its_batch():
    X, W = planted()
    model = wlra(center="both").fit(X, weights=W)
    alone = [model.transform(X[[i]], weights=W[[i]])[0] for i in range(len(X))]
    assert_close(alone, model.transform(X, weights=W), 1e-13)


def test_rows_without_entries_get_zero_scores_and_cannot_be_scored():
    model = wlra(center="both").fit(planted()[0])
    empty = np.full((2, 12), np.nan)
    assert_array_equal(model.transform(empty), np.zeros((2, 3)))
    with pytest.raises(ValueError, match="nothing to score"):
        model.score(empty)


@pytest.mark.parametrize(("fitted", "given"), [(np.float32, np.float64), (np.float64, np.float32)])
def test_the_output_has_the_dtype_of_the_rows(fitted, given):
    X, _ = planted()
    model = wlra().fit(X.astype(fitted))
    scores = model.transform(X.astype(given))
    assert scores.dtype == model.inverse_transform(scores).dtype == given
    assert_close(scores, model.embedding_, 1e-5)


@given(st.integers(0, 2**16), st.floats(-5, 5))
def test_transform_is_linear_about_the_mean(seed, factor):
    X, W = planted(seed=seed)
    model = wlra().fit(X, weights=W)
    stretched = model.transform(model.mean_ + factor * (X - model.mean_), weights=W)
    assert_allclose(stretched, factor * model.embedding_, atol=1e-10)
