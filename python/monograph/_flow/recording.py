"""Records stretches of PyTorch's trace, and moves them to subgraphs.

The body of a branch or loop is traced into the graph around it, like any other code. So it may use
and write whatever tensors it can reach, and what it captures is plain to see afterwards.
"""

import collections
import contextlib
import dataclasses
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensor
from torch.fx.experimental import proxy_tensor
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis
from torch.utils.weak import WeakTensorKeyDictionary

from .._importer.graph import node_location
from .._importer.rewriting import all_nodes, example
from .errors import Refusal
from .facts import Facts
from .kinds import Kind

aten = torch.ops.aten

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
# The key in the metadata of a loop's parameter for its `Kind`.
KIND = "monograph_kind"


def _parameter() -> None:
    """The target of a node that will be a parameter of a subgraph."""


def _is_arithmetic(node: fx.Node) -> bool:
    """Says whether a node computes a number from other numbers, or is a size."""
    reads_memory = isinstance(node.target, torch._ops.OperatorBase) and "sym_" not in node.name
    is_call = node.op == "call_function" and node.target is not operator.getitem
    return is_call and isinstance(example(node), SYMBOLIC) and not reads_memory


def _make_retraceable(node: fx.Node) -> None:
    """A second trace of `item` fails for an element whose position depends on data."""
    if node.target is aten.item.default:
        node.target = aten._local_scalar_dense.default


def _drop_unused(nodes: Sequence[fx.Node], picks: Callable[[fx.Node], bool]) -> None:
    for node in reversed(nodes):
        if not node.users and picks(node):
            node.graph.erase_node(node)


@dataclasses.dataclass(eq=False)
class Region:
    nodes: list[fx.Node] = dataclasses.field(default_factory=list)
    parameters: list[fx.Node] = dataclasses.field(default_factory=list)
    results: list[Any] = dataclasses.field(default_factory=list)
    # The tracer's records of the tensors, numbers and expressions that were made or written in it.
    tables: tuple[Any, ...] = dataclasses.field(
        default_factory=lambda: (WeakTensorKeyDictionary(), {}, {})
    )


