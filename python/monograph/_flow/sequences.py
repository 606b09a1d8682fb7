"""What a `for` can go over by position, and so without Python's help."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .errors import Refusal, is_traced
from .numbers import is_integer_scalar
from .rows import Rows


@dataclasses.dataclass(frozen=True)
class Indexed:
    # None if it has no end.
    length: Any
    at: Callable[[Any], Any]
    # The lists that `length` is taken from.
    lists: tuple[Rows, ...] = ()

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self.length, torch.SymInt):
            raise Refusal(
                "the length of this range depends on a tensor; go through it in a `for` statement"
            )
        return self.starting_at(0)

    def starting_at(self, position: int) -> Iterator[Any]:
        is_endless = self.length is None
        return map(
            self.at, itertools.count(position) if is_endless else range(position, self.length)
        )


class Replay:
    """Gives out an iterator's items again, since the branch that takes one may be traced again."""

    def __init__(self, iterator: Iterator[Any]) -> None:
        self._iterator = iterator
        self._items: list[Any] = []

    def starting_at(self, position: int) -> Iterator[tuple[int, Any]]:
        """Yields items, each with the position after it."""
        code = getattr(self._iterator, "gi_code", None)
        if position < len(self._items) and code and is_traced(code):
            raise Refusal("a generator cannot be run again for each path; make a list of it first")
        yield from enumerate(self._items[position:], position + 1)
        for item in self._iterator:
            self._items.append(item)
            yield len(self._items), item


def make_range(*bounds: Any) -> Any:
    """Is `range`, but for bounds that depend on data."""
    bounds = tuple(
        n.item()
        if isinstance(n, torch.Tensor) and n.numel() == 1 and is_integer_scalar(n.reshape(()))
        else n
        for n in bounds
    )
    if not any(isinstance(n, torch.SymInt) for n in bounds) or len(bounds) > 3:
        return range(*bounds)
    # Python's own errors are for arguments of other types, and for a step of zero.
    range(*(1 if isinstance(n, torch.SymInt) else n for n in bounds))
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if isinstance(step, torch.SymInt):
        holds = torch.scalar_tensor(step) != 0  # type: ignore[arg-type]
        torch.ops.aten._assert_async.msg(holds, "ValueError: range() arg 3 must not be zero")
    count = stop - start if isinstance(step, int) and step == 1 else -((start - stop) // step)
    return Indexed(torch.sym_max(count, 0), lambda position: start + position * step)


def as_indexed(value: Any) -> Indexed | None:
    if isinstance(value, Indexed):
        return value
    if type(value) is range and max(map(abs, (value.start, value.stop))) < 2**62:
        return Indexed(len(value), lambda position: value.start + position * value.step)
    if type(value) is Rows:
        return Indexed(value.bounded_length, value.__getitem__, (value,))
    if isinstance(value, torch.Tensor) and value.ndim:
        return Indexed(value.shape[0], lambda position: value.select(0, position))
    return None


def _enumerate(iterable: Any, start: Any = 0) -> Indexed | None:
    items = as_indexed(iterable)
    return items and dataclasses.replace(items, at=lambda n: (start + n, items.at(n)))


def _zip(*iterables: Any, strict: bool = False) -> Indexed | None:
    parts = [part for part in map(as_indexed, iterables) if part]
    lengths = [part.length for part in parts if part.length is not None]
    if len(parts) < len(iterables) or not lengths:
        return None
    if strict and not all(type(part.length) is int and part.length == lengths[0] for part in parts):
        return None
    shortest = lengths[0]
    for length in lengths[1:]:
        shortest = torch.sym_min(shortest, length)
    lists = tuple(rows for part in parts for rows in part.lists)
    return Indexed(shortest, lambda position: tuple(part.at(position) for part in parts), lists)


def _reversed(sequence: Any) -> Indexed | None:
    # A tensor reverses itself, into a copy.
    items = None if isinstance(sequence, torch.Tensor) else as_indexed(sequence)
    return items and dataclasses.replace(items, at=lambda n: items.at(items.length - 1 - n))


def _count(start: Any = 0, step: Any = 1) -> Indexed | None:
    is_whole = all(isinstance(number, int | torch.SymInt) for number in (start, step))
    return Indexed(None, lambda position: start + position * step) if is_whole else None


_MAKERS: dict[int, Callable[..., Indexed | None]] = {
    id(enumerate): _enumerate,
    id(zip): _zip,
    id(reversed): _reversed,
    id(itertools.count): _count,
}


def keeping_positions(maker: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a stand-in for `enumerate` or its like, for the head of a `for` statement."""
    if (ours := _MAKERS.get(id(maker))) is None:
        return maker
    return lambda *args, **kwargs: ours(*args, **kwargs) or maker(*args, **kwargs)
