"""A few rows' cells, in the form in which sums over them are fastest.

Under a likelihood, a zero costs as much as any other cell, since each has a mean of its own.
So dense rows go through products of matrices, and only sparse ones are visited entry by entry.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from skwlra._backend.gaussians import spans
from skwlra._data.entries import Entries
from skwlra._utils.typing import Array

# From this share of the cells on, a matrix product beats visiting the entries.
_DENSE = 0.1


@dataclass(frozen=True)
class DenseTile:
    """A number for each cell is a matrix. The weights leave out each column's own factor."""

    weighted_values: Any  # w·y, which may be sparse
    weights: Array | None

    def take(self, rows: Array) -> "DenseTile":
        return DenseTile(self.weighted_values[rows], _some(self.weights, rows))

    def cells(self, left: Array, right: Array) -> Array:
        """left·rightᵀ."""
        return left @ right.T

    def weighted(self, numbers: Array) -> Any:
        """Times the weights, as a matrix."""
        return numbers if self.weights is None else numbers * self.weights

    def largest(self, numbers: Array) -> Array:
        """Each row's largest magnitude."""
        return np.maximum(numbers.max(axis=1), -numbers.min(axis=1))


@dataclass(frozen=True)
class SparseTile:
    """The same, where a number for each cell is a vector with one for each entry."""

    weighted_values: csr_array
    weights: csr_array

    def take(self, rows: Array) -> "SparseTile":
        return SparseTile(self.weighted_values[rows], self.weights[rows])

    def cells(self, left: Array, right: Array) -> Array:
        repeated = np.repeat(left, np.diff(self.weights.indptr), axis=0)
        return np.einsum("el,el->e", repeated, right[self.weights.indices])

    def weighted(self, numbers: Array) -> csr_array:
        known = self.weights
        return csr_array((numbers * known.data, known.indices, known.indptr), known.shape)

    def largest(self, numbers: Array) -> Array:
        indptr = self.weights.indptr
        largest, filled = np.zeros(len(indptr) - 1), np.diff(indptr) > 0
        largest[filled] = np.maximum.reduceat(np.abs(numbers), indptr[:-1][filled])
        return largest


Tile = DenseTile | SparseTile


def _some(matrix: Array | None, rows: Array) -> Array | None:
    return None if matrix is None else matrix[rows]


def matrix_of(entries: Entries, numbers: Array) -> csr_array:
    # Indices of one type, or SciPy would copy the longer array.
    return csr_array((numbers, entries.indices, entries.indptr.astype(np.int32)), entries.shape)


def tiles_of(
    entries: Entries, dtype: Any, width: int, *, with_zeros: bool
) -> Iterator[tuple[slice, Entries, Tile]]:
    """For regressions on `width` unknowns. `with_zeros`, cells without an entry are zeros."""
    n_rows, n_columns = entries.shape
    is_dense = with_zeros or entries.size >= _DENSE * n_rows * n_columns
    cells = n_columns if is_dense else width * entries.size // max(n_rows, 1)
    for span in spans(n_rows, max(cells, width**2)):
        own = entries.between(span.start, min(span.stop, n_rows))
        weights = None if own.weights is None else own.weights.astype(dtype, copy=False)
        values = own.values.astype(dtype, copy=False)
        values = values if weights is None else values * weights
        if own.size == own.shape[0] * n_columns:
            shaped = None if weights is None else weights.reshape(own.shape)
            yield span, own, DenseTile(values.reshape(own.shape), shaped)
        elif with_zeros:
            yield span, own, DenseTile(matrix_of(own, values), None)
        else:
            weights = np.ones(own.size, dtype) if weights is None else weights
            pair = matrix_of(own, values), matrix_of(own, weights)
            tile = DenseTile(*(each.toarray() for each in pair)) if is_dense else SparseTile(*pair)
            yield span, own, tile
