"""Values that lie far beyond all the nearer ones of their column, as a code such as −999 does."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from skwlra._data.entries import Entries
from skwlra._data.source import Block, Source
from skwlra._data.trusted_range import FARTHEST
from skwlra._robust.winsorizing import column_bulks
from skwlra._utils.typing import Array

# Beside the median. Ten entries in all can outvote one, as in the law of wild values.
_FEW = 9


class Strays(NamedTuple):
    medians: Array
    widths: Array  # of each column's bulk
    radii: Array  # the distance from the median at which a value is a stray
    counts: Array
    # More than the sampling error of a column's count are a group, which a model must describe.
    is_group: Array

    @classmethod
    def of(cls, source: Source) -> "Strays":
        medians, widths = map(np.nan_to_num, column_bulks(source, _FEW))
        radii = trusted_radii(source, medians, widths)
        [counts] = source.sum(_count_beyond, medians, radii)
        return cls(medians, widths, radii, counts, counts**2 > source.column_counts)


def distances_from(entries: Entries, medians: Array) -> Array:
    return np.abs(entries.values - medians[entries.indices])


def _farthest_within(block: Block, medians: Array, radii: Array) -> Array:
    entries = block.own_entries.exact()
    distances = distances_from(entries, medians)
    return entries.column_maxima(distances * (distances <= radii[entries.indices]))


def trusted_radii(source: Source, medians: Array, radii: Array) -> Array:
    """The entries within `radii` are trusted, and so is any in the range of trusted ones."""
    while True:
        wider = FARTHEST * reduce(np.maximum, source.map(_farthest_within, medians, radii))
        if np.all(wider <= radii):
            return np.where(wider > 0, radii, np.inf)  # ties show no range
        radii = np.maximum(radii, wider)


def _count_beyond(block: Block, medians: Array, radii: Array) -> tuple[Array]:
    entries = block.own_entries.exact()
    return (
        entries.column_sums(1.0 * (distances_from(entries, medians) >= radii[entries.indices])),
    )
