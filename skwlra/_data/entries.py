"""The canonical form of a weighted matrix with holes."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from skwlra._utils.typing import Array


def find_keys(keys: Array, wanted: Array) -> tuple[Array, Array]:
    """Where the ascending `keys` hold each of `wanted`, and whether they do."""
    positions = np.searchsorted(keys, wanted)
    return positions, np.append(keys, -1)[positions] == wanted


def row_positions(indptr: Array, rows: Array) -> tuple[Array, Array]:
    """The positions of some rows' entries, and the indptr of those rows alone."""
    starts, lengths = indptr[rows], indptr[rows + 1] - indptr[rows]
    own = np.append(0, np.cumsum(lengths))
    return np.arange(own[-1]) + np.repeat(starts - own[:-1], lengths), own


@dataclass(frozen=True)
class Entries:
    """The observed entries in CSR order: columns ascend within a row, and none repeats.

    The arrays may share memory with the user's. They are contiguous read-only views, which
    protects the input and lets every kernel compile once for each of float32 and float64.
    """

    indptr: Array  # int64
    indices: Array  # int32
    values: Array  # float32 or float64, finite
    weights: Array | None  # the dtype of values; None stands for all ones
    n_columns: int
    # The user's weights are `weights * weight_unit`, so that any of them fit in float32.
    weight_unit: float = 1.0
    # In int8, where the true value lies: −1 below the stored one, 1 above, 0 at it. None is all 0.
    sides: Array | None = None
    # A line for each row that moves the mean of its prior, as its features do.
    row_shifts: Array | None = None
    # A packed covariance for each row that adds to its prior's, as its missing features do.
    row_doubts: Array | None = None

    def __post_init__(self) -> None:
        dtypes: dict[str, DTypeLike] = {
            "indptr": np.int64,
            "indices": np.int32,
            "values": self.values.dtype,
            "weights": self.values.dtype,
        }
        for name, dtype in dtypes.items():
            array = getattr(self, name)
            if array is not None:
                array = np.ascontiguousarray(array, dtype)
                view = array.view() if array.flags.aligned else array.copy()
                view.flags.writeable = False
                object.__setattr__(self, name, view)

    @classmethod
    def stacked(cls, parts: list["Entries"]) -> "Entries":
        """The rows of all `parts`, whose weights are in one unit."""
        lengths = np.concatenate([np.diff(part.indptr) for part in parts])
        columns = zip(*(part.arrays[1:] for part in parts), strict=True)
        indices, values, weights = map(np.concatenate, columns)
        sides: list[Any] = [part.sides for part in parts]
        return replace(
            parts[0],
            indptr=np.append(0, np.cumsum(lengths)),
            indices=indices,
            values=values,
            weights=weights if len(weights) else None,
            sides=None if sides[0] is None else np.concatenate(sides),
        )

    def __reduce__(self) -> tuple:
        # Through the constructor, since arrays come back from another process in any state.
        return Entries, tuple(getattr(self, field.name) for field in fields(self))

    def __sizeof__(self) -> int:
        # Dask leaves large results where they are, and sends the work to them.
        return sum(array.nbytes for array in self.arrays)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indptr) - 1, self.n_columns

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def size(self) -> int:
        return len(self.values)

    @property
    def arrays(self) -> tuple[Array, Array, Array, Array]:
        """What the kernels take. Empty weights stand for all ones."""
        weights = self.values[:0] if self.weights is None else self.weights
        return self.indptr, self.indices, self.values, weights

    def row_indices(self) -> Array:
        """The row of each entry."""
        return np.repeat(np.arange(self.shape[0], dtype=np.int64), np.diff(self.indptr))

    def by_entry(self, of_rows: Array) -> Array:
        """Each row's number, once for each of its entries."""
        return np.repeat(of_rows, np.diff(self.indptr))

    def row_sums(self, numbers: Array) -> Array:
        """Of a number for each entry."""
        sums, filled = np.zeros(self.shape[0]), np.diff(self.indptr) > 0
        sums[filled] = np.add.reduceat(numbers, self.indptr[:-1][filled])
        return sums

    @cached_property
    def row_totals(self) -> Array:
        """Of the values, times their stored weights."""
        return self.row_sums(self.values if self.weights is None else self.values * self.weights)

    def column_maxima(self, sizes: Array) -> Array:
        """Of numbers that are not negative, one for each entry. An empty column has zero."""
        greatest = np.zeros(self.n_columns)
        np.maximum.at(greatest, self.indices, sizes)
        return greatest

    def column_sums(self, numbers: Array) -> Array:
        return np.bincount(self.indices, numbers, self.n_columns)

    def keys(self) -> Array:
        """Each entry's place among all cells, row by row. They ascend."""
        return self.row_indices() * self.n_columns + self.indices

    def find(self, rows: Array, columns: Array) -> tuple[Array, Array]:
        """The positions of some cells, and which of those cells are entries at all."""
        return find_keys(self.keys(), rows.astype(np.int64) * self.n_columns + columns)

    def exact(self) -> "Entries":
        """Those whose values are no limits."""
        if self.sides is None:
            return self
        return replace(self.at(np.flatnonzero(self.sides == 0)), sides=None)

    def new_weights(self) -> Array:
        """A writable copy of the weights, ones included."""
        return np.ones(self.size, self.dtype) if self.weights is None else self.weights.copy()

    def user_weights(self) -> Array:
        """The weights in the user's unit, in float64."""
        return self.new_weights().astype(np.float64, copy=False) * self.weight_unit

    def in_unit(self, unit: float) -> "Entries":
        """The same weights, stored in another unit. One that is too small still marks its cell."""
        if self.weights is None or unit == self.weight_unit:
            return self
        with np.errstate(over="ignore", under="ignore"):
            weights = (self.user_weights() / unit).astype(self.dtype)
        weights = np.maximum(weights, np.finfo(self.dtype).smallest_normal)
        return replace(self, weights=weights, weight_unit=unit)

    def between(self, first: int, stop: int) -> "Entries":
        """Consecutive rows, without a copy of their entries."""
        indptr = self.indptr[first : stop + 1]
        return self._select(slice(indptr[0], indptr[-1]), indptr - indptr[0], slice(first, stop))

    def at(self, positions: Array) -> "Entries":
        """The matrix of the entries at the sorted `positions` alone."""
        return self._select(positions, np.searchsorted(positions, self.indptr))

    def without(self, positions: Array) -> "Entries":
        return self.at(np.delete(np.arange(self.size), positions))

    def take_columns(self, columns: Array) -> "Entries":
        """Some ascending columns, numbered anew."""
        places, found = find_keys(columns, self.indices)
        kept = self.at(np.flatnonzero(found))
        return replace(kept, indices=places[found], n_columns=len(columns))

    def take_rows(self, rows: Array) -> "Entries":
        """Any rows, in the order given."""
        return self._select(*row_positions(self.indptr, rows), rows)

    def _select(
        self, which: Array | slice, indptr: Array, rows: Array | slice = slice(None)
    ) -> "Entries":
        weights = None if self.weights is None else self.weights[which]
        indices, values = self.indices[which], self.values[which]
        sides = None if self.sides is None else self.sides[which]
        priors = (
            None if each is None else each[rows] for each in (self.row_shifts, self.row_doubts)
        )
        return Entries(
            indptr, indices, values, weights, self.n_columns, self.weight_unit, sides, *priors
        )
