"""A light pass that solves for row offsets alone."""

from typing import Any

from skwlra._data.scaling import make_reader, read_entry
from skwlra._utils.jit import kernel
from skwlra._utils.pointers import address
from skwlra._utils.typing import Array


@kernel
def offset_sweep(
    data: Any,
    rows: Array,
    scaling: Array,
    offset_design: Array,
    ridge: float,
    row_offsets: Array,
    residual_sums: Array,
) -> tuple[float, float]:
    """Fit a_ij ≈ b_i·o_j by ridge regression, and add each column's Σ w·r to `residual_sums`.

    Returns Σ w·r² and the degrees of freedom that the offsets b used.
    """
    indptr, reader = address(data[0]), make_reader(data, scaling)
    directions, totals = address(offset_design), address(residual_sums)
    loss = dof = 0.0
    for index in range(len(rows)):
        start, stop = indptr[rows[index]], indptr[rows[index] + 1]
        mass = moment = 0.0
        for position in range(start, stop):
            column, value, weight = read_entry(reader, position)
            mass += weight * directions[column] ** 2
            moment += weight * directions[column] * value
        offset = moment / (mass + ridge)
        row_offsets[index] = offset
        dof += mass / (mass + ridge)
        for position in range(start, stop):
            column, value, weight = read_entry(reader, position)
            residual = value - offset * directions[column]
            totals[column] += weight * residual
            loss += weight * residual * residual
    return loss, dof
