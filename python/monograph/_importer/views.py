"""Says which tensor of a graph is a view of which, and what one op makes of its operands."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from .._ir.text import Unsupported
from . import layout
from .recurrent_layers import is_recurrent_layer
from .registry import LOWERINGS, named_arguments, op_name
from .rewriting import is_composite, run_on_examples

aten = torch.ops.aten

# Stands for the tensor under a view, among the arguments of its step.
BASE: Any = object()


@dataclasses.dataclass(frozen=True)
class Step:
    """The call that makes a view. Of several results, the view is number `item`."""

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    item: int | None = None


# The step of a view that is the same as its parent.
SAME = Step(aten.alias.default, (BASE,))


class View:
    """A tensor. Unless it has memory of its own, a step makes it from its parent."""

    def __init__(
        self, example: torch.Tensor, parent: View | None = None, step: Step | None = None
    ) -> None:
        # A fake tensor, with the strides and the offset that it has in eager.
        self.example = example
        self.parent, self.step = parent, step
        # The view that owns the memory.
        self.root: View = parent.root if parent else self

    def ancestry(self) -> Iterator[View]:
        """Yields this view, its parent, and so on up to the root."""
        view: View | None = self
        while view:
            yield view
            view = view.parent


def is_idle_dropout(op: Any, args: Any, kwargs: Any) -> bool:
    """Such a dropout returns its operand in eager, but a copy of it in a trace."""
    if not is_composite(op) or not op_name(op).rstrip("_").endswith("dropout"):
        return False
    given = named_arguments(op, args, kwargs)
    return not given["train"] or given["p"] == 0


def may_return_view(op: Any) -> bool:
    """Not all views are declared: `einsum`, `type_as` and `meshgrid` may return one."""
    # On a GPU, a recurrent layer cannot be tried on fake tensors.
    if not isinstance(op, torch._ops.OpOverload) or is_recurrent_layer(op):
        return False
    is_declared = any(result.alias_info for result in op._schema.returns)
    name = op_name(op)
    return is_declared or "unsafe_" in name or (is_composite(op) and name not in LOWERINGS)


def varies(*tensors: torch.Tensor) -> bool:
    """Says whether a size depends on data or on the sizes of the arguments."""
    sizes: list[Any] = [n for x in tensors for n in x.shape]
    return not all(isinstance(n, int) or n.node.expr.is_number for n in sizes)


def _as_slice(base: torch.Tensor, part: torch.Tensor) -> Step | None:
    """Returns the slice that is at the same place as a part of a tensor, if there is one."""
    if (part.stride(), part.dtype) != (base.stride(), base.dtype):
        return None
    dims = [dim for dim in range(base.ndim) if part.shape[dim] != base.shape[dim]]
    places = layout.distance(base, part)
    if len(dims) != 1 or places is None or not base.stride(dims[0]):
        return None
    start, rest = divmod(places, base.stride(dims[0]))
    end = start + part.shape[dims[0]]
    is_inside = not rest and start >= 0 and end <= base.shape[dims[0]]
    return Step(aten.slice.Tensor, (BASE, dims[0], start, end)) if is_inside else None


def _strided_view(operand: View, example: torch.Tensor) -> View:
    """`as_strided` addresses memory, so its parent is a tensor that fills what it reaches."""
    for view in operand.ancestry():
        start = layout.distance(view.example, example)
        is_inside = start is not None and 0 <= start <= view.example.numel() - layout.span(example)
        if is_inside and layout.is_dense(view.example) and view.example.dtype == example.dtype:
            step = Step(
                aten.as_strided.default, (BASE, [*example.shape], [*example.stride()], start)
            )
            return View(example, view, step)
    raise Unsupported("reaches memory outside its operand; call contiguous() on that first")


def _grid_view(line: View, example: torch.Tensor) -> View:
    """Takes steps to a result of `meshgrid` that do not involve its other operands."""
    shape = [n if stride else 1 for n, stride in zip(example.shape, example.stride(), strict=True)]
    upright = View(line.example.view(shape), line, Step(aten.reshape.default, (BASE, shape)))
    return View(example, upright, Step(aten.expand.default, (BASE, [*example.shape])))


def _view_of(source: fx.Node, parent: View, example: torch.Tensor, call: Step) -> View:
    if example is parent.example:
        return parent
    if any(isinstance(n, int) and n == 0 for n in example.shape):
        return View(example)
    is_varying = varies(parent.example, example)
    if is_varying and (call.op is aten.as_strided.default or "meshgrid" in op_name(call.op)):
        raise Unsupported("has a shape that varies, in a program that writes in place")
    if call.op is aten.as_strided.default:
        return _strided_view(parent, example)
    if getattr(call.op, "overloadpacket", None) is aten.meshgrid:
        return _grid_view(parent, example)
    bound: Any = fx.map_arg((call.args, call.kwargs), lambda n: BASE if n is source else n)
    step = Step(call.op, bound[0], dict(bound[1]), call.item)
    if call.op is aten.unbind.int:
        dim = named_arguments(call.op, call.args, call.kwargs)["dim"]
        step = Step(aten.select.int, (BASE, dim, call.item))
    elif call.op in (aten.view.default, aten._unsafe_view.default, aten.view_as.default):
        # Without its writes, a graph's tensors may have strides that `view` refuses.
        twin = aten.reshape_as if call.op is aten.view_as.default else aten.reshape
        plain = Step(aten.reshape.default, (BASE, [*example.shape]))
        step = dataclasses.replace(step, op=twin.default) if is_varying else plain
    return View(example, parent, step if is_varying else _as_slice(parent.example, example) or step)


def find_views(call: Step, operands: dict[fx.Node, Any]) -> list[View | None]:
    """Makes a call on examples, and returns each result that shares memory with an operand.

    `operands` has a view for each tensor among the arguments, and an example for the others.
    """
    examples = {node: x.example if isinstance(x, View) else x for node, x in operands.items()}
    bound: Any = fx.map_arg((call.args, call.kwargs), examples.__getitem__)
    returned = run_on_examples(call.op, *bound)
    tensors = [(node, view) for node, view in operands.items() if isinstance(view, View)]

    def find(item: int, result: Any) -> View | None:
        memory = result.untyped_storage() if isinstance(result, torch.Tensor) else None
        sources = [pair for pair in tensors if pair[1].example.untyped_storage() is memory]
        if len(sources) > 1 and isinstance(call.args[0], list | tuple):
            # An op such as `broadcast_tensors` returns a view of each tensor in its list.
            sources = [pair for pair in sources if pair[0] is call.args[0][item]]
        step = call if result is returned else dataclasses.replace(call, item=item)
        return _view_of(*sources[0], result, step) if sources else None

    return [find(*pair) for pair in enumerate(pytree.tree_leaves(returned))]
