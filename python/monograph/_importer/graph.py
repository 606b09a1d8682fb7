"""Walks an FX graph of functional ATen ops, and calls the lowering of each."""

import contextlib
import dataclasses
import importlib.util
import operator
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from .._ir.dtypes import DType
from .._ir.sizes import Size
from .._ir.stages import Tensor, TensorType, full
from .._ir.text import Location, Unsupported, located, writer
from . import ops as ops
from .float8 import find_arithmetic
from .op_calls import OpCall
from .ops.pools import AnnotatedPools
from .outside import lower_outside
from .registry import USER_LOWERINGS, find_lowering, named_arguments, op_name
from .symbols import Symbols, expression
from .types import ResultType

_LEFT_OUT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
_NUMBER_TYPES = {
    torch.SymInt: DType.I64,
    torch.SymFloat: DType.F64,
    torch.SymBool: DType.BOOL,
}
_LIBRARY_FOLDERS = tuple(
    f"{Path(spec.origin).parent}/"
    for spec in map(importlib.util.find_spec, ("monograph", "torch", "sympy", "triton"))
    if spec and spec.origin
)
_STANDARD_LIBRARY = f"{Path(dataclasses.__file__).parent}/"
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')


def is_user_file(file: str) -> bool:
    """Says whether a file is neither Python's, PyTorch's, SymPy's, Triton's nor ours."""
    is_standard = file.startswith(_STANDARD_LIBRARY) and "-packages/" not in file
    return not is_standard and not file.startswith((*_LIBRARY_FOLDERS, "<eval_with_key>"))


def user_location(frames: Iterable[tuple[str, int]]) -> Location | None:
    """Returns the innermost frame in the user's code."""
    outside = [frame for frame in frames if is_user_file(frame[0])]
    return Location(*outside[-1]) if outside else None


def node_location(node: fx.Node) -> Location | None:
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    return user_location((file, int(line)) for file, line in frames)


def _find_layout_checks(graph: fx.Graph) -> set[fx.Node]:
    """Returns the nodes that only assert something of eager's strides or offsets."""
    only_checked: set[fx.Node] = set()
    for node in reversed(graph.nodes):
        is_number = type(node.meta.get("val")) in _NUMBER_TYPES and only_checked >= set(node.users)
        if is_number or op_name(node.target) == "aten::_assert_scalar":
            only_checked.add(node)
    found: set[fx.Node] = set()
    for node in graph.nodes:
        asks = op_name(node.target) in ("aten::sym_storage_offset", "aten::sym_stride.int")
        if node in only_checked and (asks or not found.isdisjoint(node.all_input_nodes)):
            found.add(node)
    return found


