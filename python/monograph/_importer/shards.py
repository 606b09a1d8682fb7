"""Traces a module whose weights are DTensors as what it does on this rank.

Export is shown only the local shards. They become DTensors again inside the call, where the tracer
does not know them, and so records the local ops and the collectives that they turn into.
"""

import contextlib
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import ProxyTorchDispatchMode
from torch.utils import _pytree as pytree

from .._flow.errors import Refusal
from .._flow.patching import replaced
from .._ir.text import Unsupported
from .._quantized.derived import Derived

# A module's table of parameters or buffers, a name in it, and the DTensor there.
_Slot = tuple[dict[str, Any], str, Any]


def _sharded_class() -> Any:
    return getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)


def is_sharded(value: object) -> bool:
    return type(value) is _sharded_class()


def require_local(values: Iterable[object], role: str) -> None:
    if any(map(is_sharded, values)):
        raise Refusal(f"a DTensor cannot be {role}; take its to_local() or full_tensor()")


def _find_slots(modules: Iterable[torch.nn.Module]) -> list[_Slot]:
    tables: Iterable[Any] = (table for m in modules for table in (m._parameters, m._buffers))
    return [(table, n, x) for table in tables for n, x in table.items() if is_sharded(x)]


def _read_shard(tensor: Any) -> tuple[dict[str, torch.Tensor], Hashable]:
    if not is_sharded(tensor):
        raise Unsupported("is not sharded")
    return {"local": tensor._local_tensor}, (tensor.device_mesh, tensor.placements)


def derive_shards(modules: Iterable[torch.nn.Module]) -> list[Derived]:
    """Lets a program follow the DTensors whose shards it reads."""
    tensors = {id(tensor): tensor for _, _, tensor in _find_slots(modules)}
    return [Derived.make(tensor, _read_shard) for tensor in tensors.values()]


@contextlib.contextmanager
def _holding(slots: list[_Slot], make: Callable[[Any, Any], Any]) -> Iterator[None]:
    """Puts `make(present, original)` in each slot."""
    present = [table[name] for table, name, _ in slots]
    made = {id(x): make(now, x) for now, (_, _, x) in zip(present, slots, strict=True)}
    for table, name, original in slots:
        table[name] = made[id(original)]
    try:
        yield
    finally:
        for (table, name, _), tensor in zip(slots, present, strict=True):
            table[name] = tensor


def _unwrapped(_: object, tensor: Any) -> torch.Tensor:
    local: torch.Tensor = tensor._local_tensor
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return torch.nn.Parameter(local, requires_grad=False) if is_parameter else local


def _wrapped(local: torch.Tensor, like: Any) -> Any:
    return type(like)(local, like._spec, requires_grad=False)


def _tracing_below_shards() -> contextlib.AbstractContextManager[None]:
    """Export's tracer sees an op before a subclass does. For a DTensor, one after it takes over."""
    original = ProxyTorchDispatchMode.__torch_dispatch__

    def dispatch(mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not (mode.pre_dispatch and any(map(is_sharded, pytree.tree_leaves((args, kwargs))))):
            return original(mode, op, types, args, kwargs)
        with ProxyTorchDispatchMode(mode.tracer, mode.tracing_mode, _allow_fake_constant=True):
            return op(*args, **(kwargs or {}))

    return replaced(ProxyTorchDispatchMode, "__torch_dispatch__", dispatch)


@contextlib.contextmanager
def with_local_shards(
    root: torch.nn.Module,
) -> Iterator[Callable[[], contextlib.AbstractContextManager[None]]]:
    """Goes around an export, and gives the context that goes around the call that it traces."""
    slots = _find_slots(root.modules())
    with contextlib.ExitStack() as stack:
        if (kind := _sharded_class()) and torch.distributed.is_initialized():
            stack.enter_context(_tracing_below_shards())
            # Its own would make each DTensor known to the tracer.
            stack.enter_context(replaced(kind, "__init__", lambda *_, **__: None))
        stack.enter_context(_holding(slots, _unwrapped))
        yield lambda: _holding(slots, _wrapped)
