"""Teaches the compiler an op. It then fuses like any other, and needs nothing at run time.

A lowering serves what is compiled after it is given, and takes the place of an earlier one.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch._library.custom_ops import CustomOpDef
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

from ._importer.functionalize import decompositions
from ._importer.registry import LOWERINGS, USER_LOWERINGS, op_name
from ._importer.traced_lowerings import trace_lowering
from ._outside.calls import find_op

__all__ = ["as_ops", "by_element"]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _overload_of(op: Any) -> Any:
    if isinstance(op, str):
        return find_op(op)
    if isinstance(op, CustomOpDef):
        return op._opoverload
    if isinstance(op, torch._ops.OpOverloadPacket) and "default" in op.overloads():
        return op.default
    if not isinstance(op, torch._ops.OpOverload):
        raise TypeError(f"expected a custom op, its name, or an overload in torch.ops; got {op!r}")
    return op


def as_ops(op: Any) -> Callable[[_Function], _Function]:
    """Decorates a function that does what `op` does, with other PyTorch ops.

    The function takes all of the op's arguments, writes those that the op writes, and returns what
    it returns. `op` is a custom op, an overload in `torch.ops`, or a name such as "aten::digamma".
    """
    name = op_name(_overload_of(op))
    if name in LOWERINGS:
        raise ValueError(f"{name} has a lowering of Monograph's own")

    def register(rule: _Function) -> _Function:
        USER_LOWERINGS[name] = functools.partial(trace_lowering, rule)
        decompositions.cache_clear()
        return rule

    return register


def by_element(op: Any) -> Callable[[_Function], _Function]:
    """Decorates a function that gives one element of the result of `op`.

    The function takes the element's position, as a tuple of integer tensors of rank 0, and then
    the op's arguments. It returns a tensor of rank 0, which is converted to the result's type.
    """
    overload = _overload_of(op)
    schema = overload._schema
    if schema.is_mutable or [str(result.type) for result in schema.returns] != ["Tensor"]:
        raise ValueError(f"{op_name(overload)} does not just return one tensor; use as_ops")

    def register(element: _Function) -> _Function:
        @as_ops(overload)
        @functools.wraps(element)
        def tabulate(*args: Any, **kwargs: Any) -> torch.Tensor:
            with disable_proxy_modes_tracing():
                like = overload(*args, **kwargs)
            if any(isinstance(size, int) and not size for size in like.shape):
                return torch.empty(like.shape, dtype=like.dtype, device=like.device)

            def fill(*position: torch.Tensor) -> Any:
                if len(position) == like.ndim:
                    return element(position, *args, **kwargs)
                indices = torch.arange(like.shape[len(position)], device=like.device)
                return torch.vmap(functools.partial(fill, *position))(indices)

            # By itself, indexing would want the value of a position.
            with TransformGetItemToIndex() if like.ndim else contextlib.nullcontext():
                result: torch.Tensor = fill()
            return result.to(like.dtype)

        return element

    return register
