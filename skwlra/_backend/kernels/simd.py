"""Explicit vectors for numba, which does not vectorise loops as short as k.

A `Vector` fills one register of the CPU that numba compiles for.
"""

import itertools
import operator
from collections.abc import Callable
from ctypes import addressof, c_char
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from skwlra._utils.typing import Array

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
# Two vectors wide, a tile of eight rows needs AVX-512's 32 registers.
TILE_ROWS = 8 if VECTOR_BYTES == 64 else 4
_INT32 = ir.IntType(32)


def padded_width(count: int, dtype: np.dtype) -> int:
    """`count` rounded up to whole vectors, and to whole tiles."""
    step = max(VECTOR_BYTES // dtype.itemsize, TILE_ROWS)
    return -(-count // step) * step


def _aligned(raw: Array, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Bytes, less 64, from the start of a cache line on, so that no vector straddles two."""
    # NumPy's own ways to the address take several times as long as the allocation.
    return np.ndarray(shape, dtype, raw, -addressof(c_char.from_buffer(raw.data)) % 64)


def aligned_empty(size: int, dtype: np.dtype) -> Array:
    return _aligned(np.empty(size * dtype.itemsize + 64, np.uint8), (size,), dtype)


def aligned_zeros(rows: int, width: int, dtype: np.dtype) -> Array:
    return _aligned(np.zeros(rows * width * dtype.itemsize + 64, np.uint8), (rows, width), dtype)


def buffers(dtype: np.dtype, *sizes: int) -> tuple[Array, ...]:
    """Aligned and zeroed scratch space for a kernel, cut from one allocation."""
    starts = [0, *itertools.accumulate(-(-size // 16) * 16 for size in sizes)]
    whole = aligned_zeros(1, starts[-1], dtype)[0]
    return tuple(whole[start : start + size] for start, size in zip(starts, sizes, strict=False))


def padded(matrix: Array, dtype: np.dtype) -> Array:
    """An aligned copy whose rows are filled up with zeros."""
    rows, count = matrix.shape
    result = aligned_zeros(rows, padded_width(count, dtype), dtype)
    result[:, :count] = matrix
    return result


class Vector(types.Type):
    """numba's type for one register of float32 or float64."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype}x{self.lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


class Emitter:
    """Writes LLVM instructions on the vectors of one dtype."""

    def __init__(self, context: Any, builder: Any, dtype: Any) -> None:
        self.builder = builder
        self.lanes = Vector(dtype).lanes
        self.bits = dtype.bitwidth
        self.type = context.get_value_type(Vector(dtype))
        self.zero = ir.Constant(self.type, [0.0] * self.lanes)

    def at(self, pointer: Any, offset: Any) -> Any:
        if isinstance(offset, int):
            offset = cgutils.intp_t(offset)
        return self.builder.gep(pointer, [offset])

    def load(self, pointer: Any, offset: Any) -> Any:
        source = self.builder.bitcast(self.at(pointer, offset), self.type.as_pointer())
        return self.builder.load(source, align=self.bits // 8)

    def store(self, pointer: Any, offset: Any, value: Any) -> None:
        target = self.builder.bitcast(self.at(pointer, offset), self.type.as_pointer())
        self.builder.store(value, target, align=self.bits // 8)

    def shuffle(self, first: Any, second: Any, order: list[int]) -> Any:
        mask = ir.Constant(ir.VectorType(_INT32, len(order)), order)
        return self.builder.shuffle_vector(first, second, mask)

    def splat(self, scalar: Any) -> Any:
        first = self.builder.insert_element(self.zero, scalar, _INT32(0))
        return self.shuffle(first, first, [0] * self.lanes)

    def splat_from(self, pointer: Any, offset: Any) -> Any:
        return self.splat(self.builder.load(self.at(pointer, offset)))

    def call(self, name: str, *arguments: Any) -> Any:
        signature = ir.FunctionType(self.type, [self.type] * len(arguments))
        full_name = f"llvm.{name}.v{self.lanes}f{self.bits}"
        function = cgutils.get_or_insert_function(self.builder.module, signature, full_name)
        return self.builder.call(function, arguments)

    def fma(self, first: Any, second: Any, addend: Any) -> Any:
        # Unlike llvm.fma, this does not become a library call on a CPU without FMA.
        return self.call("fmuladd", first, second, addend)

    def total(self, value: Any) -> Any:
        half = self.lanes // 2
        while half:
            low = self.shuffle(value, value, list(range(half)))
            high = self.shuffle(value, value, list(range(half, 2 * half)))
            value = self.builder.fadd(low, high)
            half //= 2
        return self.builder.extract_element(value, _INT32(0))

    def totals(self, vectors: list[Any]) -> Any:
        """A vector whose lanes hold the sums of as many `vectors`."""
        even = list(range(0, 2 * self.lanes, 2))
        odd = [lane + 1 for lane in even]
        while len(vectors) > 1:
            vectors = [
                self.builder.fadd(self.shuffle(a, b, even), self.shuffle(a, b, odd))
                for a, b in zip(vectors[::2], vectors[1::2], strict=True)
            ]
        return vectors[0]

    def transpose(self, vectors: list[Any]) -> list[Any]:
        half = self.lanes // 2
        low = [lane + side for lane in range(half) for side in (0, self.lanes)]
        high = [lane + half for lane in low]
        for _ in range(self.lanes.bit_length() - 1):
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [self.shuffle(a, b, order) for a, b in pairs for order in (low, high)]
        return vectors


def emitting(signature: Any, body: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    """An intrinsic's definition, from `body(emitter, *arguments)` on its first argument's dtype."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        result = body(Emitter(context, builder, signature.args[0].dtype), *arguments)
        return context.get_dummy_value() if result is None else result

    return signature, generate


@intrinsic
def lane_count(_: Any, pointer: Any) -> Any:
    """How many of the pointer's elements a vector holds."""
    return emitting(types.intp(pointer), lambda emit, _: cgutils.intp_t(emit.lanes))


@intrinsic
def load(_: Any, pointer: Any, offset: Any) -> Any:
    return emitting(Vector(pointer.dtype)(pointer, types.intp), Emitter.load)


@intrinsic
def store(_: Any, pointer: Any, offset: Any, value: Any) -> Any:
    return emitting(types.none(pointer, types.intp, value), Emitter.store)


@intrinsic
def splat(_: Any, pointer: Any, scalar: Any) -> Any:
    """A vector of the pointer's dtype with `scalar` in every lane."""
    signature = Vector(pointer.dtype)(pointer, pointer.dtype)
    return emitting(signature, lambda emit, _, value: emit.splat(value))


@intrinsic
def fma(_: Any, first: Any, second: Any, addend: Any) -> Any:
    """first · second + addend."""
    return emitting(first(first, second, addend), Emitter.fma)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""
    return emitting(vector.dtype(vector), Emitter.total)


@intrinsic
def square_root(_: Any, vector: Any) -> Any:
    return emitting(vector(vector), lambda emit, value: emit.call("sqrt", value))


@intrinsic
def inverse_sqrt(_: Any, vector: Any) -> Any:
    def body(emit: Emitter, value: Any) -> Any:
        return emit.builder.fdiv(
            ir.Constant(emit.type, [1.0] * emit.lanes), emit.call("sqrt", value)
        )

    return emitting(vector(vector), body)


@intrinsic
def lesser(_: Any, kept: Any, other: Any) -> Any:
    """The minimum in each lane, and `kept` where `other` is NaN."""

    def body(emit: Emitter, a: Any, b: Any) -> Any:
        return emit.builder.select(emit.builder.fcmp_ordered("<", b, a), b, a)

    return emitting(kept(kept, other), body)


@intrinsic
def transpose(_: Any, target: Any, target_stride: Any, source: Any, source_stride: Any) -> Any:
    """Copy a square of lanes × lanes elements, transposed."""

    def body(emit: Emitter, to: Any, to_stride: Any, origin: Any, origin_stride: Any) -> None:
        steps = [cgutils.intp_t(lane) for lane in range(emit.lanes)]
        vectors = [emit.load(origin, emit.builder.mul(step, origin_stride)) for step in steps]
        for step, vector in zip(steps, emit.transpose(vectors), strict=True):
            emit.store(to, emit.builder.mul(step, to_stride), vector)

    return emitting(types.none(target, types.intp, source, types.intp), body)


@intrinsic
def cross_products(_: Any, like: Any, firsts: Any, seconds: Any, count: Any) -> Any:
    """Σ a·b over `count` vectors, lane by lane, for each a of `firsts` and b of `seconds`."""
    result = types.UniTuple(Vector(like.dtype), firsts.count * seconds.count)

    def body(emit: Emitter, _: Any, lefts: Any, rights: Any, length: Any) -> Any:
        builder = emit.builder
        lefts, rights = (cgutils.unpack_tuple(builder, side) for side in (lefts, rights))
        sums = [cgutils.alloca_once_value(builder, emit.zero) for _ in range(result.count)]
        with cgutils.for_range(builder, length) as loop:
            at = builder.mul(loop.index, cgutils.intp_t(emit.lanes))
            pairs = itertools.product(*([emit.load(p, at) for p in s] for s in (lefts, rights)))
            for cell, (a, b) in zip(sums, pairs, strict=True):
                builder.store(emit.fma(a, b, builder.load(cell)), cell)
        return cgutils.pack_array(builder, [builder.load(cell) for cell in sums])

    return emitting(result(like, firsts, seconds, types.intp), body)


@intrinsic
def row_products(_: Any, matrix: Any, starts: Any, vector: Any, width: Any) -> Any:
    """In each lane, the dot product of `vector` and the row of `matrix` at that lane's start."""

    def body(emit: Emitter, origin: Any, places: Any, other: Any, length: Any) -> Any:
        builder = emit.builder
        rows = [emit.at(origin, builder.load(emit.at(places, at))) for at in range(emit.lanes)]
        first = emit.load(other, 0)
        products = (builder.fmul(emit.load(row, 0), first) for row in rows)
        sums = [cgutils.alloca_once_value(builder, product) for product in products]
        step = cgutils.intp_t(emit.lanes)
        with cgutils.for_range_slice(builder, step, length, step) as (at, _):
            part = emit.load(other, at)
            for row, cell in zip(rows, sums, strict=True):
                builder.store(emit.fma(emit.load(row, at), part, builder.load(cell)), cell)
        return emit.totals([builder.load(cell) for cell in sums])

    return emitting(Vector(matrix.dtype)(matrix, starts, vector, types.intp), body)


@intrinsic
def leading(_: Any, vector: Any, count: Any) -> Any:
    """The first `count` lanes, and zeros in the rest."""

    def body(emit: Emitter, value: Any, kept: Any) -> Any:
        places = ir.Constant(emit.type, [float(lane) for lane in range(emit.lanes)])
        limit = emit.splat(emit.builder.sitofp(kept, emit.type.element))
        return emit.builder.select(emit.builder.fcmp_ordered("<", places, limit), value, emit.zero)

    return emitting(vector(vector, types.intp), body)


def _define_operator(python_operator: Any, instruction: str) -> None:
    @type_callable(python_operator)
    def _type(_: Any) -> Any:
        return lambda first, second: first if isinstance(first, Vector) else None

    @lower_builtin(python_operator, Vector, Vector)
    def _lower(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
