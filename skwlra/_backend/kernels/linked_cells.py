"""Sums over one row's cells under a likelihood, with a cell in each lane.

A zero costs as much as any other cell, since each has a mean of its own. The design is *grouped*:
a group holds its first column for a few vectors of cells, then its second, and last the offsets.
"""

from typing import Any

import numpy as np

from skwlra._backend.kernels.elementary import exponential, log1p, where_less
from skwlra._backend.kernels.simd import (
    VECTOR_BYTES,
    aligned_zeros,
    fma,
    lane_count,
    load,
    splat,
    store,
    total,
)
from skwlra._backend.kernels.staged import clear
from skwlra._utils.jit import inlined, subroutine
from skwlra._utils.pointers import advance
from skwlra._utils.typing import Array

# Vectors in a group. An addition takes four cycles, so fewer sums would wait for each other.
GROUP = 4
# Cells whose part of the design stays in the first-level cache from one loop to the next.
_CHUNK = 256
# Its rate is the root of float32's largest number, so no sum overflows.
LARGEST_PREDICTOR = 44.0


def group_length(dtype: np.dtype) -> int:
    return GROUP * VECTOR_BYTES // dtype.itemsize


def grouped(lines: Array, dtype: np.dtype) -> Array:
    """Of a line for each cell, filled up with zeros."""
    (count, width), length = lines.shape, group_length(dtype)
    filled = np.pad(lines, ((0, -count % length), (0, 0))).reshape(-1, length, width)
    result = aligned_zeros(1, filled.size, dtype)[0]
    result.reshape(-1, width, length)[:] = filled.transpose(0, 2, 1)
    return result


@inlined
def _load(pointer: Any) -> Any:
    lanes = lane_count(pointer)
    return (
        load(pointer, 0),
        load(pointer, lanes),
        load(pointer, 2 * lanes),
        load(pointer, 3 * lanes),
    )


@inlined
def _add_products(sums: Any, at: int, factors: Any, pointer: Any) -> None:
    (a, b, c, d), (e, f, g, h) = factors, _load(pointer)
    store(sums, at, fma(a, e, fma(b, f, load(sums, at))) + fma(c, g, d * h))


@inlined
def _predict(target: Any, group: Any, coefficients: Any, count: int) -> None:
    """Store the sum of a group's first `count` columns, each times its coefficient."""
    lanes = lane_count(target)
    a = b = c = d = splat(target, 0.0)
    for line in range(count):
        factor = splat(target, coefficients[line])
        e, f, g, h = _load(advance(group, line * GROUP * lanes))
        a, b, c, d = fma(factor, e, a), fma(factor, f, b), fma(factor, g, c), fma(factor, h, d)
    store(target, 0, a)
    store(target, lanes, b)
    store(target, 2 * lanes, c)
    store(target, 3 * lanes, d)


@inlined
def _moments(like: Any, predictor: Any, is_logistic: bool) -> Any:
    """The predictor as it counts, and what `Likelihood.moments` returns."""
    zero, one = splat(like, 0.0), splat(like, 1.0)
    least, most = splat(like, -LARGEST_PREDICTOR), splat(like, LARGEST_PREDICTOR)
    if is_logistic:
        negative = where_less(predictor, zero, predictor, zero - predictor)
        odds = exponential(where_less(negative, least, least, negative))
        likelier = one / (one + odds)
        cumulant = where_less(predictor, zero, zero, predictor) + log1p(odds)
        mean = where_less(predictor, zero, odds * likelier, likelier)
        return predictor, cumulant, mean, odds * likelier * likelier
    predictor = where_less(most, predictor, most, predictor)
    rate = exponential(where_less(predictor, least, least, predictor))
    return predictor, rate, rate, rate


@subroutine
def _half_loss(like: Any, predictor: Any, value: Any, is_logistic: bool) -> Any:
    predictor, cumulant, _, _ = _moments(like, predictor, is_logistic)
    return cumulant - value * predictor


