"""Runs a block's ops in order, each by writing what its rule says."""

from __future__ import annotations

import dataclasses
from collections import ChainMap
from collections.abc import Sequence
from typing import Any

from ..._ir.scalar import Scalar, convert
from ..._ir.stages import Tensor, tabulate
from ..._ir.text import Unsupported, located, writer
from .refusal import refuse
from .registry import scalar_rules, tensor_rules
from .syntax import Block, Op, Value
from .views import splat

_KEEP_A_SCALAR = ("broadcast_in_dim", "reshape")


@dataclasses.dataclass(frozen=True)
class Closure:
    """A block, with the values that it may use from around it."""

    block: Block
    outer: ChainMap[Value, Any] = dataclasses.field(default_factory=ChainMap)

    def _enter(self, arguments: Sequence[Any]) -> ChainMap[Value, Any]:
        return self.outer.new_child(dict(zip(self.block.arguments, arguments, strict=True)))

    def __call__(self, *arguments: Tensor) -> list[Tensor]:
        """Writes its ops, on tensors."""
        scope = self._enter(arguments)
        for op in self.block.ops:
            regions = [Closure(region, scope) for region in op.regions]
            with located(op.location):
                try:
                    results = _apply(op, regions, [scope[value] for value in op.operands])
                except Unsupported as problem:
                    raise refuse(writer().location, op.description, problem) from None
            scope.update(zip(op.results, results, strict=True))
        return [scope[value] for value in self.block.results]

    def on_scalars(self, *arguments: Scalar, wanted: Sequence[Value] = ()) -> list[Scalar]:
        """Writes its ops in the body of a stage. It gives the `wanted` values, or its results."""
        scope = self._enter(arguments)

        def read(value: Value) -> Scalar:
            found: Scalar | Tensor = scope[value]
            return found[[0] * found.rank] if isinstance(found, Tensor) else found

        for op in self.block.ops:
            if any(value.type.numel != 1 for value in (*op.operands, *op.results)):
                raise Unsupported(f"has a function that uses '{op.name}' on more than one element")
            results = _apply_to_scalars(op, scope, [read(value) for value in op.operands])
            scope.update(zip(op.results, results, strict=True))
        return [read(value) for value in wanted or self.block.results]


def _apply(op: Op, regions: Sequence[Closure], operands: Sequence[Tensor]) -> Sequence[Tensor]:
    if op.name not in scalar_rules and op.name not in tensor_rules:
        raise Unsupported("is not supported")
    if op.results and not op.regions and not any(value.type.numel for value in op.results):
        return [splat(value.type, 0) for value in op.results]
    if rule := tensor_rules.get(op.name):
        results = rule(op, *regions, *operands)
        return [results] if isinstance(results, Tensor) else results
    return [apply_elementwise(op, operands)]


def apply_elementwise(op: Op, operands: Sequence[Tensor]) -> Tensor:
    """An operand of rank 0 is broadcast."""
    rule = scalar_rules[op.name]
    return tabulate(op.out.shape, lambda i: rule(op, *(x[i[: x.rank]] for x in operands)))


def _apply_to_scalars(
    op: Op, scope: ChainMap[Value, Any], operands: Sequence[Scalar]
) -> Sequence[Scalar]:
    if rule := scalar_rules.get(op.name):
        return [rule(op, *operands)]
    if op.name == "constant":
        return [convert(op["value"].item(), op.out.dtype)]
    if op.name == "call":
        return Closure(op.regions[0], scope).on_scalars(*operands)
    if op.name in _KEEP_A_SCALAR:
        return operands
    raise Unsupported(f"has a function that uses '{op.name}'; only elementwise ops may be in it")
