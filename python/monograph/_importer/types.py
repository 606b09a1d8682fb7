"""Translates between PyTorch's types and the stage builder's."""

import dataclasses

import torch
from torch import fx

from .._ir.dtypes import DType
from .._ir.stages import TensorType
from .._ir.text import Unsupported

TORCH_TYPES: dict[DType, torch.dtype] = {dtype: getattr(torch, dtype.value) for dtype in DType}
_OUR_TYPES = {theirs: ours for ours, theirs in TORCH_TYPES.items()}


@dataclasses.dataclass(frozen=True)
class ResultType(TensorType):
    """The type of a node's result, with the node, for a lowering that needs its strides or uses."""

    node: fx.Node


def element_type(dtype: torch.dtype) -> DType:
    if dtype not in _OUR_TYPES:
        raise Unsupported(f"has type {dtype}; use one of {', '.join(map(str, DType))}")
    return _OUR_TYPES[dtype]


def require_dense(example: torch.Tensor) -> None:
    if example.layout != torch.strided:
        raise Unsupported(f"has layout {example.layout}; use a dense tensor")


def static_shape(example: torch.Tensor) -> tuple[int, ...]:
    require_dense(example)
    if any(isinstance(n, torch.SymInt) and not n.node.expr.is_number for n in example.shape):
        raise Unsupported("has a shape that varies, in a program that writes in place")
    return tuple(int(n) for n in example.shape)


def static_type(example: torch.Tensor) -> TensorType:
    """Returns the type of a weight."""
    return TensorType(static_shape(example), element_type(example.dtype))
