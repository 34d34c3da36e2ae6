"""The most popular columns, which is the answer for rows of which the factors know little."""

from dataclasses import dataclass

import numpy as np

from skwlra._data.source import Source
from skwlra._utils.typing import Array

# The usual tail of 5%. A search over all rows says little of those beyond it.
_SHORTEST = 0.05


@dataclass(frozen=True)
class Popularity:
    """A row whose predictions are shorter than `length` is topped up with `shares`.

    Stored by field.
    """

    shares: Array  # in proportion to each column's interactions
    length: float

    @classmethod
    def of(cls, counts: Source) -> "Popularity":
        """It adds at most one average click."""
        shares = counts.column_counts / counts.size
        return cls(shares, float(np.linalg.norm(shares)))

    def scaled_to_rows(self, lengths: Array) -> "Popularity":
        """It tops a row up to nearly the shortest of the training rows' predictions."""
        known = lengths[lengths > 0]
        length = max(float(np.quantile(known, _SHORTEST)) if len(known) else 0.0, self.length)
        return Popularity(self.shares * (length / self.length), length)

    def weights(self, scores: Array) -> Array:
        """Of the `shares`, for each row's scores on orthonormal components."""
        lengths = np.linalg.norm(scores.astype(np.float64), axis=-1)
        return (1 - np.minimum(lengths, self.length) / self.length).astype(scores.dtype)

    def vectors(self, scores: Array) -> Array:
        """For a scorer whose columns end in the `shares`."""
        return np.column_stack([scores, self.weights(scores)])

    def cells(self, scores: Array, _: object, rows: Array, columns: Array) -> Array:
        """What is added to some cells. It takes the arguments of `Loadings.cells`."""
        distinct, places = np.unique(rows, return_inverse=True)
        weights = self.weights(scores[distinct])[places.reshape(rows.shape)]
        return (weights * self.shares[columns]).astype(scores.dtype)
