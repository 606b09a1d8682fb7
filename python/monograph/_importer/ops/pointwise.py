"""Elementwise ops

Operands are converted to their common type, 16-bit floats are widened to 32 bits, and the result
is rounded once. Whether a scalar is rounded to 16 bits on the way depends on the op and the device.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

from ..._ir.affine import Point
from ..._ir.dtypes import DType, Number
from ..._ir.scalar import Operand, Scalar, repeat, where
from ..._ir.stages import Tensor, TensorType, Value, generate, read
from ..._ir.text import Unsupported
from ..registry import lowers
from ..types import TORCH_TYPES, ResultType, element_type

Formula = Callable[..., Operand]
_Formula = TypeVar("_Formula", bound=Formula)


def common_type(*values: Value) -> DType:
    """Returns the type that PyTorch promotes two operands to."""

    def example(value: Value) -> Any:
        if not isinstance(value, Tensor):
            return value
        if value.is_number:
            return torch.zeros((), dtype=TORCH_TYPES[value.dtype], device="cpu").item()
        return torch.empty((1,) * min(value.rank, 1), dtype=TORCH_TYPES[value.dtype], device="meta")

    return element_type(torch.result_type(*map(example, values)))


def _is_number(value: Value) -> bool:
    return not isinstance(value, Tensor) or value.is_number


def _is_on_host(node: Any) -> bool:
    example = node.meta["val"] if isinstance(node, torch.fx.Node) else node
    return not isinstance(example, torch.Tensor) or not example.is_cuda


# Says whether eager leaves the operand at a position unrounded, in an op on 16-bit floats.
Precision = Callable[[torch.fx.Node, int, Value], bool]


def _numbers_are_exact(node: torch.fx.Node, position: int, value: Value) -> bool:
    return _is_number(value)


def _nothing_is_exact(node: torch.fx.Node, position: int, value: Value) -> bool:
    return False


def _exact_terms(node: torch.fx.Node, position: int, value: Value) -> bool:
    """A GPU's kernel takes a scalar from the host in 32 bits."""
    is_scalar = not isinstance(value, Tensor) or not value.rank
    is_from_host = _is_number(value) or any(map(_is_on_host, node.all_input_nodes))
    return is_scalar and is_from_host and not _is_on_host(node)


def _exact_factors(node: torch.fx.Node, position: int, value: Value) -> bool:
    """So does the CPU's, if the scalar comes second."""
    if _is_on_host(node):
        return position == 1 and not (isinstance(value, Tensor) and value.rank)
    return _exact_terms(node, position, value)


def _operands(out: TensorType, values: Sequence[Any], point: Point, is_exact: Precision) -> Any:
    """Reads the operands of an op, in the type that it computes in."""

    def element(position: int, value: Value) -> Scalar:
        is_narrow = out.dtype != out.dtype.widened
        if is_narrow and isinstance(out, ResultType) and is_exact(out.node, position, value):
            return read(value, point, out.dtype.widened)
        return read(value, point, out.dtype).widened()

    return [None if value is None else element(n, value) for n, value in enumerate(values)]


def pointwise(
    names: str, operands: int | None = None, is_exact: Precision = _numbers_are_exact
) -> Callable[[_Formula], _Formula]:
    """Registers a formula whose first `operands` arguments, by default all, are elements."""

    def register(formula: _Formula) -> _Formula:
        @lowers(names)
        @functools.wraps(formula)
        def lower(out: TensorType, *args: Any) -> Tensor:
            count = len(args) if operands is None else operands
            return generate(
                out, lambda i: formula(*_operands(out, args[:count], i, is_exact), *args[count:])
            )

        lower.__module__ = __name__
        return formula

    return register


def _math(function: str, x: Scalar, *others: Scalar) -> Scalar:
    return x.math(function, *others)


def _rounding(function: str, x: Scalar) -> Scalar:
    return x.math(function) if x.is_float else x


for _name in (
    *("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cos", "cosh", "erf", "erfc"),
    *("exp", "exp2", "expm1", "log", "log10", "log1p", "log2", "rsqrt", "sin", "sinh", "sqrt"),
    *("tan", "tanh"),
):
    pointwise(_name)(functools.partial(_math, _name))
for _name in ("ceil", "floor", "trunc"):
    pointwise(_name)(functools.partial(_rounding, _name))

