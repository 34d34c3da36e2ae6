"""Columns with too few training entries to have shown their size.

In units of a spread with ν degrees of freedom, a new value has Student's t distribution. Up to
ν = 2 its variance is infinite, and so is that of whatever a line extrapolates from it.
"""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from skwlra._data.entries import Entries
from skwlra._data.source import Source
from skwlra._models.tables.ranges import extremes
from skwlra._utils.typing import Array


@dataclass(frozen=True)
class ShortColumns:
    """Their training ranges, and infinite ones for the other columns. Stored by field."""

    lows: Array
    highs: Array

    @classmethod
    def of(cls, source: Source) -> "ShortColumns | None":
        degrees = source.column_counts - 1
        if not (is_short := (degrees >= 0) & (degrees <= 2)).any():
            return None
        ends = np.where(is_short, reduce(np.maximum, source.map(extremes))[:2], np.inf)
        return cls(-ends[0], ends[1])

    def clipped(self, entries: Entries) -> Entries:
        """As the values inform their rows. A limit stays, since a tighter one would say more."""
        ends = (each[entries.indices].astype(entries.dtype) for each in (self.lows, self.highs))
        values = np.clip(entries.values, *ends)
        if entries.sides is not None:
            values = np.where(entries.sides == 0, values, entries.values)
        return replace(entries, values=values)
