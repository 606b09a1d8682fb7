"""Lists that a branch or loop appends to.

Such a list is replaced by `Rows`: a tensor with room for all that may be appended, and a count. The
room is worked out by tracing the outermost branch or loop that the list is older than.
"""

import collections
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeVar

import torch

from .._importer.ops.marks import KEEP
from . import heap, numbers
from .errors import Interruption, Refusal, here, side_effect, variables_on_stack
from .forms import describe
from .heap import Contents, Heap
from .patching import replaced
from .recording import Region
from .scope import Scope
from .session import Session, current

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
    is_static = isinstance(item, torch.Tensor) and all(isinstance(n, int) for n in item.shape)
    return item if is_static else None


class Rows(heap.Transparent):
    def __init__(self, name: str, model: Any, items: Sequence[Any]) -> None:
        """`model` is like every item."""
        self.name, self.holds_numbers = name, not isinstance(model, torch.Tensor)
        if self.holds_numbers:
            self.stored = torch.zeros(0, dtype=numbers.STORAGE[numbers.number_type(model) or int])
        else:
            self.stored = torch.zeros(0, *model.shape, dtype=model.dtype, device=model.device)
        self.length: Any = 0
        self.extend(items)

    def reserve(self, count: int) -> None:
        room = self.stored.new_zeros(count, *self.stored.shape[1:])
        self.stored = torch.cat([self.stored, room]) if len(self.stored) else room

    def append(self, item: Any) -> None:
        session, row, stored = _session(), _as_row(item), self.stored
        is_alike = row is not None and (row.dtype, row.shape) == (stored.dtype, stored.shape[1:])
        if row is None or not is_alike or self.holds_numbers != (row is not item):
            raise Refusal(
                f"'{self.name}' gets {describe(item)}, which is not like its other items; append"
                " tensors of one type and shape, or numbers of one type"
            )
        if nests := [nest for nest in session.nests if self in nest.before]:
            session.appends.append((self, nests))
        else:
            self.reserve(1)
        position = numbers.as_tensor(self.length, device=stored.device).reshape(1)
        if any(nest.is_guess for nest in nests):
            text = f"'{self.name}' has outgrown its room; append in a `for` over a range"
            torch.ops.aten._assert_async.msg(position < len(self.stored), text)
        KEEP(row, self.name)
        self.stored = self.stored.index_copy(0, position, row.unsqueeze(0))
        self.length = self.length + 1

    def extend(self, items: Sequence[Any]) -> None:
        for item in items:
            self.append(item)

    def __iadd__(self, items: Sequence[Any]) -> "Rows":
        self.extend(items)
        return self

    def stacked(self) -> torch.Tensor:
        if isinstance(self.length, int):
            return self.stored[: self.length].clone()
        length = torch.sym_min(torch.sym_max(self.length, 0), len(self.stored))
        return self.stored.index_select(0, torch.arange(length, device=self.stored.device))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        if isinstance(index, torch.Tensor):
            index = index.item()
        position = numbers.as_tensor(index, device=self.stored.device).reshape(1)
        length = numbers.as_tensor(self.length, device=self.stored.device)
        position = torch.where(position < 0, position + length, position)
        is_inside = (position >= 0) & (position < length)
        torch.ops.aten._assert_async.msg(is_inside, "IndexError: list index out of range")
        row = self.stored.index_select(0, position).squeeze(0)
        KEEP(row, self.name)
        return numbers.as_number(row) if self.holds_numbers else row

    def __len__(self) -> int:
        if not isinstance(self.length, int):
            raise _session().refuse_undecided()
        return self.length

    def __iter__(self) -> Iterator[Any]:
        if not isinstance(self.length, int):
            self._refuse("be gone through")
        return (self[index] for index in range(self.length))

    def _refuse(self, action: str) -> NoReturn:
        raise Refusal(
            f"'{self.name}' is appended to in a branch or loop that depends on a tensor, so it"
            f" cannot {action} here; use torch.stack({self.name})"
        )

    def __getattr__(self, name: str) -> NoReturn:
        if not hasattr(list, name):
            raise AttributeError(f"'list' object has no attribute {name!r}")
        self._refuse(f"have its {name}() called")

    def __eq__(self, other: object) -> NoReturn:
        self._refuse("be compared")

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


def _to_tensor(rows: Rows, dtype: torch.dtype | None = None, device: Any = None) -> torch.Tensor:
    values = rows.stacked()
    if not rows.holds_numbers and math.prod(rows.stored.shape[1:]) != 1:
        raise ValueError("only one element tensors can be converted to Python scalars")
    is_python_float = rows.holds_numbers and values.is_floating_point()
    dtype = dtype or (torch.get_default_dtype() if is_python_float else values.dtype)
    return values.flatten().to(device or torch.get_default_device(), dtype)


_JOINERS: dict[str, Callable[..., torch.Tensor]] = {
    "stack": _stack,
    "cat": _concatenate,
    "concat": _concatenate,
    "concatenate": _concatenate,
    "tensor": _to_tensor,
    "as_tensor": _to_tensor,
}


def _accept_rows(session: Session) -> None:
    """PyTorch's own functions take nothing but a real list."""

    def accepting(original: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            return (ours if args and type(args[0]) is Rows else original)(*args, **kwargs)

        return call

    for name, ours in _JOINERS.items():
        session.patches.enter_context(replaced(torch, name, accepting(getattr(torch, name), ours)))


def _replace_list(session: Session, before: Heap, growth: Growth) -> None:
    items, name = growth.items, growth.name
    extends = all(
        len(outcome) >= len(items) and all(a is b for a, b in zip(items, outcome, strict=False))
        for outcome in growth.outcomes
    )
    model = max(growth.outcomes, key=len)[-1]
    is_data = isinstance(model, torch.Tensor) or numbers.number_type(model)
    if not extends or not is_data or items in session.outside:
        raise side_effect(name, growth.place)
    if isinstance(model, torch.Tensor) and not all(isinstance(n, int) for n in model.shape):
        raise Refusal(f"'{name}' gets tensors whose shapes vary; pad them to one", growth.place)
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
    _accept_rows(session)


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
