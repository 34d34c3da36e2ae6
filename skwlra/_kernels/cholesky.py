"""Many small positive definite systems at once, one in each lane of a vector.

A single k×k factorisation waits on square roots and divisions; across lanes the waits are shared.
A `system` is a packed lower triangle of vectors, with the right-hand side as its row `size`.
"""

from typing import Any

from skwlra._kernels.jit import subroutine
from skwlra._kernels.simd import (
    advance,
    fma,
    inverse_sqrt,
    lane_count,
    lesser,
    load,
    splat,
    store,
    transpose,
)


@subroutine
def packed_row(system: Any, row: int) -> Any:
    return advance(system, (row * (row + 1) >> 1) * lane_count(system))


@subroutine
def interleave(system: Any, grams: Any, width: int, size: int) -> None:
    """Turn one `normal_equations` result for each lane into a system."""
    lanes = lane_count(system)
    # What a square writes past its row's end is overwritten by the next row.
    for row in range(size + 1):
        target = packed_row(system, row)
        source = advance(grams, (row if row < size else width) * width)
        for left in range(0, min(row + 1, size), lanes):
            transpose(
                advance(target, left * lanes), lanes, advance(source, left), (width + 1) * width
            )


@subroutine
def _eliminate_four(system: Any, top: int) -> None:
    """Finish the columns left of `top` in four rows, which share each load of an earlier row."""
    lanes = lane_count(system)
    row0 = packed_row(system, top)
    row1 = advance(row0, (top + 1) * lanes)
    row2 = advance(row1, (top + 2) * lanes)
    row3 = advance(row2, (top + 3) * lanes)
    for column in range(top):
        earlier = packed_row(system, column)
        end = column * lanes
        sum0 = sum1 = sum2 = sum3 = splat(system, 0.0)
        for at in range(0, end, lanes):
            shared = load(earlier, at)
            sum0 = fma(shared, load(row0, at), sum0)
            sum1 = fma(shared, load(row1, at), sum1)
            sum2 = fma(shared, load(row2, at), sum2)
            sum3 = fma(shared, load(row3, at), sum3)
        inverse = load(earlier, end)
        store(row0, end, (load(row0, end) - sum0) * inverse)
        store(row1, end, (load(row1, end) - sum1) * inverse)
        store(row2, end, (load(row2, end) - sum2) * inverse)
        store(row3, end, (load(row3, end) - sum3) * inverse)


@subroutine
def solve_lanes(system: Any, size: int, ridge: Any, least_ratio: float, margins: Any) -> None:
    """Solve (G + diag(ridge))·z = rhs, leaving z in row `size` and L, with 1/L_ll, above it.

    `margins` comes with each lane's smallest acceptable pivot. It leaves positive only where every
    pivot exceeded that by `least_ratio` of its diagonal element, so that z can be trusted.
    """
    lanes = lane_count(system)
    floor = load(margins, 0)
    margin = splat(system, 1.0)
    done = 0
    for row in range(size + 1):
        if row & 3 == 0:
            done = 0
            if row + 3 <= size:
                _eliminate_four(system, row)
                done = row
        current = packed_row(system, row)
        for column in range(done, min(row + 1, size)):
            earlier = packed_row(system, column)
            end = column * lanes
            known = splat(system, 0.0)
            for at in range(0, end, lanes):
                known = fma(load(earlier, at), load(current, at), known)
            element = load(current, end)
            if column < row:
                store(current, end, (element - known) * load(earlier, end))
            else:
                diagonal = element + splat(system, ridge[row])
                pivot = diagonal - known
                margin = lesser(margin, pivot - fma(splat(system, least_ratio), diagonal, floor))
                store(current, end, inverse_sqrt(pivot))
    store(margins, 0, margin)

    solution = packed_row(system, size)
    for row in range(size - 1, -1, -1):
        current = packed_row(system, row)
        end = row * lanes
        value = load(solution, end) * load(current, end)
        store(solution, end, value)
        for at in range(0, end, lanes):
            store(solution, at, load(solution, at) - value * load(current, at))
