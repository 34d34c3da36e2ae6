"""Numbers for each entry: standardised values, and the values of a factored matrix."""

import numpy as np
from scipy.sparse import csr_array

from skwlra._backend import twins
from skwlra._backend.gaussians import spans
from skwlra._backend.kernels.cells import dot_in_cells
from skwlra._data.entries import Entries
from skwlra._data.scaling import CAP, CENTER, FACTOR, OFFSET, WEIGHT
from skwlra._utils.route import twinned
from skwlra._utils.typing import Array

# From this share of observed cells on, a matrix product beats visiting the entries.
_DENSE = 0.15

_dot_in_cells = twinned(twins.cells.dot_in_cells)(dot_in_cells)


def matrix_of(entries: Entries, numbers: Array) -> csr_array:
    # Indices of one type, or SciPy would copy the longer array.
    indptr = entries.indptr.astype(np.int32) if entries.size < 2**31 else entries.indptr
    return csr_array((numbers, entries.indices, indptr), entries.shape)


def standardized(entries: Entries, scaling: Array) -> tuple[Array, Array]:
    """The values and the weights that kernels would read, in float64."""

    def field(which: int) -> Array:
        return scaling[:, which].take(entries.indices)

    values, weights = (entries.values - field(CENTER)) * field(FACTOR), field(WEIGHT)
    if scaling[:, OFFSET].any():
        values -= field(OFFSET)
    if entries.weights is not None:
        weights *= np.minimum(entries.weights, field(CAP))
    return values, weights


def in_cells(entries: Entries, left: Array, right: Array) -> Array:
    """left·rightᵀ at the entries, in float64."""
    left, right = np.ascontiguousarray(left, np.float64), np.ascontiguousarray(right, np.float64)
    (n_rows, n_columns), out = entries.shape, np.empty(entries.size)
    if entries.size < _DENSE * n_rows * n_columns:
        left, right = (np.require(side, requirements="W") for side in (left, right))
        _dot_in_cells(entries.indptr, entries.indices, left, right, out)
        return out
    for span in spans(n_rows, n_columns):
        indptr, cells = entries.indptr[span.start : span.stop + 1], (left[span] @ right.T).ravel()
        own = slice(indptr[0], indptr[-1])
        if own.stop - own.start < len(cells):
            firsts = np.arange(0, len(cells), n_columns).repeat(indptr[1:] - indptr[:-1])
            cells = cells.take(firsts + entries.indices[own])
        out[own] = cells
    return out
