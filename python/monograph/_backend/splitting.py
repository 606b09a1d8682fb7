"""Runs in eager the ops of a graph that no program can hold, between programs for the rest."""

import itertools
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import fx

from .._errors import CompileError
from .._flow.launches import find_launcher
from .._importer.outside import allowing_outside_ops
from .._importer.rewriting import attribute, results
from .._outside.calls import tensors_in
from .varying import example_of

Compiled = Callable[..., Sequence[Any]]

# A key in the annotation that tracing hands on from a node to those that are made from it.
_ORIGIN = "monograph_origin"


def _examples_around(node: fx.Node) -> list[Any]:
    return [example_of(each) for each in (node, *node.all_input_nodes)]


def is_on_complex(node: fx.Node) -> bool:
    return any(tensor.is_complex() for tensor in tensors_in(_examples_around(node)))


def is_launch(node: fx.Node) -> bool:
    return find_launcher(node.target, _examples_around(node)) is not None


def _sets_mode(node: fx.Node) -> bool:
    """Says whether a node may begin or end something like autocast, for the nodes after it."""
    is_number = isinstance(example_of(node), torch.SymInt | torch.SymFloat | torch.SymBool)
    return not is_number and not tensors_in(_examples_around(node))


def _computations(graph: fx.Graph) -> list[fx.Node]:
    return [node for node in graph.nodes if node.op.startswith("call_")]


def _take_items_at_once(graph: fx.Graph) -> set[fx.Node]:
    """Moves the nodes that pick one of several results up to their op, and returns them."""
    items = graph.find_nodes(op="call_function", target=operator.getitem)
    picks = {
        node
        for node in items
        if len(node.all_input_nodes) == 1 and isinstance(example_of(node.args[0]), list | tuple)
    }
    for node in filter(picks.__contains__, items):
        node.args[0].append(node)
    return picks


def _extract(nodes: Sequence[fx.Node]) -> tuple[fx.GraphModule, list[fx.Node], list[fx.Node]]:
    """Returns a graph of some nodes, and the nodes that it takes and gives."""
    graph, own = fx.Graph(), set(nodes)
    used = dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in own)
    inputs = [node for node in used if node.op != "get_attr"]
    attributes = [node for node in used if node.op == "get_attr"]
    outputs = [node for node in nodes if not own.issuperset(node.users)]
    copies = {node: graph.placeholder(node.name) for node in inputs}
    for node, copy in copies.items():
        copy.meta = dict(node.meta)
    for node in (*attributes, *nodes):
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(tuple(copies[node] for node in outputs))
    held = [node for node in (*attributes, *nodes) if node.op in ("get_attr", "call_module")]
    return fx.GraphModule({str(n.target): attribute(n) for n in held}, graph), inputs, outputs


def _split(
    graph: fx.Graph, eager: Collection[fx.Node], compile_part: Callable[[fx.GraphModule], Compiled]
) -> Compiled:
    outer = fx.Graph()
    sources = [node for node in graph.nodes if node.op in ("placeholder", "get_attr")]
    copies = {node: outer.node_copy(node) for node in sources}
    for is_eager, run in itertools.groupby(_computations(graph), eager.__contains__):
        nodes = list(run)
        part, inputs, outputs = _extract(nodes)
        is_worth_it = not is_eager and tensors_in(list(map(example_of, nodes)))
        function = outer.call_function(
            _as_function(compile_part(part) if is_worth_it else part),
            tuple(copies[node] for node in inputs),
        )
        for number, node in enumerate(outputs):
            copies[node] = outer.call_function(operator.getitem, (function, number))
    outer.output(fx.map_arg(results(graph), copies.__getitem__))
    assert graph.owning_module
    return fx.GraphModule(graph.owning_module, outer)


def _as_function(part: Compiled) -> Compiled:
    def run_part(*args: Any) -> Sequence[Any]:
        return part(*args)

    return run_part


class SplitOnRefusal:
    """Calls a compiled graph. If that refuses some ops, it goes on with the graph in parts."""

    def __init__(
        self,
        graph: fx.GraphModule,
        whole: Compiled,
        compile_part: Callable[[fx.GraphModule], Compiled],
        allows_outside: bool,
    ) -> None:
        self._graph, self._whole, self._compile_part = graph.graph, whole, compile_part
        self._allows_outside = allows_outside
        self._parts: Compiled | None = None
        for node in self._graph.nodes:
            node.meta["custom"] = {**node.meta.get("custom", {}), _ORIGIN: node.name}

    def _choose_eager(self, error: CompileError) -> set[fx.Node]:
        names = {node.meta.get("custom", {}).get(_ORIGIN) for node in error.refused_nodes}
        nodes = _computations(self._graph)
        # No program takes or gives a complex tensor.
        eager = {node for node in nodes if node.name in names or is_on_complex(node)}
        # A launch may be refused while it is traced, before it has a node.
        eager = eager or set(filter(is_launch, nodes))
        if not eager:
            raise error
        eager.update(filter(_sets_mode, nodes))
        picks = _take_items_at_once(self._graph)
        return eager - picks | {node for node in picks if node.args[0] in eager}

    def __call__(self, *args: Any) -> Sequence[Any]:
        if self._parts is None:
            try:
                with allowing_outside_ops(self._allows_outside):
                    return self._whole(*args)
            except CompileError as error:
                self._parts = _split(self._graph, self._choose_eager(error), self._compile_part)
        return self._parts(*args)
