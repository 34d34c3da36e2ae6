"""A copy of the data without its grossest values, for statistics that those would ruin."""

import math
from dataclasses import replace

import numpy as np

from skwlra._data.entries import Entries
from skwlra._data.source import Source
from skwlra._utils.typing import Array
from skwlra._utils.warn import warn_caller

_SAMPLED_ENTRIES = 1_000_000
# In median distances from the median. For normal data it is four deviations.
_WIDTH = 6.0
# A column with fewer entries may be narrow by chance.
_FEW = 10
_MOST_TIED = 0.5


def column_medians(columns: Array, numbers: Array, n_columns: int) -> tuple[Array, Array]:
    """Each column's upper median, or NaN, and its count."""
    order = np.argsort(numbers)
    order = order[np.argsort(columns[order], kind="stable")]
    counts = np.bincount(columns, minlength=n_columns)
    medians, seen = np.full(n_columns, np.nan), counts > 0
    medians[seen] = numbers[order[(np.cumsum(counts) - (counts + 1) // 2)[seen]]]
    return medians, counts


def _clipped(entries: Entries, lows: Array, highs: Array) -> Entries:
    values = np.fmax(np.fmin(entries.values, highs[entries.indices]), lows[entries.indices])
    return replace(entries, values=values.astype(entries.dtype))


def winsorized_columns(source: Source) -> Source:
    """With each value clipped to a few robust deviations about its column's median."""
    n_rows, n_columns = source.shape
    sample = source.some_rows(math.ceil(_SAMPLED_ENTRIES / source.size * n_rows)).entries
    medians, counts = column_medians(sample.indices, sample.values, n_columns)
    distances = np.abs(sample.values - medians[sample.indices])
    apart = distances > 0
    widths, counts_apart = column_medians(sample.indices[apart], distances[apart], n_columns)
    if apart.any():
        usual = np.nanmedian(widths)
        widths = np.where(counts_apart < _FEW, np.fmax(widths, usual), widths)
    many = counts >= _FEW
    if (
        0 < counts_apart[many].sum() < (1 - _MOST_TIED) * counts[many].sum()
        and sample.sides is None
    ):
        warn_caller(
            "Most entries of X equal their column's median, as the zeros of a table of counts do. "
            "A robust loss may take all the others for outliers. If they are not, use "
            'loss="squared".',
            UserWarning,
        )
    return source.transformed(_clipped, medians - _WIDTH * widths, medians + _WIDTH * widths)