pointwise("abs")(abs)
pointwise("neg")(operator.neg)
pointwise("mul.Tensor mul.Scalar", is_exact=_exact_factors)(operator.mul)
pointwise("div.Tensor div.Scalar", is_exact=_exact_factors)(operator.truediv)
pointwise("reciprocal")(lambda x: 1 / x)
pointwise("frac")(lambda x: x - x.math("trunc"))
pointwise("maximum")(Scalar.max)
pointwise("minimum")(Scalar.min)
pointwise("fmax")(lambda a, b: where(a.is_nan() | (b > a), b, a))
pointwise("fmin")(lambda a, b: where(a.is_nan() | (b < a), b, a))
pointwise("fmod.Tensor fmod.Scalar", is_exact=_nothing_is_exact)(Scalar.fmod)
pointwise("copysign.Tensor copysign.Scalar")(functools.partial(_math, "copysign"))
pointwise("bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor")(operator.and_)
pointwise("bitwise_or.Tensor bitwise_or.Scalar bitwise_or.Scalar_Tensor")(operator.or_)
pointwise("bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor")(operator.xor)
pointwise("bitwise_not logical_not")(operator.invert)
pointwise("logical_and")(operator.and_)
pointwise("logical_or")(operator.or_)
pointwise("logical_xor")(operator.xor)
pointwise("relu")(lambda x: x.max(0))
pointwise("leaky_relu")(lambda x, slope: where(x > 0, x, x * slope))
pointwise("silu")(lambda x: x / (1 + (-x).math("exp")))
pointwise("sign sgn")(lambda x: x if x.dtype == DType.BOOL else x.like(x > 0) - (x < 0))


def _scaled_sum(combine: Formula) -> Callable[..., Tensor]:
    def lower(out: TensorType, a: Value, b: Value, alpha: Value = 1) -> Tensor:
        def element(i: Point) -> Operand:
            left, right, *scale = _operands(
                out, [a, b] if alpha == 1 else [a, b, alpha], i, _exact_terms
            )
            return combine(left, right * scale[0] if scale else right)

        return generate(out, element)

    return lower


lowers("add.Tensor add.Scalar")(_scaled_sum(operator.add))
lowers("sub.Tensor sub.Scalar")(_scaled_sum(operator.sub))


def _comparison(compare: Formula) -> Callable[..., Tensor]:
    def lower(out: TensorType, a: Value, b: Value) -> Tensor:
        dtype = common_type(a, b)
        return generate(out, lambda i: compare(*(read(x, i, dtype).widened() for x in (a, b))))

    return lower


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _compare = getattr(Scalar, _name, None) or getattr(operator, _name)
    lowers(f"{_name}.Tensor {_name}.Scalar python::{_name}")(_comparison(_compare))


@lowers("isnan")
def isnan(out: TensorType, x: Tensor) -> Tensor:
    return x.map(lambda v: v.widened().is_nan())


@lowers("isinf")
def isinf(out: TensorType, x: Tensor) -> Tensor:
    return generate(out, lambda i: x.dtype.is_float and abs(x[i].widened()).eq(math.inf))


@lowers("signbit")
def signbit(out: TensorType, x: Tensor) -> Tensor:
    return x.map(lambda v: v.to(DType.F32).bitcast(DType.I32) < 0)


@lowers("where.self")
def select_elements(out: TensorType, condition: Tensor, a: Value, b: Value) -> Tensor:
    return generate(
        out,
        lambda i: where(read(condition, i, DType.BOOL), *(read(x, i, out.dtype) for x in (a, b))),
    )


@lowers("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(out: TensorType, x: Tensor, mask: Tensor, value: Value) -> Tensor:
    return select_elements(out, mask, value, x)


@pointwise("clamp clamp.Tensor hardtanh")
def clamp(x: Scalar, low: Scalar | None, high: Scalar | None) -> Scalar:
    x = x if low is None else x.max(low)
    return x if high is None else x.min(high)


@pointwise("round round.decimals", operands=1)
def round_to_even(x: Scalar, decimals: int = 0) -> Scalar:
    if not decimals:
        return _rounding("roundeven", x)
    if not x.is_float:
        raise Unsupported("rounds integers to decimals; convert them to floats first")
    scale = 10.0 ** abs(decimals)
    if decimals > 0:
        return (x * scale).math("roundeven") / scale
    return (x / scale).math("roundeven") * scale


@pointwise("sigmoid")
def sigmoid(x: Scalar) -> Scalar:
    return 1 / (1 + (-x).math("exp"))


@pointwise("hypot")
def hypotenuse(a: Scalar, b: Scalar) -> Scalar:
    longer = abs(a).max(abs(b))
    ratio = where(longer.eq(0), 0, abs(a).min(abs(b)) / longer)
    is_infinite = abs(a).eq(math.inf) | abs(b).eq(math.inf)
    return where(is_infinite, math.inf, longer * (1 + ratio * ratio).math("sqrt"))


@pointwise("gelu", operands=1)
def gelu(x: Scalar, approximate: str) -> Scalar:
    if approximate == "tanh":
        return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)).math("tanh"))
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).math("erf"))