class GraphImporter:
    """Lowers graphs. It carries on past an op that it cannot lower, to list them all."""

    def __init__(self) -> None:
        self.problems: dict[str, None] = {}
        # The nodes that have problems, and the branches and loops around them.
        self.refused: list[fx.Node] = []
        self.symbols = Symbols()
        # The ops whose users' lowerings are being written.
        self._expanding: set[str] = set()

    def report(self, subject: str, problem: object) -> None:
        self.problems[f"{writer().location}: {subject} {problem}"] = None

    def call(self, module: fx.GraphModule, arguments: Sequence[Any]) -> list[Any]:
        """Writes a graph's ops, applied to the arguments, and returns its flattened results."""
        placeholders = module.graph.find_nodes(op="placeholder")
        values: dict[fx.Node, Any] = dict(zip(placeholders, arguments, strict=True))
        with AnnotatedPools(module.graph) as pools, self.symbols.scope():
            for node, argument in values.items():
                self.symbols.bind(node.meta.get("val"), argument, again=True)
            skipped = _find_layout_checks(module.graph)
            for node in module.graph.nodes:
                with located(node_location(node)):
                    if node.op == "get_attr":
                        values[node] = self._attribute(operator.attrgetter(node.target)(module))
                    elif node.op == "call_function" and node not in skipped:
                        pools.move_to(node)
                        values[node] = self._lower(node, values)
        results = fx.map_arg(module.graph.output_node().args[0], values.__getitem__)
        return pytree.tree_leaves(results)

    def _attribute(self, attribute: Any) -> Any:
        if isinstance(attribute, fx.GraphModule):
            return lambda *arguments: self.call(attribute, arguments)
        return ops.creation.literal_tensor(attribute)

    def _result_type(self, example: Any, node: fx.Node) -> Any:
        if isinstance(example, torch.Tensor):
            # The fused attention kernels also return their random state, in a type that we lack.
            if example.dtype == torch.uint64 and "attention" in op_name(node.target):
                return None
            kind = self.symbols.type_of(example)
            return ResultType(kind.shape, kind.dtype, node)
        if type(example) in _NUMBER_TYPES:
            return TensorType((), _NUMBER_TYPES[type(example)])
        return example

    def _conform(self, result: Any, example: Any) -> Any:
        if isinstance(example, list | tuple) and result is not None:
            return [self._conform(*pair) for pair in zip(result, example, strict=True)]
        if isinstance(result, Size):
            result = full((), result, DType.I64)
        if not isinstance(result, Tensor):
            return result
        is_number = not isinstance(example, torch.Tensor)
        if is_number:
            self.symbols.bind(example, result)
        else:
            result = self.symbols.conform(result, example)
        if result.is_number == is_number:
            return result
        return dataclasses.replace(result, is_number=is_number)

    def _as_extent(self, node: fx.Node, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        with contextlib.suppress(Unsupported):
            return self.symbols.translate(expression(node.meta["val"]))
        return value.as_size()

    def _bind(self, node: fx.Node, values: dict[fx.Node, Any]) -> list[Any]:
        """Returns the arguments that a lowering takes. An integer that varies is a `Size`."""
        target: Any = node.target
        if not isinstance(target, torch._ops.OpOverload):
            if given := [name for name, value in node.kwargs.items() if value]:
                raise Unsupported(f"does not support {', '.join(given)}")
            return list(fx.map_arg(node.args, values.__getitem__))
        named = named_arguments(target, node.args, node.kwargs)
        if named.pop("generator", None) is not None:
            raise Unsupported("has its own generator; use monograph.runtime.manual_seed")
        integers = {a.name for a in target._schema.arguments if "int" in str(a.type)}
        return [
            fx.map_arg(
                argument,
                (lambda n: self._as_extent(n, values[n]))
                if name in integers
                else values.__getitem__,
            )
            for name, argument in named.items()
            if name not in _LEFT_OUT
        ]

    def _stand_in(self, example: Any) -> Any:
        if isinstance(example, list | tuple):
            return [self._stand_in(item) for item in example]
        with contextlib.suppress(Unsupported):
            if isinstance(example, torch.Tensor):
                return self.symbols.type_of(example).named("%0")
        return FAILED

    def _expand(self, call: OpCall, values: dict[fx.Node, Any]) -> Any:
        """Writes the ops of a user's lowering."""
        if call.name in self._expanding:
            raise Unsupported("has a lowering that calls the op itself")
        self._expanding.add(call.name)
        try:
            graph = USER_LOWERINGS[call.name](call)
            return call.pack(self.call(graph, [values[operand] for operand in call.operands]))
        finally:
            self._expanding.remove(call.name)

    def _write(self, node: fx.Node, values: dict[fx.Node, Any]) -> Any:
        if lowering := find_lowering(node):
            if small := find_arithmetic(node):
                raise Unsupported(f"computes in {small}; convert to a wider float first")
            out = pytree.tree_map(lambda leaf: self._result_type(leaf, node), node.meta.get("val"))
            return lowering(out, *self._bind(node, values))
        if (call := OpCall.of(node)) is None:
            raise Unsupported("is not supported; write it with the ops in docs/ops.md")
        if call.name in USER_LOWERINGS:
            return self._expand(call, values)
        return lower_outside(call, values, self.symbols)

    def _lower(self, node: fx.Node, values: dict[fx.Node, Any]) -> Any:
        operands: Any = fx.map_arg((node.args, node.kwargs), values.__getitem__)
        example, refused_before = node.meta.get("val"), len(self.refused)
        if self.problems and FAILED in pytree.tree_leaves(operands):
            return self._stand_in(example)
        if node.target is operator.getitem:
            items, position = operands[0]
            return items[position]
        try:
            result = self._conform(self._write(node, values), example)
        except Unsupported as problem:
            self.report(_subject(node), problem)
            self.refused.append(node)
            return self._stand_in(example)
        self.refused += [node] * (len(self.refused) > refused_before)
        return result


def is_outside(node: fx.Node) -> bool:
    """Says whether a node's op is left to PyTorch's own kernels."""
    call = OpCall.of(node)
    if call is None or call.name in USER_LOWERINGS:
        return False
    return call.op is ops.outside.ON_PAIRS or find_lowering(node) is None


def _subject(node: fx.Node) -> str:
    """Names a node's op as the user would."""
    call = OpCall.of(node)
    name = call.name if call else op_name(node.target)
    if call and call.op in (ops.outside.ON_PAIRS, ops.kernels.LAUNCH):
        return str(call.arguments["name"])
    origin = op_name(node.meta["original_aten"]) if node.meta.get("original_aten") else name
    return name if origin in (name, op_name(node.target)) else f"{origin} (by way of {name})"


class _Failed:
    """The value of a node that has been reported and has no type to go on with."""

    def __getattr__(self, _: str) -> Any:
        raise Unsupported("uses a value that cannot be compiled")


FAILED = _Failed()
