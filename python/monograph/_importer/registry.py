"""The table of lowerings.

A lowering takes the type of the op's result (a tuple or list of types if it has several) and then
the op's arguments, in the order of its schema and with defaults filled in. Arguments that the
result's type already tells, or that say where and how it is stored, are left out.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch

Lowering = Callable[..., Any]
_Function = TypeVar("_Function", bound=Lowering)

_CORE = ("aten", "prim", "prims", "profiler")

# Keyed by name, because not every version of PyTorch has every op.
LOWERINGS: dict[str, Lowering] = {}
# Those of `monograph.lowering`. Each takes an `OpCall`, and returns a graph that does the same.
USER_LOWERINGS: dict[str, Callable[[Any], torch.fx.GraphModule]] = {}

# Lowerings that only save time, each with the values of the arguments that it is limited to.
_SHORTCUTS: dict[str, tuple[Lowering, dict[str, Any]]] = {}


def _register(table: dict[str, Any], names: str, entry: Any) -> None:
    for name in names.split():
        qualified = name if "::" in name else f"aten::{name}"
        assert qualified not in table, f"{qualified} has two lowerings"
        table[qualified] = entry


def lowers(names: str) -> Callable[[_Function], _Function]:
    """Registers a lowering for ops such as `add.Tensor`, `relu` or `python::add`."""

    def register(lowering: _Function) -> _Function:
        _register(LOWERINGS, names, lowering)
        return lowering

    return register


def shortcut(names: str, **limits: Any) -> Callable[[_Function], _Function]:
    """Registers a lowering for ops that PyTorch decomposes if the graph has to be rewritten."""

    def register(lowering: _Function) -> _Function:
        _register(_SHORTCUTS, names, (lowering, limits))
        return lowering

    return register


def named_arguments(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Returns all of an ATen op's arguments, in the order of its schema."""
    return {
        formal.name: args[n] if n < len(args) else kwargs.get(formal.name, formal.default_value)
        for n, formal in enumerate(op._schema.arguments)
    }


def find_lowering(node: torch.fx.Node) -> Lowering | None:
    name = op_name(node.target)
    if name not in _SHORTCUTS or name in USER_LOWERINGS:
        return LOWERINGS.get(name)
    lowering, limits = _SHORTCUTS[name]
    given = named_arguments(node.target, node.args, node.kwargs)
    return lowering if all(given[key] == value for key, value in limits.items()) else None


def is_custom(op: Any) -> bool:
    """Says whether a target is an op from outside PyTorch's core, which may have any effect."""
    return isinstance(op, torch._ops.OpOverload) and op.namespace not in _CORE


def op_name(target: Any) -> str:
    """Returns the key in `LOWERINGS` for what an FX node calls."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target.name())
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order::{target.name()}"
    return f"python::{getattr(target, '__name__', target)}"
