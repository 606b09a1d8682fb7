"""Replaces each complex tensor of a finished trace by a pair of real ones."""

import functools
import operator
from collections.abc import Mapping
from typing import Any, NoReturn

import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import track_tensor_tree
from torch.utils import _pytree as pytree

from .._importer.aliases import written_arguments
from .._importer.complex_ops import Parts, find_rule
from .._importer.graph import node_location
from .._importer.ops.outside import ON_PAIRS
from .._importer.outside import device_of
from .._importer.registry import USER_LOWERINGS, named_arguments, op_name
from .._importer.rewriting import example, placeholders
from .._ir.text import Unsupported
from .._outside.calls import Call
from .errors import Refusal
from .known import untraced
from .operators import BRANCH, LOOP
from .patching import replaced
from .recording import Recorder


def is_complex(value: Any) -> bool:
    return any(isinstance(x, torch.Tensor) and x.is_complex() for x in pytree.tree_leaves(value))


def _refuse(node: fx.Node, problem: str) -> NoReturn:
    raise Refusal(f"{problem}; use torch.view_as_real", str(node_location(node) or ""))


def _is_several(node: fx.Node) -> bool:
    return isinstance(example(node), list | tuple)


def _run_outside(node: fx.Node, /, *args: Any, **kwargs: Any) -> Any:
    """Leaves an op that has no rule to PyTorch's own kernel."""
    op, outcomes = node.target, pytree.tree_leaves(example(node))
    is_pure = isinstance(op, torch._ops.OpOverload) and not op._schema.is_mutable
    if not is_pure or not all(map(torch.is_tensor, outcomes)) or op_name(op) in USER_LOWERINGS:
        _refuse(node, f"{op_name(op)} is not supported on complex tensors")
    try:
        call = Call.of(op, fx.map_arg(named_arguments(op, node.args, node.kwargs), example))
    except Unsupported as problem:
        raise Refusal(f"{op_name(op)} {problem}", str(node_location(node) or "")) from None
    given = named_arguments(op, args, kwargs)
    inputs = [
        torch.stack(list(leaf), -1) if isinstance(leaf, Parts) else leaf
        for leaf in pytree.tree_leaves(given, is_leaf=lambda x: isinstance(x, Parts))
        if isinstance(leaf, Parts | torch.Tensor)
    ]
    results = iter(ON_PAIRS(inputs, call.name, call.config, device_of(node)))
    return pytree.tree_map(
        lambda x: Parts(*next(results).unbind(-1)) if x.is_complex() else next(results),
        example(node),
    )


