"""Completing rows with a model's predictions, as the imputer returns them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from skwlra._data.entries import Entries
from skwlra._data.output import as_dense
from skwlra._data.source import Source
from skwlra._models.tables.ranges import rounded
from skwlra._utils.typing import Array


def holes_of(entries: Entries) -> Array:
    """The cells without an exact value."""
    limited = np.zeros(entries.size, bool) if entries.sides is None else entries.sides != 0
    return as_dense(entries, limited, True)


@dataclass(frozen=True)
class Filler:
    """It is small, since the workers of a lazy source get copies. Its last arrays list columns."""

    predict: Callable[[Source], Array]  # of every cell
    bounds: list[Array]
    whole: Array
    empty: Array
    kept: Array
    indicated: Array

    def completed(self, part: Source) -> Array:
        entries, (lows, highs), whole = part.entries, self.bounds, self.whole
        filled = self.predict(part)
        filled[:, self.empty] = 0
        filled = np.clip(filled, lows, highs)
        filled[:, whole] = rounded(filled[:, whole], lows[whole], highs[whole])
        filled = filled.astype(entries.dtype, copy=False)
        observed, known = (entries.row_indices(), entries.indices), entries.values
        if entries.sides is not None:  # a cell's own limit wins over its column's bounds
            beyond = entries.sides * (filled[observed] - known) > 0
            known = np.where(beyond, filled[observed], known)
        filled[observed] = known
        return filled

    def __call__(self, part: Source) -> Array:
        filled = self.completed(part)
        if len(self.kept) < part.shape[1]:
            filled = filled[:, self.kept]
        if len(self.indicated) == 0:
            return filled
        return np.hstack([filled, holes_of(part.entries)[:, self.indicated]])
