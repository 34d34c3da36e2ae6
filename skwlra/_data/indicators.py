"""Signs that the absent cells of a sparse matrix are zeros, where the user has not said."""

from typing import NamedTuple

import numpy as np

from skwlra._data.source import Block, Source
from skwlra._utils.typing import Array

# So many answers to an even yes or no all agree less than one time in twenty.
_BEYOND_CHANCE = 6


class _Summary(NamedTuple):
    lows: Array  # of each column
    highs: Array
    normalized: bool  # whether all rows have unit length or unit sum, and store no zero
    n_long_rows: int  # those with two entries or more


def _summary(block: Block) -> _Summary:
    entries, lengths = block.own_entries, block.lengths
    lows, highs = np.full((2, entries.n_columns), [[np.inf], [-np.inf]], entries.dtype)
    np.minimum.at(lows, entries.indices, entries.values)
    np.maximum.at(highs, entries.indices, entries.values)
    normalized = max(highs.max(), -lows.min()) <= 1 and entries.values.all()
    if normalized:
        sizes = np.abs(entries.values).astype(np.float64)
        # What rounding leaves, if the values have ever been in float32.
        tolerance = np.finfo(np.float32).eps * (1 + lengths)
        normalized = any(
            np.all(np.abs(entries.row_sums(sizes**power) - (lengths > 0)) <= tolerance)
            for power in (2, 1)
        )
    return _Summary(lows, highs, bool(normalized), int(np.count_nonzero(lengths > 1)))


def sign_of_zeros(source: Source) -> str | None:
    """What the stored entries have in common with indicators, in words, if anything.

    A column in which a few entries agree may do so by chance, so it counts for neither side.
    """
    n_rows, n_columns = source.shape
    if source.size == n_rows * n_columns:
        return None
    lows, highs = np.full((2, n_columns), [[np.inf], [-np.inf]])
    normalized, n_long_rows = True, 0
    for found in source.map(_summary):
        lows, highs = np.minimum(lows, found.lows), np.maximum(highs, found.highs)
        normalized, n_long_rows = normalized and found.normalized, n_long_rows + found.n_long_rows
        if not normalized and 2 * np.count_nonzero(lows < highs) >= n_columns:
            return None
    counts, n_varied = source.column_counts, np.count_nonzero(lows < highs)
    single = (lows == highs) & (lows != 0) & (counts < n_rows)
    n_values = 1 if lows.min() == highs.max() else np.count_nonzero(single)
    if np.count_nonzero(single & (counts >= _BEYOND_CHANCE)) > n_varied or (
        n_varied == 0 and counts[single].sum() - n_values >= _BEYOND_CHANCE - 1
    ):
        return "most of its columns store a single value, as indicators do"
    if normalized and n_long_rows >= _BEYOND_CHANCE:
        return "what each row stores has been normalised, as tf-idf is"
    return None
