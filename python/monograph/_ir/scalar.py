"""Single elements, with Python's operators, for use in the body of a stage."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from .dtypes import DType, Number
from .sizes import Size, emit_index
from .text import Region, emit, emit_effect, emit_results, emit_terminator, quote, writer


@dataclasses.dataclass(frozen=True, eq=False)
class Scalar:
    """An element. The other operand of an operator is converted to this one's type."""

    name: str
    dtype: DType

    @property
    def type(self) -> str:
        return self.dtype.type

    @property
    def is_float(self) -> bool:
        return self.dtype.is_float

    def like(self, other: Operand) -> Scalar:
        """Returns `other` in this element's type."""
        return convert(other, self.dtype)

    def apply(self, op: str, *others: Operand) -> Scalar:
        """Applies an op whose operands and result have one type."""
        operands = ", ".join(self.like(operand).name for operand in (self, *others))
        return Scalar(emit(f"{op} {operands} : {self.type}"), self.dtype)

    def math(self, function: str, *others: Operand) -> Scalar:
        return self.apply(f"math.{function}", *others)

    def _choose(self, floating: str, signed: str, unsigned: str = "") -> str:
        if self.is_float:
            return floating
        return unsigned if unsigned and self.dtype.is_unsigned else signed

    def _arith(self, other: Operand, *names: str) -> Scalar:
        return self.apply(f"arith.{self._choose(*names)}", other)

    def _compare(self, other: Operand, *predicates: str) -> Scalar:
        op = f"arith.{self._choose('cmpf', 'cmpi')} {self._choose(*predicates)},"
        return Scalar(self.apply(op, other).name, DType.BOOL)

    def _cast(self, op: str, dtype: DType) -> Scalar:
        return Scalar(emit(f"arith.{op} {self.name} : {self.type} to {dtype.type}"), dtype)

    def to(self, dtype: DType) -> Scalar:
        """Converts it. As in PyTorch, narrow floats are reached by way of 32-bit ones."""
        if dtype == self.dtype:
            return self
        if dtype == DType.BOOL:
            return self.widened().ne(0)
        has_narrow = dtype.widened != dtype or self.dtype.widened != self.dtype
        # Every float holds a byte exactly, so that needs no such detour.
        is_exact = self.dtype.bits == 8 and dtype.bits > 8 and dtype.is_float
        if has_narrow and not is_exact and DType.F32 not in (dtype, self.dtype):
            return self.to(DType.F32).to(dtype)
        if dtype is DType.F8E4M3FN and writer().saturates_float8:
            return self.max(dtype.min).min(dtype.max)._cast("truncf", dtype)
        grows = dtype.bits > self.dtype.bits
        if dtype.is_float:
            return self._cast(
                self._choose("extf" if grows else "truncf", "sitofp", "uitofp"), dtype
            )
        if self.is_float:
            return self._cast("fptosi", DType.I64).to(dtype)
        if dtype.type == self.type:
            return Scalar(self.name, dtype)
        return self._cast(self._choose("", "extsi", "extui") if grows else "trunci", dtype)

    def unsigned_to(self, dtype: DType) -> Scalar:
        """Converts an integer's bits, read without a sign, straight to a float."""
        return self._cast("uitofp", dtype)

    def widened(self) -> Scalar:
        return self.to(self.dtype.widened)

    def bitcast(self, dtype: DType) -> Scalar:
        same = dtype.type == self.type
        return Scalar(self.name, dtype) if same else self._cast("bitcast", dtype)

    def __add__(self, other: Operand) -> Scalar:
        return self | other if self.dtype == DType.BOOL else self._arith(other, "addf", "addi")

    def __sub__(self, other: Operand) -> Scalar:
        return self._arith(other, "subf", "subi")

    def __mul__(self, other: Operand) -> Scalar:
        return self & other if self.dtype == DType.BOOL else self._arith(other, "mulf", "muli")

    def __truediv__(self, other: Operand) -> Scalar:
        """Divides as C does: integers round towards zero."""
        return self._arith(other, "divf", "divsi", "divui")

    def fmod(self, other: Operand) -> Scalar:
        """Returns the remainder that has the sign of the dividend."""
        return self._arith(other, "remf", "remsi", "remui")

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: Number | Size) -> Scalar:
        return self.like(other) - self

    def __rtruediv__(self, other: Number) -> Scalar:
        return self.like(other) / self

    def __neg__(self) -> Scalar:
        return self.apply("arith.negf") if self.is_float else 0 - self

    def __abs__(self) -> Scalar:
        return self if self.dtype.is_unsigned else self.math(self._choose("absf", "absi"))

    def __and__(self, other: Operand) -> Scalar:
        return self.apply("arith.andi", other)

    def __or__(self, other: Operand) -> Scalar:
        return self.apply("arith.ori", other)

    def __xor__(self, other: Operand) -> Scalar:
        return self.apply("arith.xori", other)

    def __invert__(self) -> Scalar:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Scalar:
        return self.apply("arith.shli", other)

    def __rshift__(self, other: Operand) -> Scalar:
        return self._arith(other, "", "shrsi", "shrui")

    def eq(self, other: Operand) -> Scalar:
        return self._compare(other, "oeq", "eq")

    def ne(self, other: Operand) -> Scalar:
        return self._compare(other, "une", "ne")

    def __lt__(self, other: Operand) -> Scalar:
        return self._compare(other, "olt", "slt", "ult")

    def __le__(self, other: Operand) -> Scalar:
        return self._compare(other, "ole", "sle", "ule")

    def __gt__(self, other: Operand) -> Scalar:
        return self._compare(other, "ogt", "sgt", "ugt")

    def __ge__(self, other: Operand) -> Scalar:
        return self._compare(other, "oge", "sge", "uge")

    def max(self, other: Operand) -> Scalar:
        """Returns the larger operand, or NaN if either is NaN."""
        return self._arith(other, "maximumf", "maxsi", "maxui")

    def min(self, other: Operand) -> Scalar:
        """Returns the smaller operand, or NaN if either is NaN."""
        return self._arith(other, "minimumf", "minsi", "minui")

    def is_nan(self) -> Scalar:
        return self.ne(self)

    def __bool__(self) -> bool:
        raise TypeError("an element's value is not known while compiling; use where()")


