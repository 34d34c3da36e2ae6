"""Sums over entries that need no factorisation. Most twins here are the formula itself."""

import numpy as np
import pytest

from skwlra._data.standardization import moments_of
from skwlra._optim.offsets import Offsets
from skwlra._optim.spectral import _power_block
from tests.backend import references
from tests.backend.cases import by_both_routes, each_size, each_weighting, ragged_case
from tests.helpers import assert_close, each_dtype, each_route


def arbitrary_scores(case):
    """Scores that solve nothing."""
    return np.random.default_rng(1).normal(0, 5, (len(case.rows), len(case.ridge)))


@each_route
@each_dtype
@each_weighting
@each_size
@pytest.mark.parametrize("measuring", [True, False], ids=["leverage", "no_leverage"])
def test_residual_sums_match_the_reference(measuring, k, weighted, dtype):
    case = ragged_case(k, dtype, weighted)
    scores = arbitrary_scores(case)
    leverage = np.linspace(0.1, 1, len(scores) if measuring else 0)
    loss, products, sums = case.regression.residual_sums(case.block, scores, leverage)
    true_loss, true_products, true_sums = references.sum_residuals(
        *case.data, case.design, scores, leverage
    )
    assert_close(loss, true_loss, case.tolerance)
    assert_close(products, true_products, case.tolerance)
    for actual, wanted in zip(sums, true_sums, strict=True):
        assert_close(actual, wanted, case.tolerance)


@each_dtype
@each_weighting
@each_size
def test_truncated_losses_match_twin(k, weighted, dtype):
    case = ragged_case(k, dtype, weighted)
    scores = arbitrary_scores(case)
    losses, twin = by_both_routes(case.regression.truncated_losses, case.block, scores)
    assert_close(losses, twin, case.tolerance)


@each_dtype
@each_weighting
@each_size
@pytest.mark.parametrize(
    ("row_offsets", "caps"), [(False, [np.inf]), (True, [1.5]), (True, [1.5, 50.0])]
)
def test_power_step_matches_twin(row_offsets, caps, k, weighted, dtype):
    case = ragged_case(k, dtype, weighted)
    direction = np.abs(case.design[:, 0])
    model = Offsets(True, direction, 0.01, 1.0) if row_offsets else Offsets(True)
    arguments = case.block, case.regression, model, None, *caps
    [products], [twin] = by_both_routes(_power_block, *arguments)
    assert_close(products, twin, case.tolerance)


@each_dtype
@each_weighting
def test_column_moments_match_true_in_double_precision(weighted, dtype):
    case = ragged_case(3, dtype, weighted)
    [moments], [twins] = by_both_routes(moments_of, case.block, case.scaling)
    for actual, twin in zip(moments.T, twins.T, strict=True):
        assert_close(actual, twin, 1e-13)


@each_dtype
@each_weighting
@pytest.mark.parametrize("ridge", [1e-9, 0.01, 1e3])
def test_offset_sweep_matches_true_in_double_precision(ridge, weighted, dtype):
    case = ragged_case(3, dtype, weighted)
    direction = np.abs(case.design[:, 0])
    results = by_both_routes(
        Offsets(True, direction, ridge, 1.0).sweep_rows, case.block, case.scaling
    )
    for actual, twin in zip(*results, strict=True):
        assert_close(actual, twin, 1e-11)
