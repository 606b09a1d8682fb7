"""A StableHLO program as plain Python objects."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._ir.dtypes import DType
from ..._ir.stages import TensorType
from ..._ir.text import Location


@dataclasses.dataclass(eq=False)
class Value:
    """An unsigned integer has the signed `dtype` of its width, as MLIR's integers have no sign."""

    type: TensorType
    is_unsigned: bool
    producer: Op | None = None

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.type.shape))


@dataclasses.dataclass(eq=False)
class Op:
    """The region of a call is its callee. Tokens are left out of operands and results."""

    # Without the prefix, for StableHLO's own ops.
    name: str
    operands: list[Value]
    results: list[Value]
    attributes: Mapping[str, Any]
    regions: list[Block]
    # None if it has none in the user's code, so that it takes that of the op around it.
    location: Location | None

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    @property
    def description(self) -> str:
        return f"the call of '{self.name[1:]}'" if self.name[0] == "@" else f"'{self.name}'"

    @property
    def out(self) -> TensorType:
        return self.results[0].type

    @property
    def is_unsigned(self) -> bool:
        """Whether its first operand is."""
        return self.operands[0].is_unsigned


# An argument's number, a value from outside the block, or a name and then its operands.
Expression = int | Value | tuple[Any, ...]


@dataclasses.dataclass(eq=False)
class Block:
    arguments: list[Value]
    ops: list[Op]
    results: list[Value]

    @functools.cached_property
    def expressions(self) -> list[Expression]:
        """Its results as trees, for `match`.

        A comparison is named by its direction, and any other op's attributes come last.
        """
        trees: dict[Value, Expression] = {value: n for n, value in enumerate(self.arguments)}
        for op in self.ops:
            if len(op.results) != 1 or op.regions:
                continue
            operands = [trees.get(value, value) for value in op.operands]
            if op.name == "compare":
                name = op["comparison_direction"]
                details = ["TOTALORDER"] * (op.get("compare_type") == "TOTALORDER")
            else:
                name, details = op.name, [repr(value) for value in op.attributes.values()]
                details += [op.out.dtype.name] * (op.name.endswith("convert"))
            trees[op.results[0]] = (name, *operands, *details)
        return [trees.get(value, value) for value in self.results]


@dataclasses.dataclass
class Module:
    main: Block
    location: Location | None
    # The large constants, which "weight" ops name.
    weights: dict[str, np.ndarray[Any, Any]]
