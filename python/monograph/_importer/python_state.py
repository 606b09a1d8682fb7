"""Finds state that a module keeps in plain attributes, which a trace would freeze."""

import contextlib
import types
from collections.abc import Iterator
from typing import Any

import torch

# A longer list is data, such as a vocabulary.
_MAX_ITEMS = 10_000
_OPAQUE = (type, types.ModuleType, types.FunctionType, torch.fx.Graph)
_REGISTERED = ("_parameters", "_buffers", "_modules")


def _members(owner: Any) -> list[tuple[str, Any]]:
    if isinstance(owner, dict | list | tuple):
        items = owner.items() if isinstance(owner, dict) else enumerate(owner)
        return [(f"[{key!r}]", item) for key, item in items] if len(owner) < _MAX_ITEMS else []
    attributes = {} if isinstance(owner, _OPAQUE) else getattr(owner, "__dict__", {})
    named = {**attributes, **attributes.get("_modules", {})}
    return [(f".{name}", value) for name, value in named.items() if name not in _REGISTERED]


def _snapshot(module: torch.nn.Module) -> dict[str, Any]:
    """Returns the numbers and unregistered tensors that can be reached from a module, by path."""
    found, visited = {}, set()
    pending: list[tuple[str, Any]] = [("self", module)]
    while pending:
        path, value = pending.pop()
        if type(value) in (int, float) or isinstance(value, torch.Tensor):
            found[path] = value
        elif id(value) not in visited:
            visited.add(id(value))
            pending += [(path + step, member) for step, member in _members(value)]
    return found


@contextlib.contextmanager
def watch_attributes(module: torch.nn.Module) -> Iterator[dict[str, Any]]:
    """Collects the old values of the attributes that a call of the module replaces.

    It must look from inside the call, because export then puts the attributes back.
    """
    before: dict[str, Any] = {}
    replaced: dict[str, Any] = {}

    def compare(*_: object) -> None:
        for path, new in _snapshot(module).items():
            old = before.get(path, new)
            are_numbers = not isinstance(old, torch.Tensor) and not isinstance(new, torch.Tensor)
            if new is not old and not (are_numbers and new == old):
                replaced[path] = old

    with (
        module.register_forward_pre_hook(lambda *_: before.update(_snapshot(module))),
        module.register_forward_hook(compare),
    ):
        yield replaced
