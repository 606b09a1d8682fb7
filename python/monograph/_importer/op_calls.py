"""A node's call of an op, whether or not functionalization has wrapped it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from .registry import named_arguments, op_name

_WRAPPER = "higher_order::auto_functionalized"


@dataclasses.dataclass(frozen=True)
class OpCall:
    node: fx.Node
    op: Any
    # In the order of the op's schema.
    arguments: dict[str, Any]

    @classmethod
    def of(cls, node: fx.Node) -> "OpCall | None":
        if op_name(node.target) == _WRAPPER:
            return cls(node, node.args[0], named_arguments(node.args[0], (), node.kwargs))
        if isinstance(node.target, torch._ops.OpOverload) and not node.target._schema.is_mutable:
            return cls(node, node.target, named_arguments(node.target, node.args, node.kwargs))
        return None

    @property
    def name(self) -> str:
        return op_name(self.op)

    @property
    def written(self) -> list[str]:
        """The names of the arguments that the op changes in place."""
        formals = self.op._schema.arguments
        return [f.name for f in formals if f.alias_info and f.alias_info.is_write]

    @property
    def operands(self) -> list[fx.Node]:
        return [x for x in pytree.tree_leaves(self.arguments) if isinstance(x, fx.Node)]

    @property
    def outcomes(self) -> list[Any]:
        """Examples of the op's results, and then of the new values of what it writes."""
        return [x for x in pytree.tree_leaves(self.node.meta.get("val")) if x is not None]

    def pack(self, outcomes: Sequence[Any]) -> Any:
        """Returns the node's value, given one for each of its `outcomes`."""
        remaining = iter(outcomes)
        example = self.node.meta.get("val")
        return pytree.tree_map(lambda x: None if x is None else next(remaining), example)
