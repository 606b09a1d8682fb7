"""The table of lowerings.

A lowering takes the type of the op's result (a tuple or list of types if it has several) and then
the op's arguments, in the order of its schema and with defaults filled in. Arguments that the
result's type already tells, or that say where and how it is stored, are left out.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

Lowering = Callable[..., Any]
_Function = TypeVar("_Function", bound=Lowering)

# Keyed by name, because not every version of PyTorch has every op.
LOWERINGS: dict[str, Lowering] = {}


def lowers(names: str) -> Callable[[_Function], _Function]:
    """Registers a lowering for ops such as `add.Tensor`, `relu` or `prims::iota`."""

    def register(lowering: _Function) -> _Function:
        for name in names.split():
            qualified = name if "::" in name else f"aten::{name}"
            assert qualified not in LOWERINGS, f"{qualified} has two lowerings"
            LOWERINGS[qualified] = lowering
        return lowering

    return register


def op_name(target: Any) -> str:
    """Returns the key in `LOWERINGS` for what an FX node calls."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target.name())
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order::{target.name()}"
    return f"python::{getattr(target, '__name__', target)}"
