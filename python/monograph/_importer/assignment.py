"""Makes assignments to buffers and to `.data` mean in a trace what they mean in eager.

By itself, export drops all but those to the buffers of the outermost module, and has those change
the old value too.
"""

import collections
import contextlib
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch._subclasses import FakeTensor
from torch.utils import _pytree as pytree

from .graph import is_user_file


class AssignmentError(Exception):
    """An assignment that a program cannot make. Its text says what to write instead."""


def _slots(root: torch.nn.Module) -> list[tuple[dict[str, Any], str, torch.Tensor]]:
    """Returns each registered tensor, with the table and the name that it is kept under."""
    tables: list[dict[str, Any]] = [t for m in root.modules() for t in (m._buffers, m._parameters)]
    return [(t, name, old) for t in tables for name, old in t.items() if old is not None]


def _require_same_type(name: str, old: torch.Tensor, new: Any) -> None:
    def describe(value: Any) -> str:
        return "None" if value is None else f"{value.dtype} {list(value.shape)}"

    if describe(new) != describe(old):
        raise AssignmentError(
            f"'{name}' is {describe(old)}, but a call makes it {describe(new)}; state must keep its"
            " type and shape"
        )


@contextlib.contextmanager
def write_assignments_back(root: torch.nn.Module) -> Iterator[None]:
    """Ends a call of `root` by copying each assigned tensor into the one that it replaced."""
    before: list[tuple[dict[str, Any], str, torch.Tensor]] = []
    during_call = contextlib.ExitStack()

    def start(*_: object) -> None:
        before[:] = _slots(root)
        export_hooks = torch.nn.modules.module._global_buffer_registration_hooks
        during_call.enter_context(mock.patch.dict(export_hooks, clear=True))

    def finish(_: object, args: object, results: Any) -> Any:
        during_call.close()
        owners = collections.Counter(id(old) for _, _, old in before)
        copies = []
        for table, name, old in before:
            if table.get(name) is old:
                continue
            _require_same_type(name, old, table.get(name))
            if owners[id(old)] > 1:
                raise AssignmentError(f"'{name}' is tied to another tensor; change it in place")
            copies.append((old, table[name].clone()))
            table[name] = old
        # A result or a new value may be the old value of another.
        results = pytree.tree_map_only(torch.Tensor, torch.clone, results) if copies else results
        for old, new in copies:
            old.copy_(new)
        return results

    with during_call, root.register_forward_pre_hook(start), root.register_forward_hook(finish):
        yield


def guard_data() -> contextlib.AbstractContextManager[Any]:
    """Lets the user's code read `tensor.data`, but not assign it."""
    original: Any = torch.Tensor.data

    def is_called_by_user() -> bool:
        return is_user_file(sys._getframe(2).f_code.co_filename)

    def read(tensor: torch.Tensor) -> Any:
        return tensor.detach() if is_called_by_user() else original.__get__(tensor)

    def write(tensor: torch.Tensor, value: torch.Tensor) -> None:
        if is_called_by_user():
            raise AssignmentError("an assignment to .data cannot be traced; write t.copy_(value)")
        original.__set__(tensor, value)

    return mock.patch.object(FakeTensor, "data", property(read, write))
