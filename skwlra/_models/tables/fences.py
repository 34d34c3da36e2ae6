"""Values that lie far from their column's others, and that the rest of their row does not explain.

Such a value, as a typing error is, stays in the table but informs no model and no other cell.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from skwlra._data.entries import Entries
from skwlra._data.opening import source_of
from skwlra._data.output import as_dense
from skwlra._data.source import Block, Source
from skwlra._models.tables.encoding import Encoding
from skwlra._prediction.protocols import PosteriorModel
from skwlra._utils.typing import Array

# A fence starts from the distance from the median that this share of a column is within. So a
# tenth of the values may be wild.
BULK = 0.9
# That distance over the median distance, in a normal column.
_NORMAL_RATIO = float(ndtri((1 + BULK) / 2) / ndtri(0.75))
# Where that puts the fence of a normal column, in standard deviations: at about four.
_NORMAL_FENCE = _NORMAL_RATIO * float(ndtri((1 + BULK) / 2))


def _radii(distances: Array) -> tuple[Array, Array]:
    """How far each column's fence is, by the positive `distances`, and how many those are.

    The tail is taken to go on as a power law, which leaves out at most 2% of any ordinary column.
    Ties at the median are passed over, so a column that is mostly zero is judged by the rest.
    """
    ordered = np.sort(np.where(distances > 0, distances, np.inf), axis=0)
    counts = np.sum(distances > 0, axis=0)
    places = np.outer([0, 0.5, BULK], np.maximum(counts - 1, 0)).astype(int)
    step, middle, bulk = np.take_along_axis(ordered, places, axis=0)
    # Quantiles of few values are uncertain, and are about half as efficient as a variance.
    n_values = np.sum(~np.isnan(distances), axis=0)
    widening = stdtrit(np.maximum(n_values - 1, 1) / 2, ndtr(_NORMAL_FENCE)) / _NORMAL_FENCE
    with np.errstate(over="ignore", invalid="ignore"):
        radii = (bulk + step) * np.maximum(bulk / middle, _NORMAL_RATIO) * widening
    return np.where(counts > 1, radii, np.inf), counts


def _differing(block: Block, medians: Array) -> tuple[Array, Array]:
    """How many of each column's values are not its median, and the sum of their distances."""
    entries = block.own_entries
    distances = np.abs(entries.values - medians[entries.indices])
    return entries.column_sums(1.0 * (distances > 0)), entries.column_sums(distances)


@dataclass(frozen=True)
class Fences:
    """For each column of a matrix. Stored by field."""

    medians: Array
    lows: Array
    highs: Array

    @classmethod
    def of(cls, entries: Entries, encoding: Encoding, whole: Source) -> "Fences":
        """From each column's own values. A skewed column's long side has the farther fence.

        If only one differs in the `whole` table, nothing vouches for its size. Leaving it out
        costs nothing: a mean that rests on one value errs by as much as it is worth.
        """
        values = as_dense(entries, entries.values.astype(np.float64), np.nan)
        middles = np.maximum(np.sum(values == values, axis=0) - 1, 0) // 2
        medians = np.nan_to_num(np.sort(values, axis=0)[middles, np.arange(len(middles))])
        n_differing, distances = whole.sum(_differing, medians)
        is_lone = (n_differing == 1) & (whole.column_counts >= round(1 / (1 - BULK)))
        both = np.where(is_lone, distances / 2, _radii(np.abs(values - medians))[0])
        both[encoding.is_coded] = np.inf
        ends = []
        for side in (-1, 1):
            radii, counts = _radii(side * (values - medians))
            has_bulk = counts * (1 - BULK) > 1  # or the side may hold wild values alone
            ends.append(medians + side * np.where(has_bulk, np.maximum(radii, both), both))
        return cls(medians, *ends)

    def take(self, columns: Array) -> "Fences":
        return Fences(self.medians[columns], self.lows[columns], self.highs[columns])

    def outside(self, entries: Entries) -> Array:
        """Which entries lie beyond. A limit never does: one that is far out says little."""
        columns, values = entries.indices, entries.values
        beyond = (values < self.lows[columns]) | (values > self.highs[columns])
        return beyond if entries.sides is None else beyond & (entries.sides == 0)

    def within(self, entries: Entries) -> Entries:
        beyond = self.outside(entries)
        return entries.at(np.flatnonzero(~beyond)) if beyond.any() else entries

    def _compressed(self, entries: Entries) -> Entries:
        """With distances beyond the fences on a logarithmic scale."""
        at, values = np.flatnonzero(self.outside(entries)), entries.values.astype(np.float64)
        own = self.take(entries.indices[at])
        radii = np.where(values[at] > own.medians, own.highs, own.lows) - own.medians
        values[at] = own.medians + radii * (1 + np.log((values[at] - own.medians) / radii))
        return replace(entries, values=values)

    def widened(
        self,
        entries: Entries,
        encoding: Encoding,
        fit: Callable[[Source], PosteriorModel],
        most: int,
    ) -> "Fences":
        """Out to the farthest value of which its row, or one of its levels, predicts a half.

        A row is judged by a model of the other half of the rows, or of `most` of them.
        """
        at = np.flatnonzero(self.outside(entries))
        if not len(at):
            return self
        compressed, rows, columns = (
            self._compressed(entries),
            entries.row_indices(),
            entries.indices,
        )
        distances, shares = compressed.values - self.medians[columns], np.zeros(len(at))
        expanded, fences = encoding.expanded(compressed), self.take(encoding.owners)
        for half in np.unique(rows[at] % 2):
            others = expanded.take_rows(np.arange(1 - half, entries.shape[0], 2))
            own = rows[at] % 2 == half
            if others.exact().size:
                judged = expanded.take_rows(np.unique(rows[at][own]))
                errors = fit(source_of(others).some_rows(most)).errors_of(judged.weight_unit)(
                    judged
                )[0]
                shares[own] = 1 - errors[fences.outside(judged.exact())] / distances[at][own]
        for codes in encoding.codes(entries).T:
            keys = np.unique(codes[rows] * entries.n_columns + columns, return_inverse=True)[1]
            sums, counts = np.bincount(keys, distances)[keys[at]], np.bincount(keys)[keys[at]]
            of_level = (sums / distances[at] - 1) / np.maximum(counts - 1, 1)
            shares = np.maximum(shares, of_level * (codes[rows[at]] >= 0))
        genuine, lows, highs = at[shares > 0.5], self.lows.copy(), self.highs.copy()
        np.minimum.at(lows, columns[genuine], entries.values[genuine])
        np.maximum.at(highs, columns[genuine], entries.values[genuine])
        return Fences(self.medians, lows, highs)
