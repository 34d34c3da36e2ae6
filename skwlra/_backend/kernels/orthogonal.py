"""Row solves by orthogonalisation in float64, for when the normal equations lose too much.

Modified Gram-Schmidt on [√w·V, √w·a; √ridge, 0] works with the square root of their condition
number, and yields residuals and leverages on the way.
"""

import math
from typing import Any

from skwlra._backend.kernels.simd import fma, lane_count, load, splat, store
from skwlra._backend.kernels.staged import dot
from skwlra._data.scaling import make_reader, read_entry
from skwlra._utils.jit import kernel, subroutine
from skwlra._utils.pointers import address, advance
from skwlra._utils.typing import Array

# The least ridge, relative to what a row's lightest entry contributes. It selects the
# minimum-norm solution where there are many, and is lost in rounding elsewhere.
LEAST_RIDGE = 1e-14
# What orthogonalisation leaves of a dependent column. Kept, it would be fitted to the residual.
NOISE = 1e-12
# Below this, r / (1 − h) has lost too many digits.
LEAST_REMAINDER = 1e-4


@subroutine
def solve_row(reader: Any, start: int, count: int, skipped: int, model: Any, scratch: Any) -> int:
    """Solve one row without its entry `skipped`, and return the stride of the stack.

    The stack is left with the orthonormal factor, a column in each row, then the residual √w·r.
    """
    design, ridge, n_columns, size = model
    stack, triangle, solution = scratch
    lanes = lane_count(stack)
    stride = (count + size + lanes - 1) // lanes * lanes
    for at in range(0, (size + 1) * stride, lanes):
        store(stack, at, splat(stack, 0.0))
    lightest = math.inf
    for entry in range(count):
        column, value, weight = read_entry(reader, start + entry)
        if entry != skipped and weight > 0:
            lightest = min(lightest, weight)
            root = math.sqrt(weight)
            for component in range(size):
                stack[component * stride + entry] = root * design[column * size + component]
            stack[size * stride + entry] = root * value
    least = LEAST_RIDGE * lightest / n_columns if lightest < math.inf else 1.0

    for component in range(size):
        current = advance(stack, component * stride)
        solution[component] = NOISE**2 * dot(current, current, stride)
    for component in range(size):
        current = advance(stack, component * stride)
        left = 0.0
        for entry in range(count):
            left += current[entry] ** 2
        if left < solution[component]:
            for entry in range(count):
                current[entry] = 0.0
        current[count + component] = math.sqrt(max(ridge[component], least))
        reach = (count + component + lanes) // lanes * lanes
        norm = math.sqrt(dot(current, current, reach))
        triangle[component * (size + 1) + component] = norm
        for at in range(0, reach, lanes):
            store(current, at, load(current, at) * splat(stack, 1 / norm))
        for other in range(component + 1, size + 1):
            later = advance(stack, other * stride)
            overlap = dot(current, later, reach)
            triangle[component * (size + 1) + other] = overlap
            for at in range(0, reach, lanes):
                store(later, at, fma(splat(stack, -overlap), load(current, at), load(later, at)))

    for component in range(size - 1, -1, -1):
        row = advance(triangle, component * (size + 1))
        value = row[size]
        for other in range(component + 1, size):
            value -= row[other] * solution[other]
        solution[component] = value / row[component]
    return stride


@kernel
def solve_rows_stably(
    data: Any, rows: Array, scaling: Array, design: Array, ridge: Array, scratch: Any, scores: Array
) -> None:
    """As `solve_rows`, on an unpadded float64 design, with the minimum-norm answer if singular."""
    indptr, reader = address(data[0]), make_reader(data, scaling)
    model = (address(design), address(ridge), len(design), len(ridge))
    stack, triangle = address(scratch[0]), address(scratch[1])
    for index in range(len(rows)):
        start = indptr[rows[index]]
        count = indptr[rows[index] + 1] - start
        solution = advance(address(scores), index * len(ridge))
        solve_row(reader, start, count, count, model, (stack, triangle, solution))


@kernel
def leave_one_out(
    data: Any,
    rows: Array,
    scaling: Array,
    design: Array,
    ridge: Array,
    scratch: Any,
    errors: Array,
    leverages: Array,
) -> None:
    """Each entry's error when its row is solved without it, and its leverage. Both start as 0."""
    indptr, reader = address(data[0]), make_reader(data, scaling)
    size, done = len(ridge), 0
    model = (address(design), address(ridge), len(design), size)
    stack, solution = address(scratch[0]), address(scratch[2])
    buffers = (stack, address(scratch[1]), solution)
    for index in range(len(rows)):
        start = indptr[rows[index]]
        count = indptr[rows[index] + 1] - start
        stride = solve_row(reader, start, count, count, model, buffers)
        own, shares = advance(address(errors), done), advance(address(leverages), done)
        for entry in range(count):
            own[entry] = stack[size * stride + entry]
        for component in range(size):
            for entry in range(count):
                shares[entry] += stack[component * stride + entry] ** 2
        for entry in range(count):
            column, error, weight = read_entry(reader, start + entry)
            if weight > 0 and 1 - shares[entry] > LEAST_REMAINDER:
                error = own[entry] / (math.sqrt(weight) * (1 - shares[entry]))
            else:
                solve_row(reader, start, count, entry, model, buffers)
                for component in range(size):
                    error -= solution[component] * design[column, component]
            own[entry] = error
        done += count
