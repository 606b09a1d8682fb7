"""Spells out the conversions that autocast makes, and dissolves the regions that set a mode.

Export records an op as it was called, before autocast has converted its operands.
"""

import contextlib
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from .registry import op_name
from .rewriting import (
    GraphBuilder,
    all_nodes,
    attribute,
    example,
    is_composite,
    placeholders,
    results,
    run_on_examples,
    with_graph,
)

_AUTOCAST_REGION = "higher_order::wrap_with_autocast"
_GRADIENT_REGION = "higher_order::wrap_with_set_grad_enabled"
_ENTER, _EXIT = "python::_enter_autocast", "python::_exit_autocast"
_DISPATCH_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}


def without_autocast() -> contextlib.AbstractContextManager[None]:
    return torch._C._DisableAutocast()


def _region(node: fx.Node) -> torch.autocast:
    settings: Any = node.args[:3]
    device, dtype, is_enabled = settings
    return torch.autocast(device, dtype, is_enabled, cache_enabled=False)


def _floats(values: Any) -> list[torch.Tensor]:
    leaves = pytree.tree_leaves(values)
    return [x for x in leaves if isinstance(x, torch.Tensor) and x.is_floating_point()]


def _is_eligible(value: Any) -> bool:
    """Says whether autocast, as it is set now, may convert a value."""
    return any(
        x.dtype != torch.float64
        and x.device.type in _DISPATCH_KEYS
        and torch.is_autocast_enabled(x.device.type)
        for x in _floats(value)
    )


class _FloatTypes(TorchDispatchMode):
    """Collects the types of the floats that ops take and return."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.seen: set[torch.dtype] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        self.seen.update(x.dtype for x in _floats((args, result)))
        return result


def _trace_parts(node: fx.Node) -> fx.GraphModule | None:
    """Returns the ops that a composite one calls under autocast, if any of them changes a type."""

    def call(*operands: Any) -> Any:
        given = dict(zip(node.all_input_nodes, operands, strict=True))
        bound: Any = fx.map_arg((node.args, node.kwargs), given.__getitem__)
        op: Any = node.target
        return run_on_examples(op, *bound)

    examples = [example(operand) for operand in node.all_input_nodes]
    examples = pytree.tree_map_only(torch.Tensor, torch.detach, examples)
    with _FloatTypes() as types:
        call(*examples)
    return make_fx(call)(*examples) if len(types.seen) > 1 else None


class _Rewriter:
    """Copies a graph. It enters the autocast regions that it meets, to know what is in force."""

    def __init__(self) -> None:
        self._out = GraphBuilder()

    def rewrite(self, module: fx.GraphModule) -> fx.GraphModule:
        arguments = [self._out.copy(node, example) for node in placeholders(module.graph)]
        return self._out.finish(self._inline(module, arguments))

    def _inline(self, module: fx.GraphModule, arguments: Sequence[Any]) -> list[Any]:
        values: dict[fx.Node, Any] = dict(zip(placeholders(module.graph), arguments, strict=True))
        with contextlib.ExitStack() as regions:
            for node in module.graph.nodes:
                if op_name(node.target) == _ENTER:
                    values[node] = regions.enter_context(contextlib.ExitStack())
                    values[node].enter_context(_region(node))
                elif op_name(node.target) == _EXIT:
                    values[node.args[0]].close()
                elif node.op == "call_function":
                    values[node] = self._call(node, values)
                elif node.op == "get_attr" and not isinstance(attribute(node), fx.GraphModule):
                    values[node] = self._out.copy(node, example)
        return list(fx.map_arg(results(module.graph), values.__getitem__))

    def _call(self, node: fx.Node, values: dict[fx.Node, Any]) -> Any:
        def operand(old: fx.Node) -> Any:
            if old in values:
                return values[old]
            return self._out.attribute(_Rewriter().rewrite(attribute(old)))

        name, op = op_name(node.target), node.target
        args: Any = node.args
        if name == _GRADIENT_REGION:
            return self._inline(attribute(args[1]), fx.map_arg(args[2:], operand))
        if name == _AUTOCAST_REGION:
            with _region(node):
                return self._inline(attribute(args[4]), fx.map_arg(args[5:], operand))
        if op is operator.getitem and isinstance(values[args[0]], list):
            return values[args[0]][args[1]]

        eligible = [old for old in node.all_input_nodes if _is_eligible(example(old))]
        if isinstance(op, torch._ops.OpOverload) and eligible and _floats(example(node)):
            key = _DISPATCH_KEYS[example(eligible[0]).device.type]
            if torch._C._dispatch_has_kernel_for_dispatch_key(name, key):
                converted = {old: self._convert(values[old], node) for old in eligible}
                return self._out.copy(node, lambda old: converted.get(old, values[old]))
            is_view_or_write = any(formal.alias_info for formal in op._schema.arguments)
            if is_composite(op) and not is_view_or_write and (parts := _trace_parts(node)):
                return self._substitute(parts, node, [values[old] for old in node.all_input_nodes])
        return self._out.copy(node, operand)

    def _convert(self, operand: fx.Node, user: fx.Node) -> fx.Node:
        """Whichever list an op is on, it computes in the type of its result."""
        dtype = _floats(example(user))[0].dtype
        if example(operand).dtype == dtype:
            return operand
        self._out.origin = user
        return self._out.call(torch.ops.aten._to_copy.default, operand, dtype=dtype)

    def _substitute(self, parts: fx.GraphModule, node: fx.Node, operands: Sequence[Any]) -> Any:
        for part in parts.graph.nodes:
            part.meta = node.meta | {"val": example(part)}
        with without_autocast():
            returned = self._inline(parts, operands)
        return returned[0] if isinstance(example(node), torch.Tensor) else returned


def resolve_autocast(program: ExportedProgram) -> ExportedProgram:
    """Returns a program that computes without autocast what this one does as it is set now."""
    names = {op_name(node.target) for node in all_nodes(program.graph_module)}
    is_enabled = any(map(torch.is_autocast_enabled, _DISPATCH_KEYS))
    if not is_enabled and names.isdisjoint((_AUTOCAST_REGION, _GRADIENT_REGION, _ENTER)):
        return program
    return with_graph(program, _Rewriter().rewrite(program.graph_module))
