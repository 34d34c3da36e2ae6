"""Scores for rows that have less to go on than any training row had.

A lam that was chosen on complete rows may be zero, and holes can then leave a direction of the
scores to the noise. Such a row gets what it would be expected to score if it were like the training
rows, under probabilistic PCA (Tipping and Bishop, JRSS B 61, 1999).
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from skwlra._backend.regression import Regression
from skwlra._data.entries import Entries
from skwlra._data.scaling import WEIGHT
from skwlra._data.source import Block, Source, skips_zeros
from skwlra._model.row_model import RowModel
from skwlra._utils.typing import Array


def _lengths(entries: Entries, column_weights: Array) -> Array:
    """Each row's number of entries, and Kish's effective number, (Σ w)² / Σ w²."""
    counts = np.diff(entries.indptr).astype(np.float64)
    if entries.weights is None and np.ptp(column_weights) == 0:
        return np.stack([counts, counts])
    weights = entries.new_weights() * (column_weights / column_weights.max())[entries.indices]
    squares = np.maximum(entries.row_sums(weights**2), np.finfo(float).tiny)
    return np.stack([counts, entries.row_sums(weights) ** 2 / squares])


def _complete_lengths(block: Block, column_weights: Array) -> Array:
    count = len(column_weights)
    row = Entries(np.array([0, count]), np.arange(count), np.zeros(count), None, count)
    return _lengths(row, column_weights)[:, 0]


@skips_zeros(_complete_lengths)
def _least_lengths(block: Block, column_weights: Array) -> Array:
    lengths = _lengths(block.own_entries, column_weights)
    return lengths.min(axis=1, where=lengths[0] > 0, initial=np.inf)


def least_lengths(source: Source, column_weights: Array) -> Array:
    """Both kinds, over the rows that have entries."""
    return reduce(np.minimum, source.map(_least_lengths, column_weights))


@dataclass(frozen=True)
class ShortRowModel(RowModel):
    """A model under the Frobenius penalty, with what it knows of its training rows."""

    least_lengths: Array
    density: float
    noise: float  # the variance of an entry, in the solvers' units
    variances: Array  # of the scores, likewise

    def transform(self, source: Source, weight_unit: float | Array) -> Any:
        longest = source.nonzeros is not None and np.ptp(self.weight_factors * weight_unit) == 0
        if longest or self._projects(source, weight_unit):
            return super().transform(source, weight_unit)
        # A typical row's regression has the matrix (density + lam)·I, which gives the variance
        # of unshrunk scores. The part of that which is signal sets the ridge of the prior.
        shrunk = self.density + self.ridge
        totals = np.maximum(self.variances * (shrunk / self.density) ** 2, np.finfo(float).eps)
        signals = totals / (1 + self.noise / self.density / totals)
        ridge = np.maximum(self.noise / signals, self.ridge)
        stretch = np.append(
            np.ones(int(self.row_ridge is not None)), (self.density + ridge) / shrunk
        )
        usual, short = (
            model.regression(weight_unit, source.dtype)
            for model in (self, replace(self, ridge=ridge))
        )
        return source.stack(usual.size, self._either_block, usual, short, stretch)

    def _either_block(
        self, block: Block, usual: Regression, short: Regression, stretch: Array
    ) -> Array:
        """`stretch` undoes the prior's shrinkage of a typical row, on which both then agree."""
        lengths = _lengths(block.own_entries, usual.scaling[:, WEIGHT])
        # Half a digit of float32 keeps rounding from turning a training row into a short one.
        is_short = np.any(lengths < self.least_lengths[:, None] * (1 - 1e-4), axis=0)
        scores = np.empty((len(block.rows), usual.size), block.entries.dtype)
        for rows, regression, factors in ((~is_short, usual, 1.0), (is_short, short, stretch)):
            if rows.any():
                scores[rows] = regression.solve(block._replace(rows=block.rows[rows])) * factors
        return self.in_data_units(scores)
