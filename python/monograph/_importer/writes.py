"""Rewrites a program so that no op can see another's write.

Each root has a present value. A view is read by taking its steps again from that value. An op
writes to a copy of its target, and the copy is put back, step by step, to give the root its next
value. A branch or loop takes the roots of what it captures, and returns or carries those that it
writes. The inputs that have changed are written last of all.

PyTorch's functionalization, which is left with only those last writes and the copies, would lose
writes through overlapping views and through views that an op does not declare.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from .._ir.text import Unsupported
from . import layout
from .aliases import (
    BRANCHES,
    CONTROL_FLOW,
    WHILE_LOOP,
    Aliases,
    family,
    is_same_tensor,
    refusing_at,
    subgraphs,
    written_arguments,
)
from .duplicates import merge_duplicates
from .registry import is_custom, named_arguments, op_name
from .rewriting import GraphBuilder, attribute, example, placeholders, results, with_graph
from .views import BASE, Step, View, varies

aten = torch.ops.aten

# For a view, the op that takes its base, its new value and its other arguments.
_PUT_BACK = {
    aten.select.int: aten.select_scatter.default,
    aten.slice.Tensor: aten.slice_scatter.default,
    aten.diagonal.default: aten.diagonal_scatter.default,
}
# These views have each element of their base once, whatever its sizes.
_REARRANGING = (
    *(aten.alias, aten.detach, aten.reshape, aten.reshape_as, aten.flatten, aten.unflatten),
    *(aten.t, aten.transpose, aten.permute, aten.movedim, aten.squeeze, aten.unsqueeze),
)
# With `out=` they compute in its type.
_ACCUMULATING = (aten.sum, aten.nansum, aten.mean, aten.prod, aten.cumsum, aten.cumprod)


def _inverse(order: Sequence[int]) -> list[int]:
    return [order.index(dim) for dim in range(len(order))]


def _with_operands(step: Step, operand: Any) -> Step:
    bound: Any = fx.map_arg((step.args, step.kwargs), operand)
    return dataclasses.replace(step, args=bound[0], kwargs=bound[1])


class _Memory:
    """The present values of the views that one graph knows."""

    def __init__(self, out: GraphBuilder) -> None:
        self._out = out
        # For each root, its value and those of the views that have been read since it changed.
        self._known: dict[View, dict[View, fx.Node]] = {}
        # The step of each view, with its arguments as they were when it was made.
        self.steps: dict[View, Step] = {}

    def __contains__(self, view: View) -> bool:
        return view in self.steps or view in self._known

    def assign(self, root: View, value: fx.Node) -> None:
        self._known[root] = {root: value}

    def read(self, view: View) -> fx.Node:
        known, stale = self._known[view.root], []
        for above in view.ancestry():
            if above in known:
                break
            stale.append(above)
        for below in reversed(stale):
            known[below], above = self._take_step(below, known[above]), below
        return known[view]

    def write(self, view: View, value: fx.Node) -> None:
        while view.parent:
            if (base := self._put_back(view, view.parent, value)) is not None:
                view, value = view.parent, base
            else:
                view, value = self._put_by_position(view, value)
        self.assign(view, value)

    def dense_copy(self, value: fx.Node) -> fx.Node:
        return self._out.call(aten.clone.default, value, memory_format=torch.contiguous_format)

    def laid_out(self, value: fx.Node, model: torch.Tensor) -> fx.Node:
        """Returns a value with the strides of a dense tensor, at the start of its memory."""
        order = layout.memory_order(model)
        stored = self.dense_copy(self._out.call(aten.permute.default, value, order))
        return self._out.call(aten.permute.default, stored, _inverse(order))

    def _sizes(self, value: fx.Node, model: torch.Tensor, dims: Iterable[int]) -> list[Any]:
        return [
            n
            if isinstance(n := model.shape[dim], int)
            else self._out.call(aten.sym_size.int, value, dim)
            for dim in dims
        ]

    def _take_step(self, view: View, base: fx.Node) -> fx.Node:
        step = self.steps[view]
        if step.op is aten.as_strided.default and view.parent:
            base = self.laid_out(base, view.parent.example)
        args = fx.node.map_aggregate(step.args, lambda given: base if given is BASE else given)
        result = self._out.call(step.op, *args, **step.kwargs)
        return result if step.item is None else self._out.call(operator.getitem, result, step.item)

    def _put_back(self, view: View, parent: View, value: fx.Node) -> fx.Node | None:
        """Returns the parent's value after a write to a view, if one step back can tell it."""
        step, call = self.steps[view], self._out.call
        whole, part = parent.example, view.example
        if not layout.is_nested(whole):
            return None
        if step.op in _PUT_BACK:
            operands = self.read(parent), value, *step.args[1:]
            return self._out.call_like(whole, _PUT_BACK[step.op], *operands, **step.kwargs)
        if step.op is aten.narrow.default:
            _, dim, start, length = step.args
            end = (
                call(operator.add, start, length) if isinstance(start, fx.Node) else start + length
            )
            operands = self.read(parent), value, dim, start, end
            return self._out.call_like(whole, aten.slice_scatter.default, *operands)
        if part.dtype != whole.dtype:
            return call(aten.view.dtype, value, whole.dtype)
        if varies(whole, part):
            # Other views may have all the elements for some sizes only.
            if step.op.overloadpacket not in _REARRANGING or not layout.is_nested(part):
                return None
        elif part.numel() != whole.numel() or not layout.is_nested(part):
            return None
        # Both have the same elements, so they are alike in the order of memory.
        order = layout.memory_order(whole)
        stored = call(aten.permute.default, value, layout.memory_order(part))
        stored = call(aten.reshape.default, stored, self._sizes(self.read(parent), whole, order))
        return call(aten.permute.default, stored, _inverse(order))

    def _put_by_position(self, view: View, value: fx.Node) -> tuple[View, fx.Node]:
        """Writes to the nearest view above that does not overlap itself, and returns both.

        The steps from there, taken on the numbers of its elements, say where each value goes.
        """
        call, chain = self._out.call, list(view.ancestry())
        top = next((above for above in chain[1:] if layout.is_nested(above.example)), view.root)
        base, whole = self.read(top), top.example
        shape = self._sizes(base, whole, range(whole.ndim))
        multiply: Any = functools.partial(call, operator.mul) if varies(whole) else operator.mul
        with whole.fake_mode:  # type: ignore[attr-defined]
            count = functools.reduce(multiply, shape, 1)
            numbers = call(aten.arange.default, count, device=whole.device)
        positions = call(aten.reshape.default, numbers, shape)
        for below in reversed(chain[: chain.index(top)]):
            if self.steps[below].op is not aten.view.dtype:
                positions = self._take_step(below, positions)
        if view.example.dtype != whole.dtype:
            value = call(aten.view.dtype, value, whole.dtype)
        flat = call(
            aten.index_put.default, call(aten.reshape.default, base, [-1]), [positions], value
        )
        return top, call(aten.reshape.default, flat, shape)


