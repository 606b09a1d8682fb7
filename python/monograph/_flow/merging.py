"""Gives Python one state again after several paths have been traced from the same one."""

import collections
import dataclasses
import types
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from typing import Any

import torch

from . import forms, heap
from .errors import Mismatch, Refusal, here, side_effect, variables_on_stack
from .exits import Exit, Live
from .forms import UNUSED, Builder, Compound, Conflict, Constant, Form, Joiner, Leaf
from .heap import MISSING, Contents, Heap, Key
from .rows import Growth, Rows
from .scope import Exits, Scope, Truth
from .session import Effect, Promise, Session

# The `id` of a holder, and a key.
Slot = tuple[int, Key]


@dataclasses.dataclass(frozen=True)
class Path:
    """The state at the end of one path."""

    exits: Exits
    # The contents of the holders that it has changed.
    changes: Mapping[int, Contents] = dataclasses.field(default_factory=dict)
    # The value of an expression.
    value: Any = UNUSED
    # Whether something holds, such as the test of a loop.
    truth: Any = UNUSED
    # The variables that may be read afterwards, if that is not the same for all paths.
    live: Live | None = None


def roots_of(scope: Scope, others: Iterable[Any]) -> list[tuple[str, Any]]:
    named = (("loop" if isinstance(x, heap.Transparent) else "operand", x) for x in others)
    return [*scope.cells.items(), *named]


