"""Ops that work element by element. Narrow floats are computed with in 32 bits."""

import functools
import math
import operator
from collections.abc import Callable

from ...._ir.affine import Point
from ...._ir.dtypes import DType
from ...._ir.scalar import Scalar, repeat, where
from ...._ir.stages import Tensor, reduce, tabulate
from ..interpreter import Closure, apply_elementwise
from ..registry import elementwise, translates
from ..syntax import Op
from ..views import known_number
from .numbers import change_type, compare, total_order_key

# The ops that are a function of the math dialect.
_MATH = {
    **{name: name for name in ("atan2", "cbrt", "ceil", "exp2", "floor", "fma", "log", "log2")},
    **{name: name for name in ("rsqrt", "sqrt", "tan", "tanh")},
    **{f"chlo.{name}": name for name in ("acos", "acosh", "asin", "asinh", "atan", "atanh")},
    **{f"chlo.{name}": name for name in ("cosh", "erf", "erfc", "sinh", "tan")},
    "@mhlo.erf": "erf",
    "cosine": "cos",
    "count_leading_zeros": "ctlz",
    "exponential": "exp",
    "exponential_minus_one": "expm1",
    "log_plus_one": "log1p",
    "popcnt": "ctpop",
    "round_nearest_afz": "round",
    "round_nearest_even": "roundeven",
    "sine": "sin",
}
_ARITHMETIC: dict[str, Callable[..., Scalar]] = {
    "abs": abs,
    "add": operator.add,
    "and": operator.and_,
    "chlo.square": lambda x: x * x,
    "logistic": lambda x: 1 / (1 + (-x).math("exp")),
    "multiply": operator.mul,
    "negate": operator.neg,
    "not": operator.invert,
    "or": operator.or_,
    "subtract": operator.sub,
    "xor": operator.xor,
}


def _widely(function: Callable[..., Scalar], op: Op, *operands: Scalar) -> Scalar:
    return function(*(x.widened() for x in operands)).to(op.out.dtype)


def _math(function: str) -> Callable[..., Scalar]:
    return lambda x, *others: x.math(function, *others)


for _name, _function in (_ARITHMETIC | {n: _math(f) for n, f in _MATH.items()}).items():
    elementwise(_name)(functools.partial(_widely, _function))


@elementwise("maximum minimum")
def extreme(op: Op, a: Scalar, b: Scalar) -> Scalar:
    if op.is_unsigned:
        return a.apply(f"arith.{op.name[:3]}ui", b)
    return _widely(Scalar.max if op.name == "maximum" else Scalar.min, op, a, b)


@elementwise("clamp")
def clamp(op: Op, low: Scalar, x: Scalar, high: Scalar) -> Scalar:
    if op.is_unsigned:
        return x.apply("arith.maxui", low).apply("arith.minui", high)
    return x.widened().max(low).min(high).to(x.dtype)


@elementwise("compare")
def comparison(op: Op, a: Scalar, b: Scalar) -> Scalar:
    if op.get("compare_type") == "TOTALORDER":
        a, b = total_order_key(a), total_order_key(b)
    return compare(op["comparison_direction"], a, b, op.is_unsigned)


elementwise("select")(lambda op, condition, a, b: where(condition, a, b))
elementwise("is_finite")(lambda op, x: abs(x.widened()) < math.inf)


@elementwise("sign")
def sign(op: Op, x: Scalar) -> Scalar:
    wide = x.widened()
    return where(wide > 0, 1, where(wide < 0, -1, x))


def _divide(op: Op, a: Scalar, b: Scalar) -> Scalar:
    if a.is_float:
        return _widely(Scalar.__truediv__ if op.name == "divide" else Scalar.fmod, op, a, b)
    return a.apply(f"arith.{op.name[:3]}{'u' if op.is_unsigned else 's'}i", b)


@elementwise("divide remainder")
def divide_scalars(op: Op, a: Scalar, b: Scalar) -> Scalar:
    """An integer over zero is all ones, and leaves itself."""
    if a.is_float:
        return _divide(op, a, b)
    is_zero = b.eq(0)
    result = _divide(op, a, where(is_zero, 1, b))
    return where(is_zero, a.like(-1) if op.name == "divide" else a, result)