class _Rewriter:
    """Rewrites one graph."""

    def __init__(self, aliases: Aliases) -> None:
        self._aliases = aliases
        self._out = GraphBuilder()
        self._memory = _Memory(self._out)
        # The new node for each old one that is not a tensor.
        self._others: dict[fx.Node, Any] = {}

    def _read(self, node: fx.Node) -> Any:
        value = self._aliases.values[node]
        return self._memory.read(value) if isinstance(value, View) else self._others[node]

    def _define(self, node: fx.Node, new: fx.Node) -> None:
        """Takes a new node as the value of what an old one makes, unless that is known."""
        value = self._aliases.values[node]
        if not isinstance(value, View):
            self._others[node] = new
        elif value not in self._memory:
            self._memory.assign(value, new)
        for number, item in enumerate(value if isinstance(value, list) else ()):
            if isinstance(item, View) and item not in self._memory:
                part = self._out.call_like(item.example, operator.getitem, new, number)
                self._memory.assign(item, part)

    def rewrite_program(self, graph: fx.Graph) -> fx.GraphModule:
        inputs = {node: self._out.copy(node, self._read) for node in placeholders(graph)}
        for old, new in inputs.items():
            self._define(old, new)
        returned = self._rewrite_nodes(graph)
        for root, writer in self._aliases.written[graph].items():
            if root in self._aliases.inputs:
                self._out.origin = writer
                operands = inputs[self._aliases.inputs[root]], self._memory.read(root)
                self._out.call_like(root.example, aten.copy_.default, *operands)
        return self._out.finish(returned)

    def _rewrite_nodes(self, graph: fx.Graph) -> list[Any]:
        for node in graph.nodes:
            if node.op in ("call_function", "get_attr"):
                self._out.origin = node
                with refusing_at(node):
                    self._rewrite(node)
        return list(fx.map_arg(results(graph), self._read))

    def _rewrite(self, node: fx.Node) -> None:
        made = pytree.tree_leaves(self._aliases.values[node])
        views = [view for view in made if isinstance(view, View)]
        for view in [view for view in views if view.step and view not in self._memory]:
            for new in itertools.takewhile(lambda v: v not in self._memory, view.ancestry()):
                if new.step:
                    self._memory.steps[new] = _with_operands(new.step, self._read)
            # Even if nothing reads it, making it checks its index.
            self._memory.read(view)
        if op_name(node.target) in CONTROL_FLOW:
            self._rewrite_control_flow(node)
        elif node in self._aliases.targets:
            self._rewrite_write(node)
        elif node.op == "get_attr" and all(op_name(u.target) in CONTROL_FLOW for u in node.users):
            if views:
                self._define(node, self._out.copy(node, self._read))
        elif len(views) < len(made) or not all(view in self._memory for view in views):
            self._define(node, self._copy(node))

    def _copy(self, node: fx.Node) -> fx.Node:
        if family(node) in (aten.resize_, aten.resize_as_):
            return self._new_empty(self._read(node.all_input_nodes[0]), example(node))
        if family(node) not in (aten.as_strided_copy, aten.as_strided_scatter):
            return self._out.copy(node, self._read)
        model = self._aliases.lookup(node.args[0]).example
        if not layout.is_dense(model):
            raise Unsupported("reaches memory outside its operand; call contiguous() on that first")
        given: Any = fx.map_arg(named_arguments(node.target, node.args, node.kwargs), self._read)
        operand, *others, offset = given.values()
        start = None if offset is None else offset - model.storage_offset()
        operands = self._memory.laid_out(operand, model), *others, start
        return self._out.call_like(example(node), node.target, *operands)

    def _new_empty(self, like: fx.Node, model: torch.Tensor) -> fx.Node:
        return self._out.call(aten.new_empty.default, like, [*model.shape])

    def _rewrite_write(self, node: fx.Node) -> None:
        op: Any = node.target
        targets = self._aliases.targets[node]
        copies: list[fx.Node] = []

        def copy_of(old: fx.Node) -> fx.Node:
            target = targets[len(copies)]
            if target in self._memory:
                copies.append(self._out.call(aten.clone.default, self._memory.read(target)))
            else:
                copies.append(self._new_empty(self._read(old), target.example))
            return copies[-1]

        def read(old: fx.Node) -> Any:
            """A custom op may read through one argument what it has written through another."""
            view = self._aliases.values[old]
            if is_custom(op) and isinstance(view, View):
                for target, copy in zip(targets, copies, strict=True):
                    if is_same_tensor(view, target):
                        return copy
            return self._read(old)

        arguments = named_arguments(op, node.args, node.kwargs)
        written = {
            name: fx.map_arg(arguments.pop(name), copy_of) for name in written_arguments(node)
        }
        given = written | {name: fx.map_arg(argument, read) for name, argument in arguments.items()}
        if family(node) in _ACCUMULATING and given.get("dtype") is None and "out" in written:
            given["dtype"] = targets[0].example.dtype
        names = [formal.name for formal in op._schema.arguments if not formal.kwarg_only]
        new = self._out.call_like(example(node), op, *map(given.pop, names), **given)
        # An op with a shortcut is lowered as if it returned a new tensor.
        values = [new] if targets == [self._aliases.values[node]] else copies
        for target, value in zip(targets, values, strict=True):
            self._memory.write(target, value)
        self._define(node, new)

    def _rewrite_control_flow(self, node: fx.Node) -> None:
        name, parts, written = op_name(node.target), subgraphs(node), self._aliases.targets[node]
        args: Any = node.args
        views = [v for v in self._aliases.lookup(args[-1]) if isinstance(v, View)]
        steps = {v: self._memory.steps[v] for view in views for v in view.ancestry() if v.parent}
        roots = list(dict.fromkeys([*written, *(view.root for view in views)]))
        numbers = {
            number: self._read(old) if isinstance(old, fx.Node) else old
            for number, old in enumerate(args[-1])
            if not isinstance(self._aliases.lookup(old), View)
        }
        capture = _Capture(roots, steps, numbers)

        def operand(old: fx.Node) -> Any:
            if old not in parts:
                return self._separate(self._read(old))
            returned = [] if name == WHILE_LOOP and old is parts[0] else written
            inner = _Rewriter(self._aliases)
            inner._out.origin = node
            body = inner._rewrite_subgraph(attribute(old).graph, len(args[-1]), capture, returned)
            return self._out.attribute(body)

        *own, last = fx.map_arg(args[:-1], operand)
        captured = [*map(self._memory.read, roots), *capture.operands()]
        captured = [self._separate(value) for value in captured]
        if name not in BRANCHES and written:
            last, captured = (*last, *captured[: len(written)]), captured[len(written) :]
        kinds = (*example(node), *(root.example for root in written))
        new = self._out.call_like(kinds, node.target, *own, last, tuple(captured))
        for number, root in enumerate(written, len(example(node))):
            self._memory.assign(root, self._out.call(operator.getitem, new, number))
        self._define(node, new)

    def _separate(self, value: Any) -> Any:
        """PyTorch wants what enters or leaves a subgraph to be dense and to share no memory."""
        is_tensor = isinstance(value, fx.Node) and isinstance(example(value), torch.Tensor)
        return self._memory.dense_copy(value) if is_tensor else value

    def _rewrite_subgraph(
        self, graph: fx.Graph, captured_count: int, capture: _Capture, returned: Sequence[View]
    ) -> fx.GraphModule:
        old = placeholders(graph)
        own, captured = old[: len(old) - captured_count], old[len(old) - captured_count :]
        for node in own:
            self._define(node, self._out.copy(node, self._read))
        for root in capture.roots:
            self._memory.assign(root, self._out.placeholder(root.example))
        inside = {node: self._out.placeholder(example(node)) for node in capture.operands()}
        for view, step in capture.steps.items():
            self._memory.steps[view] = _with_operands(step, inside.__getitem__)
        for number, value in capture.numbers.items():
            self._others[captured[number]] = fx.map_arg(value, inside.__getitem__)
        values = [*self._rewrite_nodes(graph), *map(self._memory.read, returned)]
        return self._out.finish([self._separate(value) for value in values])


