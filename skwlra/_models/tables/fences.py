"""Values that lie far from their column's others, and that the rest of their row does not explain.

Such a value, as a typing error is, stays in the table but informs no model and no other cell.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from skwlra._data.entries import Entries
from skwlra._data.output import as_dense
from skwlra._data.source import Block, Source
from skwlra._models.tables.encoding import Encoding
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
    n_values = np.sum(~np.isnan(distances), axis=0)
    # All of the tenth that may be wild can lie on one side, of which it is a fifth.
    wild = np.minimum(n_values / np.maximum(counts, 1), 2) * (1 - BULK)
    tails = np.stack(np.broadcast_arrays(1, 0.5, 1 - BULK, np.maximum(wild, 1 - BULK)))
    places = np.floor((1 - tails) * np.maximum(counts - 1, 0) + 1e-9).astype(int)
    step, middle, *bulks = np.take_along_axis(ordered, places, axis=0)
    # From either quantile, the law is followed to the same chance of a greater distance.
    powers = np.log(2 * (1 - BULK) ** 2 / tails[2:]) / np.log(2 * tails[2:])
    # Quantiles of few values are uncertain, and are about half as efficient as a variance.
    widening = stdtrit(np.maximum(n_values - 1, 1) / 2, ndtr(_NORMAL_FENCE)) / _NORMAL_FENCE
    with np.errstate(over="ignore", invalid="ignore"):
        radii = (bulks + step) * np.maximum((bulks / middle) ** powers, _NORMAL_RATIO)
        radii = radii.min(axis=0) * widening
    return np.where(counts > 1, radii, np.inf), counts


def _without_repeated_ends(values: Array) -> Array:
    """A code such as −999 is one value, however often it stands in the tenth that may be wild."""
    values, most = values.copy(), (1 - BULK) * np.sum(values == values, axis=0)
    for end in (np.fmin, np.fmax):
        counts = np.cumsum(is_end := values == end.reduce(values), axis=0)
        values[is_end & (counts > 1) & (counts[-1] <= most)] = np.nan
    return values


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
        values = _without_repeated_ends(values)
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
