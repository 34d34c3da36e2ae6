import itertools
import warnings
from statistics import median_low

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from tests.helpers import (
    CENTERS,
    FITTED_ARRAYS,
    assert_close,
    each_center,
    each_dtype,
    each_penalty,
    each_shape,
    fitted_matrix,
    planted,
    tight,
    wlra,
)
from tests.inputs import DEGENERATE, SMALL_MATRICES


def assert_sound(model, X):
    for name in (*FITTED_ARRAYS, "explained_variance_ratio_"):
        assert getattr(model, name).dtype == X.dtype, name
        assert np.isfinite(getattr(model, name)).all(), name
    assert np.isfinite([model.objective_, model.gradient_norm_, model.lam_, model.score(X)]).all()
    assert_close(model.components_ @ model.components_.T, np.eye(model.n_components), 1e-5)
    # Complete rows are only projected, which rounds differently.
    rounding = 0 if np.isnan(X).any() else 100 * np.finfo(X.dtype).eps
    assert_close(model.transform(X)[:, : model.n_components], model.embedding_, rounding)
    # No worse than predicting zero, or the overall mean where there are offsets.
    X = X.astype(float)
    baseline = np.nanmean(X) if model.center else 0
    if model.scale is None:
        slack = 1e-4 * np.nansum(X**2)
        assert np.nansum((X - fitted_matrix(model)) ** 2) <= np.nansum((X - baseline) ** 2) + slack


@pytest.mark.sampled
@pytest.mark.parametrize("case", DEGENERATE)
@each_penalty
@each_center
@pytest.mark.parametrize("lam", [0, "auto", 0.3, 1e300])
def test_degenerate_data_gives_a_sound_fit(case, penalty, center, lam):
    variants = list(enumerate(itertools.product([(12, 5), (5, 12)], [None, "std", "weights"])))
    if lam == "auto":  # a search costs many fits, so the tests take the variants in turns
        turn = list(DEGENERATE).index(case) + 2 * CENTERS.index(center) + 3 * (penalty == "nuclear")
        variants = [variants[turn % len(variants)]]
    for index, (shape, scale) in variants:
        X, rank = DEGENERATE[case](planted(shape, missing=0.1)[0])
        X = X.astype([np.float64, np.float32][index % 2])
        with warnings.catch_warnings():
            if (case, lam) == ("full rank", "auto"):  # only a faint penalty is left to minimise
                warnings.simplefilter("ignore", ConvergenceWarning)
            model = wlra(rank, lam=lam, penalty=penalty, center=center, scale=scale).fit(X)
        assert_sound(model, X)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@given(
    SMALL_MATRICES,
    st.fixed_dictionaries(
        {
            "lam": st.sampled_from([0, "auto", 1e-6, 1]),
            "penalty": st.sampled_from(["frobenius", "nuclear"]),
            "center": st.sampled_from([None, "columns", "both"]),
            "scale": st.sampled_from([None, "std"]),
            "polish": st.sampled_from(["auto", None]),
        }
    ),
    st.integers(1, 6),
)
def test_any_small_matrix_gives_a_sound_fit(X, options, rank):
    assume(not np.isnan(X).all())
    assert_sound(wlra(min(rank, *X.shape), **options).fit(X), X)


@each_shape
@each_penalty
@pytest.mark.parametrize("center", [None, "columns"])
@pytest.mark.parametrize("lam", [0, 0.3])
def test_an_empty_line_predicts_the_offsets_and_affects_no_other(shape, penalty, center, lam):
    X, W = planted(shape)
    model = tight(lam=lam, penalty=penalty, center=center)
    expected = fitted_matrix(model.fit(X[1:, 1:], weights=W[1:, 1:]))
    X[0], X[:, 0] = np.nan, np.nan
    matrix = fitted_matrix(model.fit(X, weights=W))
    assert_close(matrix[1:, 1:], expected, 1e-5)
    assert_array_equal(matrix[0], model.mean_)
    seen = ~np.isnan(X[:, 1:])
    means = np.nansum(W * X, axis=0)[1:] / np.sum(W[:, 1:] * seen, axis=0)
    typical = median_low(np.repeat(means, seen.sum(axis=0)))
    assert_allclose(matrix[:, 0], typical if center else 0, atol=1e-5)


@each_shape
@each_dtype
@pytest.mark.parametrize("scale", [None, "std"])
def test_a_constant_column_is_reproduced(shape, dtype, scale):
    X, W = planted(shape)
    X[:, 3] = 0.1
    model = wlra(scale=scale).fit(X.astype(dtype), weights=W)
    assert_allclose(fitted_matrix(model)[:, 3], 0.1, atol=1e-5)


@each_shape
@each_penalty
@pytest.mark.parametrize("lam", [1e12, 1e300])
def test_a_huge_lam_leaves_the_weighted_means(shape, penalty, lam):
    X, W = planted(shape)
    model = wlra(lam=lam, penalty=penalty, tol=1e-10).fit(X, weights=W)
    means = np.average(np.nan_to_num(X), axis=0, weights=W * ~np.isnan(X))
    assert model.lam_ == lam
    assert_close(fitted_matrix(model), np.broadcast_to(means, shape), 1e-4)


@each_shape
@each_center
def test_full_rank_without_a_penalty_reproduces_the_entries(shape, center):
    X, W = planted(shape)
    model = wlra(min(shape), lam=0, center=center).fit(X, weights=W)
    assert_close(fitted_matrix(model)[~np.isnan(X)], X[~np.isnan(X)], 1e-6)


@pytest.mark.thorough
@each_penalty
@each_center
def test_the_defaults_converge_on_exact_data_of_a_lower_rank(penalty, center):
    X = np.outer(np.arange(40.0), np.arange(12.0))
    assert wlra(3, lam="auto", penalty=penalty, center=center).fit(X).converged_


@each_penalty
def test_auto_falls_back_where_nothing_can_be_held_out(penalty):
    X = np.where(np.eye(3), np.diag([1.0, 2, 5]), np.nan)
    model = wlra(lam="auto", penalty=penalty, center=None).fit(X)
    assert model.lam_ == pytest.approx(0.05 if penalty == "nuclear" else 0.01)