def _rounds_wrong_way(rest: Scalar, divisor: Scalar) -> Scalar:
    """Says whether division towards zero, which left `rest`, differs from division downwards."""
    return rest.ne(0) & (rest < 0).ne(divisor < 0)


@pointwise(
    "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor python::mod",
    is_exact=_nothing_is_exact,
)
def remainder(a: Scalar, b: Scalar) -> Scalar:
    rest = a.fmod(b)
    return where(_rounds_wrong_way(rest, b), rest + b, rest)


@pointwise("floor_divide floor_divide.Scalar python::floordiv", is_exact=_exact_factors)
def floor_divide(a: Scalar, b: Scalar) -> Scalar:
    rest = a.fmod(b)
    if not a.is_float:
        return a / b - _rounds_wrong_way(rest, b)
    # The floor of a / b would be one too large where the quotient rounds up to an integer.
    quotient = ((a - rest) / b - _rounds_wrong_way(rest, b)).math("roundeven")
    return where(b.eq(0), a / b, quotient.math("copysign", a / b))


@pointwise("div.Tensor_mode div.Scalar_mode", operands=2, is_exact=_exact_factors)
def divide(a: Scalar, b: Scalar, rounding_mode: str | None) -> Operand:
    if rounding_mode == "floor":
        return floor_divide(a, b)
    return _rounding("trunc", a / b) if rounding_mode == "trunc" else a / b


@pointwise("pow.Tensor_Tensor pow.Scalar python::pow", is_exact=_nothing_is_exact)
def power(base: Scalar, exponent: Scalar) -> Scalar:
    if base.is_float:
        return base.math("powf", exponent)

    def square_and_multiply(result: Scalar, square: Scalar, bits: Scalar) -> list[Scalar]:
        return [where((bits & 1).ne(0), result * square, result), square * square, bits >> 1]

    result = repeat(base.dtype.bits, [base.like(1), base, exponent], square_and_multiply)[0]
    return where((exponent < 0) & abs(base).ne(1), 0, result)


# PyTorch computes these powers without calling pow, and so differs from it at the infinities.
_SIMPLE_POWERS: dict[Number, Formula] = {
    0: lambda x: 1,
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: lambda x: x.math("sqrt"),
    -0.5: lambda x: x.math("rsqrt"),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@lowers("pow.Tensor_Scalar")
def power_of_number(out: TensorType, base: Tensor, exponent: Value) -> Tensor:
    if not isinstance(exponent, Tensor) and exponent in _SIMPLE_POWERS:
        return generate(out, lambda i: _SIMPLE_POWERS[exponent](base[i].to(out.dtype).widened()))
    return generate(out, lambda i: power(*_operands(out, [base, exponent], i, _nothing_is_exact)))


def _shift_names(word: str, dunder: str) -> str:
    overloads = ("Tensor", "Tensor_Scalar", "Scalar_Tensor")
    names = " ".join(f"bitwise_{word}_shift.{overload}" for overload in overloads)
    return f"{names} __{dunder}__.Tensor __{dunder}__.Scalar python::{dunder}"


def _shifts_all_out(count: Scalar) -> Scalar:
    return (count < 0) | (count >= count.dtype.bits)


@pointwise(_shift_names("left", "lshift"))
def shift_left(x: Scalar, count: Scalar) -> Scalar:
    return where(_shifts_all_out(count), 0, x << count)


@pointwise(_shift_names("right", "rshift"))
def shift_right(x: Scalar, count: Scalar) -> Scalar:
    sign = 0 if x.dtype.is_unsigned else x >> (x.dtype.bits - 1)
    return where(_shifts_all_out(count), sign, x >> count)
