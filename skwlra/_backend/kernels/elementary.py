"""The exponential and the logarithm of a vector, which LLVM would call lane by lane."""

import math
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from skwlra._backend.kernels.simd import Emitter, emitting

# By the number of bits: those of the mantissa, and the terms after which each series is down to
# rounding. Their remainders are (ln 2 / 2)ⁿ / n! and 9⁻ⁿ / (2n + 1).
_MANTISSA, _EXP_TERMS, _LOG_TERMS = {32: 23, 64: 52}, {32: 8, 64: 14}, {32: 7, 64: 16}


def _constant(emit: Emitter, number: float) -> Any:
    return emit.splat(emit.type.element(number))


def _polynomial(emit: Emitter, x: Any, coefficients: list[float]) -> Any:
    result = _constant(emit, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = emit.fma(result, x, _constant(emit, coefficient))
    return result


@intrinsic
def exponential(_: Any, vector: Any) -> Any:
    """For lanes whose result is a normal number, as 2ⁿ·exp(x − n·ln 2)."""

    def body(emit: Emitter, x: Any) -> Any:
        builder, mantissa = emit.builder, _MANTISSA[emit.bits]
        whole = emit.call("rint", builder.fmul(x, _constant(emit, 1 / math.log(2))))
        rest = emit.fma(whole, _constant(emit, -math.log(2)), x)
        series = [1 / math.factorial(power) for power in range(_EXP_TERMS[emit.bits])]
        narrow, wide = (ir.VectorType(ir.IntType(bits), emit.lanes) for bits in (32, emit.bits))
        exponents = builder.sext(builder.fptosi(whole, narrow), wide)
        shifted = builder.shl(exponents, ir.Constant(wide, [mantissa] * emit.lanes))
        scaled = builder.add(builder.bitcast(_polynomial(emit, rest, series), wide), shifted)
        return builder.bitcast(scaled, emit.type)

    return emitting(vector(vector), body)


@intrinsic
def log1p(_: Any, vector: Any) -> Any:
    """log(1 + x) for lanes from zero to one, as 2·artanh(x / (2 + x))."""

    def body(emit: Emitter, x: Any) -> Any:
        builder = emit.builder
        ratio = builder.fdiv(x, builder.fadd(x, _constant(emit, 2.0)))
        series = [2 / (2 * power + 1) for power in range(_LOG_TERMS[emit.bits])]
        return builder.fmul(ratio, _polynomial(emit, builder.fmul(ratio, ratio), series))

    return emitting(vector(vector), body)


@intrinsic
def where_less(_: Any, first: Any, second: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then` if the first is less than the second."""

    def body(emit: Emitter, a: Any, b: Any, *choices: Any) -> Any:
        return emit.builder.select(emit.builder.fcmp_ordered("<", a, b), *choices)

    return emitting(then(first, second, then, otherwise), body)
