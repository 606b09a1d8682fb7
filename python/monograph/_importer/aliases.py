"""Follows memory through a program: which tensors share it, and which ops write it.

A branch or loop captures tensors as a closure does, so inside it they are the same views as
outside. What eager leaves to chance, or what data would decide, is refused here.
"""

import collections
import contextlib
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from .._errors import CompileError
from .._ir.text import Location, Unsupported
from .._outside.calls import written_names
from . import layout
from .graph import node_location
from .ops.marks import KEEP
from .registry import is_custom, named_arguments, op_name
from .rewriting import attribute, example, placeholders, results
from .sharing import Sharing
from .types import require_dense
from .views import SAME, Step, View, find_views, is_idle_dropout, may_return_view, varies

aten = torch.ops.aten

BRANCHES = ("higher_order::cond", "higher_order::switch")
WHILE_LOOP = "higher_order::while_loop"
CONTROL_FLOW = (*BRANCHES, WHILE_LOOP, "higher_order::scan", "higher_order::map_impl")

# Keys in the metadata of a branch or loop: for the names of the variables that its results are, and
# for whether it is sure to make a trip.
NAMES, IS_ENTERED = "monograph_names", "monograph_is_entered"

# They return a view if the strides of their operand allow it, and otherwise a copy.
_VIEW_OR_COPY = (aten.reshape, aten.reshape_as, aten.flatten, aten.ravel, aten.contiguous)
# They address their operand's memory, so its strides decide what they mean.
ADDRESSING = (aten.as_strided, aten.as_strided_, aten.as_strided_copy, aten.as_strided_scatter)
# They write one value, so it does not matter how often an element is written.
_FILLS = (aten.fill_, aten.zero_)


def family(node: fx.Node) -> Any:
    """Returns the op of a node without its overload, such as `aten.add`."""
    return getattr(node.target, "overloadpacket", None)


def _changes_layout(node: fx.Node) -> bool:
    """Says whether an op in place, such as `t_`, changes a view and not the memory under it."""
    return torch.Tag.inplace_view in getattr(node.target, "tags", ())


def written_arguments(node: fx.Node) -> list[str]:
    if not isinstance(node.target, torch._ops.OpOverload) or _changes_layout(node):
        return []
    return written_names(node.target)


def uses_memory(node: fx.Node) -> bool:
    """Says whether a node means more than a function of its operands' values."""
    if _changes_layout(node):
        return family(node) is not aten.detach_
    return bool(written_arguments(node)) or family(node) in ADDRESSING


def subgraphs(node: fx.Node) -> list[fx.Node]:
    return [
        part
        for part in pytree.tree_leaves(node.args)
        if isinstance(part, fx.Node)
        and part.op == "get_attr"
        and isinstance(attribute(part), fx.GraphModule)
    ]


def _fixed(value: Any) -> Any:
    """Gives the sizes that Dynamo has left symbolic in a subgraph the values that they have."""
    if isinstance(value, torch.SymInt) and value.node.hint is not None:
        return int(value.node.hint)
    if isinstance(value, torch.Tensor) and not _is_static(value):
        shape, strides = ([_fixed(n) for n in part] for part in (value.shape, value.stride()))
        if all(isinstance(n, int) for n in shape + strides):
            return value.new_empty_strided(shape, strides)
    return value


def _is_static(value: Any) -> bool:
    tensors = (x for x in pytree.tree_leaves(value) if isinstance(x, torch.Tensor))
    return all(isinstance(n, int) for x in tensors for n in x.shape)


def _among(values: Any) -> list[View]:
    return [leaf for leaf in pytree.tree_leaves(values) if isinstance(leaf, View)]


def is_same_tensor(a: View, b: View) -> bool:
    if a is b or a.root is not b.root or varies(a.example, b.example):
        return a is b
    return layout.coincide(a.example, b.example)


@contextlib.contextmanager
def refusing_at(node: fx.Node) -> Iterator[None]:
    try:
        yield
    except Unsupported as problem:
        location = node_location(node) or Location()
        message = f"{location}: {op_name(node.target)} {problem}"
        # Under `torch.compile`, a custom op can be left to eager.
        raise CompileError(message, refused_nodes=[node] * is_custom(node.target)) from None


