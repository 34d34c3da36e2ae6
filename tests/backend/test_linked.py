"""Rows under a likelihood, beside their formulas on dense matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from scipy.special import expit

from skwlra._backend.gaussians import unpack
from skwlra._backend.linked_regression import LinkedRegression
from skwlra._backend.regression import Regression
from skwlra._data.input import read_entries
from skwlra._data.scaling import make_scaling
from skwlra._data.source import Block
from skwlra._optim.losses import LIKELIHOODS

pytestmark = pytest.mark.usefixtures("on_twins")
RIDGE = 0.3
FORMULAS = {  # the cumulant, the mean and Halley's curvature
    "poisson": (np.exp, np.exp, lambda y, mean: (y + mean) / 2),
    "logistic": (lambda x: np.logaddexp(0, x), expit, lambda y, p: (y + p) / 2 - y * p),
}


def case(loss, storage, k, spread):
    """A regression, its block, and every cell's value and weight."""
    rng, (m, n) = np.random.default_rng(k), (9, 300)
    offsets, factors = rng.uniform(-spread, min(spread, 3), n), rng.uniform(0.5, 2, n)
    y = rng.poisson(1.0, (m, n)) * 1.0
    y, w = y if loss == "poisson" else np.minimum(y / 2, 1), np.ones((m, n))
    if storage == "with zeros":
        w[rng.random((m, n)) < 0.1] = 0
        block = Block.of(read_entries(csr_array(y)))
        block = block._replace(hidden=read_entries(np.where(w == 0, y, np.nan)))
    else:  # from an empty row to a complete one
        w = rng.uniform(0.5, 2, (m, n)) * (rng.random((m, n)) < np.linspace(0, 1, m)[:, None])
        entries = read_entries(y, w)
        block, w = Block.of(entries), w / entries.weight_unit
    design = np.linalg.qr(rng.normal(size=(n, k)))[0]
    plain = Regression.of(make_scaling(offsets, 1.0, factors), design, np.full(k, RIDGE), y.dtype)
    regression = LinkedRegression.around(plain, LIKELIHOODS[loss], storage == "with zeros")
    return regression, block, y, w * factors


@pytest.mark.parametrize("loss", list(FORMULAS))
@pytest.mark.parametrize("storage", ["with zeros", "with gaps"])
@pytest.mark.parametrize(("k", "spread"), [(1, 2), (5, 30), (17, 2)])
@pytest.mark.parametrize(("slack", "tolerance"), [(0.0, 1e-11), (1e-2, 1e-4)])
def test_rows_are_solved_and_summed(loss, storage, k, spread, slack, tolerance):
    regression, block, y, w = case(loss, storage, k, spread)
    found = regression.solved(
        block, np.full((len(y), k), 5.0), slack, with_products=True, with_curvatures=True
    )
    cumulant, mean, secant = FORMULAS[loss]
    predictors = found.scores @ regression.design.T + regression.offsets
    residuals, lines = w * (y - mean(predictors)), np.column_stack([found.scores, np.ones(len(y))])
    slopes = residuals @ regression.design - RIDGE * found.scores
    assert np.abs(slopes).max() < 10 * max(slack, 1e-12) ** 0.5
    for ours, theirs in [
        (found.losses, 2 * np.sum(w * (cumulant(predictors) - y * predictors), axis=1)),
        (found.products, residuals.T @ lines),
        (
            unpack(found.curvatures, k + 1),
            np.einsum("ij,ia,ib->jab", w * secant(y, mean(predictors)), lines, lines),
        ),
    ]:
        assert_allclose(ours, theirs, atol=tolerance * np.abs(theirs).max())


@pytest.mark.parametrize("storage", ["with zeros", "with gaps"])
def test_a_power_step_multiplies_by_the_residuals_twice(storage):
    regression, block, y, w = case("poisson", storage, 3, 2)
    depths, direction = np.linspace(-9, 9, len(y)), np.full(y.shape[1], y.shape[1] ** -0.5)
    means = np.exp(np.outer(depths, direction) + regression.offsets)
    residuals, damping = w * (y - means), 1 + np.sum(w * means, axis=1, keepdims=True) / 500
    expected = residuals.T @ (residuals @ regression.design / damping)
    found = regression.power_step(block, depths, direction, np.inf, 500)
    assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
