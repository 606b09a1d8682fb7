"""Lists that a branch or loop appends to.

Such a list is replaced by `Rows`: a tensor with room for all that may be appended, and a count. The
room is worked out by tracing the outermost branch or loop that the list is older than.
"""

import collections
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .._importer.ops.marks import KEEP
from . import heap, numbers, raising
from .errors import Interruption, Refusal, Restart, here, side_effect, variables_on_stack
from .forms import describe
from .heap import Contents, Heap
from .recording import Region
from .scope import Scope
from .session import Nest, Session, current

_Result = TypeVar("_Result")
_MAX_ROWS = 1 << 24


class Growth(Interruption):
    """A list has other lengths on some paths than on others."""

    def __init__(self, items: list[Any], name: str, tables: Sequence[Contents], place: str) -> None:
        self.items, self.name, self.place = items, name, place
        self.outcomes = [list(table.values()) for table in tables]


def _session() -> Session:
    session = current()
    if session is None:
        raise RuntimeError("a list that a traced loop has appended to is used after the trace")
    return session


def _as_row(item: Any) -> torch.Tensor | None:
    if numbers.number_type(item):
        return numbers.as_tensor(item)
    is_fixed = isinstance(item, torch.Tensor) and not free_unbacked_symbols(item.shape)
    return item if is_fixed else None


def _fits(row: torch.Tensor, stored: torch.Tensor) -> bool:
    sizes = zip(row.shape, stored.shape[1:], strict=False)
    is_alike = (row.dtype, row.ndim) == (stored.dtype, stored.ndim - 1)
    return is_alike and all(numbers.proven(n == m) for n, m in sizes)


def _clamp(position: Any, length: Any, least: int) -> Any:
    """Does what Python does to the bound of a slice. `least` is -1 if that goes backwards."""
    position, length = (numbers.as_tensor(n) for n in (position, length))
    position = torch.where(position < 0, position + length, position)
    return numbers.as_number(position.clamp(min=least).minimum(length + least))


def _changed_while_iterated(name: str, place: str | None = None) -> Refusal:
    return Refusal(
        f"'{name}' changes its length while a `for` goes through it; write"
        f" `for i in range(most)`, with a `break` once `i == len({name})`",
        place,
    )


