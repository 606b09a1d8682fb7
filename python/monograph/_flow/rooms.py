"""Finds how much room a loop needs for its carries, and how many trips it may make.

A carry that shrinks has the room that it starts with. For one that grows, the body is first traced
with a vast bound on it, to see what a trip adds and what the size is compared with.
"""

import dataclasses
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx

from .._importer.rewriting import example
from . import numbers
from .errors import Mismatch
from .forms import Leaf, describe
from .kinds import Varying, upper_bound

_VAST = 1 << 20
_ORDERINGS = (operator.lt, operator.le, operator.gt, operator.ge)


@dataclasses.dataclass(frozen=True)
class Trip:
    """One trace of a loop's body."""

    leaves: Sequence[Leaf]
    # What stood for each of them.
    carries: Sequence[Any]
    nodes: Sequence[fx.Node]

    def limits_of(self, counter: torch.SymInt) -> list[int]:
        """Returns the greatest values of a counter at which the body's comparisons turn."""
        own, shapes, limits = counter.node.expr, counter.node.shape_env, []
        for node in self.nodes:
            relation: Any = example(node).node.expr if node.target in _ORDERINGS else None
            if getattr(relation, "is_Relational", False):
                gap = relation.lhs - relation.rhs
                others = (n for n in (own - gap, own + gap) if not n.has(*own.free_symbols))
                limits += [shapes.bound_sympy(n).upper for n in others]
        # A slice with no end is compared with the greatest integer.
        return [int(limit) for limit in limits if limit.is_Integer and limit < 2**62]

    def counts(self) -> list[int]:
        """Returns after how many trips each counter reaches each of its limits."""
        counts = []
        for leaf, carry in zip(self.leaves, self.carries, strict=True):
            start, end = leaf.values[0], leaf.values[-1]
            if type(start) is int and all(isinstance(n, torch.SymInt) for n in (carry, end)):
                step = end.node.expr - carry.node.expr
                if step.is_Integer and step:
                    counts += [(limit - start) // int(step) + 1 for limit in self.limits_of(carry)]
        return [count for count in counts if count > 0]

    def guess_count(self) -> int | None:
        """Looks for a counter that is compared with a limit, or a tensor whose size changes.

        It only sizes the lists that the loop appends to, and the program checks each append.
        """
        sizes = (n for leaf in self.leaves for n in leaf.kind.sizes if isinstance(n, Varying))
        return max([*self.counts(), *(n.bound + 1 for n in sizes if n.bound)], default=None)


def _grows(leaf: Leaf) -> Mismatch:
    return Mismatch(
        f"{leaf.name} starts as {describe(leaf.values[0])} and grows from trip to trip with no"
        " bound; give it one with torch._check, or make it at its full size before the loop"
    )


class Rooms:
    """The bounds of the carries of one loop."""

    def __init__(self, may_grow: bool) -> None:
        self._may_grow = may_grow
        # For the sizes that grow, by the name of the carry and the dimension.
        self._rooms: dict[tuple[str, int], int] = {}

    @property
    def is_settled(self) -> bool:
        return _VAST not in self._rooms.values()

    def limit(self, leaf: Leaf) -> None:
        """Gives the sizes of a carry that vary their bounds."""
        start = leaf.values[0]
        if not leaf.kind.varies or not isinstance(start, torch.Tensor):
            return
        sizes = list(leaf.kind.sizes)
        for dim, size in enumerate(sizes):
            if isinstance(size, Varying):
                room = upper_bound(start.shape[dim])
                if room is not None and (size.bound or 0) > room:
                    if not self._may_grow:
                        raise _grows(leaf)
                    self._rooms.setdefault((leaf.name, dim), _VAST)
                sizes[dim] = Varying(self._rooms.get((leaf.name, dim), room))
        leaf.kind = dataclasses.replace(leaf.kind, sizes=tuple(sizes))

    def _growing(self, leaves: Sequence[Leaf]) -> Iterator[tuple[int, Leaf, int]]:
        """Yields each size that grows, as the number of its carry, the carry and a dimension."""
        for number, leaf in enumerate(leaves):
            dims = (dim for dim in range(len(leaf.kind.sizes)) if (leaf.name, dim) in self._rooms)
            yield from ((number, leaf, dim) for dim in dims)

    def settle(self, trip: Trip, most_trips: int | None) -> None:
        """Replaces the vast bounds, given a trip that was traced with them."""
        steps, bounds = {}, {}
        for number, leaf, dim in self._growing(trip.leaves):
            start, end = (leaf.values[path].shape[dim] for path in (0, -1))
            first, last = upper_bound(start) or 0, upper_bound(end)
            if last is None:
                raise _grows(leaf)
            # A trip takes a size of `n` to at most `factor * n + step`.
            factor, step = divmod(last, _VAST)
            steps[leaf, dim] = first, step if factor == 1 else 0
            sizes = (n for n in (trip.carries[number].shape[dim], end) if type(n) is torch.SymInt)
            limits = [n for size in sizes for n in trip.limits_of(size) if n >= first]
            if factor == 0 or (limits and not (most_trips and factor == 1 and step)):
                bounds[leaf, dim] = max(first, factor * max(limits, default=0) + step)
        # A size that has a bound counts the trips for those that grow beside it, as a mask does.
        counts = [bounds[key] // step for key, (_, step) in steps.items() if step and key in bounds]
        trips = most_trips or max([*trip.counts(), *counts], default=None)
        for (leaf, dim), (first, step) in steps.items():
            room = bounds.get((leaf, dim), first + trips * step if trips and step else _VAST)
            if room >= _VAST:
                raise _grows(leaf)
            self._rooms[leaf.name, dim] = room

    def check(self, leaves: Sequence[Leaf]) -> None:
        """Traces the checks that end a trip. The compiler takes its bounds from them."""
        for _, leaf, dim in self._growing(leaves):
            size, room = leaf.values[-1].shape[dim], self._rooms[leaf.name, dim]
            text = f"{leaf.name} has outgrown its room of {room}; bound its size with torch._check"
            torch.ops.aten._assert_async.msg(numbers.as_tensor(size) <= room, text)
