"""One row's normal equations, Σ w·v·vᵀ and Σ w·a·v, in tiles that stay in registers."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from skwlra._kernels.jit import subroutine
from skwlra._kernels.simd import VECTOR_BYTES, Emitter, emitting, lane_count

# Two vectors wide, a tile of eight rows needs AVX-512's 32 registers.
_TILE_ROWS = 8 if VECTOR_BYTES == 64 else 4
# Entries whose rows of the design stay in the first-level cache while all tiles sweep them.
_CHUNK = 64


def _tile(height: int, breadth: int, with_rhs: bool) -> Any:
    """An intrinsic that sums `height` rows by `breadth` vectors of the Gram matrix."""

    def body(emit: Emitter, gram: Any, design: Any, entries: Any, place: Any) -> None:
        builder = emit.builder
        columns, values, weights = cgutils.unpack_tuple(builder, entries)
        width, top, left, start, stop = cgutils.unpack_tuple(builder, place)
        rows = [builder.add(top, top.type(row)) for row in range(height)] + [width] * with_rhs
        corners = [emit.at(gram, builder.add(builder.mul(row, width), left)) for row in rows]
        offsets = [part * emit.lanes for part in range(breadth)]
        fresh = builder.icmp_signed("==", start, start.type(0))

        def running_sum(corner: Any, offset: int) -> Any:
            initial = builder.select(fresh, emit.zero, emit.load(corner, offset))
            return cgutils.alloca_once_value(builder, initial)

        sums = [[running_sum(corner, offset) for offset in offsets] for corner in corners]
        with cgutils.for_range(builder, stop, start=start) as loop:
            column = builder.sext(builder.load(emit.at(columns, loop.index)), width.type)
            vector = emit.at(design, builder.mul(column, width))
            weight = emit.splat_from(weights, loop.index)
            parts = [builder.fmul(weight, emit.load(emit.at(vector, left), at)) for at in offsets]
            sources = [(emit.at(vector, top), row) for row in range(height)]
            for source, cells in zip([*sources, (values, loop.index)], sums, strict=False):
                factor = emit.splat_from(*source)
                for part, cell in zip(parts, cells, strict=True):
                    builder.store(emit.fma(factor, part, builder.load(cell)), cell)
        for corner, cells in zip(corners, sums, strict=True):
            for offset, cell in zip(offsets, cells, strict=True):
                emit.store(corner, offset, builder.load(cell))

    @intrinsic
    def tile(_: Any, gram: Any, design: Any, entries: Any, place: Any) -> Any:
        return emitting(types.none(gram, design, entries, types.UniTuple(types.intp, 5)), body)

    return tile


_inner_narrow, _inner_wide = _tile(_TILE_ROWS, 1, False), _tile(_TILE_ROWS, 2, False)
_last_narrow, _last_wide = _tile(_TILE_ROWS, 1, True), _tile(_TILE_ROWS, 2, True)
_half_narrow, _half_wide = _tile(_TILE_ROWS // 2, 1, True), _tile(_TILE_ROWS // 2, 2, True)


@subroutine
def normal_equations(
    gram: Any, design: Any, width: int, size: int, entries: Any, count: int
) -> None:
    """Fill the lower triangle of `gram`, and its row `width` with the right-hand side.

    `entries` points to `count` columns, values and weights. Rows of `design` and `gram` are
    `width` apart, and their first `size` elements count.
    """
    lanes = lane_count(gram)
    for start in range(0, max(count, 1), _CHUNK):
        stop = min(start + _CHUNK, count)
        for top in range(0, size, _TILE_ROWS):
            remaining = size - top
            right = min(top + _TILE_ROWS, size)
            for left in range(0, right, 2 * lanes):
                place = (width, top, left, start, stop)
                wide = right - left > lanes
                if remaining > _TILE_ROWS:
                    if wide:
                        _inner_wide(gram, design, entries, place)
                    else:
                        _inner_narrow(gram, design, entries, place)
                elif remaining > _TILE_ROWS // 2:
                    if wide:
                        _last_wide(gram, design, entries, place)
                    else:
                        _last_narrow(gram, design, entries, place)
                elif wide:
                    _half_wide(gram, design, entries, place)
                else:
                    _half_narrow(gram, design, entries, place)
