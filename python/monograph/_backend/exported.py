"""Compiles a graph that needs no gradients by tracing it as `monograph.compile` would."""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx

from .._importer.registry import is_custom, op_name
from .._importer.rewriting import all_nodes, placeholders
from .splitting import Compiled, SplitOnRefusal
from .varying import VaryingGraph, example_of
from .writing import WritingGraph


def addresses_memory(graph: fx.GraphModule) -> bool:
    """Dynamo does not guard an input's offset, on which `as_strided` may depend."""
    return any("as_strided" in op_name(node.target) for node in all_nodes(graph))


def has_custom_aliases(node: fx.Node) -> bool:
    """Says whether a custom op may write or return an argument, which versions need not show."""
    op: Any = node.target
    is_packet = isinstance(op, torch._ops.OpOverloadPacket)
    overloads = [getattr(op, name) for name in op.overloads()] if is_packet else [op]
    schemas = (overload._schema for overload in overloads if is_custom(overload))
    return any(formal.alias_info for schema in schemas for formal in schema.arguments)


def with_eager_fallback(
    graph: fx.GraphModule, whole: Compiled, options: Mapping[str, Any]
) -> Compiled:
    compile_part = functools.partial(compile_by_export, options=options)
    return SplitOnRefusal(graph, whole, compile_part, options.get("outside", True))


def compile_by_export(graph: fx.GraphModule, options: Mapping[str, Any]) -> Compiled:
    fixed = WritingGraph(graph, options)
    inputs = map(example_of, placeholders(graph.graph))
    # Of the numbers that a program takes, only integers can vary.
    if addresses_memory(graph) or any(
        isinstance(x, torch.SymFloat | torch.SymBool) for x in inputs
    ):
        return with_eager_fallback(graph, fixed, options)
    varying = VaryingGraph(graph, options, lambda args: fixed(*args))
    return with_eager_fallback(graph, lambda *args: varying(list(args)), options)