class Aliases:
    """The analysis of one program."""

    def __init__(self, graph: fx.Graph) -> None:
        # For each node, a view for a tensor, a list for several results, and else an example.
        self.values: dict[fx.Node, Any] = {}
        # What an op writes, in the order of its arguments. For control flow, outer roots.
        self.targets: dict[fx.Node, list[View]] = {}
        # The roots that a graph writes, with the first op that does.
        self.written: dict[fx.Graph, dict[View, fx.Node]] = collections.defaultdict(dict)
        # The inputs whose strides decide what the program means, each with an op that says why.
        self.fixed_strides: dict[fx.Node, fx.Node] = {}
        # The same for the inputs whose offset in their storage does.
        self.fixed_offsets: dict[fx.Node, fx.Node] = {}
        self._sharing = Sharing()
        # For each root, the tensors whose strides its own may follow.
        self._sources: dict[View, list[View]] = {}
        # When each root was made, and when the loops around the present node began.
        self._births: dict[View, int] = {}
        self._loop_starts: list[int] = []
        # The memory that lists hold, each with the time from which it must not change.
        self._kept: list[tuple[fx.Node, View, int]] = []
        # The variable that each result or carry of a branch or loop is.
        self._names: dict[View, str] = {}

        # Unless an argument's size varies, a size that has an example is fixed.
        tensors = [x for x in map(example, placeholders(graph)) if isinstance(x, torch.Tensor)]
        self._fixed: Callable[[Any], Any] = (lambda value: value) if varies(*tensors) else _fixed

        arguments = {node: self._new(example(node), []) for node in placeholders(graph)}
        # The node that each of the program's inputs arrives by.
        self.inputs = {view: node for node, view in arguments.items() if isinstance(view, View)}
        self._visit_graph(graph, list(arguments.values()))
        self._read(self.inputs)
        self._require_kept_unchanged()

    def _new(self, value: Any, sources: list[View]) -> Any:
        """Returns a value in which each tensor has memory of its own."""
        if isinstance(value, list | tuple):
            return [self._new(item, sources) for item in value]
        if not isinstance(value, torch.Tensor):
            return self._fixed(value)
        view = View(self._fixed(value))
        self._sources[view], self._births[view] = sources, self._sharing.now()
        return view

    def lookup(self, arguments: Any) -> Any:
        return fx.map_arg(arguments, self.values.__getitem__)

    def _visit_graph(self, graph: fx.Graph, arguments: Sequence[Any]) -> list[Any]:
        self.values.update(zip(placeholders(graph), arguments, strict=True))
        for node in graph.nodes:
            if node.op in ("call_function", "get_attr"):
                with refusing_at(node):
                    self.values[node] = self._visit(node)
        returned = list(self.lookup(results(graph)))
        self._read(_among(returned))
        return returned

    def _visit(self, node: fx.Node) -> Any:
        args = self.lookup(node.args)
        operands = _among(self.lookup(node.all_input_nodes))
        if node.target is operator.getitem and isinstance(args[0], list):
            return args[0][args[1]]
        if is_idle_dropout(node.target, node.args, node.kwargs):
            return args[0]
        if op_name(node.target) in CONTROL_FLOW:
            return self._visit_control_flow(node, operands)
        if node.target is KEEP:
            self._keep(node, args[0])
        if family(node) in ADDRESSING:
            self._fix_layout(node, args[0])
        if _changes_layout(node):
            return self._change_layout(node, args[0])
        if written_arguments(node):
            return self._visit_write(node, operands)
        if operands and may_return_view(node.target):
            return self._visit_possible_view(node, node.target, operands)
        if family(node) is not aten._assert_tensor_metadata:
            self._read(operands)
        return self._new(example(node), operands)

    def _keep(self, node: fx.Node, view: View) -> None:
        """A write earlier in a loop's body comes later too, if the memory predates the loop."""
        for root in self._sharing.roots(view):
            starts = (start for start in self._loop_starts if start > self._births.get(root, -1))
            self._kept.append((node, root, next(starts, self._sharing.now())))

    def _require_kept_unchanged(self) -> None:
        for node, root, time in reversed(self._kept):
            if self._sharing.is_written(root, since=time):
                raise CompileError(
                    f"{node_location(node) or Location()}: an item of '{node.args[1]}' is written"
                    " in place while that list holds it; append a clone(), or assign a new tensor"
                )

    def _visit_possible_view(self, node: fx.Node, op: Any, operands: list[View]) -> Any:
        result = self._new(example(node), operands)
        if made := _among(result):
            for view in (*operands, *made):
                require_dense(view.example)
            call = Step(op, node.args, dict(node.kwargs))
            views = find_views(call, {old: self.values[old] for old in node.all_input_nodes})
            merged = [a or b for a, b in zip(views, pytree.tree_leaves(result), strict=True)]
            result = merged if isinstance(result, list) else merged[0]
        if not made or any(view in made for view in _among(result)):
            self._read(operands)
        sets_format = family(node) is aten.to and named_arguments(op, node.args, node.kwargs)[
            "memory_format"
        ] not in (None, torch.preserve_format)
        if family(node) in _VIEW_OR_COPY or sets_format:
            operand = operands[0]
            if result is operand:
                result = View(operand.example.detach(), operand, SAME)
            self._sharing.fork(node, result, [operand], operand)
        return result

    def _change_layout(self, node: fx.Node, view: View) -> Any:
        """The trace goes on with the result of such an op, so it is one more view."""
        if family(node) is aten.detach_:
            return view
        if view in self.inputs:
            raise Unsupported("changes the shape or strides of an input; use a view of it")
        if node.target is aten.set_.source_Tensor:
            return self.lookup(node.args[1])
        if family(node) in (aten.resize_, aten.resize_as_):
            return self._resize(node, view)
        name, _, overload = op_name(node.target).removeprefix("aten::").partition(".")
        twin = getattr(aten, name.removesuffix("_"))
        op = aten.transpose.int if twin is aten.transpose else getattr(twin, overload or "default")
        if not may_return_view(op):
            raise Unsupported("is not supported; use a view such as as_strided")
        return self._visit_possible_view(node, op, [view])

    def _resize(self, node: fx.Node, view: View) -> Any:
        new = self._fixed(example(node))
        if not view.example.numel():
            return self._new(new, [])
        if new.shape == view.example.shape:
            return view
        self._fix_layout(node, view)
        call = Step(aten.as_strided.default, (node.args[0], new.shape, new.stride()))
        return find_views(call, {node.all_input_nodes[0]: view})[0]

    def _visit_write(self, node: fx.Node, operands: list[View]) -> Any:
        op: Any = node.target
        given = dict(self.lookup(named_arguments(op, node.args, node.kwargs)))
        written = {name: given.pop(name) for name in written_arguments(node)}
        result = self._new(example(node), operands)
        returned = [*result] if len(op._schema.returns) > 1 else [result]
        for number, formal in enumerate(op._schema.returns):
            if formal.alias_info:
                name = _argument_returned(op, formal)
                written[name] = returned[number] = self._fit(written[name], returned[number])
        self._read(operands)
        self.targets[node] = targets = _among(written)
        for number, target in enumerate(targets):
            _require_defined(node, target, _among(given), targets[:number])
            self._write(node, target)
        return returned if len(returned) > 1 else returned[0]

    def _fit(self, target: View, result: View) -> View:
        """Returns what an op writes. For an empty `out=` that is new memory."""
        if varies(target.example) or target.example.shape == result.example.shape:
            return target
        if target.example.numel() or target in self.inputs:
            raise Unsupported(f"resizes its output; give that the shape {[*result.example.shape]}")
        return result

    def _write(self, node: fx.Node, target: View) -> None:
        self.written[node.graph].setdefault(target.root, node)
        self._sharing.write(target)

    def _read(self, views: Iterable[View]) -> None:
        for fork in (fork for view in views for fork in self._sharing.read(view)):
            if fork.operand:
                self._fix_strides(fork.node, fork.operand)
                continue
            raise CompileError(
                f"{node_location(fork.node) or Location()}: {self._name_of(fork.result)} shares"
                " memory with another only for some data, and one of them is written; clone() it"
            )

    def _name_of(self, view: View) -> str:
        return f"the tensor in {self._names[view]}" if view in self._names else "a tensor"

    def _fix_layout(self, node: fx.Node, view: View) -> None:
        self._fix_strides(node, view)
        given = named_arguments(node.target, node.args, node.kwargs)
        if given.get("storage_offset") is not None and view.root in self.inputs:
            self.fixed_offsets.setdefault(self.inputs[view.root], node)

    def _fix_strides(self, node: fx.Node, view: View) -> None:
        """Notes the inputs that may decide the strides of a view."""
        pending, seen = [view.root], {view.root}
        while pending:
            root = pending.pop()
            # A result has no gaps, and takes from its operands only the order of its dimensions.
            has_order = sum(layout.typical(n) > 1 for n in root.example.shape) > 1
            if root in self.inputs and (has_order or root is view.root):
                self.fixed_strides.setdefault(self.inputs[root], node)
            sources = {source.root for source in self._sources.get(root, ()) if has_order} - seen
            seen |= sources
            pending += sources

    def _visit_control_flow(self, node: fx.Node, operands: list[View]) -> list[Any]:
        name, graphs = op_name(node.target), [attribute(part).graph for part in subgraphs(node)]
        *_, captured = args = self.lookup(node.args)
        starts = [] if name in BRANCHES else pytree.tree_leaves(args[len(graphs) : -1])
        self._read(operands)
        outcomes, began = [], self._sharing.now()
        self._loop_starts += [] if name in BRANCHES else [began]
        for graph in graphs:
            own = [
                self._new(example(part), operands) for part in placeholders(graph)[: len(starts)]
            ]
            self._give_names(node, own)
            for view, start in zip(own, starts, strict=True):
                if isinstance(view, View):
                    self._sharing.fork(node, view, _among(start))
            outcomes.append(self._visit_graph(graph, [*own, *captured]))
        if name not in BRANCHES:
            self._loop_starts.pop()
            self._require_separate_carries(own, outcomes[-1], _among(captured), began)
            # The next trip reads what this one has written.
            self._read(_among(captured))

        outer = {view.root for view in _among(captured)}
        writes = {r: op for graph in graphs for r, op in self.written[graph].items() if r in outer}
        for graph in [] if name in BRANCHES else graphs[:1]:
            for root in outer.intersection(self.written[graph]):
                with refusing_at(self.written[graph][root]):
                    part = "the test of a loop" if name == WHILE_LOOP else "a scan or map"
                    raise Unsupported(f"writes in {part}; write in the body of a while_loop")
        self.targets[node] = list(writes)
        self.written[node.graph] = writes | self.written[node.graph]

        returned: list[Any] = self._new(example(node), operands)
        if name in (*BRANCHES, WHILE_LOOP):
            self._give_names(node, returned)
            arms = outcomes if name in BRANCHES else outcomes[-1:]
            # Python's own loop leaves its variables as they are if it makes no trip.
            arms += [] if node.meta.get(IS_ENTERED, True) else [own]
            for result, *sources in zip(returned, *arms, strict=True):
                if isinstance(result, View):
                    self._sharing.fork(node, result, _among(sources))
        return returned

    def _give_names(self, node: fx.Node, values: Sequence[Any]) -> None:
        pairs = zip(values, node.meta.get(NAMES, ()), strict=False)
        self._names.update(pair for pair in pairs if isinstance(pair[0], View))

    def _require_separate_carries(
        self, carries: Sequence[Any], following: Sequence[Any], captured: list[View], began: int
    ) -> None:
        """Each carry has memory of its own, so a later trip may not tell that it shares any."""
        sharing = self._sharing
        pairs = [pair for pair in zip(carries, following, strict=False) if _among(pair[1])]
        # A write to a carry is one to what the trip before has put in it.
        unwritten = list(pairs)
        while reached := [pair for pair in unwritten if sharing.is_written(pair[0], began)]:
            for pair in reached:
                sharing.write(pair[1])
                unwritten.remove(pair)
        own = {*_among(carries), *(view.root for view in captured)}
        places = [
            {
                root
                for root in sharing.roots(new)
                if root in own or self._births.get(root, 0) > began
            }
            for _, new in pairs
        ]
        uses = collections.Counter(root for place in places for root in place)
        for (carry, new), place in zip(pairs, places, strict=True):
            for root in place - (sharing.roots(carry) - {carry}) | {new.root}:
                is_captured = any(root is view.root for view in captured)
                is_written = sharing.is_written(carry, began) or (
                    is_captured and sharing.is_written(root, began)
                )
                if is_written and (is_captured or uses[root] > 1):
                    raise Unsupported(
                        f"carries {self._name_of(carry)}, a view of another, and writes one of"
                        " them; clone() it"
                    )


