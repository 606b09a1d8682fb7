"""Tells quickly that nothing has been stored in some Python objects. Every call of a program asks.

A model has several dictionaries for each of its modules, which are too many to look through. Up to
Python 3.12, a dictionary has a version that each store changes (PEP 509), and one gather reads them
all. Later interpreters have their entries compared, in loops that run in C.
"""

import gc
import operator
import sys
from collections.abc import Iterable, Sequence, Set
from typing import Any

import numpy as np

from ..runtime._words import WORD, Words
from .walk import Places

HAS_VERSIONS = sys.implementation.name == "cpython" and sys.version_info < (3, 13)
# An object's header ends with its class. In a dictionary, the length and the version follow.
_CLASS_OFFSET = object.__basicsize__ - WORD
_VERSION_OFFSET = object.__basicsize__ + WORD


def _are_identical(these: Sequence[Any], those: Sequence[Any]) -> bool:
    return len(these) == len(those) and all(map(operator.is_, these, those))


class _Entries:
    """The entries of a dictionary that matter, as they were."""

    def __init__(self, table: dict[Any, Any], keys: Set[str] | None) -> None:
        self.table, self._keys = table, keys
        self.saved = self._select()

    def _select(self) -> dict[Any, Any]:
        table = dict(dict.items(self.table))
        return table if self._keys is None else {k: table[k] for k in table.keys() & self._keys}

    def are_unchanged(self) -> bool:
        now = self._select()
        if self._keys is None:
            return _are_identical([*now, *now.values()], [*self.saved, *self.saved.values()])
        return now.keys() == self.saved.keys() and all(now[k] is self.saved[k] for k in now)


class _VersionCheck:
    """Reads the dictionaries' versions, and the instances' classes, from their memory."""

    def __init__(self, dicts: Sequence[_Entries], instances: Sequence[Any]) -> None:
        # These keep the addresses valid.
        self._dicts, self._instances = dicts, instances
        addresses = [id(entries.table) + _VERSION_OFFSET for entries in dicts]
        addresses += [id(instance) + _CLASS_OFFSET for instance in instances]
        self._words = Words(addresses)
        self._seen = self._words.read().tobytes()
        # A store may have come between the saving of the entries and that of the versions.
        self._was_raced = not all(entries.are_unchanged() for entries in dicts)

    def passes(self) -> bool:
        words, seen = self._words.read(), self._seen
        if (now := words.tobytes()) != seen:
            for place in (words != np.frombuffer(seen, np.uint64)).nonzero()[0].tolist():
                if place >= len(self._dicts) or not self._dicts[place].are_unchanged():
                    return False
            self._seen = now
        return not self._was_raced


class _EntryCheck:
    """Does the same through the interpreter's public interface."""

    def __init__(self, dicts: Sequence[_Entries], instances: Sequence[Any]) -> None:
        self._dicts, self._instances = dicts, instances
        self._classes = list(map(type, instances))
        self._tables = [entries.table for entries in dicts]
        self._lengths = [-1] * len(dicts)
        self._owners = [entries.table for entries in dicts for _ in entries.saved]
        self._keys = [key for entries in dicts for key in entries.saved]
        self._values = [value for entries in dicts for value in entries.saved.values()]

    def passes(self) -> bool:
        if (lengths := list(map(len, self._tables))) != self._lengths:
            for entries, length, old in zip(self._dicts, lengths, self._lengths, strict=True):
                if length != old and not entries.are_unchanged():
                    return False
            self._lengths = lengths
        values = map(dict.get, self._owners, self._keys)
        has_same_classes = list(map(type, self._instances)) == self._classes
        return has_same_classes and all(map(operator.is_, values, self._values))


class Sentinel:
    """Watches places, and the elements of arrays, from the time that it is made."""

    def __init__(self, places: Places, arrays: Iterable[np.ndarray[Any, Any]]) -> None:
        dicts = [_Entries(table, keys) for table, keys in places.dicts]
        self._check = (_VersionCheck if HAS_VERSIONS else _EntryCheck)(dicts, places.instances)
        # The marker shows where the contents of one holder end.
        marker = [object()]
        self._holders = [each for holder in places.holders for each in (holder, marker)]
        self._held = gc.get_referents(*self._holders)
        self._arrays = list(arrays)
        self._elements = [array.tobytes() for array in self._arrays]

    def is_quiet(self) -> bool:
        return (
            self._check.passes()
            and (not self._holders or _are_identical(gc.get_referents(*self._holders), self._held))
            and (not self._arrays or [a.tobytes() for a in self._arrays] == self._elements)
        )
