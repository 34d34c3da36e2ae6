"""Light passes over the entries: the columns' statistics, their links, and transposition."""

from typing import Any

from skwlra._data import twins
from skwlra._data.scaling import make_reader, read_entry
from skwlra._utils.jit import kernel, subroutine
from skwlra._utils.pointers import address, advance
from skwlra._utils.route import twinned
from skwlra._utils.typing import Array


@twinned(twins.column_moments)
@kernel
def column_moments(data: Any, rows: Array, scaling: Array, moments: Array) -> None:
    """Add each column's count, Σ w, Σ w², Σ w·a, Σ w·a² and Σ |a| to its row of `moments`."""
    indptr, reader = address(data[0]), make_reader(data, scaling)
    for index in range(len(rows)):
        for position in range(indptr[rows[index]], indptr[rows[index] + 1]):
            column, value, weight = read_entry(reader, position)
            sums = advance(address(moments), 6 * column)
            sums[0] += 1.0
            sums[1] += weight
            sums[2] += weight * weight
            sums[3] += weight * value
            sums[4] += weight * value * value
            sums[5] += abs(value)


@twinned(twins.dense_column_sums)
@kernel
def dense_column_sums(rows: Array, shifts: Array, factors: Array, sums: Array) -> None:
    """Add each column's Σ a, Σ a² and Σ |a|, for a = (value − shift)·factor, to three rows.

    Unlike `column_moments`, this loop vectorises.
    """
    plain, squared, absolute = sums[0], sums[1], sums[2]
    for row in rows:
        for column in range(len(row)):
            value = (row[column] - shifts[column]) * factors[column]
            plain[column] += value
            squared[column] += value * value
            absolute[column] += abs(value)


@twinned(twins.append_to_columns)
@kernel
def append_to_columns(
    data: Any, rows: Array, scaling: Array, cursors: Array, out: tuple[Array, Array, Array]
) -> None:
    """Append each standardised entry to its column in the indices, values and weights of `out`.

    `cursors` holds each column's next free position. Empty weights are left out.
    """
    indptr, reader = address(data[0]), make_reader(data, scaling)
    indices, values, weights = out
    for index in range(len(rows)):
        for position in range(indptr[rows[index]], indptr[rows[index] + 1]):
            column, value, weight = read_entry(reader, position)
            target = cursors[column]
            cursors[column] = target + 1
            indices[target], values[target] = rows[index], value
            if len(weights):
                weights[target] = weight


@subroutine
def _root(parents: Array, column: int) -> int:
    while parents[column] != column:
        parents[column] = parents[parents[column]]
        column = parents[column]
    return column


@twinned(twins.link_columns)
@kernel
def link_columns(
    indptr: Array, indices: Array, counted: Array, parents: Array, heights: Array
) -> None:
    """Merge, in the forest `parents`, each row's `counted` columns. Each is left at its root.

    The row adds one to the `heights` of the first of them.
    """
    for row in range(len(indptr) - 1):
        first = -1
        for position in range(indptr[row], indptr[row + 1]):
            column = indices[position]
            if parents[column] == first or not counted[column]:
                continue
            other = _root(parents, column)
            if first < 0:
                heights[column] += 1
                first = other
            parents[max(first, other)] = first = min(first, other)
    for column in range(len(parents)):
        parents[column] = _root(parents, column)
