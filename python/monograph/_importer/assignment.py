"""Makes assignments to buffers mean in a trace what they mean in eager.

By itself, export drops all but those to the buffers of the outermost module, and has those change
the old value too.
"""

import collections
import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree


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

    def start(*_: object) -> None:
        before[:] = _slots(root)

    def finish(_: object, args: object, results: Any) -> Any:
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

    with root.register_forward_pre_hook(start), root.register_forward_hook(finish):
        yield
