"""Gaussian posteriors of many rows: their sums of moments, their means and their covariances.

All is in float64. A symmetric matrix is *packed*: its lower triangle, row after row.
"""

import math
from typing import Any

from skwlra._backend.kernels.cholesky import back_substitute, factorize, packed_row
from skwlra._backend.kernels.products import multiply
from skwlra._backend.kernels.simd import (
    cross_products,
    fma,
    lane_count,
    load,
    splat,
    store,
    transpose,
)
from skwlra._data.scaling import make_reader, read_entry
from skwlra._utils.jit import inlined, kernel, subroutine
from skwlra._utils.pointers import address, advance
from skwlra._utils.typing import Array

# Keeps a precision matrix positive definite when a few entries outweigh the prior by 1e16.
JITTER, JITTER_PER_UNKNOWN = 1 + 1e-14, 1e-15
# A product of pivots within this factor of one can take another without leaving float64's range.
_SAFE_PRODUCT = 1e100


@kernel
def sum_moments(
    data: Any, rows: Array, scaling: Array, moments: Any, scratch: Any, sums: Any
) -> None:
    """Consecutive rows' Σ w·second_j, Σ w·a·first_j and Σ w·a², for `moments` = (second, first)."""
    indptr, reader = advance(address(data[0]), rows[0]), make_reader(data, scaling)
    weights, products = address(scratch[0]), address(scratch[1])
    for index in range(len(rows)):
        squares = 0.0
        for position in range(indptr[index], indptr[index + 1]):
            _, value, weight = read_entry(reader, position)
            weights[position - indptr[0]], products[position - indptr[0]] = weight, weight * value
            squares += weight * value * value
        sums[2][index, 0] = squares
    columns = advance(reader[0], indptr[0])
    multiply((indptr, columns, weights), moments[0], scratch[2], sums[0])
    multiply((indptr, columns, products), moments[1], scratch[2], sums[1])


@kernel
def spread_entries(
    data: Any, rows: Array, scaling: Array, weights: Array, products: Array, squares: Array
) -> None:
    """Write w and w·a into the entries' cells of dense rows, and Σ w·a² beside them."""
    indptr, reader = address(data[0]), make_reader(data, scaling)
    for index in range(len(rows)):
        total = 0.0
        for position in range(indptr[rows[index]], indptr[rows[index] + 1]):
            column, value, weight = read_entry(reader, position)
            weights[index, column], products[index, column] = weight, weight * value
            total += weight * value * value
        squares[index, 0] = total


@inlined
def _four_from(first: Any, stride: int) -> Any:
    return first, advance(first, stride), advance(first, 2 * stride), advance(first, 3 * stride)


@subroutine
def invert(system: Any, size: int, square: Any) -> None:
    """Replace `factorize`'s L by (L·Lᵀ)⁻¹.

    `square` has size + 3 rows of `size` vectors, and zeros below its diagonal. It receives L⁻ᵀ, so
    that every sum runs along rows and stays in registers.
    """
    lanes, zero = lane_count(system), splat(system, 0.0)
    stride = size * lanes
    for row in range(size):
        current = packed_row(system, row)
        pivot = load(current, row * lanes)
        for top in range(0, row, 4):
            above = _four_from(advance(square, top * (stride + lanes)), stride)
            sums = cross_products(system, above, (advance(current, top * lanes),), row - top)
            for index in range(4):
                if top + index < row:
                    store(square, (top + index) * stride + row * lanes, zero - pivot * sums[index])
        store(square, row * (stride + lanes), pivot)
    for row in range(size):
        current, own = packed_row(system, row), advance(square, row * (stride + lanes))
        for top in range(0, row + 1, 4):
            above = _four_from(advance(square, top * stride + row * lanes), stride)
            sums = cross_products(system, above, (own,), size - row)
            for index in range(4):  # what passes the row's end is overwritten by the next row
                store(current, (top + index) * lanes, sums[index])


