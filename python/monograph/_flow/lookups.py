"""Indexes a list by a number that depends on data, with a tree of branches."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from . import numbers, raising
from .branches import branch
from .known import UNKNOWN, plain
from .session import Session, current

_KINDS = (list, tuple, torch.nn.ModuleList, torch.nn.Sequential, torch.nn.ParameterList)
_MAX_ITEMS = 256


def _choose(session: Session, position: torch.Tensor, items: Sequence[Any]) -> Any:
    if len(items) == 1:
        return items[0]
    half = len(items) // 2
    first = functools.partial(_choose, session, position, items[:half])
    second = functools.partial(_choose, session, position - half, items[half:])
    return branch(session, position < half, (first, second), roots=items)


def _is_index(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return numbers.proven(value.numel() == 1) and numbers.is_integer_scalar(value.reshape(()))
    return isinstance(value, torch.SymInt) and bool(free_unbacked_symbols(value))


def _awaits_unrolling(session: Session, index: Any) -> bool:
    """A loop over `layers[i]` is faster unrolled than with a branch on each trip."""
    is_trip = isinstance(index, torch.SymInt) and session.indices & index.node.expr.free_symbols
    return session.is_trial or (session.may_unroll and bool(is_trip))


@dataclasses.dataclass(frozen=True)
class _Lookup:
    items: Any

    def __getitem__(self, index: Any) -> Any:
        session = current()
        if session is None or not _is_index(index):
            return self.items[index]
        if (known := session.known.values(index)) is not UNKNOWN:
            return self.items[plain(known[0], int)]
        count = len(self.items)
        if _awaits_unrolling(session, index) or not 0 < count <= _MAX_ITEMS:
            raise session.refuse_undecided()
        position = index.reshape(()).long() if torch.is_tensor(index) else numbers.as_tensor(index)
        is_inside = (position >= -count) & (position < count)
        raising.check(is_inside, IndexError, "IndexError: index out of range")
        return _choose(session, position % count, list(self.items))


def indexable(container: Any) -> Any:
    """Returns what to index in place of a container."""
    return _Lookup(container) if type(container) in _KINDS else container
