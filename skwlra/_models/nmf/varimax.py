"""A start for counts: the leading singular vectors, turned until each row needs few of them.

This is the vintage factor analysis of Rohe and Zeng (2023). A random start often merges two topics
and splits another.
"""

from typing import Any

import numpy as np

from skwlra._backend.cells import matrix_of, standardized
from skwlra._data.source import Block, Source, skips_zeros
from skwlra._utils.typing import Array

# Spare directions and passes of subspace iteration, as in scikit-learn's `randomized_svd`.
_SPARE, _PASSES = 10, 4
# An angle's error is about one over the root of its factors' rows: a twentieth.
_ROWS_PER_FACTOR = 400
# As in the varimax of scikit-learn's `FactorAnalysis`.
_MOST_TURNS, _TURN_TOL = 100, 1e-6
# Of a column's mean. EM multiplies, and four doublings raise a profile from here to the mean.
_LEAST_SHARE = 0.1


def _scaled(block: Block, scaling: Array, usual_total: float) -> Any:
    """The weighted counts, over the root of their row's total plus the usual one."""
    entries = block.own_entries
    counts = np.multiply(*standardized(entries, scaling))
    factors = (entries.row_sums(counts) + usual_total) ** -0.5
    return matrix_of(entries, counts * entries.by_entry(factors))


@skips_zeros()
def _times(block: Block, scaling: Array, usual_total: float, basis: Array) -> Array:
    return _scaled(block, scaling, usual_total) @ basis


@skips_zeros()
def _power_step(block: Block, scaling: Array, usual_total: float, basis: Array) -> tuple[Array]:
    matrix = _scaled(block, scaling, usual_total)
    return (matrix.T @ (matrix @ basis),)


def _rotation(scores: Array) -> Array:
    """The one that maximises the variance of the squared scores (Kaiser, 1958)."""
    rotation, reached = np.eye(scores.shape[1]), 0.0
    for _ in range(_MOST_TURNS):
        turned = scores @ rotation
        squares = turned**2
        left, values, right = np.linalg.svd(scores.T @ (turned * (squares - squares.mean(axis=0))))
        rotation = left @ right
        if values.sum() <= reached * (1 + _TURN_TOL):
            break
        reached = values.sum()
    return rotation


def varimax_shapes(
    source: Source, scaling: Array, totals: Array, rank: int, rng: np.random.Generator
) -> Array:
    """Positive profiles over their columns' means. Some `totals`, Σ w·y, must be positive."""
    roots = np.sqrt(totals + totals.sum() / source.filled_shape[1])[:, None]
    rows = scaling, totals.sum() / source.filled_shape[0]
    products = np.sqrt(totals)[:, None] * rng.standard_normal((len(totals), rank + _SPARE))
    for _ in range(_PASSES):
        basis = np.linalg.qr(products)[0]
        products = source.sum(_power_step, *rows, basis / roots)[0] / roots
    axes, squares, _ = np.linalg.svd(products, full_matrices=False)
    axes, sizes = axes[:, :rank], np.sqrt(np.maximum(squares[:rank], np.finfo(float).eps))
    sample = source.some_rows(_ROWS_PER_FACTOR * rank)
    scores = np.concatenate(list(sample.map(_times, *rows, axes / roots / sizes)))
    profiles = roots * (axes * sizes) @ _rotation(scores)
    profiles = np.maximum(profiles * np.sign(profiles.sum(axis=0)), 0.0)
    usual = np.outer(totals / totals.sum(), profiles.sum(axis=0))
    return np.maximum(profiles / np.where(usual > 0, usual, np.inf), _LEAST_SHARE)
