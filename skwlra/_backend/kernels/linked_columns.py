"""What solved rows add to each column's sums under a likelihood.

Those sums outgrow the cache, so rows with a cell in every column are added a *tile* at a time. A
tile holds each row's residuals, its secants, and its line (z, 1) with that line's pairs beside it.
"""

from typing import Any

from skwlra._backend.kernels.simd import fma, lane_count, load, splat, store
from skwlra._utils.jit import inlined, subroutine
from skwlra._utils.pointers import address, advance
from skwlra._utils.typing import Array

# Rows whose lines take half of the 16 registers that every processor has.
TILE = 8
# Columns whose sums stay in the first-level cache from one vector of the lines to the next.
_CHUNK = 32


@inlined
def store_pairs(pairs: Any, line: Any, size: int) -> None:
    """The packed line·lineᵀ."""
    at = 0
    for first in range(size):
        for second in range(first + 1):
            pairs[at] = line[first] * line[second]
            at += 1


@inlined
def store_secants(secants: Any, row: Any, is_logistic: bool) -> None:
    """Each cell's weight times its `Likelihood.secants`."""
    values, weights, means, length = row[1], row[2], row[3], row[7]
    half, product = splat(secants, 0.5), splat(secants, 1.0 * is_logistic)
    for at in range(0, length, lane_count(secants)):
        value, mean = load(values, at), load(means, at)
        store(secants, at, load(weights, at) * (half * (value + mean) - product * value * mean))


@inlined
def _four(lines: Any, stride: int) -> Any:
    return load(lines, 0), load(lines, stride), load(lines, 2 * stride), load(lines, 3 * stride)


@inlined
def _add_four(sums: Any, lines: Any, factors: Any, spacing: int) -> Any:
    sums = fma(splat(factors, factors[0]), lines[0], sums)
    sums = fma(splat(factors, factors[spacing]), lines[1], sums)
    sums = fma(splat(factors, factors[2 * spacing]), lines[2], sums)
    return fma(splat(factors, factors[3 * spacing]), lines[3], sums)


@subroutine
def add_tile(of_columns: Array, width: int, tile: Any, spacing: int) -> None:
    """Residuals times lines go to a column's first `width` sums, and secants times pairs beyond."""
    (residuals, secants, lines), (n_columns, stride) = tile, of_columns.shape
    for start in range(0, n_columns, _CHUNK):
        for at in range(0, stride, lane_count(lines)):
            first = _four(advance(lines, at), stride)
            second = _four(advance(lines, at + 4 * stride), stride)
            sums = advance(address(of_columns), start * stride + at)
            factors = advance(residuals if at < width else secants, start)
            for _ in range(min(_CHUNK, n_columns - start)):
                half = _add_four(load(sums, 0), first, factors, spacing)
                store(sums, 0, _add_four(half, second, advance(factors, 4 * spacing), spacing))
                sums, factors = advance(sums, stride), advance(factors, 1)
