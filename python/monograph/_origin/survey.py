"""Records the Python values that a trace may have read, to compare them with later ones."""

import dataclasses
import types
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .._importer.tracing import tracing_lock
from .._quantized.derived import Derived
from .sentinel import Sentinel
from .walk import CONTAINERS, Alias, Reads, Walk, is_opaque

# Every call compares the elements of arrays up to this size.
_MAX_ARRAY_BYTES = 1 << 16
_ABSENT = object()


@dataclasses.dataclass(frozen=True)
class Difference:
    path: str
    old: Any
    new: Any

    def __str__(self) -> str:
        if self.old is _ABSENT or self.new is _ABSENT:
            return f"{self.path} has been {'added' if self.old is _ABSENT else 'removed'}"
        if all(isinstance(v, bool | int | float | str | None) for v in (self.old, self.new)):
            return f"{self.path} has changed from {self.old!r} to {self.new!r}"
        return f"{self.path} has changed"


@dataclasses.dataclass(frozen=True, eq=False)
class _Variable:
    """A variable's tensor or module, which no other can stand in for.

    A loop often rebinds a variable that a function has enclosed, with no thought of that function.
    """

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Variable) and other.value is self.value


def _is_small_array(value: Any) -> bool:
    return issubclass(type(value), np.ndarray) and value.nbytes <= _MAX_ARRAY_BYTES


def _outline(value: Any) -> Any:
    """Returns what there is to compare in a value, besides its members."""
    kind = type(value)
    if _is_small_array(value):
        return value.dtype, value.shape, value.tobytes()
    if is_opaque(value) or kind in (Alias, types.ModuleType):
        return value
    if kind is types.FunctionType:
        return value.__code__
    if issubclass(kind, CONTAINERS):
        return kind, tuple(value) if isinstance(value, dict) else len(value)
    return value if issubclass(kind, type) else kind


def _is_same(old: Any, new: Any) -> bool:
    if old is new:
        return True
    is_comparable = type(old) is type(new) and not isinstance(old, torch.Tensor | np.ndarray)
    return is_comparable and bool(old == new)


class Survey:
    """The values that `reads` reaches from `root`, by path. It keeps them all alive."""

    def __init__(
        self,
        root: Any,
        reads: Reads,
        earlier: "Survey | None" = None,
        derived: Sequence[Derived] = (),
    ) -> None:
        """`derived` is what the trace read in place of some of the tensors."""
        self._root, self._reads, self.derived = root, reads, derived
        # A trace on another thread puts fake tensors in the module while it lasts.
        with tracing_lock:
            walk = Walk(root, reads, old_variables=earlier._variables if earlier else None)
            found = dict(walk)
            self.sentinel = Sentinel(walk.places, filter(_is_small_array, found.values()))
            self._outlines = {path: _outline(value) for path, value in found.items()}
        self._variables: dict[str, Any] = walk.variables
        self.tensors = {p: v for p, v in found.items() if issubclass(type(v), torch.Tensor)}
        modules = (value for value in walk.places.instances if isinstance(value, torch.nn.Module))
        self._registered = {
            id(tensor)
            for m in modules
            for tensor in (*m._parameters.values(), *m._buffers.values())
        }
        for path, value in walk.variables.items():
            if isinstance(value, torch.Tensor | torch.nn.Module):
                self._outlines[path] = _Variable(value)

    def holds(self, tensor: torch.Tensor) -> bool:
        return any(tensor is held for held in self.tensors.values())

    def may_be_frozen(self, tensor: torch.Tensor, is_weight: bool) -> bool:
        """Says whether the trace may hold a tensor's elements as Python numbers.

        Export lets `item` and its like read those of any tensor that no module has registered.
        """
        if tensor in self._reads.consulted:
            return True
        may_be_both = self._reads.converts_tensors and tensor.numel() == 1
        return id(tensor) not in self._registered and (may_be_both or not is_weight)

    def repeat(self) -> tuple["Survey", list[Difference]]:
        """Returns a survey of the present values, and how it differs from this one."""
        later = Survey(self._root, self._reads, self, self.derived)
        compared = (
            Difference(path, self._outlines.get(path, _ABSENT), later._outlines.get(path, _ABSENT))
            for path in self._outlines | later._outlines
        )
        return later, [pair for pair in compared if not _is_same(pair.old, pair.new)]
