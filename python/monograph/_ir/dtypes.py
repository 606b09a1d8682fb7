"""The types of elements, and how their values are spelled."""

from __future__ import annotations

import enum
import math

from .text import Unsupported

Number = bool | int | float


class DType(enum.Enum):
    """An element type. Its value is its name in NumPy, PyTorch and JAX."""

    BOOL = "bool"
    U8 = "uint8"
    I8 = "int8"
    I16 = "int16"
    I32 = "int32"
    I64 = "int64"
    F8E4M3FN = "float8_e4m3fn"
    F8E5M2 = "float8_e5m2"
    F16 = "float16"
    BF16 = "bfloat16"
    F32 = "float32"
    F64 = "float64"

    def __str__(self) -> str:
        return self.value

    @staticmethod
    def integer(bits: int) -> DType:
        return DType(f"int{bits}")

    @property
    def type(self) -> str:
        """Its name in MLIR, whose integers have no sign."""
        if self.is_storage_only:
            return f"f{self.name[1:]}"
        return self.name.lower() if self.is_float else f"i{self.bits}"

    @property
    def bits(self) -> int:
        return 1 if self is DType.BOOL else int(self.name.lstrip("BFIU").partition("E")[0])

    @property
    def is_float(self) -> bool:
        return self in _FRACTION_BITS

    @property
    def is_storage_only(self) -> bool:
        """Whether it has no arithmetic, only conversions."""
        return self in (DType.F8E4M3FN, DType.F8E5M2)

    @property
    def is_unsigned(self) -> bool:
        return self in (DType.BOOL, DType.U8)

    @property
    def widened(self) -> DType:
        """The type that its arithmetic is done in."""
        return DType.F32 if self.is_float and self.bits < 32 else self

    @property
    def max(self) -> int | float:
        """Its largest finite value."""
        if self is DType.F8E4M3FN:
            # It has no infinities, and uses their exponent for numbers.
            return 448.0
        if self.is_float:
            return math.ldexp(2 - self.epsilon, self._max_exponent)
        return (1 << (self.bits if self.is_unsigned else self.bits - 1)) - 1

    @property
    def min(self) -> int | float:
        """Its lowest finite value."""
        if self.is_unsigned:
            return 0
        return -self.max if self.is_float else -self.max - 1

    @property
    def epsilon(self) -> float:
        """The gap between 1 and the next float."""
        return math.ldexp(1, -_FRACTION_BITS[self])

    @property
    def smallest_normal(self) -> float:
        return math.ldexp(1, 1 - self._max_exponent)

    @property
    def _max_exponent(self) -> int:
        return (1 << (self.bits - _FRACTION_BITS[self] - 2)) - 1

    def literal(self, value: Number) -> str:
        """Spells a number that is converted to this type. Integers wrap around."""
        if self is DType.BOOL:
            return "true" if value else "false"
        if self.is_float:
            return self._float_literal(float(value))
        if not math.isfinite(value):
            raise Unsupported(f"needs {value} as {self}, which cannot hold it")
        half_range = 1 << (self.bits - 1)
        return str((int(value) + half_range) % (2 * half_range) - half_range)

    def _float_literal(self, value: float) -> str:
        half_of_last_gap = math.ldexp(self.epsilon, self._max_exponent - 1)
        if abs(value) - self.max < half_of_last_gap:
            mantissa, e, exponent = repr(value).partition("e")
            return f"{mantissa}{'' if '.' in mantissa else '.0'}{e}{exponent}"
        # MLIR spells infinities and NaN only as bit patterns.
        sign, exponent_unit = 1 << (self.bits - 1), 1 << _FRACTION_BITS[self]
        pattern = sign - (exponent_unit // 2 if math.isnan(value) else exponent_unit)
        if self is DType.F8E4M3FN:
            pattern = sign - 1
        return f"0x{pattern | (sign if math.copysign(1, value) < 0 else 0):X}"


_FRACTION_BITS = {
    DType.F8E4M3FN: 3,
    DType.F8E5M2: 2,
    DType.F16: 10,
    DType.BF16: 7,
    DType.F32: 23,
    DType.F64: 52,
}
