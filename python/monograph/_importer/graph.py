"""Walks an FX graph of functional ATen ops, and calls the lowering of each."""

import dataclasses
import operator
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from .._ir.dtypes import DType
from .._ir.stages import Tensor, TensorType
from .._ir.text import Location, Unsupported, located, writer
from . import ops as ops
from .float8 import find_arithmetic
from .ops.pools import AnnotatedPools
from .registry import find_lowering, named_arguments, op_name
from .types import ResultType, static_type

_LEFT_OUT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
_NUMBER_TYPES = {
    torch.SymInt: DType.I64,
    torch.SymFloat: DType.F64,
    torch.SymBool: DType.BOOL,
}
_LIBRARY_FOLDERS = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[1]}/")
_STANDARD_LIBRARY = f"{Path(dataclasses.__file__).parent}/"
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')


def is_user_file(file: str) -> bool:
    """Says whether a file is neither Python's, PyTorch's nor ours."""
    is_standard = file.startswith(_STANDARD_LIBRARY) and "-packages/" not in file
    return not is_standard and not file.startswith((*_LIBRARY_FOLDERS, "<eval_with_key>"))


def user_location(frames: Iterable[tuple[str, int]]) -> Location | None:
    """Returns the innermost frame in the user's code."""
    outside = [frame for frame in frames if is_user_file(frame[0])]
    return Location(*outside[-1]) if outside else None


def node_location(node: fx.Node) -> Location | None:
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    return user_location((file, int(line)) for file, line in frames)


def _result_type(example: Any, node: fx.Node) -> Any:
    if isinstance(example, torch.Tensor):
        # The fused attention kernels also return their random state, in a type that we lack.
        if example.dtype == torch.uint64 and "attention" in op_name(node.target):
            return None
        kind = static_type(example)
        return ResultType(kind.shape, kind.dtype, node)
    if type(example) in _NUMBER_TYPES:
        return TensorType((), _NUMBER_TYPES[type(example)])
    return example


def _conform(result: Any, example: Any) -> Any:
    """Holds a lowering's result to the type that PyTorch gives it."""
    if isinstance(example, list | tuple) and result is not None:
        return [_conform(*pair) for pair in zip(result, example, strict=True)]
    if not isinstance(result, Tensor):
        return result
    if isinstance(example, torch.Tensor) and result.type != static_type(example).type:
        raise Unsupported(f"was lowered to {result.type}, not {static_type(example).type}")
    is_number = not isinstance(example, torch.Tensor)
    if result.is_number == is_number:
        return result
    return dataclasses.replace(result, is_number=is_number)


def _bind(target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """Returns the arguments that a lowering takes."""
    if not isinstance(target, torch._ops.OpOverload):
        if any(kwargs.values()):
            raise Unsupported(f"does not support {', '.join(k for k, v in kwargs.items() if v)}")
        return list(args)
    given = named_arguments(target, args, kwargs)
    if given.pop("generator", None) is not None:
        raise Unsupported("has its own generator; use monograph.runtime.manual_seed")
    return [value for name, value in given.items() if name not in _LEFT_OUT]


class GraphImporter:
    """Lowers graphs. It carries on past an op that it cannot lower, to list them all."""

    def __init__(self) -> None:
        self.problems: dict[str, None] = {}

    def report(self, subject: str, problem: object) -> None:
        self.problems[f"{writer().location}: {subject} {problem}"] = None

    def call(self, module: fx.GraphModule, arguments: Sequence[Any]) -> list[Any]:
        """Writes a graph's ops, applied to the arguments, and returns its flattened results."""
        placeholders = module.graph.find_nodes(op="placeholder")
        values: dict[fx.Node, Any] = dict(zip(placeholders, arguments, strict=True))
        with AnnotatedPools(module.graph) as pools:
            for node in module.graph.nodes:
                with located(node_location(node)):
                    if node.op == "get_attr":
                        values[node] = self._attribute(operator.attrgetter(node.target)(module))
                    elif node.op == "call_function":
                        pools.move_to(node)
                        values[node] = self._lower(node, values)
        results = fx.map_arg(module.graph.output_node().args[0], values.__getitem__)
        return pytree.tree_leaves(results)

    def _attribute(self, attribute: Any) -> Any:
        if isinstance(attribute, fx.GraphModule):
            return lambda *arguments: self.call(attribute, arguments)
        return ops.creation.literal_tensor(attribute)

    def _lower(self, node: fx.Node, values: dict[fx.Node, Any]) -> Any:
        operands: Any = fx.map_arg((node.args, node.kwargs), values.__getitem__)
        args, kwargs = operands
        example = node.meta.get("val")
        name, lowering = op_name(node.target), find_lowering(node)
        is_known = lowering is not None or node.target is operator.getitem
        if is_known and self.problems and FAILED in pytree.tree_leaves(operands):
            return _stand_in(example)
        if node.target is operator.getitem:
            return args[0][args[1]]
        try:
            if lowering is None:
                raise Unsupported("is not supported; write it with the ops in docs/ops.md")
            if small := find_arithmetic(node):
                raise Unsupported(f"computes in {small}; convert to a wider float first")
            out = pytree.tree_map(lambda leaf: _result_type(leaf, node), example)
            return _conform(lowering(out, *_bind(node.target, args, kwargs)), example)
        except Unsupported as problem:
            origin = op_name(node.meta.get("original_aten") or node.target)
            self.report(name if origin == name else f"{origin} (by way of {name})", problem)
            return _stand_in(example)


class _Failed:
    """The value of a node that has been reported and has no type to go on with."""

    def __getattr__(self, _: str) -> Any:
        raise Unsupported("uses a value that cannot be compiled")


FAILED = _Failed()


def _stand_in(example: Any) -> Any:
    if isinstance(example, list | tuple):
        return [_stand_in(item) for item in example]
    try:
        return static_type(example).named("%0") if isinstance(example, torch.Tensor) else FAILED
    except Unsupported:
        return FAILED
