"""The types of the tensors that enter and leave branches and loops."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .._importer.shards import require_local


@dataclasses.dataclass(frozen=True)
class Varying:
    """A size that depends on the path taken. `bound` is None if none is known."""

    bound: int | None


Size = int | torch.SymInt | Varying


def _expression(size: Size) -> Any:
    """Returns what sizes can be compared by, without a record in the trace."""
    return size.node.expr if isinstance(size, torch.SymInt) else size


def upper_bound(size: int | torch.SymInt) -> int | None:
    if isinstance(size, int):
        return size
    bound = size.node.shape_env.bound_sympy(size.node.expr).upper
    return int(bound) if bound.is_Integer and bound < 2**62 else None


def _common_size(sizes: Sequence[Any], is_complete: bool) -> Size:
    first = sizes[0]
    is_shared = all(_expression(size) == _expression(first) for size in sizes)
    # A symbol that only one path has may have been made on it.
    if is_shared and (is_complete or not free_unbacked_symbols(first)):
        return first  # type: ignore[no-any-return]
    bounds = [bound for size in sizes if (bound := upper_bound(size)) is not None]
    return Varying(max(bounds) if len(bounds) == len(sizes) else None)


def _memory_order(tensor: torch.Tensor) -> tuple[int, ...]:
    strides = tensor.stride()
    is_static = all(isinstance(n, int) for n in (*strides, *tensor.shape))
    if not is_static or 0 in strides or tensor.is_contiguous():
        return tuple(range(tensor.ndim))
    return tuple(sorted(range(tensor.ndim), key=lambda dim: -strides[dim]))


@dataclasses.dataclass(frozen=True, eq=False)
class Kind:
    dtype: torch.dtype
    device: torch.device
    sizes: tuple[Size, ...] = ()
    # The dimensions, from the outermost in memory.
    order: tuple[int, ...] = ()

    @staticmethod
    def common_to(tensors: Sequence[torch.Tensor], is_complete: bool = True) -> "Kind":
        """The tensors have one type and rank. `is_complete` if there is one from every path."""
        require_local(tensors, "carried by a loop or chosen by a branch")
        first = tensors[0]
        shapes = zip(*(tensor.shape for tensor in tensors), strict=True)
        with disable_proxy_modes_tracing():
            orders = set(map(_memory_order, tensors))
        order = orders.pop() if len(orders) == 1 else tuple(range(first.ndim))
        device = next((t.device for t in tensors if t.device.type != "cpu"), first.device)
        return Kind(first.dtype, device, tuple(_common_size(s, is_complete) for s in shapes), order)

    @property
    def signature(self) -> tuple[Any, ...]:
        return self.dtype, self.device, tuple(map(_expression, self.sizes)), self.order

    @property
    def varies(self) -> bool:
        return any(isinstance(size, Varying) for size in self.sizes)

    def starting_from(self, start: torch.Tensor) -> "Kind":
        """Returns the kind with the symbols that a later trace has for its fixed sizes."""
        pairs = zip(self.sizes, start.shape, strict=True)
        sizes = tuple(old if isinstance(old, Varying) else new for old, new in pairs)
        return dataclasses.replace(self, sizes=sizes)

    def example(self, fake_mode: Any) -> torch.Tensor:
        """Returns a fake tensor that is not in the trace, with new symbols for what varies."""

        def resolve(size: Size) -> Any:
            if not isinstance(size, Varying):
                return size
            symbol = fake_mode.shape_env.create_unbacked_symint()
            fake_mode.shape_env._constrain_range_for_size(symbol.node.expr, 0, size.bound)
            return symbol

        with disable_proxy_modes_tracing(), fake_mode:
            shape = list(map(resolve, self.sizes))
            strides: list[Any] = [1] * len(shape)
            for outer, inner in zip(self.order[-2::-1], self.order[::-1], strict=False):
                strides[outer] = strides[inner] * torch.sym_max(shape[inner], 1)
            return torch.empty_strided(shape, strides, dtype=self.dtype, device=self.device)

    def filler(self) -> torch.Tensor:
        """Traces a value for a path on which none is needed."""
        shape = [(n.bound or 0) if isinstance(n, Varying) else n for n in self.sizes]
        return torch.zeros(shape, dtype=self.dtype, device=self.device)
