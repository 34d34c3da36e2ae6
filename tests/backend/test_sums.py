"""The kernels that sum over entries without factorising, against their twins."""

import numpy as np
import pytest

from skwlra._data.standardization import moments_of
from skwlra._optim.offsets import Offsets
from skwlra._optim.spectral import _power_block
from tests.backend import twins
from tests.backend.cases import each_size, each_weighting, ragged_case
from tests.helpers import assert_close, each_dtype


def arbitrary_scores(case):
    """Scores that solve nothing."""
    return np.random.default_rng(1).normal(0, 5, (len(case.rows), len(case.ridge)))


@each_dtype
@each_weighting
@each_size
@pytest.mark.parametrize("measuring", [True, False], ids=["leverage", "no_leverage"])
def test_residual_sums_match_twin(measuring, k, weighted, dtype):
    case = ragged_case(k, dtype, weighted)
    scores = arbitrary_scores(case)
    leverage = np.linspace(0.1, 1, len(scores) if measuring else 0)
    loss, products, sums = case.regression.residual_sums(case.block, scores, leverage)
    twin_loss, twin_products, twin_sums = twins.sum_residuals(
        *case.data, case.design, scores, leverage
    )
    assert_close(loss, twin_loss, case.tolerance)
    assert_close(products, twin_products, case.tolerance)
    for actual, twin in zip(sums, twin_sums, strict=True):
        assert_close(actual, twin, case.tolerance)


@each_dtype
@each_weighting
@each_size
def test_truncated_losses_match_twin(k, weighted, dtype):
    case = ragged_case(k, dtype, weighted)
    scores = arbitrary_scores(case)
    losses = case.regression.truncated_losses(case.block, scores)
    assert_close(losses, twins.truncated_losses(*case.data, case.design, scores), case.tolerance)


@each_dtype
@each_weighting
@each_size
@pytest.mark.parametrize(("row_offsets", "cap"), [(False, np.inf), (True, 1.5)])
def test_power_step_matches_twin(row_offsets, cap, k, weighted, dtype):
    case = ragged_case(k, dtype, weighted)
    direction, offsets = np.abs(case.design[:, 0]), np.zeros(len(case.rows))
    model = Offsets(True, direction, 0.01, 1.0) if row_offsets else Offsets(True)
    if row_offsets:
        offsets = twins.offset_sweep(*case.data, direction, 0.01)[0]
    [products] = _power_block(case.block, case.regression, model, cap)
    expected = twins.power_step(*case.data, offsets, direction, cap, case.design)
    assert_close(products, expected, case.tolerance)


@each_dtype
@each_weighting
def test_column_moments_match_twin_in_double_precision(weighted, dtype):
    case = ragged_case(3, dtype, weighted)
    [moments] = moments_of(case.block, case.scaling)
    for actual, twin in zip(moments.T, twins.column_moments(*case.data).T, strict=True):
        assert_close(actual, twin, 1e-13)


@each_dtype
@each_weighting
@pytest.mark.parametrize("ridge", [1e-9, 0.01, 1e3])
def test_offset_sweep_matches_twin_in_double_precision(ridge, weighted, dtype):
    case = ragged_case(3, dtype, weighted)
    direction = np.abs(case.design[:, 0])
    results = Offsets(True, direction, ridge, 1.0).sweep_rows(case.block, case.scaling)
    for actual, twin in zip(results, twins.offset_sweep(*case.data, direction, ridge), strict=True):
        assert_close(actual, twin, 1e-11)
