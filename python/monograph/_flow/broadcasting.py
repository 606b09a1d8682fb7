"""Broadcasts a slice such as `x[:1]`, which has one element unless `x` has none.

PyTorch's tracer takes two sizes that it cannot tell apart to be equal, so the program would fault.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .numbers import proven

# These broadcast too, but PyTorch does not tag them as pointwise.
_UNTAGGED = {
    *("and", "or", "xor", "iand", "ior", "ixor", "lshift", "rshift"),
    *("floordiv", "floor_divide", "copy", "isclose"),
}


@functools.cache
def _is_pointwise(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None)
    overloads = packet.overloads() if isinstance(packet, torch._ops.OpOverloadPacket) else []
    return name in _UNTAGGED or any(
        torch.Tag.pointwise in getattr(packet, overload).tags for overload in overloads
    )


def _stretch(x: torch.Tensor, operands: Sequence[torch.Tensor]) -> torch.Tensor:
    for dim in range(-x.ndim, 0):
        size = x.shape[dim]
        if not (free_unbacked_symbols(size) and proven(size <= 1)):
            continue
        sizes = (other.shape[dim] for other in operands if other.ndim >= -dim)
        if (wanted := next((n for n in sizes if not proven(n <= 1)), None)) is not None:
            x = x.index_select(dim, x.new_zeros(wanted, dtype=torch.int64))
    return x


def stretch_slices(function: Callable[..., Any], args: Sequence[Any]) -> Sequence[Any]:
    """Returns the arguments, with such slices repeated to the size of the others."""
    name, operands = function.__name__, [x for x in args if isinstance(x, torch.Tensor)]
    if len(operands) < 2 or not _is_pointwise(name.strip("_")):
        return args
    writes_first = name.startswith("__i") if name.startswith("__") else name.endswith("_")
    return [
        _stretch(x, operands) if isinstance(x, torch.Tensor) and (n or not writes_first) else x
        for n, x in enumerate(args)
    ]
