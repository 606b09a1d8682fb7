"""Extents that are known only when the program runs."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn, cast

from .text import Unsupported, emit

_OPERATIONS: dict[str, tuple[Callable[[int, int], int], str]] = {
    "addi": (operator.add, "({} + {})"),
    "subi": (operator.sub, "({} - {})"),
    "muli": (operator.mul, "{}*{}"),
    "floordivsi": (operator.floordiv, "({} // {})"),
    "minsi": (min, "min({}, {})"),
    "maxsi": (max, "max({}, {})"),
}


class Size:
    """An integer that varies, with Python's arithmetic.

    Sizes are `==` if they are spelled alike, and are true as if they were not 0. So a test may
    choose a shortcut, but the other path must be right for every value.
    """

    def __add__(self, other: Extent) -> Extent:
        return self if other == 0 else _apply("addi", self, other)

    def __sub__(self, other: Extent) -> Extent:
        return self if other == 0 else 0 if other == self else _apply("subi", self, other)

    def __rsub__(self, other: int) -> Extent:
        return _apply("subi", other, self)

    def __mul__(self, other: Extent) -> Extent:
        return self if other == 1 else 0 if other == 0 else _apply("muli", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Extent:
        return 0 - self

    def __floordiv__(self, other: Extent) -> Extent:
        return self if other == 1 else _apply("floordivsi", self, other)

    def __rfloordiv__(self, other: int) -> Extent:
        return _apply("floordivsi", other, self)

    def __mod__(self, other: Extent) -> Extent:
        return self - self // other * other

    def __rmod__(self, other: int) -> Extent:
        return other - other // self * self

    def _refuse(self, *_: object) -> NoReturn:
        raise Unsupported(f"needs a fixed number in place of {self}, which varies")

    __lt__ = __le__ = __gt__ = __ge__ = __index__ = __float__ = _refuse
    __truediv__ = __rtruediv__ = _refuse

    def __repr__(self) -> str:
        return str(self)


@dataclasses.dataclass(frozen=True, repr=False)
class Leaf(Size):
    """A value of type `index`. Its label is for messages."""

    name: str
    label: str = dataclasses.field(default="a size that depends on data", compare=False)

    def __str__(self) -> str:
        return self.label


@dataclasses.dataclass(frozen=True, repr=False)
class _Operation(Size):
    op: str
    left: Extent
    right: Extent

    def __str__(self) -> str:
        return _OPERATIONS[self.op][1].format(self.left, self.right)


Extent = int | Size


def _apply(op: str, left: object, right: object) -> Extent:
    if not (isinstance(left, Extent) and isinstance(right, Extent)):
        return cast(Extent, NotImplemented)
    if isinstance(left, int) and isinstance(right, int):
        return _OPERATIONS[op][0](left, right)
    return _Operation(op, left, right)


def minimum(a: Extent, b: Extent) -> Extent:
    return a if a == b else _apply("minsi", a, b)


def maximum(a: Extent, b: Extent) -> Extent:
    return a if a == b else _apply("maxsi", a, b)


def product(extents: Sequence[Extent]) -> Extent:
    total: Extent = 1
    for extent in extents:
        total = total * extent
    return total


def varies(*extents: object) -> bool:
    return any(isinstance(extent, Size) for extent in extents)


def evaluate(extent: Extent, values: Mapping[Leaf, int]) -> int:
    """Raises KeyError if a leaf has no value."""
    if isinstance(extent, _Operation):
        left, right = evaluate(extent.left, values), evaluate(extent.right, values)
        return _OPERATIONS[extent.op][0](left, right)
    return values[extent] if isinstance(extent, Leaf) else operator.index(extent)


def emit_index(extent: Extent) -> str:
    """Returns the name of a value of type `index` that holds the extent."""
    if isinstance(extent, Leaf):
        return extent.name
    if isinstance(extent, _Operation):
        left, right = emit_index(extent.left), emit_index(extent.right)
        return emit(f"arith.{extent.op} {left}, {right} : index")
    return emit(f"arith.constant {extent} : index")


def extent_list(shape: Sequence[Extent]) -> str:
    """Returns the extents of a stage, as in `[%3, 8]`."""
    return f"[{', '.join(emit_index(n) if varies(n) else str(n) for n in shape)}]"


def size_operands(shape: Sequence[Extent], keyword: str = "sizes") -> str:
    """Returns the clause that gives an op its `?` extents, if it has any."""
    names = [emit_index(n) for n in shape if varies(n)]
    return f" {keyword}({', '.join(names)})" if names else ""
