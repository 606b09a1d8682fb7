"""Finds what a stretch of Python code changes, by looking at all that it can reach.

Whatever can be changed is a holder: a variable's cell, a container or an object. Its `contents` are
a table of slots, which can be copied, compared and put back.
"""

import collections
import contextlib
import functools
import gc
import itertools
import operator
import sys
import types
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from .._origin.bytecode import Author, author_of, names_in
from .._origin.walk import TABLES, is_opaque

# What kind of slot it is, and which of that kind.
Key = tuple[str, Any]
Contents = dict[Key, Any]
ATTRIBUTE, ITEM = "attribute", "item"
VARIABLE: Key = ("variable", None)
# A summary of what cannot be taken apart, such as an iterator's position.
STATE: Key = ("state", None)
# The value of a slot that does not exist.
MISSING: Any = object()

# A longer container is data, such as a vocabulary.
_MAX_ITEMS = 10_000
_MAX_ARRAY_BYTES = 1 << 24
_SEQUENCES = (list, collections.deque)
_NO_RECORDS = (tuple, frozenset, type, types.ModuleType, types.FunctionType, weakref.ref)
_ATOMS = {type(None), bool, int, float, str, bytes}
_WRAPPED = {
    types.MethodType: ("__self__", "__func__"),
    types.BuiltinMethodType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


class Transparent:
    """The base of our own classes whose attributes are traced as the user's are."""


def _is_iterator(value: Any) -> bool:
    kind = type(value)
    return kind.__module__ in ("builtins", "itertools") and hasattr(kind, "__next__")


def _position(iterator: Any) -> Any:
    if isinstance(iterator, types.GeneratorType):
        frame = iterator.gi_frame
        return frame and (frame.f_lasti, *map(id, frame.f_locals.values()))
    inner = [_position(part) for part in gc.get_referents(iterator) if _is_iterator(part)]
    count = repr(iterator) if isinstance(iterator, itertools.count) else None
    return operator.length_hint(iterator, -1), count, *inner


def _summary(holder: Any) -> Any:
    if issubclass(type(holder), np.ndarray):
        return holder.tobytes()
    if issubclass(type(holder), set | bytearray):
        return holder.copy()
    if _is_iterator(holder):
        return _position(holder)
    return hash(tuple(map(id, holder.values() if issubclass(type(holder), dict) else holder)))


def _is_summarized(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, np.ndarray):
        return bool(value.nbytes <= _MAX_ARRAY_BYTES and not value.dtype.hasobject)
    is_long = issubclass(kind, (dict, *_SEQUENCES)) and len(value) > _MAX_ITEMS
    return is_long or issubclass(kind, set | bytearray) or _is_iterator(value)


def is_record(value: Any) -> bool:
    """Says whether a value is a container or an object that is no more than its slots."""
    kind = type(value)
    if issubclass(kind, _NO_RECORDS):
        return False
    is_open = issubclass(kind, Transparent) or not is_opaque(value)
    return is_open and kind not in _WRAPPED and not _is_summarized(value)


def _slots_of(holder: Any) -> dict[str, Any]:
    if not hasattr(type(holder), "__slots__"):
        return {}
    members = (member for base in type(holder).__mro__ for member in vars(base).items())
    return {name: slot for name, slot in members if type(slot) is types.MemberDescriptorType}


def _attributes(holder: Any) -> Any:
    return object.__getattribute__(holder, "__dict__") if type(holder).__dictoffset__ else {}


def contents(holder: Any) -> Contents:
    if type(holder) is types.CellType:
        try:
            return {VARIABLE: holder.cell_contents}
        except ValueError:
            return {}
    if _is_summarized(holder):
        return {STATE: _summary(holder)}
    found: Contents = {}
    if issubclass(type(holder), dict):
        base = (
            collections.OrderedDict if issubclass(type(holder), collections.OrderedDict) else dict
        )
        # Python notes in a module's variables which warnings it has shown.
        found = {(ITEM, k): v for k, v in base.items(holder) if k != "__warningregistry__"}
    elif issubclass(type(holder), (*_SEQUENCES, tuple)):
        found = {(ITEM, place): item for place, item in enumerate(holder)}
    found.update(((ATTRIBUTE, name), value) for name, value in _attributes(holder).items())
    for name, slot in _slots_of(holder).items():
        with contextlib.suppress(AttributeError):
            found[ATTRIBUTE, name] = slot.__get__(holder)
    return found


def _set_attribute(holder: Any, name: str, value: Any) -> None:
    if issubclass(type(holder), type):
        delattr(holder, name) if value is MISSING else setattr(holder, name, value)
    elif slot := _slots_of(holder).get(name):
        slot.__delete__(holder) if value is MISSING else slot.__set__(holder, value)
    elif value is MISSING:
        del _attributes(holder)[name]
    else:
        _attributes(holder)[name] = value


def _set_state(holder: Any, summary: Any) -> None:
    if issubclass(type(holder), np.ndarray):
        holder[...] = np.frombuffer(summary, holder.dtype).reshape(holder.shape)
    elif issubclass(type(holder), bytearray):
        holder[:] = summary
    elif issubclass(type(holder), set):
        holder.clear()
        holder.update(summary)


def fill(holder: Any, new: Contents) -> None:
    """Gives a holder other contents, without running any of its class's code."""
    if STATE in new:
        _set_state(holder, new[STATE])
    elif type(holder) is types.CellType:
        if new:
            holder.cell_contents = new[VARIABLE]
        elif contents(holder):
            del holder.cell_contents
    else:
        _fill_record(holder, new)


def _fill_record(holder: Any, new: Contents) -> None:
    old = contents(holder)
    base: Any = next(
        (b for b in (collections.OrderedDict, dict, *_SEQUENCES) if issubclass(type(holder), b)),
        None,
    )
    if base in _SEQUENCES:
        base.clear(holder)
        base.extend(holder, [value for (kind, _), value in new.items() if kind == ITEM])
    for kind, name in differences(old, new):
        value = new.get((kind, name), MISSING)
        if kind == ATTRIBUTE:
            _set_attribute(holder, name, value)
        elif kind == ITEM and base not in _SEQUENCES:
            base.__delitem__(holder, name) if value is MISSING else base.__setitem__(
                holder, name, value
            )


def differences(old: Contents, new: Contents) -> list[Key]:
    if STATE in old and STATE in new:
        return [] if old == new else [STATE]
    return [key for key in old | new if old.get(key, MISSING) is not new.get(key, MISSING)]


def have_same_keys(first: Contents, second: Contents) -> bool:
    """The order of items shows when a dictionary is gone through."""
    orders = [[key for key in table if key[0] == ITEM] for table in (first, second)]
    return first.keys() == second.keys() and orders[0] == orders[1]


def step_to(key: Key) -> str:
    """Returns the text that leads from a holder to one of its slots."""
    kind, name = key
    if kind == ATTRIBUTE:
        return "" if name in TABLES else f".{name}"
    return f"[{name!r}]" if kind == ITEM else ""


def _author_of_module(variables: Mapping[str, Any]) -> Author:
    # A notebook has no file.
    is_main = variables.get("__name__") == "__main__"
    return Author.USER if is_main else author_of(variables.get("__file__") or "<frozen>")


def is_of_library(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return module is not None and _author_of_module(vars(module)) is Author.LIBRARY


class Heap:
    """The holders that can be reached from some named values, with the contents that they had."""

    def __init__(self, roots: Iterable[tuple[str, Any]]) -> None:
        # All by `id`.
        self.holders: dict[int, Any] = {}
        self.saved: dict[int, Contents] = {}
        # Each value, and the name that it has or the holder and slot that it was first found in.
        self._found: dict[int, tuple[Any, str | tuple[Any, Key]]] = {}
        self._scopes: set[int] = set()
        self.functions: list[types.FunctionType] = []
        pending: collections.deque[tuple[Any, Any]] = collections.deque(roots)
        while pending:
            origin, value = pending.popleft()
            if type(value) not in _ATOMS and id(value) not in self._found:
                self._found[id(value)] = value, origin
                pending.extend(self._members(value))

    def _save(self, holder: Any) -> Contents:
        self.holders[id(holder)] = holder
        return self.saved.setdefault(id(holder), contents(holder))

    def _members(self, value: Any) -> Iterator[tuple[Any, Any]]:
        kind = type(value)
        if kind in _WRAPPED:
            yield from (((value, VARIABLE), getattr(value, name)) for name in _WRAPPED[kind])
        elif kind is types.FunctionType:
            yield from self._members_of_function(value)
        elif issubclass(kind, tuple):
            if len(value) <= _MAX_ITEMS:
                yield from (((value, key), item) for key, item in contents(value).items())
        elif _is_summarized(value):
            self._save(value)
            if _is_iterator(value) and kind is not types.GeneratorType:
                yield from (((value, VARIABLE), part) for part in gc.get_referents(value))
        elif self._is_holder(value):
            yield from (((value, key), item) for key, item in self._save(value).items())
            yield from (
                (c.__name__, c) for c in (value if isinstance(value, type) else kind).__mro__
            )

    def _is_holder(self, value: Any) -> bool:
        if type(value) is types.ModuleType:
            return _author_of_module(vars(value)) is Author.USER
        if issubclass(type(value), type):
            return not is_opaque(value) and not is_of_library(value)
        return type(value) is types.CellType or is_record(value)

    def _members_of_function(self, function: types.FunctionType) -> Iterator[tuple[Any, Any]]:
        code, author = function.__code__, author_of(function.__code__.co_filename)
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        if author is Author.PLATFORM:
            # A decorator may enclose the user's function.
            enclosed = ((name, contents(cell).get(VARIABLE)) for name, cell in cells)
            yield from ((name, value) for name, value in enclosed if callable(value))
            return
        self.functions.append(function)
        yield from cells
        yield function.__name__, vars(function)
        yield (
            f"the defaults of {function.__name__}",
            (function.__defaults__, function.__kwdefaults__),
        )
        if author is Author.USER:
            scope = function.__globals__
            if id(scope) not in self._scopes:
                self._scopes.add(id(scope))
                self._save(scope)
            yield from (
                (name, scope[name]) for name in sorted(names_in(code).globals & scope.keys())
            )

    def __contains__(self, value: Any) -> bool:
        return id(value) in self._found or id(value) in self._scopes

    def name_of(self, holder: Any, key: Key = VARIABLE) -> str:
        """Returns an expression for a slot, or for the holder itself."""
        if id(holder) in self._scopes:
            return str(key[1])
        origin = self._found[id(holder)][1]
        if isinstance(origin, str):
            return origin + step_to(key)
        is_registered = origin[1][1] in TABLES and isinstance(origin[0], torch.nn.Module)
        return self.name_of(*origin) + step_to((ATTRIBUTE, key[1]) if is_registered else key)

    @property
    def has_iterator(self) -> bool:
        """An iterator cannot be put back."""
        return any(map(_is_iterator, self.holders.values()))

    def changes(self) -> dict[int, Contents]:
        """Returns the present contents of the holders that have changed."""
        present = {number: contents(holder) for number, holder in self.holders.items()}
        return {n: now for n, now in present.items() if differences(self.saved[n], now)}

    def restore(self) -> dict[int, Contents]:
        """Puts the saved contents back, and returns what they replace."""
        changes = self.changes()
        for number in changes:
            fill(self.holders[number], self.saved[number])
        return changes
