"""A few rows' cells, in the form in which sums over them are fastest.

Under a likelihood, a zero costs as much as any other cell, since each has a mean of its own.
So dense rows go through products of matrices, and only sparse ones are visited entry by entry.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from skwlra._backend.gaussians import spans
from skwlra._data.entries import Entries
from skwlra._utils.typing import Array

# From this share of the cells on, a matrix product beats visiting the entries.
_DENSE = 0.1


def matrix_of(entries: Entries, numbers: Array) -> csr_array:
    # Indices of one type, or SciPy would copy the longer array.
    indptr = entries.indptr.astype(np.int32) if entries.size < 2**31 else entries.indptr
    return csr_array((numbers, entries.indices, indptr), entries.shape)


@dataclass(frozen=True)
class DenseTile:
    """A number for each cell is a matrix. The weights leave out each column's own factor."""

    values: Array
    weights: Array | None

    def take(self, rows: Array) -> "DenseTile":
        return DenseTile(self.values[rows], None if self.weights is None else self.weights[rows])

    def cells(self, left: Array, right: Array) -> Array:
        """left·rightᵀ."""
        return left @ right.T

    def weighted(self, numbers: Array) -> Any:
        """Times the weights, as a matrix."""
        return numbers if self.weights is None else numbers * self.weights

    def largest(self, numbers: Array) -> Array:
        """Each row's largest magnitude."""
        return np.abs(numbers).max(axis=1)


@dataclass(frozen=True)
class SparseTile:
    """The same, where a number for each cell is a vector with one for each entry."""

    entries: Entries

    @property
    def values(self) -> Array:
        return self.entries.values

    def take(self, rows: Array) -> "SparseTile":
        return SparseTile(self.entries.take_rows(rows))

    def cells(self, left: Array, right: Array) -> Array:
        repeated = np.repeat(left, np.diff(self.entries.indptr), axis=0)
        return np.einsum("el,el->e", repeated, right[self.entries.indices])

    def weighted(self, numbers: Array) -> csr_array:
        weights = self.entries.weights
        return matrix_of(self.entries, numbers if weights is None else numbers * weights)

    def largest(self, numbers: Array) -> Array:
        largest = np.zeros(self.entries.shape[0])
        np.maximum.at(largest, self.entries.row_indices(), np.abs(numbers))
        return largest


Tile = DenseTile | SparseTile


def tiles_of(
    entries: Entries, dtype: Any, width: int, *, with_zeros: bool
) -> Iterator[tuple[slice, Tile]]:
    """For regressions on `width` unknowns. `with_zeros`, cells without an entry are zeros."""
    n_rows, n_columns = entries.shape
    is_dense = with_zeros or entries.size >= _DENSE * n_rows * n_columns
    cells = n_columns if is_dense else width * entries.size // max(n_rows, 1)
    for span in spans(n_rows, max(cells, width**2)):
        own = entries.between(span.start, min(span.stop, n_rows))
        own = replace(own, values=own.values.astype(dtype, copy=False))
        if own.size == own.shape[0] * n_columns:
            weights = None if own.weights is None else own.weights.reshape(own.shape)
            yield span, DenseTile(own.values.reshape(own.shape), weights)
        elif is_dense:
            weights = None if with_zeros else matrix_of(own, own.new_weights()).toarray()
            yield span, DenseTile(matrix_of(own, own.values).toarray(), weights)
        else:
            yield span, SparseTile(own)
