"""A bound on the rates that a Poisson model puts in the gaps of new rows.

A gap's rate is the exponential of an extrapolation, so a row whose entries hardly fix its scores
may get one of any size. Only one new count in n + 1 exceeds the greatest of n. So a gap is held to
its column's greatest in training, times any factor by which its row's own entries exceed theirs,
or by which its offset exceeds a typical row's.
"""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from skwlra._backend.gaussians import spans
from skwlra._backend.linked_regression import LinkedRegression
from skwlra._data.entries import Entries
from skwlra._data.output import as_dense
from skwlra._data.source import Block, Source, skips_zeros
from skwlra._utils.typing import Array


def _rows_with_gaps(block: Block) -> Iterator[Array]:
    """Their places in the block, a few at a time."""
    width = block.entries.n_columns
    rows = np.flatnonzero(block.lengths < width)
    return (rows[span] for span in spans(len(rows), width))


def _log_rates(regression: LinkedRegression, scores: Array) -> Array:
    return regression.offsets + scores @ regression.design.T


def _greatest_counts(block: Block, *_: object) -> Array:
    entries = block.own_entries
    with np.errstate(divide="ignore"):
        return np.log(entries.column_maxima(entries.values))


@skips_zeros(_greatest_counts)
def _greatest(block: Block, regression: LinkedRegression) -> Array:
    found = _greatest_counts(block)
    for rows in _rows_with_gaps(block):
        scores = regression.solve(block._replace(rows=block.rows[rows]))
        found = np.maximum(found, _log_rates(regression, scores).max(axis=0))
    return found


def log_ceilings(source: Source, regression: LinkedRegression) -> Array:
    """No training row exceeds them, in an entry or in a gap."""
    return reduce(np.maximum, source.map(_greatest, regression), regression.offsets)


def held_scores(
    block: Block, regression: LinkedRegression, logs: Array, *, has_offsets: bool
) -> Array:
    """The scores, once each gap that is too high has become an entry at its ceiling.

    The highest goes first, since that may bring down the others.
    """
    scores = regression.solve(block)
    for at in _rows_with_gaps(block):
        rows = block.entries.take_rows(block.rows[at])
        values, weights = as_dense(rows, rows.values, 0.0), as_dense(rows, rows.new_weights(), 0.0)
        rises = np.log((values * np.exp(-logs)).max(axis=1, initial=1.0, keepdims=True))
        depths = has_offsets * np.outer(scores[at, 0], regression.design[:, 0])
        ceilings = logs + np.maximum(rises, depths)
        for _ in range(regression.size):
            excesses = (_log_rates(regression, scores[at]) - ceilings) * (weights == 0)
            if not len(high := np.flatnonzero(excesses.max(axis=1) > 0)):
                break
            cells = high, excesses[high].argmax(axis=1)
            values[cells], weights[cells] = np.exp(ceilings[cells]), weights[high].max(axis=1)
            seen = weights[high] > 0
            places = np.append(0, np.cumsum(seen.sum(axis=1))), np.nonzero(seen)[1]
            held = Entries(*places, values[high][seen], weights[high][seen], len(logs))
            scores[at[high]] = regression.solve(Block.of(held))
    return scores
