"""Small quadratic problems with non-negative unknowns, one in each lane of a vector.

A `problem` is laid out like the `system` of `cholesky`. Coordinate descent guesses which unknowns
are zero, and Lawson and Hanson's active-set method then ends at the exact minimum.
"""

from typing import Any

from skwlra._backend.kernels.cholesky import back_substitute, factorize, packed_row
from skwlra._backend.kernels.posterior import into_lanes, out_of_lanes
from skwlra._backend.kernels.simd import fma, lane_count, lesser, load, splat, store
from skwlra._backend.kernels.staged import add_multiple
from skwlra._data.scaling import make_reader, read_entry
from skwlra._utils.jit import inlined, kernel, subroutine
from skwlra._utils.pointers import address, advance
from skwlra._utils.typing import Array

# These keep a singular problem positive definite.
JITTER, LEAST_DIAGONAL = 1 + 1e-13, 1e-200
# A slope below this share of the right-hand side is rounding noise.
FLAT = 1e-11
SWEEPS = 3
# Only rounding could make the active-set method circle.
STEPS_PER_UNKNOWN = 10


@inlined
def _element(problem: Any, row: int, column: int) -> Any:
    return load(packed_row(problem, max(row, column)), min(row, column) * lane_count(problem))


@inlined
def _slope(problem: Any, size: int, point: Any, row: int) -> Any:
    """One element of b − G·point."""
    lanes = lane_count(problem)
    even, odd = splat(problem, 0.0), splat(problem, 0.0)
    for column in range(0, size - 1, 2):
        even = fma(_element(problem, row, column), load(point, column * lanes), even)
        odd = fma(_element(problem, row, column + 1), load(point, (column + 1) * lanes), odd)
    if size & 1:
        even = fma(_element(problem, row, size - 1), load(point, (size - 1) * lanes), even)
    return _element(problem, size, row) - (even + odd)


@subroutine
def _sweep(problem: Any, size: int, point: Any) -> None:
    lanes = lane_count(problem)
    for row in range(size):
        own = load(point, row * lanes)
        fall = (splat(problem, 0.0) - _slope(problem, size, point, row)) / _element(
            problem, row, row
        )
        store(point, row * lanes, own - lesser(own, fall))


@subroutine
def _solve_free(problem: Any, size: int, free: Any, system: Any, spare: Any) -> Any:
    """The minimum with zeros wherever `free` is zero."""
    lanes = lane_count(problem)
    for row in range(size + 1):
        source, target = packed_row(problem, row), packed_row(system, row)
        own = load(free, row * lanes) if row < size else splat(free, 1.0)
        for at in range(0, row * lanes, lanes):
            store(target, at, load(source, at) * own * load(free, at))
        store(target, row * lanes, load(source, row * lanes))
    factorize(system, size, spare, 0.0, advance(spare, size))
    return back_substitute(system, size)


@inlined
def _move(point: Any, target: Any, free: Any, size: int, lane: int) -> bool:
    """Go towards the target until an unknown reaches zero, and say whether none did."""
    lanes, share, blocker = lane_count(point), 1.0, -1
    for at in range(lane, size * lanes, lanes):
        if target[at] < 0 and point[at] <= share * (point[at] - target[at]):
            share, blocker = point[at] / (point[at] - target[at]), at
    for at in range(lane, size * lanes, lanes):
        point[at] = max((1 - share) * point[at] + share * target[at], 0.0)
    if blocker >= 0:
        point[blocker] = free[blocker] = 0.0
    return blocker < 0


@inlined
def _release(problem: Any, slopes: Any, free: Any, size: int, lane: int) -> bool:
    """Free the zero unknown that has the most to gain, and say whether there was one."""
    lanes, sides, most, best = lane_count(free), packed_row(problem, size), 0.0, -1
    for row in range(size):
        at = row * lanes + lane
        if free[at] == 0 and slopes[at] > FLAT * abs(sides[at]):
            gain = slopes[at] ** 2 / packed_row(problem, row)[at]
            if gain > most:
                most, best = gain, at
    if best >= 0:
        free[best] = 1.0
    return best >= 0