@subroutine
def into_lanes(vectors: Any, rows: Any, stride: int, length: int, used: int) -> None:
    """Put each of `used` rows in a lane. The last one fills any lanes that are left."""
    lanes = lane_count(vectors)
    whole = length & -lanes if used == lanes else 0
    for at in range(0, whole, lanes):
        transpose(advance(vectors, at * lanes), lanes, advance(rows, at), stride)
    for at in range(whole, length):
        for lane in range(lanes):
            vectors[at * lanes + lane] = rows[min(lane, used - 1) * stride + at]


@subroutine
def out_of_lanes(rows: Any, vectors: Any, length: int, used: int) -> None:
    lanes = lane_count(vectors)
    whole = length & -lanes if used == lanes else 0
    for at in range(0, whole, lanes):
        transpose(advance(rows, at), length, advance(vectors, at * lanes), lanes)
    for at in range(whole, length):
        for lane in range(used):
            rows[lane * length + at] = vectors[at * lanes + lane]


@subroutine
def _log_determinant(system: Any, size: int, lane: int) -> float:
    """Of one lane's covariance, after `factorize`."""
    total, product = 0.0, 1.0
    for row in range(size):
        product *= packed_row(system, row)[row * lane_count(system) + lane]
        if not 1 / _SAFE_PRODUCT < product < _SAFE_PRODUCT:
            total, product = total + math.log(product), 1.0
    return 2 * (total + math.log(product))


@kernel
def solve_gaussians(
    grams: Array,
    factors: Array,
    prior: Array,
    right_sides: Array,
    scratch: Any,
    means: Array,
    covariances: Array,
    log_determinants: Array,
) -> None:
    """Gaussians of packed precision factors_i·grams_i + prior, with precision·mean = b_i.

    `right_sides` holds b. Without room for `covariances`, only the means are found. All arrays are
    contiguous.
    """
    system, margins, no_ridge = address(scratch[0]), address(scratch[1]), address(scratch[2])
    (count, size), width, square = right_sides.shape, grams.shape[1], address(scratch[3])
    lanes, length = lane_count(system), len(prior)
    jitter = splat(system, JITTER + size * JITTER_PER_UNKNOWN)
    for first in range(0, count, lanes):
        used = min(lanes, count - first)
        into_lanes(system, advance(address(factors), first), 1, 1, used)
        factor = load(system, 0)
        into_lanes(system, advance(address(grams), first * width), width, length, used)
        for at in range(length):
            element = fma(factor, load(system, at * lanes), splat(system, prior[at]))
            store(system, at * lanes, element)
        for row in range(size):
            current = packed_row(system, row)
            store(current, row * lanes, jitter * load(current, row * lanes))
        sides = advance(address(right_sides), first * size)
        into_lanes(packed_row(system, size), sides, size, size, used)
        factorize(system, size, no_ridge, 0.0, margins)
        solution = back_substitute(system, size)
        out_of_lanes(advance(address(means), first * size), solution, size, used)
        if covariances.size:
            for lane in range(used):
                log_determinants[first + lane] = _log_determinant(system, size, lane)
            invert(system, size, square)
            out_of_lanes(advance(address(covariances), first * length), system, length, used)


@kernel
def second_moments(first: Array, size: int, covariances: Array, places: Array, out: Array) -> None:
    """Packed f·fᵀ for the leading `size` elements of each row f, plus covariances at `places`.

    `first` is padded to whole vectors. `out` has a spare row, and its padding gets any values.
    """
    lanes, length, unmoved = lane_count(address(out)), len(places), 0
    while unmoved + lanes <= length and places[unmoved + lanes - 1] == unmoved + lanes - 1:
        unmoved += lanes
    for index in range(len(first)):
        vector = advance(address(first), index * first.shape[1])
        target = advance(address(out), index * out.shape[1])
        for row in range(size):
            line, factor = advance(target, row * (row + 1) >> 1), splat(vector, vector[row])
            for at in range(0, row + 1, lanes):  # the next row overwrites what passes the end
                store(line, at, factor * load(vector, at))
        covariance = advance(address(covariances), index * length)
        for at in range(0, unmoved, lanes):
            store(target, at, load(target, at) + load(covariance, at))
        for at in range(unmoved, length):
            target[places[at]] += covariance[at]
