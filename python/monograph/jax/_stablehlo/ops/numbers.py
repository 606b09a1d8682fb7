"""What depends on whether an integer is unsigned, which an element does not know."""

import math

from ...._ir.dtypes import DType
from ...._ir.scalar import Operand, Scalar, where
from ...._ir.text import emit

_FLOAT_PREDICATES = {"EQ": "oeq", "NE": "une", "LT": "olt", "LE": "ole", "GT": "ogt", "GE": "oge"}


def _cast(op: str, x: Scalar, dtype: DType) -> Scalar:
    return Scalar(emit(f"arith.{op} {x.name} : {x.type} to {dtype.type}"), dtype)


def compare(direction: str, a: Scalar, b: Operand, is_unsigned: bool) -> Scalar:
    if a.is_float:
        a, op = a.widened(), f"cmpf {_FLOAT_PREDICATES[direction]}"
    else:
        sign = "" if direction in ("EQ", "NE") else "u" if is_unsigned else "s"
        op = f"cmpi {sign}{direction.lower()}"
    return Scalar(a.apply(f"arith.{op},", b).name, DType.BOOL)


def total_order_key(x: Scalar) -> Scalar:
    """Returns an integer that orders floats from -NaN through -0 and +0 to +NaN."""
    bits = x.bitcast(DType.integer(x.dtype.bits))
    return bits ^ ((bits >> (x.dtype.bits - 1)) & bits.dtype.max)


def _saturate(x: Scalar, dtype: DType, is_unsigned: bool) -> Scalar:
    """Converts a float to the nearest integer towards zero that fits, and NaN to 0."""
    x, digits = x.widened(), dtype.bits - (not is_unsigned)
    low, high = 0 if is_unsigned else -(1 << digits), (1 << digits) - 1
    is_low, is_high = x <= low, x >= math.ldexp(1, digits)
    fitting = where(is_low | is_high | x.is_nan(), 0, x)
    inside = _cast("fptoui" if is_unsigned else "fptosi", fitting, dtype)
    return where(is_low, low, where(is_high, high, inside))


def change_type(x: Scalar, is_unsigned: bool, dtype: DType, to_unsigned: bool = False) -> Scalar:
    """Converts as XLA does. `is_unsigned` speaks of `x`, and `to_unsigned` of the result."""
    if dtype in (x.dtype, DType.BOOL):
        return x.to(dtype)
    if x.is_float:
        return x.to(dtype) if dtype.is_float else _saturate(x, dtype, to_unsigned)
    if not is_unsigned:
        return x.to(dtype)
    if dtype.is_float:
        return x.unsigned_to(dtype.widened).to(dtype)
    return _cast("extui" if dtype.bits > x.dtype.bits else "trunci", x, dtype)


def clamp_index(x: Scalar, is_unsigned: bool, last: int) -> Scalar:
    """Returns the nearest of the positions from 0 to `last`."""
    if x.dtype.bits < 32 or last > x.dtype.max:
        x = change_type(x, is_unsigned, DType.I64)
    return x.apply("arith.minui", last) if is_unsigned else x.max(0).min(last)
