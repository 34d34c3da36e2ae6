import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.helpers import (
    TALL,
    WIDE,
    assert_close,
    dense_objective,
    each_center,
    each_dtype,
    each_penalty,
    each_scale,
    each_shape,
    fitted_matrix,
    planted,
    relative_weights,
    scaled_residuals,
    tight,
    wlra,
)

seeds, shapes = st.integers(0, 2**16), st.sampled_from([TALL, WIDE])


@each_shape
@each_center
def test_std_divides_by_the_weighted_standard_deviation(shape, center):
    X, W = planted(shape)
    weights, A = relative_weights(wlra(), X, W), np.nan_to_num(X)
    deviations = A - np.average(A, axis=0, weights=weights)
    expected = np.sqrt(np.average(deviations**2, axis=0, weights=weights))
    assert_allclose(wlra(center=center, scale="std").fit(X, weights=W).scale_, expected)


@each_shape
def test_weights_scaling_equalises_the_columns_mean_weights(shape):
    X, W = planted(shape)
    model = wlra(scale="weights").fit(X, weights=W)
    assert_allclose(np.mean(relative_weights(model, X, W), axis=0, where=~np.isnan(X)), 1)


@each_shape
@pytest.mark.parametrize("scale", ["std", "weights"])
def test_scaling_removes_the_columns_units(shape, scale):
    X, W = planted(shape)
    units = np.logspace(-6, 6, shape[1])
    expected = fitted_matrix(tight(scale=scale).fit(X, weights=W))
    model = tight(scale=scale).fit(X * units, weights=W / units**2 if scale == "weights" else W)
    assert_close(fitted_matrix(model) / units, expected, 1e-5)


@each_shape
@each_penalty
@each_scale
def test_both_offsets_are_optimal_for_the_shrinkage_that_the_objective_counts(
    shape, penalty, scale
):
    X, W = planted(shape)
    rng = np.random.default_rng(0)
    X += rng.normal(0, 4, (shape[0], 1)) + rng.normal(0, 4, shape[1])
    model = tight(center="both", penalty=penalty, scale=scale, lam=0.3).fit(X, weights=W)
    pull = relative_weights(model, X, W) * scaled_residuals(model, X)
    rows = model.row_offsets_
    columns = (model.mean_ - np.average(model.mean_, weights=model.scale_**-2)) / model.scale_
    shrinkage = 0.0
    # At the optimum each pull is its offset times one ridge.
    for pulls, offsets in (pull @ (1 / model.scale_), rows), (pull.sum(axis=0), columns):
        ridge = pulls @ offsets / (offsets @ offsets)
        assert ridge > 0
        assert_close(pulls, ridge * offsets, 1e-3)
        shrinkage += ridge * offsets @ offsets / np.count_nonzero(~np.isnan(X))
    assert_allclose(model.objective_, dense_objective(model, X, W) + shrinkage, rtol=1e-5)


@pytest.mark.parametrize("spread", [0.3, 1.0])
def test_the_shrinkage_is_the_noise_variance_over_the_offsets_variance(spread):
    rng = np.random.default_rng(0)
    X = 3 + rng.normal(0, spread, (2000, 1)) + rng.normal(size=10) + rng.normal(size=(2000, 10))
    model = wlra(1, lam=1e9, center="both").fit(X)
    unshrunk = (X - model.mean_).mean(axis=1)
    ridge = 10 * (unshrunk @ unshrunk / (unshrunk @ model.row_offsets_) - 1)
    assert ridge == pytest.approx(spread**-2, rel=0.15)


@pytest.mark.sampled
@each_shape
@each_penalty
@each_center
@each_scale
@each_dtype
def test_extreme_units_give_the_same_fit(shape, penalty, center, scale, dtype):
    X, W = planted(shape)
    X[:, 0], X[:, 1], X[:, 2] = np.nan, 0.0, 2.0
    X = X.astype(dtype)
    unit = dtype(1e100 if dtype is np.float64 else 1e15)
    options = {"penalty": penalty, "center": center, "scale": scale}
    plain = wlra(lam=0.3, **options).fit(X, weights=W)
    for a, w in (unit, 1 / float(unit)), (1 / unit, float(unit)):
        lam = 0.3 * (float(a) if penalty == "nuclear" and scale != "std" else 1)
        model = wlra(lam=lam, **options).fit(X * a, weights=W * w)
        assert_close(fitted_matrix(model) / a, fitted_matrix(plain), 3e-3)
        score = model.score(X * a, weights=W * w) / float(a) ** 2
        assert_allclose(score, plain.score(X, weights=W), rtol=1e-2)


@pytest.mark.thorough
@each_shape
@each_penalty
def test_auto_lam_follows_the_unit(shape, penalty):
    X, W = planted(shape, noise=1)
    plain, small = (wlra(lam="auto", penalty=penalty).fit(X * a, weights=W) for a in (1, 1e-100))
    assert_allclose(small.lam_ * (1e100 if penalty == "nuclear" else 1), plain.lam_, rtol=1e-3)


@each_shape
@pytest.mark.parametrize(("unit", "dtype"), [(1e100, np.float64), (1e15, np.float32)])
@pytest.mark.parametrize("power", [1, -1])
def test_the_objective_carries_the_squared_unit(shape, unit, dtype, power):
    X, W = planted(shape)
    unit **= power
    model = wlra().fit((X * unit).astype(dtype), weights=(W * unit).astype(dtype))
    plain = wlra().fit(X, weights=W)
    assert_allclose(model.objective_ / unit**2, plain.objective_, rtol=1e-4)
    assert_allclose(model.explained_variance_ / unit**2, plain.explained_variance_, rtol=1e-2)


@pytest.mark.thorough
@given(seeds, shapes, st.floats(-1e6, 1e6), st.sampled_from(["columns", "both"]))
def test_a_shift_moves_only_the_mean(seed, shape, shift, center):
    X, W = planted(shape, seed=seed)
    plain, moved = (wlra(center=center, tol=1e-10).fit(X + s, weights=W) for s in (0, shift))
    assert_close(fitted_matrix(moved) - shift, fitted_matrix(plain), 1e-3)


@pytest.mark.thorough
@given(seeds, shapes)
def test_permuting_the_matrix_permutes_the_fit(seed, shape):
    X, W = planted(shape, seed=seed)
    order = np.ix_(*map(np.random.default_rng(seed).permutation, shape))
    expected = fitted_matrix(tight().fit(X, weights=W))[order]
    assert_close(fitted_matrix(tight().fit(X[order], weights=W[order])), expected, 1e-4)


@each_penalty
def test_without_offsets_transposing_the_matrix_transposes_the_fit(penalty):
    X, W = planted()
    model = tight(center=None, penalty=penalty, lam=0.3)
    expected = fitted_matrix(model.fit(X, weights=W)).T
    assert_close(fitted_matrix(model.fit(X.T, weights=W.T)), expected, 1e-5)


def test_a_strong_low_rank_part_does_not_shrink_real_offsets_away():
    rng = np.random.default_rng(0)
    truth = 10 * rng.normal(size=(300, 2)) @ rng.normal(size=(2, 100))
    truth += rng.normal(size=(300, 1)) + rng.normal(size=100)
    X = np.where(rng.random(truth.shape) < 0.5, np.nan, rng.normal(truth, 0.5))
    model = wlra(lam=1e-4, center="both").fit(X)
    assert np.std(fitted_matrix(model) - truth) < 0.3