class Merge:
    """The forms of all that differs between some paths."""

    def __init__(
        self,
        session: Session,
        scope: Scope,
        before: Heap,
        paths: Sequence[Path],
        live: Live | None,
        may_unbind: Callable[[Sequence[Any]], bool],
        choose: Callable[..., Any] | None = None,
    ) -> None:
        """A variable that cannot be merged is unbound if `may_unbind` says so for its values.

        That leaves the refusal to its next use, of which there may be none.
        """
        self._session, self._scope, self._before, self._paths = session, scope, before, paths
        self._live, self._may_unbind = live, may_unbind
        self._names = {id(cell): name for name, cell in scope.cells.items()}
        self._joiner = Joiner(
            [path.changes for path in paths], before, session.recorder.is_visible, choose
        )
        self._place = here()
        self._slots: dict[Slot, Form] = {}
        for number in dict.fromkeys(number for path in paths for number in path.changes):
            self._join_holder(number)

        self._ways = frozenset().union(*(path.exits.ways for path in paths))
        flagged = sorted(self._ways - {Exit.NONE}) if len(self._ways) > 1 else []
        self._flags = {
            way: self._joiner.join_truths(
                way.name, self._on_paths(lambda p, w=way: p.exits.flag(w))
            )
            for way in flagged
        }
        self.truth = self._joiner.join_truths("the test", [path.truth for path in paths])
        returned = [p.exits.value if Exit.RETURN in p.exits.ways else UNUSED for p in paths]
        self._returned = self._join("the result", returned)
        self._value = self._join("the value", self._on_paths(lambda path: path.value))

    def _on_paths(self, read: Callable[..., Any]) -> list[Any]:
        return [read(path) if path.exits.ways else UNUSED for path in self._paths]

    def _join(self, name: str, values: Sequence[Any]) -> Form:
        try:
            return self._joiner.join(name, values)
        except Conflict as conflict:
            raise Mismatch(str(conflict), self._place) from None

    def _join_holder(self, number: int) -> None:
        holder, old = self._before.holders[number], self._before.saved[number]
        tables = self._on_paths(lambda path: path.changes.get(number, old))
        used = [table for table in tables if table is not UNUSED]
        is_resized = isinstance(holder, list | collections.deque) and len(set(map(len, used))) > 1
        if is_resized and type(holder) is list:
            raise Growth(holder, self._before.name_of(holder), used, self._place)
        if any(t.keys() == used[0].keys() and not heap.have_same_keys(t, used[0]) for t in used):
            name = self._before.name_of(holder)
            raise Mismatch(f"'{name}' gets its keys in different orders; set them before this line")
        for key in dict.fromkeys(key for table in used for key in heap.differences(old, table)):
            name = f"'{self._before.name_of(holder, key)}'"
            values = [t if t is UNUSED else t.get(key, MISSING) for t in tables]
            if key == heap.STATE or is_resized:
                raise side_effect(self._before.name_of(holder), self._place)
            is_variable = type(holder) is types.CellType
            join = self._join_variable if is_variable else self._join_member
            self._slots[number, key] = join(number, name, values)

    def _join_member(self, _: int, name: str, values: list[Any]) -> Form:
        return self._join(name, values)

    def _join_variable(self, number: int, name: str, values: list[Any]) -> Form:
        own = self._names.get(number)
        for place, path in enumerate(self._paths):
            live = path.live or self._live
            is_dead = own is not None and live is not None and not path.exits.needs(own, live)
            # A first trip that is sure to run cannot have read what was not set.
            if is_dead or (path.live and values[place] is MISSING):
                values[place] = UNUSED
        if all(value is UNUSED for value in values):
            return Constant(MISSING)
        try:
            return self._join(name, values)
        except Mismatch as mismatch:
            if not self._may_unbind(values):
                raise
            self._session.unbound[name.strip("'")] = mismatch
            return Constant(MISSING)

    @property
    def _forms(self) -> list[Form]:
        return [
            self.truth,
            *self._slots.values(),
            *self._flags.values(),
            self._returned,
            self._value,
        ]

    @property
    def leaves(self) -> list[Leaf]:
        return [form for form in forms.walk(self._forms) if isinstance(form, Leaf)]

    @property
    def signature(self) -> Hashable:
        return tuple(self._slots), self._ways, forms.signature(self._forms)

    def assign(self, builder: Builder) -> None:
        """Puts the merged values in their slots."""
        for leaf in self.leaves:
            if isinstance(tensor := builder.build(leaf), torch.Tensor):
                self._session.identities.add(tensor, leaf.name, leaf.values)
        tables: dict[int, Contents] = {}
        for (number, key), form in self._slots.items():
            table = tables.setdefault(number, dict(self._before.saved[number]))
            table[key] = builder.build(form)
            if table[key] is MISSING:
                del table[key]
        for number, table in tables.items():
            heap.fill(self._before.holders[number], table)

    def conclude(self, builder: Builder, changed: Container[str] = ()) -> tuple[Any, Truth]:
        """Makes the merged state the present one, and returns the paths' value and truth.

        `changed` names the objects that a loop carries, and also changes in place.
        """
        self.assign(builder)
        flags = {way: builder.build(form) for way, form in self._flags.items()}
        self._scope.exits = Exits(self._ways, flags, builder.build(self._returned))
        value = builder.build(self._value)
        self._session.effects += [
            Effect(self._before.holders[number], key, self._place)
            for number, key in self._slots
            if self._before.holders[number] in self._session.outside
        ]
        self._guard_copies(builder, value, changed)
        return value, builder.build(self.truth)

    def _guard_copies(self, builder: Builder, value: Any, changed: Container[str]) -> None:
        """A copy stands for its original only while neither changes, if both can be reached."""
        copies = {f: copy for f, copy in builder.copies.items() if not isinstance(copy, Rows)}
        if not copies:
            return
        session = self._session
        reachable = Heap([*variables_on_stack(), ("", value), ("", self._scope.exits.value)])
        uses = collections.Counter(key for form in copies for key in set(map(id, form.originals)))
        promised = {id(promise.holder) for promise in session.promises}
        for form, copy in copies.items():
            shared = [
                original
                for original in form.originals
                if original in reachable
                or original in session.outside
                or uses[id(original)] > 1
                or id(original) in promised
            ]
            if shared:
                self._promise(form, [copy, *shared], form.name in changed)

    def _promise(self, form: Compound, holders: Sequence[Any], is_changed: bool) -> None:
        refusal = Refusal(
            f"{form.name} is the same {type(holders[0]).__name__} as another on only some paths,"
            " and one of them is changed; copy it first",
            self._place,
        )
        if is_changed or any(id(h) in path.changes for h in holders for path in self._paths):
            raise refusal
        self._session.promises += [Promise(h, heap.contents(h), refusal) for h in holders]
