"""Visits the Python objects that a call can reach by reading certain names."""

import argparse
import collections
import contextlib
import dataclasses
import enum
import functools
import gc
import sys
import types
import weakref
from collections.abc import Iterator, Mapping, Set
from typing import Any

import torch

from .._quantized.compressed import is_decompression_hook, plain_table
from .bytecode import Author, author_of, names_in

# The tables in which a module keeps its registered attributes.
TABLES = ("_parameters", "_buffers", "_modules")
CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque)
# A longer container is data, such as a vocabulary.
_MAX_ITEMS = 10_000
_PLATFORM = {*sys.stdlib_module_names, "monograph", "numpy", "torch", "triton"}
_TRANSPARENT = (*CONTAINERS, types.SimpleNamespace, argparse.Namespace, collections.UserDict)
_HEAP_TYPE = 1 << 9
# What the interpreter's own wrappers hold.
_WRAPPED = {
    types.MethodType: ("__self__", "__func__"),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    type(functools.cache(len)): ("__wrapped__",),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}

# A value, and the expression by which a message names it.
Member = tuple[str, Any]


@dataclasses.dataclass
class Reads:
    """What a call may read. A name counts for every object that has it."""

    attributes: set[str]
    # Whether it may read attributes by other names too: registered ones, or any.
    any_registered: bool = False
    any_attribute: bool = False
    # Whether the user's code may turn a tensor into a Python number.
    converts_tensors: bool = False
    # The tensors whose values the trace has looked at.
    consulted: frozenset[torch.Tensor] = frozenset()
    # Attributes that cannot matter, by the `id` of their object.
    ignored: Mapping[int, Set[str]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Places:
    """The mutable objects that a walk has looked into."""

    # Each with the keys that matter, or None for all.
    dicts: list[tuple[dict[Any, Any], Set[str] | None]] = dataclasses.field(default_factory=list)
    # Lists, sets, cells and objects with slots.
    holders: list[Any] = dataclasses.field(default_factory=list)
    # Objects whose class may be swapped.
    instances: list[Any] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Alias:
    """Stands for an object that has been visited by another path."""

    path: str


def _is_opaque_class(kind: type) -> bool:
    if kind is torch.nn.Module or not kind.__flags__ & _HEAP_TYPE:
        return True
    module = str(kind.__module__)
    # A class that `exec` has made claims to be built in.
    is_platform = module.partition(".")[0] in _PLATFORM and module != "builtins"
    is_of_a_model = issubclass(kind, torch.nn.Module) or module.startswith("torch.nn.utils")
    return is_platform and not is_of_a_model


def is_opaque(value: Any) -> bool:
    """Says whether a value counts as a whole, so that a walk does not look into it."""
    kind = type(value)
    if issubclass(kind, type):
        return _is_opaque_class(value)
    if issubclass(kind, (torch.Tensor, enum.Enum, str, int, float)):
        return True
    if kind in _WRAPPED or kind in (types.FunctionType, types.ModuleType, weakref.ref):
        return False
    return _is_opaque_class(kind) and not issubclass(kind, _TRANSPARENT)


class Walk:
    """Yields each value with its path, breadth first. `reads` may grow meanwhile.

    Only a walk `into_libraries` follows the variables of installed packages. A variable that has
    been let go of keeps the value that it has in `old_variables`.
    """

    def __init__(
        self,
        root: Any,
        reads: Reads,
        into_libraries: bool = False,
        old_variables: Mapping[str, Any] | None = None,
    ) -> None:
        self._root, self._reads, self._into_libraries = root, reads, into_libraries
        self._old_variables = old_variables or {}
        self.places = Places()
        # The globals and closure variables that the user's functions name, by path.
        self.variables: dict[str, Any] = {}

    def __iter__(self) -> Iterator[Member]:
        hooks = torch.nn.modules.module
        roots = {
            "self": self._root,
            "the global forward hooks": hooks._global_forward_hooks,
            "the global forward pre-hooks": hooks._global_forward_pre_hooks,
        }
        pending: collections.deque[tuple[str, Any, tuple[int, ...]]]
        pending = collections.deque((path, root, ()) for path, root in roots.items())
        visited: dict[int, Member] = {}
        while pending:
            path, value, enclosing = pending.popleft()
            if is_opaque(value):
                yield path, value
                continue
            # Export replaces a module's containers with copies, so sharing one means nothing.
            if issubclass(type(value), CONTAINERS):
                if id(value) in enclosing:
                    continue
                enclosing += (id(value),)
            elif id(value) in visited:
                yield path, Alias(visited[id(value)][0])
                continue
            else:
                visited[id(value)] = path, value
            yield path, value
            pending += [(*member, enclosing) for member in self._members(path, value)]

    def _members(self, path: str, value: Any) -> Iterator[Member]:
        kind = type(value)
        if kind in _WRAPPED:
            yield from ((f"{path}.{name}", getattr(value, name)) for name in _WRAPPED[kind])
        elif kind is weakref.ref:
            yield f"{path}()", value()
        elif kind is types.FunctionType:
            # No trace runs that hook, and copies of the model share what it encloses.
            if not is_decompression_hook(value):
                yield from self._members_of_function(path, value)
        elif kind is types.ModuleType:
            if self._follows_variables_of(_file_of(value)):
                yield from self._entries(path, vars(value), self._reads.attributes)
        elif issubclass(kind, type):
            yield f"{path}.__bases__", value.__bases__
            # `vars` gives only a proxy of a class's dictionary.
            yield from self._entries(path, gc.get_referents(vars(value))[0], self._reads.attributes)
        else:
            if issubclass(kind, CONTAINERS) and len(value) <= _MAX_ITEMS:
                yield from self._items(path, value)
            if kind not in (*CONTAINERS, collections.OrderedDict):
                yield from self._members_of_instance(path, value)

    def _entries(self, path: str, table: dict[str, Any], names: Set[str] | None) -> list[Member]:
        self.places.dicts.append((table, names))
        return [
            (f"{path}.{name}", value)
            for name, value in table.copy().items()
            if (names is None or name in names) and name not in TABLES
        ]

    def _items(self, path: str, container: Any) -> list[Member]:
        if isinstance(container, dict):
            self.places.dicts.append((container, None))
            return [(f"{path}[{key!r}]", item) for key, item in list(dict.items(container))]
        if not isinstance(container, tuple | frozenset):
            self.places.holders.append(container)
        items = sorted(container, key=hash) if isinstance(container, Set) else list(container)
        return [(f"{path}[{place}]", item) for place, item in enumerate(items)]

    def _members_of_instance(self, path: str, value: Any) -> Iterator[Member]:
        reads, kind = self._reads, type(value)
        self.places.instances.append(value)
        yield f"{path}.__class__", kind

        own = object.__getattribute__(value, "__dict__") if kind.__dictoffset__ else {}
        names: Set[str] | None = None if reads.any_attribute else reads.attributes
        if ignored := reads.ignored.get(id(value)):
            names = (names or {*own, *reads.attributes}) - ignored
        yield from self._entries(path, own, names)

        if issubclass(kind, torch.nn.Module):
            is_iterated = reads.any_registered or hasattr(kind, "__iter__")
            if is_iterated:
                yield f"the order of the modules in {path}", " ".join(own.get("_modules", ()))
            for table in TABLES:
                entries = plain_table(own.get(table, {}))
                yield from self._entries(path, entries, None if is_iterated else names)
        elif hasattr(kind, "__slots__"):
            self.places.holders.append(value)
            for base in kind.__mro__:
                for name, slot in vars(base).items():
                    if type(slot) is types.MemberDescriptorType and (not names or name in names):
                        with contextlib.suppress(AttributeError):
                            yield f"{path}.{name}", slot.__get__(value)

    def _follows_variables_of(self, file: str) -> bool:
        author = author_of(file)
        return author is Author.USER or (author is Author.LIBRARY and self._into_libraries)

    def _members_of_function(self, path: str, function: types.FunctionType) -> Iterator[Member]:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        enclosed = {}
        for name, cell in cells.items():
            with contextlib.suppress(ValueError):  # The variable is not assigned.
                enclosed[name] = cell.cell_contents
        if not self._follows_variables_of(code.co_filename):
            # A decorator may enclose the user's function.
            yield from ((f"{path}.{n}", value) for n, value in enclosed.items() if callable(value))
            return

        yield from self._entries(path, vars(function), self._reads.attributes)
        yield f"{path}.__defaults__", function.__defaults__
        yield f"{path}.__kwdefaults__", function.__kwdefaults__
        names, scope = names_in(code), function.__globals__
        self.places.holders += [cell for name, cell in cells.items() if name != "__class__"]
        # Leaving out names such as `torch` spares most programs from watching a script's globals.
        if watched := {n for n in names.globals & scope.keys() if not _is_package(scope[n])}:
            self.places.dicts.append((scope, watched))
        is_users = author_of(code.co_filename) is Author.USER
        for name in sorted(names.globals):
            # A library hands a model's parts only to its own code.
            if is_users or not _is_foreign(scope.get(name), function):
                yield from self._variable(f"({name} in {path})", scope, name)
        for name in cells:
            yield from self._variable(f"({name} in {path})", enclosed, name)
        for name in sorted(names.imports):
            if name in sys.modules and (is_users or not _is_foreign(sys.modules[name], function)):
                yield f"(import {name} in {path})", sys.modules[name]

    def _variable(self, path: str, scope: Mapping[str, Any], name: str) -> Iterator[Member]:
        value, old = scope.get(name), self._old_variables.get(path)
        if name not in scope or (value is None and isinstance(old, torch.nn.Module)):
            if path not in self._old_variables:
                return
            value = old
        self.variables[path] = value
        yield path, value
        if isinstance(value, type) and not issubclass(value, torch.nn.Module):
            yield f"{path}.__init__()", getattr(value, "__init__", None)


def _is_foreign(value: Any, function: types.FunctionType) -> bool:
    """Says whether a value is code from another library than that of a function."""
    if type(value) is types.ModuleType:
        home = value.__name__
    elif type(value) is types.FunctionType or issubclass(type(value), type):
        home = value.__module__
    else:
        return False
    own = str(function.__globals__.get("__name__")).partition(".")[0]
    return str(home).partition(".")[0] not in (own, *_PLATFORM)


def _file_of(module: types.ModuleType) -> str:
    return vars(module).get("__file__") or "<frozen>"


def _is_package(value: Any) -> bool:
    """Says whether a value is a Python module that is not the user's."""
    return isinstance(value, types.ModuleType) and author_of(_file_of(value)) is not Author.USER
