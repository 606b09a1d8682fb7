"""Finds where it matters whether two tensors share memory, though the trace cannot promise it.

`reshape` returns a view for some strides and a copy for others, and a branch may return its operand
on one side only. Such a place is a fork. It matters if, after it, memory is written on one of its
sides and then read on the other.
"""

import collections
import dataclasses
import itertools
from collections.abc import Iterable

from torch import fx

from .views import View


@dataclasses.dataclass(frozen=True, eq=False)
class Fork:
    node: fx.Node
    result: View
    # The tensor whose strides decide it, or None if it is data that does.
    operand: View | None
    time: int


# The roots that a view may share memory with, each with the forks on the way from it.
_Place = dict[View, frozenset[Fork]]


class Sharing:
    """Is told of forks, writes and reads, in the order in which they happen."""

    def __init__(self) -> None:
        self._clock = itertools.count()
        self._places: dict[View, _Place] = {}
        # For each root, the time of the last write from beyond each set of forks.
        self._writes: dict[View, dict[frozenset[Fork], int]] = collections.defaultdict(dict)

    def _place(self, view: View) -> _Place:
        if view not in self._places:
            known = (self._places[above] for above in view.ancestry() if above in self._places)
            self._places[view] = next(known, {view.root: frozenset()})
        return self._places[view]

    def fork(
        self, node: fx.Node, result: View, sources: Iterable[View], operand: View | None = None
    ) -> None:
        """Notes that a result may or may not share the memory of its sources."""
        places = [self._place(view) for view in (result, *sources)]
        fork = Fork(node, result, operand, next(self._clock))
        self._places[result] = {
            root: frozenset([fork]).union(*(other.get(root, ()) for other in places))
            for place in places
            for root in place
        }

    def now(self) -> int:
        return next(self._clock)

    def roots(self, view: View) -> frozenset[View]:
        return frozenset(self._place(view))

    def is_written(self, root: View, since: int) -> bool:
        """Says whether memory may have been written after some time."""
        return any(time > since for time in self._writes[root].values())

    def write(self, view: View) -> None:
        for root, forks in self._place(view).items():
            self._writes[root][forks] = next(self._clock)

    def read(self, view: View) -> list[Fork]:
        """Returns the forks that decide what the read sees, the earliest first."""
        deciding = {
            fork
            for root, own in self._place(view).items()
            for forks, time in self._writes[root].items()
            for fork in forks ^ own
            if fork.time < time
        }
        return sorted(deciding, key=lambda fork: fork.time)
