"""The NumPy twins of `kernels.py`, and how all twins read entries: as small dense matrices."""

from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from skwlra._data.scaling import CAP, CENTER, FACTOR, OFFSET, WEIGHT
from skwlra._utils.typing import Array


def entry_rows(indptr: Array) -> Array:
    return np.arange(len(indptr) - 1).repeat(indptr[1:] - indptr[:-1])


def read_rows(data: Any, rows: Array, scaling: Array) -> tuple[Array, Array]:
    """The standardised values and the weights of some rows, in float64. Both are zero in gaps."""
    indptr, indices, values, weights = data
    fields, cells = scaling.take(indices, axis=0).T, entry_rows(indptr) * len(scaling) + indices
    dense = np.zeros((2, (len(indptr) - 1) * len(scaling)))
    dense[0][cells] = (values - fields[CENTER]) * fields[FACTOR] - fields[OFFSET]
    dense[1][cells] = fields[WEIGHT] * (np.minimum(weights, fields[CAP]) if len(weights) else 1.0)
    chosen = dense.reshape(2, -1, len(scaling)).take(rows, axis=1)
    return chosen[0], chosen[1]


def stored_cells(data: Any, rows: Array, n_columns: int) -> Array:
    """Which cells of some rows are entries, whatever their weight."""
    stored = np.zeros((len(data[0]) - 1, n_columns), dtype=np.bool_)
    stored[entry_rows(data[0]), data[1]] = True
    return stored[rows]


def column_moments(data: Any, rows: Array, scaling: Array, moments: Array) -> None:
    (a, w), stored = read_rows(data, rows, scaling), stored_cells(data, rows, len(scaling))
    moments += np.sum([stored, w, w * w, w * a, w * a * a, abs(a)], axis=1).T


def dense_column_sums(rows: Array, shifts: Array, factors: Array, sums: Array) -> None:
    a = (rows - shifts) * factors
    sums += np.sum([a, a * a, abs(a)], axis=1)


def append_to_columns(
    data: Any, rows: Array, scaling: Array, cursors: Array, out: tuple[Array, Array, Array]
) -> None:
    (a, w), stored = read_rows(data, rows, scaling), stored_cells(data, rows, len(scaling))
    (indices, values, weights), targets = out, (cursors + stored.cumsum(axis=0) - 1)[stored]
    indices[targets], values[targets] = rows[stored.nonzero()[0]], a[stored]
    if len(weights):
        weights[targets] = w[stored]
    cursors += stored.sum(axis=0)


def link_columns(
    indptr: Array, indices: Array, counted: Array, parents: Array, heights: Array
) -> None:
    count, rows, indices = (
        len(parents),
        entry_rows(indptr)[counted[indices]],
        indices[counted[indices]],
    )
    _, starts, which = np.unique(rows, return_index=True, return_inverse=True)
    heights += np.bincount(indices[starts], minlength=count)
    ends = np.append(np.arange(count), indices), np.append(parents, indices[starts][which])
    links = coo_array((np.ones(len(ends[0])), ends), (count, count))
    groups = connected_components(links, directed=False)[1]
    parents[:] = np.unique(groups, return_index=True)[1][groups]
