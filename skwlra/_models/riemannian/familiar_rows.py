"""Which patterns of holes and weights a fit has seen, and so chosen its lam for."""

from dataclasses import dataclass

import numpy as np

from skwlra._data.entries import Entries
from skwlra._data.source import Block, Source, skips_zeros
from skwlra._utils.typing import Array

# The shortest tenth of the rows has little say in the choice of lam.
_RARE = 0.1
# Those of SplitMix64 (Steele, Lea and Flood, 2014).
_ODD = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)


def _pattern_keys(entries: Entries) -> Array:
    """A hash of each row's set of columns."""
    keys = entries.indices.astype(np.uint64) + np.uint64(1)
    for odd in _ODD:
        keys = (keys ^ (keys >> np.uint64(31))) * odd
    return np.diff(np.append(np.uint64(0), np.cumsum(keys))[entries.indptr])


def _evenness(entries: Entries, column_weights: Array) -> Array:
    """Kish's (Σ w)² / Σ w² for each row, over its number of entries. An empty row has one."""
    counts = np.diff(entries.indptr)
    if entries.weights is None and np.ptp(column_weights) == 0:
        return np.ones(len(counts))
    weights = entries.new_weights() * (column_weights / column_weights.max())[entries.indices]
    weights = weights.astype(np.float64) / weights.max(initial=np.finfo(float).tiny)
    squares = entries.row_sums(weights**2) * counts
    return np.divide(
        entries.row_sums(weights) ** 2, squares, np.ones(len(counts)), where=squares > 0
    )


def _evenness_with_zeros(block: Block, column_weights: Array) -> float:
    weights = column_weights / column_weights.max()
    return float(weights.mean() ** 2 / np.mean(weights**2))


@skips_zeros(_evenness_with_zeros)
def _least_evenness(block: Block, column_weights: Array) -> float:
    return float(_evenness(block.own_entries, column_weights).min())


def _rows_by_count(block: Block) -> tuple[Array]:
    return (np.bincount(block.lengths, minlength=block.entries.n_columns + 1),)


def rows_by_count(source: Source) -> Array:
    """How many rows have each number of entries."""
    n_rows, n_columns = source.shape
    if source.size == n_rows * n_columns:
        return np.append(np.zeros(n_columns, int), n_rows)
    return source.sum(_rows_by_count)[0]


def _keys_below(block: Block, count: int) -> Array:
    lengths = block.lengths
    return _pattern_keys(block.entries.take_rows(block.rows[(lengths > 0) & (lengths < count)]))


@dataclass(frozen=True)
class FamiliarRows:
    """Stored by field."""

    least_count: int  # of entries, in all but the rare training rows
    rare_patterns: Array  # the keys of those
    least_evenness: float  # of a training row's weights

    @classmethod
    def of(
        cls, source: Source, by_count: Array, column_weights: Array, *, strict: bool
    ) -> "FamiliarRows":
        """If `strict`, only the very patterns that were seen are familiar."""
        count, patterns = source.shape[1], np.empty(0, np.uint64)
        if source.size < source.shape[0] * count:
            rows = np.cumsum(by_count[1:])
            count = 1 + int(np.searchsorted(rows, _RARE * rows[-1]))
            keys = np.concatenate(list(source.map(_keys_below, source.shape[1])))
            patterns, repeats = np.unique(keys, return_counts=True)
            # The share of rows with a pattern of their own is the chance that the next row brings
            # a new one (Good, 1953). Where that is rare too, a new pattern is foreign at any count.
            if strict or np.sum(repeats == 1) <= _RARE * rows[-1]:
                count = source.shape[1]
            else:
                patterns = np.unique(np.concatenate(list(source.map(_keys_below, count))))
        return cls(count, patterns, min(source.map(_least_evenness, column_weights)))

    def covers(self, entries: Entries, column_weights: Array) -> Array:
        """Every training row is covered, whatever the rounding of its weights."""
        least = self.least_evenness * (1 - np.finfo(np.float32).eps ** 0.5)
        covered = np.diff(entries.indptr) >= self.least_count
        rare = np.flatnonzero(~covered)
        covered[rare] = np.isin(_pattern_keys(entries.take_rows(rare)), self.rare_patterns)
        return covered & (_evenness(entries, column_weights) >= least)