class Rows(heap.Transparent):
    def __init__(self, name: str, model: Any, items: Sequence[Any]) -> None:
        """`model` is like every item."""
        self.name, self.place = name, here()
        self.holds_numbers = not isinstance(model, torch.Tensor)
        if self.holds_numbers:
            self.stored = torch.zeros(0, dtype=numbers.STORAGE[numbers.number_type(model) or int])
        else:
            self.stored = torch.zeros(0, *model.shape, dtype=model.dtype, device=model.device)
        self.length: Any = 0
        self.extend(items)

    def reserve(self, count: int) -> None:
        room = self.stored.new_zeros(count, *self.stored.shape[1:])
        self.stored = torch.cat([self.stored, room]) if len(self.stored) else room

    @property
    def bounded_length(self) -> Any:
        """Is `length`, in a form from which PyTorch can tell its range."""
        return torch.sym_min(torch.sym_max(self.length, 0), len(self.stored))

    def _tensor(self, number: Any) -> torch.Tensor:
        return numbers.as_tensor(number, device=self.stored.device).reshape(1)

    def _positions(self) -> torch.Tensor:
        return torch.arange(len(self.stored), device=self.stored.device)

    def _gather(self, positions: torch.Tensor) -> torch.Tensor:
        """Those beyond the length may be anything."""
        return self.stored.index_select(0, positions.clamp(0, len(self.stored) - 1))

    def _locate(self, index: Any) -> torch.Tensor:
        position = self._tensor(index.item() if isinstance(index, torch.Tensor) else index)
        length = self._tensor(self.length)
        position = torch.where(position < 0, position + length, position)
        is_inside = ((position >= 0) & (position < length)).reshape(())
        raising.check(is_inside, IndexError, "IndexError: list index out of range")
        return position

    def _store(self, position: torch.Tensor, item: Any) -> None:
        row = _as_row(item)
        if row is None or not _fits(row, self.stored) or self.holds_numbers != (row is not item):
            raise Refusal(
                f"'{self.name}' gets {describe(item)}, which is not like its other items; append"
                " tensors of one type and shape, or numbers of one type"
            )
        KEEP(row, self.name)
        self.stored = self.stored.index_copy(0, position, row.unsqueeze(0))

    def _prepare_to_resize(self) -> list[Nest]:
        """Returns the branches and loops that the list is older than."""
        session = _session()
        if any(source is self for source in session.iterated):
            raise _changed_while_iterated(self.name)
        return [nest for nest in session.nests if self in nest.before]

    def append(self, item: Any) -> None:
        if nests := self._prepare_to_resize():
            _session().appends.append((self, nests))
        else:
            self.reserve(1)
        position = self._tensor(self.length)
        if any(nest.is_guess for nest in nests):
            text = f"'{self.name}' has outgrown its room; append in a `for` over a range"
            torch.ops.aten._assert_async.msg(position < len(self.stored), text)
        self._store(position, item)
        self.length = self.length + 1

    def insert(self, index: Any, item: Any) -> None:
        place, last = self._tensor(_clamp(index, self.length, 0)), self._tensor(self.length)
        self.append(item)
        positions = self._positions()
        self.stored = self._gather(
            torch.where(positions == place, last, positions - (positions > place).long())
        )

    def pop(self, index: Any = -1) -> Any:
        if nests := self._prepare_to_resize():
            # It needs no room, but the length no longer follows from the number of trips.
            _session().appends.append((self, [Nest(nests[0].before, bound=0)]))
        item = self[index]
        if not (type(index) is int and index == -1):
            positions = self._positions()
            self.stored = self._gather(positions + (positions >= self._locate(index)))
        self.length = self.length - 1
        return item

    def reverse(self) -> None:
        self.stored = self._gather(self._tensor(self.length) - 1 - self._positions())

    def extend(self, items: Sequence[Any]) -> None:
        for item in items:
            self.append(item)

    def __iadd__(self, items: Sequence[Any]) -> "Rows":
        self.extend(items)
        return self

    def copy(self) -> Any:
        return self[:]

    def __add__(self, items: Sequence[Any]) -> Any:
        joined = self.copy()
        joined.extend(items)
        return joined

    def stacked(self) -> torch.Tensor:
        if isinstance(self.length, int):
            return self.stored[: self.length].clone()
        positions = torch.arange(self.bounded_length, device=self.stored.device)
        return self.stored.index_select(0, positions)

    def _slice(self, part: slice) -> "Rows":
        step = 1 if part.step is None else operator.index(part.step)
        if step == 0:
            raise ValueError("slice step cannot be zero")
        ends = (0, self.length) if step > 0 else (self.length - 1, -1)
        start, stop = (
            end if bound is None else _clamp(bound, self.length, -(step < 0))
            for bound, end in zip((part.start, part.stop), ends, strict=True)
        )
        rows = object.__new__(Rows)
        vars(rows).update(vars(self))
        rows.stored = self._gather(self._tensor(start) + step * self._positions())
        rows.length = torch.sym_max(-((start - stop) // step), 0)
        return rows

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(self)[index] if isinstance(self.length, int) else self._slice(index)
        row = self.stored.index_select(0, self._locate(index)).squeeze(0)
        KEEP(row, self.name)
        return numbers.as_number(row) if self.holds_numbers else row

    def __setitem__(self, index: Any, item: Any) -> None:
        if isinstance(index, slice):
            self._refuse("have a slice set")
        self._store(self._locate(index), item)

    def __delitem__(self, index: Any) -> None:
        if isinstance(index, slice):
            self._refuse("have a slice deleted")
        self.pop(index)

    def __len__(self) -> int:
        if not isinstance(self.length, int):
            raise _session().refuse_undecided()
        return self.length

    def __iter__(self) -> Iterator[Any]:
        if not isinstance(self.length, int):
            if isinstance(restart := _session().refuse_undecided(), Restart):
                raise restart
            self._refuse("be gone through")
        # As with a list, what is appended meanwhile is reached too.
        positions = itertools.takewhile(lambda index: index < len(self), itertools.count())
        return map(self.__getitem__, positions)

    def _refuse(self, action: str) -> NoReturn:
        joiner = "tensor" if self.holds_numbers else "stack"
        raise Refusal(
            f"'{self.name}' is appended to in a branch or loop that depends on a tensor, so it"
            f" cannot {action} here; use torch.{joiner}({self.name})",
            here() or self.place,
        )

    def __getattr__(self, name: str) -> NoReturn:
        if not hasattr(list, name):
            raise AttributeError(f"'list' object has no attribute {name!r}")
        self._refuse(f"have its {name}() called")

    def __eq__(self, other: object) -> NoReturn:
        self._refuse("be compared")

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        """Without this, PyTorch would take nothing but a real list."""
        return join_rows(function, args, kwargs or {})

    def __repr__(self) -> str:
        return "[...]"

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """It is what `isinstance` falls back on."""
        return list


def _stack(rows: Rows, dim: int = 0) -> torch.Tensor:
    if rows.holds_numbers:
        raise TypeError("expected Tensor as element 0 in argument 0, but got a number")
    has_items = numbers.as_tensor(rows.length > 0)
    torch.ops.aten._assert_async.msg(has_items, "stack expects a non-empty TensorList")
    return rows.stacked().movedim(0, dim).contiguous()


def _concatenate(rows: Rows, dim: int = 0) -> torch.Tensor:
    dim %= rows.stored.ndim - 1
    return _stack(rows, dim).flatten(dim, dim + 1)


def _stack_rows(rows: Rows) -> torch.Tensor:
    stacked = _stack(rows)
    return stacked[:, None] if stacked.ndim == 1 else stacked.flatten(0, min(stacked.ndim - 2, 1))


def _stack_columns(rows: Rows) -> torch.Tensor:
    rank = rows.stored.ndim - 1
    return _concatenate(rows, int(rank > 1)) if rank else _stack(rows)


def _to_tensor(rows: Rows, dtype: torch.dtype | None = None, device: Any = None) -> torch.Tensor:
    values = rows.stacked()
    if not rows.holds_numbers and math.prod(rows.stored.shape[1:]) != 1:
        raise ValueError("only one element tensors can be converted to Python scalars")
    is_python_float = rows.holds_numbers and values.is_floating_point()
    dtype = dtype or (torch.get_default_dtype() if is_python_float else values.dtype)
    return values.flatten().to(device or torch.get_default_device(), dtype)


_JOINERS: dict[Any, Callable[..., torch.Tensor]] = {
    torch.stack: _stack,
    torch.cat: _concatenate,
    torch.concat: _concatenate,
    torch.concatenate: _concatenate,
    torch.vstack: _stack_rows,
    torch.hstack: _stack_columns,
    torch.tensor: _to_tensor,
    torch.as_tensor: _to_tensor,
}


def join_rows(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Stands in for a function of PyTorch that is given such a list."""
    options = dict(kwargs)
    first, *others = (options.pop("tensors"), *args) if "tensors" in options else args
    if type(first) is Rows and (joiner := _JOINERS.get(function)):
        return joiner(first, *others, **options)
    rows = next(x for x in (*args, *kwargs.values()) if type(x) is Rows)
    rows._refuse(f"be given to {function.__name__}")


def _replace_list(session: Session, before: Heap, growth: Growth) -> None:
    items, name = growth.items, growth.name
    model = max(growth.outcomes, key=len)[-1]
    if items in session.outside:
        raise side_effect(name, growth.place)
    if not (isinstance(model, torch.Tensor) or numbers.number_type(model)):
        raise Refusal(
            f"'{name}' gets or loses {describe(model)} in a branch or loop that depends on a"
            " tensor; such a list can hold only tensors or numbers, so keep one for each part",
            growth.place,
        )
    if isinstance(model, torch.Tensor) and free_unbacked_symbols(model.shape):
        raise Refusal(f"'{name}' gets tensors whose shapes vary; pad them to one", growth.place)
    if items in Heap(("", source) for source in session.iterated):
        raise _changed_while_iterated(name, growth.place)
    rows = Rows(name, model, items)
    for number, table in before.saved.items():
        if any(value is items for value in table.values()):
            new = {key: rows if value is items else value for key, value in table.items()}
            heap.fill(before.holders[number], new)
    if items in Heap(variables_on_stack()):
        raise Refusal(
            f"'{name}' is appended to in a branch or loop that depends on a tensor, but a caller or"
            " a tuple holds it too; append to a new list, and return that",
            growth.place,
        )


def _count_appends(session: Session, before: Heap) -> dict[int, tuple[Rows, int, bool]]:
    """Returns the most appends to each list, and whether there are just so many."""
    counts: dict[int, tuple[Rows, int, bool]] = {}
    for rows, nests in session.appends:
        if nests[0].before is before:
            bounds = [nest.bound for nest in nests if nest.bound is not None]
            if len(bounds) < len(nests) or math.prod(bounds) > _MAX_ROWS:
                raise Refusal(
                    f"'{rows.name}' is appended to in a loop with no bound on its trips; write"
                    " `for _ in range(most)` with a `break`",
                    here(),
                )
            _, count, is_exact = counts.get(id(rows), (rows, 0, True))
            is_exact &= all(nest.is_exact for nest in nests)
            counts[id(rows)] = rows, count + math.prod(bounds), is_exact
    return counts


def with_room_for_appends(
    session: Session,
    scope: Scope,
    roots: Sequence[tuple[str, Any]],
    attempt: Callable[[Heap], _Result],
) -> _Result:
    """Traces a branch or loop as often as it takes for the lists that it appends to to fit."""
    reserved: dict[int, int] = collections.Counter()
    while True:
        before, exits, roll_back = Heap(roots), scope.exits, session.checkpoint()
        lengths = {n: h.length for n, h in before.holders.items() if type(h) is Rows}
        region = Region()
        try:
            with session.recorder.recording(region):
                result = attempt(before)
        except Growth as growth:
            if any(growth.items in nest.before for nest in session.nests):
                raise
            roll_back()
            _replace_list(session, before, growth)
            continue
        counts = _count_appends(session, before)
        if all(count <= reserved[number] for number, (_, count, _) in counts.items()):
            break
        before.restore()
        scope.exits = exits
        roll_back()
        for number, (rows, count, _) in counts.items():
            rows.reserve(max(count - reserved[number], 0))
            reserved[number] = max(count, reserved[number])
    session.recorder.keep(region)
    for number, (rows, count, is_exact) in counts.items():
        if is_exact:
            rows.length = lengths[number] + count
    return result
