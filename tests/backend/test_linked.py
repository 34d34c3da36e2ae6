"""Rows under a likelihood, beside their formulas on dense matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from scipy.special import expit, kl_div

from skwlra._backend.gaussians import pack, unpack
from skwlra._backend.linked_regression import LinkedRegression
from skwlra._backend.regression import Regression
from skwlra._backend.uncertain_regression import inverted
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


def sums_at(scores, regression, loss, y, w):
    """The rows' losses and slopes, and the columns' products and curvatures."""
    cumulant, mean, secant = FORMULAS[loss]
    predictors = scores @ regression.design.T + regression.offsets
    residuals, lines = w * (y - mean(predictors)), np.column_stack([scores, np.ones(len(y))])
    return (
        2 * np.sum(w * (cumulant(predictors) - y * predictors), axis=1),
        residuals @ regression.design - RIDGE * scores,
        residuals.T @ lines,
        np.einsum("ij,ia,ib->jab", w * secant(y, mean(predictors)), lines, lines),
    )


@pytest.mark.parametrize("loss", list(FORMULAS))
@pytest.mark.parametrize("storage", ["with zeros", "with gaps"])
@pytest.mark.parametrize(("k", "spread"), [(1, 2), (5, 30), (17, 2)])
class TestRows:
    @pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 1e-4)])
    def test_are_summed(self, loss, storage, k, spread, dtype, tolerance):
        regression, block, y, w = case(loss, storage, k, spread)
        scores = np.random.default_rng(0).normal(size=(len(y), k))
        found = regression._at(
            block, scores, np.dtype(dtype), with_products=True, with_curvatures=True
        )
        sums = found.losses, found.slopes, found.products, unpack(found.curvatures, k + 1)
        for ours, theirs in zip(sums, sums_at(scores, regression, loss, y, w), strict=True):
            assert_allclose(ours, theirs, atol=tolerance * np.abs(theirs).max())

    @pytest.mark.parametrize(("slack", "rounding"), [(0.0, 1e-11), (1e-2, 1e-4)])
    def test_are_solved_to_their_slack(self, loss, storage, k, spread, slack, rounding):
        regression, block, y, w = case(loss, storage, k, spread)
        found = regression.solved(block, np.full((len(y), k), 5.0), slack, with_products=True)
        losses, slopes, products, _ = sums_at(found.scores, regression, loss, y, w)
        assert np.abs(slopes).max() < max(slack, 1e-12) ** 0.5
        assert_allclose(found.losses, losses, atol=max(slack, rounding * np.abs(losses).max()))
        # A residual's error e has e² / (w·variance) within the slack, and variance ≤ mean.
        lines = np.column_stack([found.scores, np.ones(len(y))])
        means = FORMULAS[loss][1](found.scores @ regression.design.T + regression.offsets)
        allowed = np.sqrt(max(slack, 1e-12) * w * means).T @ np.abs(lines)
        assert np.all(np.abs(found.products - products) <= allowed + rounding * np.abs(products))
        # However rough the rows are, the gradient has no part that their scores could undo.
        balance = regression.design.T @ found.products - RIDGE * found.scores.T @ lines
        assert np.abs(balance).max() < rounding * np.abs(products).sum()


@pytest.mark.parametrize("storage", ["with zeros", "with gaps"])
def test_a_power_step_multiplies_by_the_residuals_twice(storage):
    regression, block, y, w = case("poisson", storage, 3, 2)
    depths, direction = np.linspace(-9, 9, len(y)), np.full(y.shape[1], y.shape[1] ** -0.5)
    means = np.exp(np.outer(depths, direction) + regression.offsets)
    residuals, damping = w * (y - means), 1 + np.sum(w * means, axis=1, keepdims=True) / 500
    expected = residuals.T @ (residuals @ regression.design / damping)
    found = regression.power_step(block, depths, direction, np.inf, 500)
    assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("loss", list(FORMULAS))
@pytest.mark.parametrize("storage", ["with zeros", "with gaps"])
@pytest.mark.parametrize("k", [1, 17])
def test_truncated_losses_are_the_deviances_of_the_leading_scores(loss, storage, k):
    regression, block, y, w = case(loss, storage, k, 2)
    scores, other = np.random.default_rng(0).normal(0, 5, (len(y), k)), 1 - y
    expected = []
    for count in range(k + 1):
        predictors = scores[:, :count] @ regression.design[:, :count].T + regression.offsets
        means = FORMULAS[loss][1](predictors)
        halves = kl_div(y, means) + (kl_div(other, 1 - means) if loss == "logistic" else 0)
        expected.append(2 * np.sum(w * halves))
    found = regression.truncated_losses(block, scores)
    assert_allclose(found, expected, rtol=1e-5)
    assert_allclose(regression.whole_loss(block, scores, found), expected[-1], rtol=1e-11)


def test_packed_matrices_are_inverted_unless_they_are_indefinite():
    roots = np.random.default_rng(0).normal(size=(19, 6, 9))
    matrices = roots @ roots.transpose(0, 2, 1)
    matrices[4, 5, 5] = -1
    found = inverted(pack(matrices), 6)
    assert np.isnan(found[4, 0, 0])
    assert_allclose(np.delete(found, 4, 0), np.linalg.inv(np.delete(matrices, 4, 0)), atol=1e-10)
