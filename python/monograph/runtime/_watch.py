"""Finds out that a tensor whose address a graph holds is dead, before the graph is launched.

A tensor's memory belongs to an owner: a torch storage, or the array that others are views of.
A weak reference to the owner tells when it is freed, even if its address is used again. PyTorch
can also move a storage, or point a tensor at another, so each launch compares the address of the
tensor, or that of its storage once the tensor has been dropped.
"""

import contextlib
import operator
import sys
import weakref
from collections.abc import Callable, Container
from typing import Any

from . import _stacks
from ._errors import DeadInputError
from ._tensors import find_owner, is_torch

_MOST_NAMED = 5


def _find_pool_id(owner: Any) -> int | None:
    return getattr(owner, "_monograph_pool_id", None) or getattr(owner, "pool_id", None)


class _Watched:
    def __init__(self, name: str, value: Any, address: int, deaths: "list[None]") -> None:
        self.name, self.address = name, address
        self.bound_at = _stacks.capture()
        self.created_at = _stacks.find_creation(value)
        self.freed_at: list[_stacks.Stack] = []
        self.tensor: Callable[[], Any] | None = weakref.ref(value) if is_torch(value) else None

        owner = find_owner(value)
        self.storage_address = owner.data_ptr() if self.tensor else 0
        # The callback must not hold `self`, or the graph would be freed only by the collector.
        freed_at = self.freed_at

        def note_death(_: object) -> None:
            deaths.append(None)
            with contextlib.suppress(Exception):  # At exit, there is no stack to take.
                freed_at.append(_stacks.capture())

        self.owner: Callable[[], Any]
        try:
            self.owner = weakref.ref(owner, note_death)
        except TypeError:  # What cannot be watched, such as bytes, is kept.
            self.owner = lambda: owner

    def find_cause(self) -> str | None:
        """Returns how the tensor died, or None."""
        owner = self.owner()
        if owner is None:
            return "its memory was freed"
        if self.tensor is None:
            return None
        if owner.data_ptr() != self.storage_address:
            return "its storage was resized or moved"
        tensor = self.tensor()
        if tensor is not None and tensor.data_ptr() != self.address:
            return f"it now points to {tensor.data_ptr():#x}"
        return None

    def describe(self, cause: str) -> str:
        places = [("created", self.created_at), ("bound", self.bound_at)]
        places += [("freed", stack) for stack in self.freed_at]
        lines = [f"  {self.name} at {self.address:#x}: {cause}"]
        for verb, stack in places:
            if stack:
                lines += [f"    {verb} at:", _stacks.format_stack(stack, "      ")]
        return "\n".join(lines)


class Watch:
    """Tensors that are held weakly, and checked together."""

    def __init__(self) -> None:
        self._watched: list[_Watched] = []
        self._kept: list[Any] = []
        self._deaths: list[None] = []
        # What `check` compares: the references to torch tensors and to the storages of those
        # that were dropped, and the addresses of both. None makes it look at everything.
        self._probes: tuple[list[Any], list[Any], list[int], list[int]] | None = ([], [], [], [])

    def add(self, name: str, value: Any, address: int, own_pools: Container[Any] = ()) -> None:
        """Watches a tensor. Its memory is also kept alive if it lies in one of `own_pools`."""
        self._watched.append(_Watched(name, value, address, self._deaths))
        if _find_pool_id(owner := find_owner(value)) in own_pools:
            self._kept.append(owner)
        self._probes = None

    def find_tensors(self) -> list[Any]:
        """Returns something that holds the memory of each tensor. They must all be alive."""
        found = []
        for watched in self._watched:
            value = watched.tensor() if watched.tensor else watched.owner()
            if value is None and (storage := watched.owner()) is not None:
                torch = sys.modules["torch"]
                value = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
            found.append(value)
        return found

    def check(self, verb: str, advice: str) -> None:
        if self._probes and not self._deaths:
            tensors, storages, addresses, storage_addresses = self._probes
            if not tensors and not storages:
                return
            get_address = sys.modules["torch"].Tensor.data_ptr
            try:
                if list(map(get_address, map(operator.call, tensors))) == addresses and (
                    not storages or [s().data_ptr() for s in storages] == storage_addresses
                ):
                    return
            except (TypeError, AttributeError):  # One has been dropped.
                pass
        self._review(verb, advice)

    def _review(self, verb: str, advice: str) -> None:
        dead = [(watched, cause) for watched in self._watched if (cause := watched.find_cause())]
        if dead:
            lines = [f"{len(dead)} of the tensors in use {'is' if len(dead) == 1 else 'are'} dead:"]
            lines += [watched.describe(cause) for watched, cause in dead[:_MOST_NAMED]]
            if len(dead) > _MOST_NAMED:
                lines.append(f"  and {len(dead) - _MOST_NAMED} more")
            lines += [f"{verb} at:", _stacks.format_stack(_stacks.capture(), "  "), advice]
            if not _stacks.is_debugging():
                lines.append("With MONOGRAPH_DEBUG=1, this also says where each was created.")
            raise DeadInputError("\n".join(lines))

        movable = [(w, w.tensor() is not None) for w in self._watched if w.tensor]
        self._probes = (
            [w.tensor for w, is_held in movable if is_held],
            [w.owner for w, is_held in movable if not is_held],
            [w.address for w, is_held in movable if is_held],
            [w.storage_address for w, is_held in movable if not is_held],
        )
