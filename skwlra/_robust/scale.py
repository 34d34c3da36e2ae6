"""The scale of the noise, from the residuals of a fit.

A column's most frequent value counts once, however often it occurs. The zeros of a table of counts
can be fitted exactly, and would otherwise make every other entry look wild.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from skwlra._backend.cells import in_cells, standardized
from skwlra._data.entries import Entries
from skwlra._data.source import Block, Source
from skwlra._utils.typing import Array

# Of a squared standard normal: exp(−γ) / 2, with Euler's γ.
GEOMETRIC_MEAN = 0.28
MEDIAN_SIZE = float(ndtri(0.75))  # of a standard normal
# A residual counts for between a tenth and ten times the last scale, so that neither an exact fit
# nor a wild value can move the next one far.
_SQUARES = 1e-2, 1e2
# A column's median or mode is known well from far fewer entries.
_SAMPLED_ENTRIES = 1_000_000


def sampled_entries(source: Source) -> Entries:
    """Enough rows for the columns' order statistics."""
    return source.some_rows(math.ceil(_SAMPLED_ENTRIES / source.size * source.shape[0])).entries


def column_modes(entries: Entries) -> Array:
    """Each column's most frequent value, or NaN if it repeats none."""
    order = np.lexsort((entries.values, entries.indices))
    columns, values = entries.indices[order], entries.values[order]
    is_new = np.append(True, (columns[1:] != columns[:-1]) | (values[1:] != values[:-1]))
    firsts = np.flatnonzero(is_new[: entries.size])
    repeats, most = np.diff(firsts, append=entries.size), np.full(entries.n_columns, 2)
    np.maximum.at(most, columns[firsts], repeats)
    firsts, modes = firsts[repeats == most[columns[firsts]]], np.full(entries.n_columns, np.nan)
    np.fmin.at(modes, columns[firsts], values[firsts])
    return modes


def degrees_of_freedom(size: int, unknowns: int) -> float:
    """Of the residuals. Past half of the entries, a penalty limits what a fit absorbs."""
    return max(size - unknowns, size / 2)


def rounding_variance(dtype: np.dtype) -> float:
    """Above what rounding leaves of an exact fit: the geometric mean of its variance, eps², and of
    eps, which a sum of squares can just resolve.
    """
    return float(np.finfo(dtype).eps) ** 1.5


def _column_sums(block: Block, regression: Any, modes: Array, logs: bool) -> tuple[Array, ...]:
    """Of the squared residuals or their logarithms: off the mode, at it, and the count at it.

    The last two are the first and its count, in rows with more entries than unknowns.
    """
    entries = block.own_entries
    scores = regression.debiased(block) if logs else regression.solve(block)
    values, weights = standardized(entries, regression.scaling)
    terms = weights * (values - in_cells(entries, scores, regression.design)) ** 2
    if logs:
        terms = np.log(np.clip(terms / regression.loss.scale**2, *_SQUARES))
    tied = entries.values == modes[entries.indices]
    spare = ~tied & entries.by_entry(block.lengths > regression.size)
    return tuple(
        map(entries.column_sums, (terms * ~tied, terms * tied, tied, terms * spare, spare))
    )


@dataclass(frozen=True)
class NoiseScale:
    """Estimates the variance of √w·r, in the solvers' units, for fits with so many `unknowns`."""

    modes: Array
    unknowns: int

    @classmethod
    def of(cls, source: Source, unknowns: int) -> "NoiseScale":
        return cls(column_modes(sampled_entries(source)), unknowns)

    def _means(self, source: Source, regression: Any, logs: bool) -> tuple[float, float]:
        """Over all entries, and those of rows with some to spare."""
        others, tied, ties, spare, n_spare = source.sum(_column_sums, regression, self.modes, logs)
        sums = others + tied / np.maximum(ties, 1)
        counts = source.column_counts - np.maximum(ties - 1, 0)
        of_spare = spare.sum() / n_spare.sum() if n_spare.any() else -np.inf
        return sums.sum() / counts.sum(), of_spare

    def _share_left(self, source: Source) -> float:
        return degrees_of_freedom(source.size, self.unknowns) / source.size

    def variance(self, source: Source, regression: Any) -> float:
        """From a least-squares fit to data that has no wild values."""
        mean = self._means(source, regression, logs=False)[0]
        return float(max(mean / self._share_left(source), np.finfo(source.dtype).eps))

    def robust_variance(self, source: Source, regression: Any) -> float:
        """From a fit under a robust loss."""
        common, of_spare = self._means(source, regression, logs=True)
        # Twice the usual correction, since a robust fit leaves some residuals at nearly zero. A
        # row without spare entries leaves all of them there, at any scale, and such rows must not
        # take the scale below what the others show with the usual one.
        share = self._share_left(source)
        unit = regression.loss.scale**2 / GEOMETRIC_MEAN / share**2
        variance = unit * max(np.exp(common), share * np.exp(of_spare))
        return float(max(variance, np.finfo(source.dtype).eps))