@subroutine
def _measure(problem: Any, size: int, point: Any, slopes: Any) -> None:
    for row in range(size):
        store(slopes, row * lane_count(problem), _slope(problem, size, point, row))


@subroutine
def _minimize(problem: Any, size: int, point: Any, space: Any) -> None:
    system, free, slopes, spare = space
    lanes = lane_count(problem)
    for at in range(size * lanes):
        free[at] = 1.0 if point[at] > 0 else 0.0
    going = (1 << lanes) - 1
    for _ in range(STEPS_PER_UNKNOWN * size):
        target, arrived = _solve_free(problem, size, free, system, spare), 0
        for lane in range(lanes):
            if going >> lane & 1 and _move(point, target, free, size, lane):
                arrived |= 1 << lane
        _measure(problem, size, point, slopes)
        for lane in range(lanes):
            if arrived >> lane & 1 and not _release(problem, slopes, free, size, lane):
                going ^= 1 << lane
        if not going:
            break


@kernel
def solve_bounded(
    grams: Array,
    sides: Array,
    ridge: Array,
    inexact: bool,
    scratch: Any,
    points: Array,
    gains: Array,
) -> None:
    """Maximise 2·b·z − zᵀ(G + diag(ridge))·z over z ≥ 0, from the `points`, and store the maxima.

    `grams` has a packed G for each b of `sides`, or one for all. Both may have spare columns.
    An `inexact` solve only gets closer.
    """
    problem, point, slopes = address(scratch[0]), address(scratch[1]), address(scratch[2])
    space = address(scratch[3]), address(scratch[4]), slopes, address(scratch[5])
    (count, size), lanes = points.shape, lane_count(problem)
    stride = grams.shape[1] if len(grams) > 1 else 0
    for first in range(0, count, lanes):
        used, right = min(lanes, count - first), packed_row(problem, size)
        if stride or not first:
            own = advance(address(grams), first * stride)
            into_lanes(problem, own, stride, size * (size + 1) // 2, used)
            for row in range(size):
                added = splat(point, ridge[row] + LEAST_DIAGONAL)
                diagonal = fma(splat(point, JITTER), _element(problem, row, row), added)
                store(packed_row(problem, row), row * lanes, diagonal)
        width = sides.shape[1]
        into_lanes(right, advance(address(sides), first * width), width, size, used)
        into_lanes(point, advance(address(points), first * size), size, size, used)
        for _ in range(SWEEPS):
            _sweep(problem, size, point)
        if inexact:
            _measure(problem, size, point, slopes)
        else:
            _minimize(problem, size, point, space)
        out_of_lanes(advance(address(points), first * size), point, size, used)
        gain = splat(point, 0.0)
        for at in range(0, size * lanes, lanes):
            gain = fma(load(point, at), load(right, at) + load(slopes, at), gain)
        store(slopes, 0, gain)
        out_of_lanes(advance(address(gains), first), slopes, 1, used)


@kernel
def scatter_moments(data: Any, rows: Array, scaling: Array, moments: Any, sums: Any) -> None:
    """Add each entry's w·second_i and w·a·first_i to its column. `moments` is (second, first)."""
    indptr, reader = address(data[0]), make_reader(data, scaling)
    wide, narrow = moments[0].shape[1], moments[1].shape[1]
    seconds, firsts = address(sums[0]), address(sums[1])
    for index in range(len(rows)):
        second = advance(address(moments[0]), index * wide)
        first = advance(address(moments[1]), index * narrow)
        for position in range(indptr[rows[index]], indptr[rows[index] + 1]):
            column, value, weight = read_entry(reader, position)
            add_multiple(advance(seconds, column * wide), weight, second, wide)
            add_multiple(advance(firsts, column * narrow), weight * value, first, narrow)
