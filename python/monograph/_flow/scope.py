"""The state of one call of a rewritten function: its variables, and the exit that is under way."""

import contextlib
import dataclasses
import functools
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from .exits import Exit, Live

# Whether something holds: known while compiling, or a boolean tensor of rank 0.
Truth = bool | torch.Tensor


def negation(truth: Truth) -> Truth:
    return not truth if isinstance(truth, bool) else truth.logical_not()


@dataclasses.dataclass(frozen=True, eq=False)
class Exits:
    """How control may go on. With no way at all, the program has raised an exception."""

    ways: frozenset[Exit]
    # Where there are several ways, whether each of them but `NONE` is the one taken.
    flags: Mapping[Exit, Truth] = dataclasses.field(default_factory=dict)
    # What is being returned.
    value: Any = None

    def flag(self, way: Exit) -> Truth:
        return way in self.ways and (len(self.ways) == 1 or self.flags[way])

    def is_taken(self) -> Truth:
        """Says whether the next statement is skipped."""
        if Exit.NONE not in self.ways or len(self.ways) == 1:
            return Exit.NONE not in self.ways
        flags: list[Any] = [self.flag(way) for way in sorted(self.ways - {Exit.NONE})]
        return functools.reduce(lambda a, b: a | b, flags)  # type: ignore[no-any-return]

    def excluding(self, way: Exit) -> "Exits":
        return dataclasses.replace(self, ways=self.ways - {way})

    def arriving(self, way: Exit) -> "Exits":
        """Returns the state at the place to which a `break` or `continue` leads."""
        if way not in self.ways:
            return self
        return dataclasses.replace(self, ways=self.ways - {way} | {Exit.NONE})

    def needs(self, name: str, live: Live) -> bool:
        return any(name in live[way] for way in self.ways)


NO_EXIT = Exits(frozenset([Exit.NONE]))
RAISED = Exits(frozenset())


class Scope:
    def __init__(self, variables: Callable[[], Any] | None = None) -> None:
        """`variables` is a function that encloses them all."""
        self._variables = variables
        self.exits = NO_EXIT

    @property
    def cells(self) -> dict[str, types.CellType]:
        if self._variables is None:
            return {}
        names, cells = self._variables.__code__.co_freevars, self._variables.__closure__
        return dict(zip(names, cells or (), strict=True))

    def leave(self, way: Exit, value: Any = None) -> None:
        self.exits = Exits(frozenset([way]), value=value)

    def result(self) -> Any:
        return self.exits.value

    @contextlib.contextmanager
    def suspended_exit(self) -> Iterator[None]:
        """Lets a `finally` block run to its end."""
        exits, self.exits = self.exits, NO_EXIT
        yield
        self.exits = exits
