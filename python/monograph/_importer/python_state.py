"""Finds state that a call keeps in Python objects, which a trace would freeze."""

import contextlib
import dataclasses
import inspect
import logging
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch._library.custom_ops import CustomOpDef

from .._flow.notes import current_notes
from .graph import is_user_file

# A longer list is data, such as a vocabulary.
_MAX_ITEMS = 10_000
_OPAQUE = (
    type,
    types.ModuleType,
    logging.Logger,
    torch.fx.Graph,
    torch._ops.OperatorBase,
    torch._ops.OpOverloadPacket,
    CustomOpDef,
)
_REGISTERED = ("_parameters", "_buffers", "_modules")
_PLAIN_TYPES = (type(None), bool, int, float, str)
_TRACED = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)
# Stands for the value of an attribute that does not exist.
_ABSENT = object()
# The key in an exported graph's `meta` of the attributes that a call sets to no effect.
WRITTEN_ATTRIBUTES = "monograph_written_attributes"

# The `id` of an object, and the name of one of its attributes.
Attribute = tuple[int, str]


def outer_variables(function: Any) -> dict[str, Any]:
    """Returns the variables from outside that a function of the user's names."""
    if not inspect.isfunction(function) or not is_user_file(function.__code__.co_filename):
        return {}
    code, found = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        # The variable may not have been assigned yet.
        with contextlib.suppress(ValueError):
            found[name] = cell.cell_contents
    scope = function.__globals__
    return {name: scope[name] for name in code.co_names if name in scope} | found


def _members(owner: Any) -> list[tuple[str, Any]]:
    if isinstance(owner, dict | list | tuple):
        items = owner.items() if isinstance(owner, dict) else enumerate(owner)
        return [(f"[{key!r}]", item) for key, item in items] if len(owner) < _MAX_ITEMS else []
    # A Triton kernel keeps what it has compiled.
    is_opaque = isinstance(owner, _OPAQUE) or str(type(owner).__module__).startswith("triton.")
    attributes = {} if is_opaque else getattr(owner, "__dict__", {})
    named = {name: value for name, value in attributes.items() if name not in _REGISTERED}
    for kind in _REGISTERED:
        named.update(attributes.get(kind, {}))
    return [(f".{name}", value) for name, value in named.items()]


def _snapshot(roots: dict[str, Any], holders: dict[str, Attribute]) -> dict[str, Any]:
    """Returns the tensors and plain values that can be reached from some objects, by path.

    It adds to `holders` the last attribute on each path.
    """
    found, visited = {}, set()
    pending = [(path, root, (0, "")) for path, root in roots.items()]
    while pending:
        path, value, holder = pending.pop()
        if type(value) in _PLAIN_TYPES or isinstance(value, _TRACED):
            found[path], holders[path] = value, holder
        elif id(value) not in visited:
            visited.add(id(value))
            pending += [
                (path + step, member, (id(value), step[1:]) if step[0] == "." else holder)
                for step, member in _members(value)
            ]
    return found


@dataclasses.dataclass(frozen=True)
class Change:
    path: str
    old: Any
    new: Any
    holder: Attribute

    @property
    def is_of_module(self) -> bool:
        return self.path.startswith("self.")


def _is_same(old: Any, new: Any) -> bool:
    return new is old or (type(old) in _PLAIN_TYPES and type(new) is type(old) and new == old)


@contextlib.contextmanager
def watch_python_state(module: torch.nn.Module, function: Any) -> Iterator[list[Change]]:
    """Collects what a call changes in a module, its arguments and the variables of `function`.

    It must look from inside the call, because export then puts the attributes back.
    """
    before: dict[str, Any] = {}
    holders: dict[str, Attribute] = {}
    changes: list[Change] = []

    def look_at_module() -> dict[str, Any]:
        variables = {f"the variable {n}": v for n, v in outer_variables(function).items()}
        return _snapshot({**variables, "self": module}, holders)

    def look_at_arguments(args: Any, kwargs: Any) -> dict[str, Any]:
        return _snapshot({"args": args, "kwargs": kwargs}, holders)

    def start(*_: object) -> None:
        before.clear()
        before.update(look_at_module())

    def compare(_: object, args: Any, kwargs: Any, result: object) -> None:
        # A trace may call the module again, to see what its changes lead to.
        if changes:
            return
        after = look_at_module() | look_at_arguments(args, kwargs)
        for path in before | after:
            old, new = before.get(path, _ABSENT), after.get(path, _ABSENT)
            if not _is_same(old, new):
                changes.append(Change(path, old, new, holders[path]))

    # The module's own hooks are part of the call, but may give it other arguments.
    with (
        module.register_forward_pre_hook(start, prepend=True),
        module.register_forward_pre_hook(
            lambda _, args, kwargs: before.update(look_at_arguments(args, kwargs)), with_kwargs=True
        ),
        module.register_forward_hook(compare, with_kwargs=True),
    ):
        yield changes
    scratch = current_notes().scratch
    changes[:] = [change for change in changes if change.holder not in scratch]
