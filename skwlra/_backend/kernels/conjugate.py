"""The inexact pass: each row takes a few conjugate-gradient steps, and is then summed.

A step costs O(k) an entry, where the normal equations cost O(k²).
"""

from typing import Any

from skwlra._backend.kernels.simd import fma, lane_count, load, row_products, splat, store, total
from skwlra._backend.kernels.staged import (
    add_multiple,
    add_rows,
    add_to_columns,
    addresses,
    clear,
    columns_of,
    dot,
    make_stager,
    scatter,
    stage,
)
from skwlra._utils.jit import inlined, kernel
from skwlra._utils.pointers import address, advance
from skwlra._utils.typing import Array

# Entries whose rows of the design stay in the first-level cache between two sweeps.
CHUNK = 64
# What a step typically leaves of the gain. It saves checking the step that is likely the last.
_LEFT_BY_STEP = 0.15


@inlined
def _add_slope_and_diagonal(
    slope: Any, diagonal: Any, design: Any, width: int, staged: Any, count: int
) -> None:
    """Add Σ factors·v and Σ weights·v², in pairs of entries."""
    starts, factors, weights = staged
    zero = splat(slope, 0.0)
    for at in range(0, width, lane_count(slope)):
        part, a, b, c, d = advance(design, at), load(slope, at), zero, load(diagonal, at), zero
        for entry in range(0, count, 2):
            first, second = load(part, starts[entry]), load(part, starts[entry + 1])
            a = fma(splat(slope, factors[entry]), first, a)
            b = fma(splat(slope, factors[entry + 1]), second, b)
            c = fma(splat(slope, weights[entry]) * first, first, c)
            d = fma(splat(slope, weights[entry + 1]) * second, second, d)
        store(slope, at, a + b)
        store(diagonal, at, c + d)


@inlined
def _begin(score: Any, sums: Any, design: Any, width: int, staged: Any, sizes: Any) -> float:
    """Turn the values into residuals r. Add Σ w·r·v and Σ w·v² to `sums`, and return Σ w·r²."""
    (starts, values, weights), (slope, diagonal, chunk), (count, length) = staged, sums, sizes
    squares = splat(score, 0.0)
    for first in range(0, length, CHUNK):
        for at in range(first, min(first + CHUNK, length), lane_count(score)):
            residuals = load(values, at) - row_products(design, advance(starts, at), score, width)
            weighted = load(weights, at) * residuals
            store(values, at, residuals)
            store(chunk, at - first, weighted)
            squares = fma(weighted, residuals, squares)
        part = advance(starts, first), chunk, advance(weights, first)
        _add_slope_and_diagonal(slope, diagonal, design, width, part, min(CHUNK, count - first))
    return total(squares)


@inlined
def _try(
    direction: Any, results: Any, design: Any, width: int, staged: Any, sizes: Any, last: bool
) -> float:
    """Store each q = v·direction, add Σ w·q·v to `image` unless `last`, and return Σ w·q²."""
    (starts, _, weights), (changes, image, chunk), (count, length) = staged, results, sizes
    squares = splat(direction, 0.0)
    for first in range(0, length, CHUNK):
        for at in range(first, min(first + CHUNK, length), lane_count(direction)):
            change = row_products(design, advance(starts, at), direction, width)
            weighted = load(weights, at) * change
            store(changes, at, change)
            store(chunk, at - first, weighted)
            squares = fma(weighted, change, squares)
        if not last:
            add_rows(image, width, design, advance(starts, first), chunk, min(CHUNK, count - first))
    return total(squares)


@inlined
def _descend(
    score: Any,
    problem: Any,
    staged: Any,
    sizes: Any,
    inexactness: float,
    most_steps: int,
    scratch: Any,
) -> bool:
    """Step until the row's objective can fall by only `inexactness` of itself, or give up."""
    (design, ridge, width), (slope, inverse, direction, image, chunk, changes) = problem, scratch
    lanes = lane_count(score)
    for at in range(0, width, lanes):
        store(inverse, at, load(ridge, at))
        store(slope, at, splat(score, -1.0) * load(ridge, at) * load(score, at))
    value = -dot(slope, score, width)
    value += _begin(score, (slope, inverse, chunk), design, width, staged, sizes)
    for at in range(0, width, lanes):
        store(inverse, at, splat(score, 1.0) / load(inverse, at))
    clear(direction, width)
    before = value
    for step in range(most_steps):
        for at in range(0, width, lanes):
            store(image, at, load(inverse, at) * load(slope, at))
        gain = dot(image, slope, width)
        if gain == 0 or (step and gain <= inexactness * value):
            return True
        # Give up as soon as the present rate would not get there.
        if step > 2 and not gain * (gain / before) ** (most_steps - step) <= inexactness * value:
            break
        kept = splat(score, gain / before)
        last = max(_LEFT_BY_STEP, gain / before if step else 0.0) * gain <= inexactness * value
        for at in range(0, width, lanes):
            store(direction, at, fma(kept, load(direction, at), load(image, at)))
            store(image, at, load(ridge, at) * load(direction, at))
        curvature = dot(image, direction, width)
        curvature += _try(direction, (changes, image, chunk), design, width, staged, sizes, last)
        if not curvature > 0:  # the gain is too small to be squared
            return last
        rate = gain / curvature
        add_multiple(score, rate, direction, width)
        add_multiple(staged[1], -rate, changes, sizes[1])
        if last:
            return True
        add_multiple(slope, -rate, image, width)
        before, value = gain, value - rate * gain
    return False


@kernel
def sum_inexactly(
    data: Any,
    rows: Array,
    scaling: Array,
    design: Array,
    ridge: Array,
    inexactness: float,
    most_steps: int,
    room: Any,
    scratch: Any,
    scores: Array,
    reached: Array,
    products: Array,
    totals: Array,
) -> float:
    """Improve `scores` in place, then do as `sum_residuals` for the rows that `reached` their aim.

    `ridge` is positive, and padded like the design. The preconditioner is the row's own diagonal.
    """
    stager = make_stager(room, data, scaling)
    starts, values, weights = staged = addresses(room)
    vectors = address(scratch[0]), address(scratch[1]), address(scratch[2]), address(scratch[3])
    space = *vectors, address(scratch[4]), address(scratch[5])
    width, lanes, loss = len(ridge), lane_count(values), 0.0
    problem = address(design), address(ridge), width
    for index in range(len(rows)):
        score = advance(address(scores), index * width)
        count, length = sizes = stage(stager, rows[index], width)
        reached[index] = _descend(score, problem, staged, sizes, inexactness, most_steps, space)
        if reached[index]:
            squares = splat(score, 0.0)
            for at in range(0, length, lanes):
                weighted = load(weights, at) * load(values, at)
                squares = fma(weighted, load(values, at), squares)
                store(values, at, weighted)
            loss += total(squares)
            scatter(address(products), width, starts, values, count, score)
            add_to_columns(totals, columns_of(stager, rows[index]), values, count)
    return loss