class Recorder:
    """Works on the graph that one tracer is making."""

    def __init__(self, tracer: Any, fake_mode: Any) -> None:
        self.tracer, self.fake_mode = tracer, fake_mode
        self.graph: fx.Graph = tracer.graph
        self._spared: set[fx.Node] = set()

    @property
    def last(self) -> fx.Node:
        return self.graph._root.prev

    def since(self, mark: fx.Node) -> list[fx.Node]:
        nodes = itertools.takewhile(lambda node: node is not mark, reversed(self.graph.nodes))
        return list(nodes)[::-1]

    def node_of(self, value: Any) -> fx.Node | None:
        """Returns the node of a tensor or a symbolic number, if it can be used here."""
        slot = proxy_tensor.get_proxy_slot(value, self.tracer, None)
        if slot is None:
            return None
        return slot.proxy.node if isinstance(value, torch.Tensor) else slot.force().node  # type: ignore[no-any-return]

    def is_visible(self, tensor: torch.Tensor) -> bool:
        return not isinstance(tensor, FakeTensor) or self.node_of(tensor) is not None

    def operand(self, value: Any) -> Any:
        """Returns what stands for a value among the arguments of a node."""
        if isinstance(value, SYMBOLIC):
            value = proxy_tensor.fetch_sym_proxy(self.tracer)(value)
        elif isinstance(value, torch.Tensor):
            value = self.node_of(value) or value
        return value if isinstance(value, fx.Node) else self.tracer.create_arg(value)

    @contextlib.contextmanager
    def _layered(self, tables: tuple[Any, ...]) -> Iterator[None]:
        places = (
            (self.tracer, "tensor_tracker"),
            (self.tracer.symnode_tracker, "sym_node_dict"),
            (self.tracer, "sympy_expr_tracker"),
        )
        outer = [getattr(*place) for place in places]
        for place, own, below in zip(places, tables, outer, strict=True):
            setattr(*place, collections.ChainMap(own, *getattr(below, "maps", [below])))
        try:
            yield
        finally:
            for place, below in zip(places, outer, strict=True):
                setattr(*place, below)

    @contextlib.contextmanager
    def recording(self, region: Region) -> Iterator[None]:
        """Adds what is traced inside to a region. Nothing that it makes can be used outside."""
        mark, modules = self.last, dict(self.tracer.module_stack)
        try:
            with self._layered(region.tables):
                yield
        finally:
            region.nodes += self.since(mark)
            # An exception leaves the modules that it has passed on this stack.
            self.tracer.module_stack = collections.OrderedDict(modules)

    def keep(self, region: Region) -> None:
        """Makes a region part of the graph around it."""
        self.tracer.tensor_tracker.update(region.tables[0])
        self.tracer.symnode_tracker.sym_node_dict.update(region.tables[1])
        self.tracer.sympy_expr_tracker.update(region.tables[2])

    @contextlib.contextmanager
    def conditionally(self, region: Region) -> Iterator[None]:
        """Records code that may run any number of times."""
        self.forget_values()
        facts, start = Facts(self.fake_mode.shape_env), self.last
        try:
            with self.recording(region):
                yield
                self._check_assumptions(facts, start)
        finally:
            facts.restore()
            self.fake_mode.epoch += 1

    def forget_values(self) -> None:
        """PyTorch folds scalars and remembers `item`, as if each write ran exactly once."""
        self.fake_mode.epoch += 1
        tracked = self.tracer.tensor_tracker
        for layer in getattr(tracked, "maps", [tracked]):
            for tensor, slot in list(layer.items()):
                slot.constant = None
                if isinstance(tensor, FakeTensor):
                    tensor.constant = None

    def _check_assumptions(self, facts: Facts, start: fx.Node) -> None:
        """PyTorch would check them in the outermost graph, whichever path is taken."""
        if not (conditions := facts.assumptions_since()):
            return
        facts.restore()
        end = self.last
        # Of equal numbers, the earliest is the one that sizes are made from.
        numbers = {expr: entry.value for expr, entry in self.tracer.sympy_expr_tracker.items()}
        for value in map(example, reversed(self.since(start))):
            if isinstance(value, torch.SymInt) and self.node_of(value):
                numbers[value.node.expr] = value
        for condition in conditions:
            # The others are about sizes within one op, which checks them itself.
            if condition.free_symbols <= numbers.keys():
                holds = sympy_interp(PythonReferenceAnalysis, numbers, condition)
                aten._assert_scalar.default(holds, f"expected {condition}")
        # A check may bound a size, so it goes before the ops that rely on it.
        for node in self.since(end):
            max([start, *node.all_input_nodes]).append(node)

    def parameter(self, region: Region, kind: Kind) -> torch.Tensor:
        """Adds a parameter to the region that is being recorded."""
        node, (value,) = self._track(_parameter, (), [kind], is_single=True)
        region.parameters.append(node)
        node.meta[KIND] = kind
        return value

    def _track(
        self, target: Any, args: tuple[Any, ...], kinds: Sequence[Kind], is_single: bool = False
    ) -> tuple[fx.Node, list[torch.Tensor]]:
        proxy = self.tracer.proxy(self.tracer.create_node("call_function", target, args, {}))
        values = [kind.example(self.fake_mode) for kind in kinds]
        result = values[0] if is_single else tuple(values)
        proxy_tensor.track_tensor_tree(result, proxy, constant=None, tracer=self.tracer)
        return proxy.node, values

    def discard(self, nodes: Sequence[fx.Node]) -> None:
        """Removes nodes, but for arithmetic on older ones, which the tracer may use again."""
        removed: set[fx.Node] = set()
        for node in nodes:
            if not _is_arithmetic(node) or removed.intersection(node.all_input_nodes):
                removed.add(node)
        _drop_unused([node for node in nodes if not node._erased], removed.__contains__)
        self._spared.update(node for node in nodes if not node._erased)

    def tidy(self, results: Sequence[Any]) -> None:
        """Ends a trace. What `discard` has left could divide by zero, and grad modes are idle."""
        unused = self._spared - {self.node_of(n) for n in results if isinstance(n, SYMBOLIC)}
        unused.update(self.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled))
        _drop_unused(list(self.graph.nodes), unused.__contains__)
        for node in self.graph.nodes:
            _make_retraceable(node)

    def _held_by(self, node: fx.Node) -> Any:
        return operator.attrgetter(str(node.target))(self.tracer.root)

    def with_nested(self, nodes: Sequence[fx.Node]) -> list[fx.Node]:
        """Adds to some nodes those of their subgraphs."""
        nodes = [node for node in nodes if not node._erased]
        held = (self._held_by(node) for node in nodes if node.op == "get_attr")
        modules = [module for module in held if isinstance(module, fx.GraphModule)]
        return [*nodes, *(node for module in modules for node in all_nodes(module))]

    def _body_of(self, region: Region) -> list[fx.Node]:
        """Leaves out constants, which only the outermost graph can have, and what has no use."""
        body: list[fx.Node] = []
        used = {result for result in region.results if isinstance(result, fx.Node)}
        for node in reversed(region.nodes):
            if node._erased or node.target in (_parameter, torch._C._set_grad_enabled):
                continue
            is_constant = node.op == "get_attr" and isinstance(self._held_by(node), torch.Tensor)
            if not is_constant and (node in used or not _is_arithmetic(node)):
                body.append(node)
                used.update(node.all_input_nodes)
        return body[::-1]

    def _captured_by(self, region: Region) -> list[fx.Node]:
        body = self._body_of(region)
        own = {*body, *region.parameters}
        for node in body:
            changes_layout = torch.Tag.inplace_view in getattr(node.target, "tags", ())
            if changes_layout and "detach" not in node.name and node.args[0] not in body:
                raise Refusal(
                    f"{node.target} changes the shape or strides of a tensor on only some paths;"
                    " assign a view of it instead",
                    str(node_location(node) or ""),
                )
        used = [*(n for node in body for n in node.all_input_nodes), *region.results]
        return [node for node in used if isinstance(node, fx.Node) and node not in own]

    def _subgraph(self, region: Region, captured: Sequence[fx.Node]) -> fx.Node:
        graph, attributes = fx.Graph(), {}
        copies: dict[fx.Node, fx.Node] = {}
        for number, node in enumerate([*region.parameters, *captured]):
            copies[node] = graph.placeholder(f"operand_{number}")
            copies[node].meta = {key: node.meta[key] for key in ("val", KIND) if key in node.meta}
        for node in self._body_of(region):
            _make_retraceable(node)
            if node.op == "get_attr":
                attributes[str(node.target)] = self._held_by(node)
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(fx.map_arg(tuple(region.results), copies.__getitem__))
        name = self.tracer.get_fresh_qualname("region_")
        self.tracer.root.register_module(name, fx.GraphModule(attributes, graph))
        return self.tracer.create_node("get_attr", name, (), {})  # type: ignore[no-any-return]

    def outline(
        self,
        op: Any,
        regions: Sequence[Region],
        arguments: Callable[..., tuple[Any, ...]],
        kinds: Sequence[Kind],
        notes: Mapping[str, Any],
    ) -> list[torch.Tensor]:
        """Replaces regions by a call of `op` on `arguments(*subgraphs)` and their captures."""
        captured = list(dict.fromkeys(n for region in regions for n in self._captured_by(region)))
        subgraphs = [self._subgraph(region, captured) for region in regions]
        call, results = self._track(op, (*arguments(*subgraphs), tuple(captured)), kinds)
        call.meta.update(notes)
        nodes = [node for region in regions for node in region.nodes]
        self.discard(sorted(node for node in nodes if not node._erased))
        return results