@dataclasses.dataclass(frozen=True)
class _Capture:
    """What a branch or loop needs from the graph around it."""

    roots: list[View]
    # The steps from the roots to the captured views.
    steps: dict[View, Step]
    # What is captured and is not a tensor, by its position.
    numbers: dict[int, Any]

    def operands(self) -> list[fx.Node]:
        """Returns the nodes that the steps and the numbers consist of."""
        found: dict[fx.Node, None] = {}
        arguments = [(step.args, step.kwargs) for step in self.steps.values()]
        fx.map_arg((arguments, list(self.numbers.values())), found.setdefault)
        return list(found)


def _refuse_written_constants(program: ExportedProgram, aliases: Aliases) -> None:
    constants = program.graph_signature.inputs_to_lifted_tensor_constants
    for root, writer in aliases.written[program.graph].items():
        if root in aliases.inputs and aliases.inputs[root].name in constants:
            with refusing_at(writer):
                raise Unsupported(
                    "writes a tensor from outside the function; make it inside, pass it as an"
                    " argument, or register it with register_buffer"
                )


def isolate_graph_writes(graph: fx.Graph, aliases: Aliases) -> fx.GraphModule:
    return _Rewriter(aliases).rewrite_program(graph)


def isolate_writes(program: ExportedProgram, aliases: Aliases) -> ExportedProgram:
    if (merged := merge_duplicates(program)) is not program:
        program, aliases = merged, Aliases(merged.graph)
    _refuse_written_constants(program, aliases)
    return with_graph(program, isolate_graph_writes(program.graph, aliases))