@subroutine
def sweep(row: Any, coefficients: Any, size: int, is_logistic: bool, sums: Any) -> float:
    """Return 2·Σ w·(A(η) − y·η), and leave each Σ w·(y − mean)·v in a vector of `sums`.

    It stores each cell's mean, w·(y − mean) and w·variance. The last coefficient is one.
    """
    design, values, weights, means, residuals, curvatures, _, length = row
    lanes, loss = lane_count(sums), splat(sums, 0.0)
    clear(sums, size * lanes)
    for start in range(0, length, _CHUNK):
        stop = min(start + _CHUNK, length)
        for first in range(start, stop, GROUP * lanes):
            group = advance(design, first * (size + 1))
            _predict(advance(residuals, first), group, coefficients, size + 1)
        for at in range(start, stop, lanes):
            predictor, cumulant, mean, variance = _moments(sums, load(residuals, at), is_logistic)
            value, weight = load(values, at), load(weights, at)
            loss = fma(weight, cumulant - value * predictor, loss)
            store(means, at, mean)
            store(residuals, at, weight * (value - mean))
            store(curvatures, at, weight * variance)
        for first in range(start, stop, GROUP * lanes):
            group, factors = advance(design, first * (size + 1)), _load(advance(residuals, first))
            for line in range(size):
                _add_products(sums, line * lanes, factors, advance(group, line * GROUP * lanes))
    return 2.0 * total(loss)


@subroutine
def sweep_truncated(row: Any, score: Any, size: int, is_logistic: bool, sums: Any) -> None:
    """Leave Σ w·(A(η) − y·η) in a vector each, for the first 0, 1, …, `size` coordinates."""
    (design, values, weights, length), lanes = row, lane_count(sums)
    clear(sums, (size + 1) * lanes)
    for first in range(0, length, GROUP * lanes):
        group, y = advance(design, first * (size + 1)), _load(advance(values, first))
        a, b, c, d = _load(advance(group, size * GROUP * lanes))
        for count in range(size + 1):
            if count:
                factor = splat(sums, score[count - 1])
                e, f, g, h = _load(advance(group, (count - 1) * GROUP * lanes))
                a, b = fma(factor, e, a), fma(factor, f, b)
                c, d = fma(factor, g, c), fma(factor, h, d)
            halves = (
                _half_loss(sums, a, y[0], is_logistic),
                _half_loss(sums, b, y[1], is_logistic),
                _half_loss(sums, c, y[2], is_logistic),
                _half_loss(sums, d, y[3], is_logistic),
            )
            _add_products(sums, count * lanes, halves, advance(weights, first))


@subroutine
def sum_curvatures(row: Any, size: int, sums: Any) -> None:
    """After a `sweep`, leave each element of the packed Σ w·variance·v·vᵀ in a vector."""
    design, curvatures, length, lanes = row[0], row[5], row[7], lane_count(sums)
    clear(sums, size * (size + 1) // 2 * lanes)
    for first in range(0, length, GROUP * lanes):
        group, at = advance(design, first * (size + 1)), 0
        a, b, c, d = _load(advance(curvatures, first))
        for line in range(size):
            e, f, g, h = _load(advance(group, line * GROUP * lanes))
            factors = a * e, b * f, c * g, d * h
            for other in range(line + 1):
                _add_products(sums, at, factors, advance(group, other * GROUP * lanes))
                at += lanes


@subroutine
def measure_step(row: Any, step: Any, size: int) -> tuple[float, float]:
    """Store each predictor's move t. Return the longest that counts, and Σ w·variance·|t|³."""
    design, _, weights, _, _, curvatures, moves, length = row
    lanes, zero = lane_count(moves), splat(moves, 0.0)
    longest = cubes = zero
    for first in range(0, length, GROUP * lanes):
        _predict(advance(moves, first), advance(design, first * (size + 1)), step, size)
        for at in range(first, first + GROUP * lanes, lanes):
            move = where_less(zero, load(weights, at), load(moves, at), zero)
            move = where_less(move, zero, zero - move, move)
            longest = where_less(longest, move, move, longest)
            cubes = fma(load(curvatures, at) * move, move * move, cubes)
    store(step, 0, longest)  # which has been used
    most = 0.0
    for lane in range(lanes):
        most = max(most, step[lane])
    return most, total(cubes)
