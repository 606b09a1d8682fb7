"""Traces a lowering that a user has written as other PyTorch ops."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from .._ir.text import Unsupported
from .._outside.calls import tensors_in
from .aliases import Aliases, uses_memory
from .autocast import without_autocast
from .export import definition
from .functionalize import decompositions
from .op_calls import OpCall
from .rewriting import all_nodes, example
from .tracing import tracing
from .writes import isolate_graph_writes


def _call_on_copies(rule: Callable[..., Any], call: OpCall, operands: Sequence[Any]) -> list[Any]:
    """Returns what stands for the call's `outcomes`."""
    values = dict(zip(call.operands, operands, strict=True))
    values |= {node: values[node].clone() for node in call.targets}
    given = pytree.tree_map_only(fx.Node, values.__getitem__, call.arguments)
    written = [values[node] for node in call.targets]
    names = [formal.name for formal in call.op._schema.arguments if not formal.kwarg_only]
    positional = [given.pop(name) for name in names]
    return tensors_in([rule(*positional, **given), written])


def _without_writes(graph: fx.GraphModule) -> fx.GraphModule:
    if not any(map(uses_memory, all_nodes(graph))):
        return graph
    aliases = Aliases(graph.graph)
    if not aliases.inputs.keys().isdisjoint(aliases.written[graph.graph]):
        raise Unsupported("has a lowering that writes an argument which the op only reads")
    return isolate_graph_writes(graph.graph, aliases)


def _require_same_types(graph: fx.GraphModule, call: OpCall) -> None:
    results = fx.map_arg(graph.graph.output_node().args, example)
    actual, expected = (
        ", ".join(f"{x.dtype}{list(x.shape)}" for x in tensors_in(side))
        for side in (results, call.outcomes)
    )
    if actual != expected:
        raise Unsupported(f"gives ({expected}), but its lowering gives ({actual})")


def trace_lowering(rule: Callable[..., Any], call: OpCall) -> fx.GraphModule:
    """Returns a functional graph from the call's `operands` to its `outcomes`."""
    call.require_known_tensors()
    examples = list(map(example, call.operands))
    mode = torch._guards.detect_fake_mode([examples, call.outcomes])
    assert mode
    guards = mode.shape_env.guards if mode.shape_env else []
    guard_count = len(guards)
    with mode, without_autocast():
        examples = pytree.tree_map_only(torch.Tensor, lambda x: x.new_empty(x.shape), examples)
        with tracing(definition(rule), failure=f"the lowering of {call.name} failed"):
            graph = make_fx(lambda *operands: _call_on_copies(rule, call, operands))(*examples)
        _require_same_types(graph, call)
        if len(guards) > guard_count:
            raise Unsupported(
                f"has a lowering that holds only if {guards[-1].expr}; do not test a size that"
                " varies, and write x.shape[0] for len(x)"
            )
        graph = _without_writes(graph)
        with tracing(definition(rule)):
            functional = dispatch_functionalize(graph, FunctionalTensorMode())
            return make_fx(lambda *operands: functional(*operands), decompositions())(*examples)
