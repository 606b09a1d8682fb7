"""A node's call of an op, whether or not functionalization has wrapped it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._higher_order_ops.auto_functionalize import (
    NotView,
    get_mutable_args,
    read_view_information_from_args,
)
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree as pytree

from .._ir.text import Unsupported
from .._outside.calls import written_names
from .registry import named_arguments, op_name
from .rewriting import example

_WRAPPER = "higher_order::auto_functionalized_v2"


def _unwrap(op: Any, wrapped: dict[str, Any]) -> dict[str, Any] | None:
    """Returns the arguments of an op, if it writes whole tensors and returns none of them."""
    if any(result.alias_info for result in op._schema.returns):
        return None
    bases = wrapped.pop("_all_bases")
    written = read_view_information_from_args(*get_mutable_args(op), wrapped, bases)
    views = [view for view in pytree.tree_leaves(written) if view is not None]
    wholes = [view.base_index for view in views if isinstance(view, NotView)]
    if len(wholes) != len(views) or wholes != list(range(len(bases))):
        return None
    written = pytree.tree_map_only(NotView, lambda view: bases[view.base_index], written)
    return named_arguments(op, (), wrapped | written)


@dataclasses.dataclass(frozen=True)
class OpCall:
    node: fx.Node
    op: Any
    # In the order of the op's schema.
    arguments: dict[str, Any]

    @classmethod
    def of(cls, node: fx.Node) -> "OpCall | None":
        if op_name(node.target) == _WRAPPER and isinstance(node.args[0], torch._ops.OpOverload):
            arguments = _unwrap(node.args[0], dict(node.kwargs))
            return None if arguments is None else cls(node, node.args[0], arguments)
        if isinstance(node.target, torch._ops.OpOverload) and not node.target._schema.is_mutable:
            return cls(node, node.target, named_arguments(node.target, node.args, node.kwargs))
        return None

    @property
    def name(self) -> str:
        return op_name(self.op)

    @property
    def written(self) -> list[str]:
        return written_names(self.op)

    @property
    def operands(self) -> list[fx.Node]:
        return [x for x in pytree.tree_leaves(self.arguments) if isinstance(x, fx.Node)]

    @property
    def targets(self) -> list[fx.Node]:
        """The operands that it writes. An argument that is the same node has the same memory."""
        written = pytree.tree_leaves([self.arguments[name] for name in self.written])
        return [x for x in written if isinstance(x, fx.Node)]

    @property
    def outcomes(self) -> list[Any]:
        """Examples of the op's results, and then of the new values of what it writes."""
        return [x for x in pytree.tree_leaves(self.node.meta.get("val")) if x is not None]

    def require_known_tensors(self) -> None:
        """Neither an outside op nor a user's lowering can tell the tracer a new number or size."""
        advice = "write it with the ops in docs/ops.md"
        if not all(isinstance(outcome, torch.Tensor) for outcome in self.outcomes):
            raise Unsupported(f"returns a number, and not a tensor; {advice}")
        given = [
            x for x in map(example, self.operands) if isinstance(x, torch.Tensor | torch.SymInt)
        ]
        if free_unbacked_symbols(self.outcomes) - free_unbacked_symbols(given):
            raise Unsupported(f"gives a shape that depends on data; {advice}")

    def pack(self, outcomes: Sequence[Any]) -> Any:
        """Returns the node's value, given one for each of its `outcomes`."""
        remaining = iter(outcomes)
        example = self.node.meta.get("val")
        return pytree.tree_map(lambda x: None if x is None else next(remaining), example)
