"""Products with a sparse matrix, which SciPy forms several times more slowly."""

from typing import Any

from skwlra._backend.kernels.simd import (
    VECTOR_BYTES,
    aligned_empty,
    fma,
    lane_count,
    load,
    splat,
    store,
)
from skwlra._utils.jit import inlined, kernel, subroutine
from skwlra._utils.pointers import address, advance
from skwlra._utils.typing import Array


@inlined
def _added(line: Any, apart: int, factor: float, left: Any, right: Any) -> tuple[Any, Any]:
    factors = splat(line, factor)
    return fma(factors, load(line, 0), left), fma(factors, load(line, apart), right)


@subroutine
def multiply(sparse: Any, dense: Array, room: Array, out: Array) -> None:
    """Fill `out`. The entries count from its first row, and `dense` is at least a vector wide.

    All rows take a strip of two vectors before the next. Where the strip's lines are used several
    times, it is copied into the `room`, which stays in the cache.
    """
    (indptr, columns, factors), width = sparse, dense.shape[1]
    lanes, zero = lane_count(factors), splat(factors, 0.0)
    copies = width > 2 * lanes and indptr[len(out)] - indptr[0] > 2 * len(dense)
    for at in range(0, width, 2 * lanes):
        left, right = min(at, width - lanes), min(at + lanes, width - lanes)
        strip, stride, apart = advance(address(dense), left), width, right - left
        if copies:
            for line in range(len(dense)):
                store(address(room), 2 * line * lanes, load(strip, line * width))
                store(address(room), (2 * line + 1) * lanes, load(strip, line * width + apart))
            strip, stride, apart = address(room), 2 * lanes, lanes
        for row in range(len(out)):
            start, stop = indptr[row] - indptr[0], indptr[row + 1] - indptr[0]
            a = b = c = d = zero
            # Alternate entries have sums of their own, so that none waits for the last addition.
            # In float32 that order would show in the answers of stored models.
            paired = start + ((stop - start) & -2 if dense.itemsize == 8 else 0)
            for entry in range(start, paired, 2):
                own = advance(strip, columns[entry] * stride)
                a, b = _added(own, apart, factors[entry], a, b)
                own = advance(strip, columns[entry + 1] * stride)
                c, d = _added(own, apart, factors[entry + 1], c, d)
            for entry in range(paired, stop):
                own = advance(strip, columns[entry] * stride)
                a, b = _added(own, apart, factors[entry], a, b)
            store(address(out), row * width + left, a + c)
            store(address(out), row * width + right, b + d)


def strip_room(dense: Array) -> Array:
    """For `multiply`. It is left unwritten, since a few rows need none of it."""
    return aligned_empty(len(dense) * 2 * VECTOR_BYTES // dense.itemsize, dense.dtype)


@kernel
def sparse_product(sparse: Any, dense: Array, room: Array, out: Array) -> None:
    multiply((address(sparse[0]), address(sparse[1]), address(sparse[2])), dense, room, out)


@kernel
def count_pairs(by_row: Any, by_column: Any, passed: Array, counts: Array) -> None:
    """Add how many rows have both of two columns, on and below the diagonal.

    The pattern comes as sorted CSR indices and as CSC indices. `passed` is a zero for each row.
    """
    (indptr, columns), (starts, rows) = by_row, by_column
    for column in range(len(counts)):
        own = address(counts[column])
        for row in rows[starts[column] : starts[column + 1]]:
            others = advance(address(columns), indptr[row])
            passed[row] += 1
            for at in range(passed[row]):
                own[others[at]] += 1