Operand = Scalar | Number | Size


def convert(value: Operand, dtype: DType) -> Scalar:
    """Returns an element or a Python number as an element of type `dtype`."""
    if isinstance(value, Scalar):
        return value.to(dtype)
    if isinstance(value, Size):
        name = emit(f"arith.index_cast {emit_index(value)} : index to i64")
        return Scalar(name, DType.I64).to(dtype)
    if dtype.is_storage_only:
        return convert(value, DType.F32).to(dtype)
    suffix = "" if dtype == DType.BOOL else f" : {dtype.type}"
    return Scalar(emit(f"arith.constant {dtype.literal(value)}{suffix}"), dtype)


def where(condition: Scalar, if_true: Operand, if_false: Operand) -> Scalar:
    """Selects between two values, in the type of the first that is an element."""
    typed = if_true if isinstance(if_true, Scalar) else if_false
    assert isinstance(typed, Scalar)
    return typed.like(if_true).apply(f"arith.select {condition.name},", if_false)


def check(condition: Scalar, message: str, value: Scalar | None = None) -> None:
    """Records a fault unless `condition` holds. `value` replaces the `{}` in the message."""
    operand = "" if value is None else f", {value.to(DType.I64).name}"
    emit_effect(f"mg.check {condition.name}, {quote(message)}{operand}")


def repeat(
    count: int, state: Sequence[Scalar], step: Callable[..., Sequence[Scalar]]
) -> list[Scalar]:
    """Applies `step` to the state `count` times, in a loop."""
    zero, end, one = (emit(f"arith.constant {n} : index") for n in (0, count, 1))
    carried = [Scalar(writer().new_name(), start.dtype) for start in state]
    with Region() as body:
        emit_terminator("scf.yield", [(value.name, value.type) for value in step(*carried)])
    starts = ", ".join(f"{a.name} = {b.name}" for a, b in zip(carried, state, strict=True))
    names = emit_results(
        len(state),
        f"scf.for {writer().new_name()} = {zero} to {end} step {one} iter_args({starts})"
        f" -> ({', '.join(start.type for start in state)}) {body}",
    )
    return [Scalar(name, start.dtype) for name, start in zip(names, state, strict=True)]
