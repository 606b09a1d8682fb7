"""What the passes over PyTorch's graphs have in common."""

import contextlib
import copy
import dataclasses
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

# What a node that stands in for another takes over from it.
_PROVENANCE = ("stack_trace", "nn_module_stack", "torch_fn", "custom")


def graphs_of(module: fx.GraphModule) -> list[fx.Graph]:
    """Returns a graph, and those of its branches and loops."""
    return [part.graph for part in module.modules() if isinstance(part, fx.GraphModule)]


def all_nodes(module: fx.GraphModule) -> Iterator[fx.Node]:
    return (node for graph in graphs_of(module) for node in graph.nodes)


def recompile(module: fx.GraphModule) -> None:
    """Brings the code of a module and of its subgraphs up to date with their nodes."""
    for part in module.modules():
        if isinstance(part, fx.GraphModule):
            part.recompile()


def placeholders(graph: fx.Graph) -> list[fx.Node]:
    return list(graph.find_nodes(op="placeholder"))


def results(graph: fx.Graph) -> list[Any]:
    return pytree.tree_leaves(graph.output_node().args[0])


def attribute(node: fx.Node) -> Any:
    """Returns the subgraph or the constant that a `get_attr` node names."""
    return operator.attrgetter(str(node.target))(node.graph.owning_module)


def example(node: fx.Node) -> Any:
    return node.meta.get("val")


def is_composite(op: Any) -> bool:
    """Says whether an op is defined by calls of other ops, in eager as in a trace."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return isinstance(op, torch._ops.OpOverload) and op.has_kernel_for_dispatch_key(key)


def run_on_examples(op: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Calls an op on fake tensors, and leaves no record in their trace."""
    mode = torch._guards.detect_fake_mode((args, kwargs))
    shapes = mode.shape_env if mode else None
    with shapes.ignore_fresh_unbacked_symbols() if shapes else contextlib.nullcontext():
        return op(*args, **kwargs)


class GraphBuilder:
    """Makes a graph whose nodes have the examples and source lines that export's have."""

    def __init__(self) -> None:
        self._graph = fx.Graph()
        self._attributes: dict[str, Any] = {}
        # The node of the old graph that new nodes stand for.
        self.origin: fx.Node | None = None

    def _describe(self, node: fx.Node, value: Any) -> fx.Node:
        known = self.origin.meta if self.origin else {}
        node.meta = {key: known[key] for key in _PROVENANCE if key in known} | {"val": value}
        return node

    def placeholder(self, value: Any) -> fx.Node:
        return self._describe(self._graph.placeholder(f"captured_{len(self._graph.nodes)}"), value)

    def attribute(self, value: Any) -> fx.Node:
        name = f"attribute_{len(self._attributes)}"
        self._attributes[name] = value
        return self._graph.get_attr(name)

    def copy(self, node: fx.Node, operand: Callable[[fx.Node], Any]) -> fx.Node:
        if node.op != "get_attr":
            return self._graph.node_copy(node, operand)
        copied = self.attribute(attribute(node))
        copied.meta = dict(node.meta)
        return copied

    def call_like(self, value: Any, op: Any, /, *args: Any, **kwargs: Any) -> fx.Node:
        """Adds a call whose result is known to be like `value`."""
        return self._describe(self._graph.call_function(op, args, kwargs), value)

    def call(self, op: Any, /, *args: Any, **kwargs: Any) -> fx.Node:
        examples: Any = fx.map_arg((args, kwargs), example)
        return self.call_like(run_on_examples(op, *examples), op, *args, **kwargs)

    def finish(self, returned: Sequence[Any]) -> fx.GraphModule:
        self._graph.output(tuple(returned))
        return fx.GraphModule(self._attributes, self._graph)


def with_graph(program: ExportedProgram, module: fx.GraphModule) -> ExportedProgram:
    """Returns a program with another graph, which takes and returns the like."""

    def renamed(specs: Sequence[Any], nodes: Sequence[Any]) -> list[Any]:
        return [
            dataclasses.replace(spec, arg=dataclasses.replace(spec.arg, name=node.name))
            if isinstance(node, fx.Node)
            else spec
            for spec, node in zip(specs, nodes, strict=True)
        ]

    signature = program.graph_signature
    # A new graph avoids names such as `input`, but errors should speak of the user's.
    for spec, node in zip(signature.input_specs, placeholders(module.graph), strict=True):
        node.name = spec.arg.name
    outputs = renamed(signature.output_specs, results(module.graph))
    # A new graph module has its constants as buffers, which an exported program does not allow.
    for part in module.modules():
        vars(part).update(part._buffers)
        part._buffers.clear()
    module.meta.update(program.graph_module.meta)
    return program._update(module, dataclasses.replace(signature, output_specs=outputs))


def edit_nodes(
    program: ExportedProgram, picks: Callable[[fx.Node], bool], edit: Callable[[fx.Node], None]
) -> ExportedProgram:
    """Edits some of a program's nodes in a copy, since the program may be the user's."""
    if not any(map(picks, all_nodes(program.graph_module))):
        return program
    module = copy.deepcopy(program.graph_module)
    for node in list(filter(picks, all_nodes(module))):
        edit(node)
    recompile(module)
    return with_graph(program, module)