class _Splitter:
    def __init__(self, recorder: Recorder, buffers: Mapping[Any, torch.Tensor]) -> None:
        """`buffers` has the real tensor behind each input that is a complex buffer."""
        self._recorder, self._buffers = recorder, buffers
        # What stands for each node that has been replaced.
        self._values: dict[fx.Node, Any] = {}
        self.stand_ins: dict[fx.Node, Any] = {}
        # The tensors from outside that the trace now reads by way of a real view.
        self.viewed: set[torch.Tensor] = set()

    def split(self, graph: fx.Graph, module: torch.nn.Module) -> None:
        nodes = [node for node in graph.nodes if node.op != "output"]
        memories = {
            x.untyped_storage() for x in map(example, nodes) if torch.is_tensor(x) and is_complex(x)
        }
        for node in nodes:
            if (
                written_arguments(node)
                and torch.is_tensor(x := example(node))
                and x.untyped_storage() in memories
            ):
                _refuse(node, "a complex tensor cannot be written in place")
            with replaced(self._recorder.tracer, "graph", graph), graph.inserting_before(node):
                if node.target in (BRANCH, LOOP):
                    self._split_captures(node, module)
                elif node.op == "call_function" and (
                    is_complex(example(node)) or any(map(self._is_pair, node.all_input_nodes))
                ):
                    self._split_call(node, module)
        for node in reversed(nodes):
            if node in self._values and node.op != "placeholder":
                if node.users:
                    _refuse(node, "a complex tensor cannot leave a branch or loop")
                graph.erase_node(node)

    def _is_pair(self, node: fx.Node) -> bool:
        return is_complex(example(node)) or (node in self._values and _is_several(node))

    def _traced(self, node: fx.Node) -> Any:
        """Returns a value that the tracer takes for a node."""
        value, tracer = example(node), self._recorder.tracer
        with untraced():
            value = value.detach() if isinstance(value, torch.Tensor) else value
        meta = dict(node.meta)
        track_tensor_tree(value, tracer.proxy(node), constant=None, tracer=tracer)
        node.meta = meta
        return value

    def _value_of(self, node: fx.Node, user: fx.Node, module: torch.nn.Module) -> Any:
        if node in self._values:
            return self._values[node]
        if not is_complex(example(node)):
            return self._traced(node)
        is_constant = node.op == "get_attr"
        stored = getattr(module, str(node.target)) if is_constant else self._buffers.get(node)
        if stored is None:
            _refuse(user, "a complex tensor cannot be an argument, a parameter or a carry")
        self.viewed.add(stored)
        with untraced():
            pairs = torch.view_as_real(stored.resolve_conj())
        self._values[node] = Parts(*pairs.unbind(-1))
        return self._values[node]

    def _split_call(self, node: fx.Node, module: torch.nn.Module) -> None:
        is_item = node.target is operator.getitem
        rule = operator.getitem if is_item else find_rule(node.target, is_complex(example(node)))
        rule = rule or functools.partial(_run_outside, node)
        mark = node.prev
        bound: Any = fx.map_arg((node.args, node.kwargs), lambda n: self._value_of(n, node, module))
        value = rule(*bound[0], **bound[1])
        if isinstance(value, Parts):
            value = Parts(*(self._converted(part, example(node)) for part in value))
        self._values[node] = value
        while (mark := mark.next) is not node:
            mark.meta["stack_trace"] = node.meta.get("stack_trace")
        if not is_complex(example(node)) and not isinstance(value, list | tuple | None):
            node.replace_all_uses_with(self._recorder.operand(value))
            self.stand_ins[node] = value

    def _converted(self, part: torch.Tensor, model: torch.Tensor) -> torch.Tensor:
        return part if part.dtype == model.dtype.to_real() else part.to(model.dtype.to_real())

    def _split_captures(self, node: fx.Node, module: torch.nn.Module) -> None:
        """A subgraph takes the two parts of what it captures after its other operands."""
        if is_complex(example(node)):
            _refuse(node, "a complex tensor cannot leave a branch or loop")
        args: Any = node.args
        pairs = {
            n: self._value_of(old, node, module)
            for n, old in enumerate(args[-1])
            if is_complex(example(old))
        }
        added = [self._recorder.operand(part) for pair in pairs.values() for part in pair]
        kept = [old for number, old in enumerate(args[-1]) if number not in pairs]
        for holder in args[1:3] if node.target is BRANCH else args[:2]:
            body = getattr(module, holder.target)
            inputs = placeholders(body.graph)
            captured = inputs[len(inputs) - len(args[-1]) :]
            parts: list[fx.Node] = []
            for operand in added:
                with body.graph.inserting_after((parts or inputs)[-1]):
                    parts.append(body.graph.placeholder(f"part_{len(parts)}"))
                parts[-1].meta["val"] = example(operand)
            traced = map(self._traced, parts)
            self._values.update({captured[n]: Parts(next(traced), next(traced)) for n in pairs})
            self.split(body.graph, body)
            for number in pairs:
                body.graph.erase_node(captured[number])
            body.recompile()
        node.args = (*args[:-1], (*kept, *added))


def split_complex(
    recorder: Recorder, result: Any, buffers: Mapping[Any, torch.Tensor]
) -> set[torch.Tensor]:
    """Returns the tensors from outside that the program will not notice being replaced."""
    nodes = recorder.with_nested(list(recorder.graph.nodes))
    if not any(node.op == "call_function" and is_complex(example(node)) for node in nodes):
        return set()
    tensors = [x for x in pytree.tree_leaves(result) if isinstance(x, torch.Tensor)]
    returned = [(x, node) for x in tensors if (node := recorder.node_of(x))]
    for tensor, node in returned:
        if tensor.is_complex():
            _refuse(node, "a complex tensor cannot be a result")
    splitter = _Splitter(recorder, buffers)
    splitter.split(recorder.graph, recorder.tracer.root)
    tracked = recorder.tracer.tensor_tracker
    tracked.update(
        {x: tracked[splitter.stand_ins[n]] for x, n in returned if n in splitter.stand_ins}
    )
    return splitter.viewed