@translates("divide remainder")
def divide(op: Op, a: Tensor, b: Tensor) -> Tensor:
    if known_number(b):
        return tabulate(a.shape, lambda i: _divide(op, a[i], b[i]))
    return apply_elementwise(op, [a, b])


@elementwise("power")
def power(op: Op, base: Scalar, exponent: Scalar) -> Scalar:
    if base.is_float:
        return _widely(_math("powf"), op, base, exponent)

    def step(product: Scalar, square: Scalar, bits: Scalar) -> list[Scalar]:
        return [where((bits & 1).ne(0), product * square, product), square * square, bits >> 1]

    result = repeat(base.dtype.bits, [base.like(1), base, exponent], step)[0]
    return result if op.is_unsigned else where((exponent < 0) & abs(base).ne(1), 0, result)


@elementwise("shift_left shift_right_logical")
def shift(op: Op, x: Scalar, count: Scalar) -> Scalar:
    last = x.dtype.bits - 1
    shifted = x.apply("arith.shli" if op.name == "shift_left" else "arith.shrui", count & last)
    return where(compare("LE", count, last, is_unsigned=True), shifted, 0)


@elementwise("shift_right_arithmetic")
def shift_with_sign(op: Op, x: Scalar, count: Scalar) -> Scalar:
    return x >> count.apply("arith.minui", x.dtype.bits - 1)


@elementwise("convert")
def convert_scalar(op: Op, x: Scalar) -> Scalar:
    return change_type(x, op.is_unsigned, op.out.dtype, op.results[0].is_unsigned)


@translates("convert")
def convert(op: Op, x: Tensor) -> Tensor:
    return x if x.dtype is op.out.dtype else apply_elementwise(op, [x])


elementwise("bitcast_convert")(lambda op, x: x.bitcast(op.out.dtype))


@translates("bitcast_convert")
def bitcast(op: Op, x: Tensor) -> Tensor:
    """The parts of a wider element lie along a last dimension, with the lowest first."""
    dtype = op.out.dtype
    if x.rank == op.out.rank:
        return apply_elementwise(op, [x])
    old, new = DType.integer(x.dtype.bits), DType.integer(dtype.bits)

    def split(i: Point) -> Scalar:
        return (x[i[:-1]].bitcast(old) >> (i[-1] * new.bits).value(old)).to(new).bitcast(dtype)

    def part(i: Point, k: Point) -> Scalar:
        return change_type(x[i + k].bitcast(old), True, new) << (k[0] * old.bits).value(new)

    if x.rank < op.out.rank:
        return tabulate(op.out.shape, split)
    return reduce("or", op.out.shape, x.shape[-1:], part).map(lambda bits: bits.bitcast(dtype))


@elementwise("reduce_precision")
def reduce_precision(op: Op, x: Scalar) -> Scalar:
    """Rounds to even, then makes what is too small zero and what is too large infinite."""
    fraction_bits = round(-math.log2(x.dtype.epsilon))
    exponent_bits = x.dtype.bits - 1 - fraction_bits
    bits = x.bitcast(DType.integer(x.dtype.bits))
    if (dropped := fraction_bits - op["mantissa_bits"]) > 0:
        bits = (bits + ((1 << dropped - 1) - 1) + ((bits >> dropped) & 1)) & -(1 << dropped)
    if op["exponent_bits"] < exponent_bits:
        bias, reach = (1 << exponent_bits - 1) - 1, (1 << op["exponent_bits"] - 1) - 1
        exponent, zero = (bits & bits.dtype.max) >> fraction_bits, bits & bits.dtype.min
        infinity = zero | (2 * bias + 1) << fraction_bits
        bits = where(exponent > bias + reach, infinity, where(exponent <= bias - reach, zero, bits))
    return where(x.widened().is_nan(), x, bits.bitcast(x.dtype))


@translates("map")
def map_elements(op: Op, function: Closure, *operands: Tensor) -> Tensor:
    return tabulate(op.out.shape, lambda i: function.on_scalars(*(x[i] for x in operands))[0])
