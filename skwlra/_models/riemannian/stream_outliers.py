"""Noticing a value in a stream that is out of all proportion to the others.

Under a squared loss such a value claims a component, and a stream never forgets it. Residuals would
not tell, since they are also large for a new cluster or a young model. Nor would a fixed number of
deviations, which heavy tails exceed. The sign is a wide gap: even a heavy tail has other values,
in some column, that lie nearly as far out.
"""

from dataclasses import dataclass

import numpy as np

from skwlra._data.entries import Entries
from skwlra._robust.winsorizing import column_medians
from skwlra._utils.typing import Array
from skwlra._utils.warn import warn_caller

# How many times further out than all others a wild value is. A tail that falls as x⁻ᵅ leaves such
# a gap with probability 15⁻ᵅ. In normal data it means about 60 deviations.
_GAP = 15.0
# Far values in more of a batch's rows than this are a change in the data, and not an accident.
_FEW_ROWS, _FEW_SHARE = 2, 0.05
# For normal data: the geometric mean of the distances from the centre, and a large one.
_SCALE_IN_DEVIATIONS, _PEAK_IN_DEVIATIONS = 0.53, 4.0
# The number of entries for which a fit's deviations count.
_FIT_COUNT = 10.0
_MOST_NAMED = 3


@dataclass(frozen=True)
class Spread:
    """How far each column's values have lain from its centre. Its fields are stored.

    The scale of a column is the geometric mean of the distances that are not zero. A tail hardly
    moves it, and a column that is mostly zero gets the scale of its other values.
    """

    centers: Array  # NaN until the column has an entry
    peaks: Array  # the largest distance
    distance_logs: Array  # two rows: a count, and a sum of logarithms
    weight_logs: Array

    @classmethod
    def unknown(cls, n_columns: int) -> "Spread":
        logs = np.zeros((2, n_columns))
        return cls(np.full(n_columns, np.nan), np.zeros(n_columns), logs, logs.copy())

    @classmethod
    def of_normal(cls, means: Array, deviations: Array) -> "Spread":
        """A guess, for rows that were not watched. A deviation of zero means no knowledge."""
        known = deviations > 0
        scales = np.where(known, _SCALE_IN_DEVIATIONS * deviations, 1.0)
        logs = _FIT_COUNT * np.stack([known, np.log(scales)])
        centers = np.where(known, means.astype(np.float64), np.nan)
        return cls(centers, _PEAK_IN_DEVIATIONS * deviations, logs, np.zeros_like(logs))

    def watch(self, batch: Entries, n_rows: int) -> "Spread":
        """Take in the latest of a stream's `n_rows` rows, and warn of wild values among them."""
        columns, centers = batch.indices, _with_medians(self.centers, batch)
        distances, weight_logs = np.abs(batch.values - centers[columns]), self.weight_logs
        distance_logs, scales = _geometric_means(self.distance_logs, columns, distances)
        sizes = distances / scales[columns]
        if batch.weights is not None:  # a far value does no harm if its weight is small
            weights = batch.user_weights()
            weight_logs, usual = _geometric_means(weight_logs, columns, weights)
            sizes *= np.sqrt(np.minimum(weights, usual[columns]) / usual[columns])

        threshold = _threshold(batch, sizes, record=max(np.max(self.peaks / scales), 1.0))
        # In a long stream, a value is harmless until it outweighs the rest of its column.
        wild = sizes > max(threshold, np.sqrt(n_rows) / _SCALE_IN_DEVIATIONS)
        if wild.any():
            _warn(batch.at(np.flatnonzero(wild)))
        # Capped, so that one wild value does not hide the next, yet a lasting change is accepted.
        peaks = self.peaks.copy()
        np.maximum.at(peaks, columns, np.minimum(sizes, threshold) * scales[columns])
        return Spread(centers, peaks, distance_logs, weight_logs)


def _with_medians(centers: Array, batch: Entries) -> Array:
    """`centers`, with the median of each column that has its first entries in this batch."""
    new = np.isnan(centers)[batch.indices]
    medians, counts = column_medians(batch.indices[new], batch.values[new], len(centers))
    centers = centers.copy()
    centers[counts > 0] = medians[counts > 0]
    return centers


def _geometric_means(logs: Array, columns: Array, numbers: Array) -> tuple[Array, Array]:
    """`logs` with the positive `numbers` added, and each column's mean. That of none is 1."""
    positive = numbers > 0
    terms = (None, np.log(numbers[positive]))
    logs = logs + [np.bincount(columns[positive], term, logs.shape[1]) for term in terms]
    return logs, np.exp(logs[1] / np.maximum(logs[0], 1))


def _threshold(batch: Entries, sizes: Array, record: float) -> float:
    """A size within the lowest gap that leaves only a few rows above it, or else infinity."""
    beyond = np.flatnonzero(sizes > record)
    beyond = beyond[np.argsort(-sizes[beyond])]
    ladder = np.append(sizes[beyond], record)
    rows = np.searchsorted(batch.indptr, beyond, side="right")
    for step in np.flatnonzero(ladder[:-1] > _GAP * ladder[1:])[::-1]:
        if len(np.unique(rows[: step + 1])) <= max(_FEW_ROWS, _FEW_SHARE * batch.shape[0]):
            return _GAP * ladder[step + 1]
    return np.inf


def _warn(wild: Entries) -> None:
    places = zip(wild.values[:_MOST_NAMED], wild.row_indices(), wild.indices, strict=False)
    named = "; ".join(f"{value:.6g} at row {row}, column {column}" for value, row, column in places)
    more = f"; and {wild.size - _MOST_NAMED} more" if wild.size > _MOST_NAMED else ""
    warn_caller(
        f"This batch has a wild value, far beyond all others in the stream: {named}{more}. Such a "
        "value can claim a component, and partial_fit never forgets it. If it is an error or a "
        "marker, set it to NaN, and start afresh or from a copy saved before this batch.",
        UserWarning,
    )
