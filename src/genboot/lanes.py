"""A Numba number that holds one float32 for each of 32 replicates.

Arithmetic on it is the processor's vector instructions, so a kernel that is written for one
replicate solves 32 at once. Numba's own vectoriser would keep such sums in memory, not registers.
A comparison gives 1 or 0 in each lane.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from scipy.special import erfcx

WIDTH = 32
_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(ir.IntType(32), WIDTH)
_FUSED = ("contract",)
_intrinsic: Callable[..., Any] = intrinsic  # callers do not pass the first argument


class _Lanes(types.Type):
    pass


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


_LANES = _Lanes("Lanes")


def exp(x: Any) -> Any:
    """Of lanes or of an array. It stops short of overflow, so that a weight of 0 cancels it."""
    return np.exp(np.minimum(x, 700))


def where(mask: Any, chosen: Any, other: Any) -> Any:
    """Of lanes or of arrays: `chosen` wherever the mask is not 0."""
    return np.where(mask, chosen, other)


def mills_ratio(x: Any) -> Any:
    """`Φ(−x) / φ(x)`, for lanes or an array that is not negative."""
    return math.sqrt(math.pi / 2) * erfcx(x / math.sqrt(2))


@_intrinsic
def filled(_: Any, number: Any) -> Any:
    """The number, in every lane."""
    return _LANES(number), lambda *call: _operands(*call)[0]


@_intrinsic
def any_of(_: Any, mask: Any) -> Any:
    """Whether some lane is not 0."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        marks = builder.fcmp_unordered("!=", values[0], _constant(0))
        return builder.icmp_unsigned("!=", builder.bitcast(marks, ir.IntType(WIDTH)), _zero())

    return types.boolean(mask), generate


@_intrinsic
def as_lanes(_: Any, array: Any) -> Any:
    """A pointer to the rows of a (k, 32) array from `aligned_empty`. The caller keeps it alive."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.bitcast(data, _FLOATS.as_pointer())

    return types.CPointer(_LANES)(array), generate


def _zero() -> Any:
    return ir.Constant(ir.IntType(WIDTH), 0)


def _constant(value: float, kind: Any = _FLOATS) -> Any:
    return ir.Constant(kind, [value] * WIDTH)


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """The arguments, with each plain number copied to every lane."""
    operands = []
    for kind, value in zip(signature.args, values, strict=True):
        if kind != _LANES:
            value = context.cast(builder, value, kind, types.float32)
            value = builder.insert_element(_constant(0), value, ir.IntType(32)(0))
            value = builder.shuffle_vector(value, value, _constant(0, _INTEGERS))
        operands.append(value)
    return operands


def _define(function: Any, count: int, generate: Callable[..., Any]) -> None:
    """Give a function of `count` arguments a meaning where at least one is lanes."""

    def typer(*kinds: Any) -> Any:
        return _LANES if _LANES in kinds else None

    # Numba reads the typer's own signature.
    typers = {1: lambda a: typer(a), 2: lambda a, b: typer(a, b), 3: lambda a, b, c: typer(a, b, c)}
    register: Any = type_callable(function)
    register(lambda _: typers[count])
    for choice in range(1, 2**count):
        kinds = [_Lanes if choice >> k & 1 else types.Number for k in range(count)]
        lower_builtin(function, *kinds)(lambda *call: generate(call[1], *_operands(*call)))


def _least(builder: Any, a: Any, b: Any, sign: str = "<") -> Any:
    return builder.select(builder.fcmp_ordered(sign, a, b), a, b)


def _fused(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """`a · b + c`."""
    return builder.fadd(builder.fmul(a, b, flags=_FUSED), c, flags=_FUSED)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """They run from the constant upwards."""
    terms = map(_constant, reversed(coefficients))
    return reduce(lambda total, term: _fused(builder, total, x, term), terms)


def _exp(builder: Any, x: Any) -> Any:
    """`2^k · exp(r)`, with k the nearest whole number to `x / log 2`, and a series for the rest."""
    x = _least(builder, _constant(60), _least(builder, _constant(-60), x, ">"))
    shift = _constant(1.5 * 2**23)  # adding this rounds to a whole number, in the lowest bits
    shifted = _fused(builder, x, _constant(1 / math.log(2)), shift)
    rest = _fused(builder, builder.fsub(shifted, shift), _constant(-math.log(2)), x)
    series = _polynomial(builder, rest, [1 / math.factorial(power) for power in range(7)])
    exponent = builder.shl(builder.bitcast(shifted, _INTEGERS), _constant(23, _INTEGERS))
    return builder.bitcast(builder.add(builder.bitcast(series, _INTEGERS), exponent), _FLOATS)


def _mills_ratio(builder: Any, x: Any) -> Any:
    """It is t times a smooth function of `t = 4 / (4 + x)`, which is interpolated."""
    series = np.polynomial.Chebyshev.interpolate(lambda t: mills_ratio(4 / t - 4) / t, 10, [0, 1])
    t = builder.fdiv(_constant(4), builder.fadd(x, _constant(4)))
    powers = np.polynomial.chebyshev.cheb2poly(series.coef).tolist()
    return builder.fmul(t, _polynomial(builder, _polynomial(builder, t, [-1, 2]), powers))


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FUSED)


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(sign, a, b), _FLOATS)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in ("", "i"):
        _define(getattr(operator, _prefix + _name), 2, _arithmetic(_instruction))
_define(operator.gt, 2, _comparison(">"))
_define(operator.le, 2, _comparison("<="))
_define(operator.neg, 1, lambda builder, x: builder.fneg(x))
_define(min, 2, _least)
_define(exp, 1, _exp)
_define(mills_ratio, 1, _mills_ratio)
_define(where, 3, lambda b, m, x, y: b.select(b.fcmp_unordered("!=", m, _constant(0)), x, y))
