"""The pass over rows. Throughout, a holds the standardised values and w the weights."""

from typing import Any

import numpy as np

from skwlra._backend.kernels.rows import FAINT, LEAST_PIVOT_RATIO
from skwlra._backend.twins.cholesky import back_substitute, diagonal_of, factorize
from skwlra._backend.twins.orthogonal import orthogonalize
from skwlra._data.source import Block
from skwlra._data.twins import read_rows
from skwlra._utils.typing import Array


def read(regression: Any, block: Block) -> tuple[Array, Array]:
    return read_rows(block.entries.arrays, block.rows, regression.scaling)


def scores_of(a: Array, w: Array, design: Array, ridge: Array) -> Array:
    """By the normal equations, and by orthogonalisation where those lose too much."""
    (count, n_columns), size, axes = a.shape, len(ridge), design.T
    system = np.empty((size, size + 1, count))
    system[:, :size] = ((axes[:, None] * axes).reshape(-1, n_columns) @ w.T).reshape(size, size, -1)
    system[:, size] = axes @ (w * a).T
    pivots = diagonal_of(system)
    pivots += ridge[:, None]
    least = LEAST_PIVOT_RATIO[8] * pivots + w @ np.full(n_columns, FAINT / n_columns)
    factorize(system)
    scores, trusted = back_substitute(system).T.copy(), pivots > least
    if not trusted.all():
        rest = ~trusted.all(axis=0)
        scores[rest] = orthogonalize(a[rest], w[rest], design, ridge)[0]
    return scores


def sums_of(a: Array, w: Array, design: Array, scores: Array) -> tuple[float, Array, Array]:
    """Σ w·r², and each column's Σ w·r·z and Σ w·r."""
    residuals = a - scores @ design.T
    weighted = w * residuals
    return float(np.vdot(weighted, residuals)), weighted.T @ scores, np.ones(len(a)) @ weighted


def _leverage_sums(w: Array, leverage: Array) -> Array:
    if not len(leverage):
        return np.zeros((2, w.shape[1]))
    weighted = w.T * leverage
    return np.array([leverage @ w, np.vecdot(weighted, weighted)])


def solve(regression: Any, block: Block) -> Array:
    scores = scores_of(*read(regression, block), regression.design, regression.ridge)
    return scores.astype(regression.dtype, copy=False)


def residual_sums(
    regression: Any, block: Block, scores: Array, leverage: Array
) -> tuple[float, Array, Array]:
    a, w = read(regression, block)
    loss, products, totals = sums_of(a, w, regression.design, scores)
    return loss, products, np.concatenate([totals[None], _leverage_sums(w, leverage)])


def leverage_sums(regression: Any, block: Block, leverage: Array) -> Array:
    if not len(leverage):
        return np.zeros((2, len(regression.design)))
    return _leverage_sums(read(regression, block)[1], leverage)


def truncated_losses(regression: Any, block: Block, scores: Array) -> Array:
    a, w = read(regression, block)
    terms = scores.T[:, :, None] * regression.design.T[:, None]
    residuals = np.subtract.accumulate([a, *terms])
    return np.sum(w * residuals * residuals, axis=(1, 2))


def power_step(
    regression: Any,
    block: Block,
    row_offsets: Array,
    offset_design: Array,
    weight_cap: float,
    row_mass: float = np.inf,
) -> Array:
    a, w = read(regression, block)
    capped = np.minimum(w, weight_cap)
    M = capped * (a - np.outer(row_offsets, offset_design))
    return M.T @ (M @ regression.design / (1 + capped.sum(axis=1, keepdims=True) / row_mass))