def _argument_returned(op: Any, result: Any) -> str:
    """Returns the name of the argument that an op writes and returns as one of its results."""
    names = (
        formal.name
        for formal in op._schema.arguments
        if formal.alias_info and formal.alias_info.before_set == result.alias_info.before_set
    )
    return str(next(names))


def _require_defined(
    node: fx.Node, target: View, sources: Sequence[View], other_targets: Sequence[View]
) -> None:
    """Refuses a write whose outcome in eager depends on the order of its elements."""
    x, root = target.example, target.root.example
    require_dense(x)
    if (x.element_size(), x.is_neg()) != (root.element_size(), root.is_neg()):
        raise Unsupported("writes through a view that is negated or has elements of another size")
    if (
        layout.overlaps_itself(root)
        or (family(node) not in _FILLS and layout.overlaps_itself(x))
        or any(v.root is target.root and layout.intersect(x, v.example) for v in other_targets)
    ):
        raise Unsupported("writes to elements that share their memory; clone() the tensor first")
    if _is_elementwise(node) and any(
        view.root is target.root and layout.reads_own_result(x, view.example) for view in sources
    ):
        raise Unsupported("reads elements that it has already written; clone() its operand")
    # Nothing tells in which order a custom op reads and writes.
    if is_custom(node.target) and any(_overlaps_partly(target, view) for view in sources):
        raise Unsupported("writes a tensor that overlaps another argument; clone() one")


def _overlaps_partly(a: View, b: View) -> bool:
    if a.root is not b.root or is_same_tensor(a, b):
        return False
    return a.example.dtype != b.example.dtype or layout.intersect(a.example, b.example)


def _is_elementwise(node: fx.Node) -> bool:
    return family(node) is aten.copy_ or torch.Tag.pointwise in getattr(node.target, "tags", ())
