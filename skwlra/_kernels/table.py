"""How kernels read entries: through a table that standardises each column on the fly.

The data is therefore never copied to centre or rescale it. An entry of column j counts as

    a = (value − CENTER_j) · FACTOR_j − OFFSET_j,      w = weight · WEIGHT_j.

CENTER is fixed and OFFSET is fitted. Kept apart, a large centre adds no rounding noise to a step.
"""

from typing import Any

import numpy as np

from skwlra._kernels.jit import subroutine
from skwlra._kernels.simd import address
from skwlra._typing import Array

CENTER, FACTOR, OFFSET, WEIGHT = range(4)


def make_table(center: Any, factor: Any, weight: Array, offset: Any = 0.0) -> Array:
    """The n×4 table, from a scalar or a value a column for each field."""
    table = np.empty((len(weight), 4))
    table[:, CENTER], table[:, FACTOR] = center, factor
    table[:, OFFSET], table[:, WEIGHT] = offset, weight
    return table


def with_offsets(table: Array, offsets: Array) -> Array:
    result = table.copy()
    result[:, OFFSET] = offsets
    return result


@subroutine
def make_reader(data: Any, table: Any) -> Any:
    """Raw pointers to `Entries.arrays` and the n×4 table, for `read_entry`."""
    _, indices, values, weights = data
    return address(indices), address(values), address(weights), len(weights) > 0, address(table)


@subroutine
def read_entry(reader: Any, position: int) -> tuple[int, float, float]:
    """An entry's column, standardised value and weight."""
    indices, values, weights, weighted, table = reader
    column = indices[position]
    row = 4 * column
    value = (values[position] - table[row + CENTER]) * table[row + FACTOR] - table[row + OFFSET]
    weight = table[row + WEIGHT]
    if weighted:
        weight *= weights[position]
    return column, value, weight
