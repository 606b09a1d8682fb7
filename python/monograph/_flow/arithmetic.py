"""Checks arithmetic on numbers that depend on data, where 64 bits do not do what Python does."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from . import numbers, raising
from .errors import Refusal
from .recording import SYMBOLIC
from .session import Session

_DIVISIONS = ("truediv", "floordiv", "mod")
# The most bits of a result, given the greatest magnitudes of the operands.
_BITS: dict[str, Callable[[float, float], float]] = {
    "add": lambda a, b: math.log2(a + b),
    "sub": lambda a, b: math.log2(a + b),
    "mul": lambda a, b: math.log2(a * b),
    "pow": lambda a, b: math.log2(a) * b,
    "lshift": lambda a, b: math.log2(a) + b,
}
_VALUE_BITS = 63
# The operators that are checked, by their names in `operator`.
OPERATORS = (*_DIVISIONS, *_BITS)
# What a function of `math` raises rather than make an infinity or a NaN of finite numbers.
_MATH_ERRORS = {
    **dict.fromkeys(("sqrt", "log", "log2", "log10", "log1p", "fmod", "lgamma"), ValueError),
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "acosh", "atanh"), ValueError),
    **dict.fromkeys(("exp", "exp2", "expm1", "sinh", "cosh"), OverflowError),
}


def depends_on_data(number: Any) -> bool:
    return isinstance(number, SYMBOLIC) and bool(free_unbacked_symbols(number))


def _magnitude(integer: Any) -> float:
    """Returns a bound on an integer's magnitude, of at least 1."""
    if not isinstance(integer, torch.SymInt):
        return float(max(abs(integer), 1))
    bounds = integer.node.shape_env.bound_sympy(integer.node.expr)
    is_finite = bounds.lower.is_Integer and bounds.upper.is_Integer
    return float(max(-bounds.lower, bounds.upper, 1)) if is_finite else math.inf


def _check_divisor(divisor: Any) -> None:
    if not (numbers.number_type(divisor) is int and numbers.proven(divisor != 0)):
        is_nonzero = numbers.as_tensor(divisor) != 0
        raising.check(is_nonzero, ZeroDivisionError, "ZeroDivisionError: division by zero")


def _check_width(session: Session, name: str, operands: Sequence[Any]) -> None:
    # A sum grows that far only if it is fed back, as Fibonacci's numbers are.
    if name in ("add", "sub") and not (session.nests and all(map(depends_on_data, operands))):
        return
    bits = _BITS[name](*map(_magnitude, operands))
    if bits < _VALUE_BITS:
        return
    if session.is_trial and math.isfinite(bits):
        raise Refusal("an integer may outgrow 64 bits on a later trip")
    first, second = (numbers.as_tensor(_storable(n), torch.float64) for n in operands)
    estimate = first * 2**second if name == "lshift" else getattr(operator, name)(first, second)
    text = "an integer that depends on a tensor needs more than 64 bits"
    torch.ops.aten._assert_async.msg(estimate.abs() < 2.0**_VALUE_BITS, text)


def _storable(number: Any) -> Any:
    return number if isinstance(number, SYMBOLIC) else float(number)


def _check_real_power(base: Any, exponent: Any) -> None:
    """Python raises, or gives a complex number, where a power of finite numbers is not finite."""
    x, y = (numbers.as_tensor(_storable(n), torch.float64) for n in (base, exponent))
    is_exempt, power = ~(x.isfinite() & y.isfinite()), x**y
    text = "ZeroDivisionError: zero cannot be raised to a negative power"
    raising.check(is_exempt | (x != 0) | (y >= 0), ZeroDivisionError, text)
    text = "OverflowError: a power is out of range"
    raising.check(is_exempt | (x == 0) | ~power.isinf(), OverflowError, text)
    text = "a negative number is raised to a fractional power, which Python makes complex"
    torch.ops.aten._assert_async.msg(is_exempt | ~power.isnan(), text)


def check_operator(session: Session, name: str, first: Any, second: Any) -> None:
    operands = first, second
    if not any(map(depends_on_data, operands)):
        return
    if name in _DIVISIONS and depends_on_data(second):
        _check_divisor(second)
    are_integers = all(numbers.number_type(n) is int for n in operands)
    is_inverse = type(second) is int and second < 0
    if name == "pow" and (is_inverse or float in map(numbers.number_type, operands)):
        _check_real_power(first, second)
    elif name in _BITS and are_integers:
        _check_width(session, name, operands)


def check_function(name: str, arguments: Sequence[torch.Tensor], result: torch.Tensor) -> None:
    """Faults where the function of that name in `math` would raise."""
    if kind := _MATH_ERRORS.get(name):
        problem = "domain" if kind is ValueError else "range"
        given = torch.stack([*arguments])
        is_inherited = given.isnan().any() | (result.isinf() & given.isinf().any())
        holds = result.isfinite() | is_inherited
        raising.check(holds, kind, f"{kind.__name__}: math {problem} error")


def check_rounding(number: Any) -> None:
    """Faults where a float has no integer, or none of 64 bits."""
    if numbers.number_type(number) is float and depends_on_data(number):
        real = numbers.as_tensor(number)
        raising.check(~real.isnan(), ValueError, "ValueError: cannot convert float NaN to integer")
        text = "OverflowError: cannot convert a float that needs more than 64 bits to integer"
        raising.check(~(real.abs() >= 2.0**_VALUE_BITS), OverflowError, text)


def raise_to_integer(base: Any, exponent: torch.SymInt) -> Any:
    """Is `base ** exponent` for integers, where PyTorch would need to know the exponent's sign."""
    power = numbers.as_tensor(exponent)
    text = "an integer is raised to a negative power that depends on a tensor; make it a float"
    torch.ops.aten._assert_async.msg(power >= 0, text)
    return numbers.as_number(numbers.as_tensor(base) ** power)
