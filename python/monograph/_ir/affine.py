"""Affine expressions of a stage's indices, with Python's operators."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Iterable, Sequence

from .dtypes import DType
from .scalar import Scalar
from .sizes import Extent, Size, emit_index
from .text import emit


@dataclasses.dataclass(frozen=True)
class Index:
    """An expression in a stage that has `rank` indices. SSA names in it are its symbols."""

    expression: str
    rank: int

    def _combine(self, op: str, other: Position) -> Index:
        return Index(f"({self} {op} {_as_text(other)})", self.rank)

    def _compute(self, op: str, other: Size) -> Index:
        """An affine map takes no factor or divisor that varies."""
        operands = f"{materialize(self, self.rank)}, {emit_index(other)}"
        return Index(emit(f"arith.{op} {operands} : index"), self.rank)

    def __str__(self) -> str:
        return self.expression

    def __add__(self, other: Position) -> Index:
        return self if other == 0 else self._combine("+", other)

    def __sub__(self, other: Position) -> Index:
        return self if other == 0 else self._combine("-", other)

    def __mul__(self, factor: Extent) -> Index:
        if isinstance(factor, Size):
            return self._compute("muli", factor)
        return self if factor == 1 else self._combine("*", factor)

    __radd__ = __add__

    def __rsub__(self, other: Extent) -> Index:
        return self * -1 + other

    def __floordiv__(self, divisor: Extent) -> Index:
        if isinstance(divisor, Size):
            return self._compute("floordivsi", divisor)
        return self if divisor == 1 else self._combine("floordiv", divisor)

    def __mod__(self, divisor: Extent) -> Index:
        if isinstance(divisor, Size):
            return self - self // divisor * divisor
        return self._combine("mod", divisor)

    def _compare(self, predicate: str, other: Index | Extent) -> Scalar:
        left, right = materialize(self, self.rank), materialize(other, self.rank)
        return Scalar(emit(f"arith.cmpi {predicate}, {left}, {right} : index"), DType.BOOL)

    def eq(self, other: Index | Extent) -> Scalar:
        return self._compare("eq", other)

    def __lt__(self, other: Index | Extent) -> Scalar:
        return self._compare("slt", other)

    def __le__(self, other: Index | Extent) -> Scalar:
        return self._compare("sle", other)

    def __ge__(self, other: Index | Extent) -> Scalar:
        return self._compare("sge", other)

    def within(self, extent: Extent) -> Scalar:
        return (self >= 0) & (self < extent)

    def value(self, dtype: DType = DType.I64) -> Scalar:
        """Returns the index as an integer element."""
        name = materialize(self, self.rank)
        return Scalar(emit(f"arith.index_cast {name} : index to {dtype.type}"), dtype)


Position = Index | Scalar | Extent
Point = tuple[Index, ...]


def _as_symbol(value: Scalar) -> str:
    return emit(f"arith.index_cast {value.to(DType.I64).name} : i64 to index")


def _as_text(position: Position) -> str:
    if isinstance(position, Size):
        return emit_index(position)
    return _as_symbol(position) if isinstance(position, Scalar) else str(position)


def affine_map(positions: Sequence[Position], rank: int) -> str:
    """Returns a map from `rank` indices to the positions, followed by its symbol operands."""
    results = ", ".join(map(_as_text, positions))
    operands = list(dict.fromkeys(re.findall(r"%\d+", results)))
    dims = ", ".join(f"d{d}" for d in range(rank))
    if not operands:
        return f"affine_map<({dims}) -> ({results})>"
    results = re.sub(r"%\d+", lambda match: f"s{operands.index(match[0])}", results)
    symbols = ", ".join(f"s{s}" for s in range(len(operands)))
    return f"affine_map<({dims})[{symbols}] -> ({results})>[{', '.join(operands)}]"


def materialize(position: Position, rank: int) -> str:
    """Returns the name of a value of type `index` that holds the position."""
    if isinstance(position, Scalar):
        return _as_symbol(position)
    if isinstance(position, Extent):
        return emit_index(position)
    return emit(f"mg.index {affine_map([position], rank)}")


def replace(point: Sequence[Position], dim: int, *positions: Position) -> tuple[Position, ...]:
    """Returns the point with any number of positions in place of the one at `dim`."""
    return (*point[:dim], *positions, *point[dim + 1 :])


def insert(point: Sequence[Position], dim: int, position: Position) -> tuple[Position, ...]:
    return (*point[:dim], position, *point[dim:])


def all_of(conditions: Iterable[Scalar]) -> Scalar | None:
    """Returns the conjunction, or None if there is nothing to test."""
    listed = list(conditions)
    return functools.reduce(Scalar.__and__, listed) if listed else None
