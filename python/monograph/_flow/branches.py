"""Traces both sides of a branch."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

from .._importer.aliases import NAMES
from . import raising
from .errors import Refusal, here, is_traced
from .exits import Exit, Live
from .forms import UNUSED, Builder, Leaf
from .heap import Heap, Transparent
from .merging import Merge, Path, roots_of
from .operators import emit_branch
from .recording import Region
from .rows import with_room_for_appends
from .scope import NO_EXIT, RAISED, Scope, Truth, negation
from .session import Nest, Session, current

Block = Callable[[], Any]


def nothing() -> None:
    """An empty block."""


class Choice(Transparent):
    """One of two functions or modules. Each call of it is a branch on the same predicate."""

    def __init__(self, predicate: Truth, name: str, if_true: Any, if_false: Any) -> None:
        self._predicate, self.if_true, self.if_false = predicate, if_true, if_false
        self._name, self._place = name, here()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        first = functools.partial(self.if_true, *args, **kwargs)
        second = functools.partial(self.if_false, *args, **kwargs)
        session = current() or self.refuse()
        return branch(session, self._predicate, (first, second), roots=[first, second])

    def refuse(self) -> NoReturn:
        raise Refusal(
            f"{self._name} is one function or module on one path and another on the other, so it"
            f" can only be called, but is used otherwise at {here()}; do that inside the branch",
            self._place,
        )

    def __getattribute__(self, name: str) -> Any:
        """Even `isinstance` goes by way of this."""
        if is_traced(sys._getframe(1).f_code):
            object.__getattribute__(self, "refuse")()
        return object.__getattribute__(self, name)

    def __eq__(self, other: object) -> bool:
        return self.refuse() if is_traced(sys._getframe(1).f_code) else self is other

    def __hash__(self) -> int:
        return self.refuse() if is_traced(sys._getframe(1).f_code) else id(self)


def _trace_arm(
    session: Session, scope: Scope, before: Heap, arm: Block, region: Region, is_test: bool
) -> tuple[Path, Exception | None]:
    exits, value, raised = scope.exits, UNUSED, None
    try:
        with session.inside(region, Nest(before)):
            try:
                value = session.truth(arm()) if is_test else arm()
            except BaseException as error:
                if not (isinstance(error, Exception) and raising.is_deliberate(error)):
                    raise raising.as_interruption(session, error) from error.__cause__
                raising.trace_raise(session, error)
                scope.exits, raised = RAISED, error
    finally:
        changes, outcome, scope.exits = before.restore(), scope.exits, exits
    if is_test:
        return Path(outcome, changes, truth=value), raised
    return Path(outcome, changes, value=value), raised


def _from_predicate(leaf: Leaf, predicate: torch.Tensor) -> Any:
    """Returns a flag that is the predicate or its negation, and so needs no branch."""
    if leaf.is_number or not all(isinstance(value, bool) for value in leaf.values):
        return None
    return predicate if leaf.values[0] else negation(predicate)


def _emit(
    session: Session, predicate: torch.Tensor, regions: Sequence[Region], leaves: Sequence[Leaf]
) -> dict[Leaf, torch.Tensor]:
    recorder = session.recorder
    flags = {leaf: _from_predicate(leaf, predicate) for leaf in leaves}
    results = [leaf for leaf in leaves if flags[leaf] is None]
    for number, region in enumerate(regions):
        with session.known.inside(region), recorder.recording(region):
            region.results = [recorder.operand(leaf.tensor_on(number)) for leaf in results]
    if not results and not any(region.nodes for region in regions):
        return flags
    notes = {NAMES: [leaf.name for leaf in results]}
    tensors = emit_branch(recorder, predicate, regions, [leaf.kind for leaf in results], notes)
    return flags | dict(zip(results, tensors, strict=True))


def branch(
    session: Session,
    predicate: Truth,
    arms: tuple[Block, Block],
    *,
    roots: Sequence[Any],
    scope: Scope | None = None,
    live: Live | None = None,
    is_test: bool = False,
) -> Any:
    """Runs one arm or the other, and returns its value, or its truth if `is_test`.

    All that the arms may change can be reached from `roots` and the variables of `scope`.
    """
    if isinstance(predicate, bool):
        value = arms[0]() if predicate else arms[1]()
        return session.truth(value) if is_test else value
    scope = scope or Scope()

    def attempt(before: Heap) -> Any:
        regions = Region(), Region()
        paths, errors = zip(
            *(
                _trace_arm(session, scope, before, arm, region, is_test)
                for arm, region in zip(arms, regions, strict=True)
            ),
            strict=True,
        )
        merge = Merge(
            session,
            scope,
            before,
            paths,
            live,
            lambda _: True,
            functools.partial(Choice, predicate),
        )
        tensors = _emit(session, predicate, regions, merge.leaves)
        if all(errors):
            raise errors[0]
        value, truth = merge.conclude(Builder(tensors))
        return truth if is_test else value

    return with_room_for_appends(session, scope, roots_of(scope, roots), attempt)


def unless_exited(
    session: Session,
    scope: Scope,
    block: Block,
    *,
    roots: Sequence[Any],
    live: Live | None,
    is_test: bool = False,
) -> Any:
    """Runs a block if no exit is under way. The truth of a test that is skipped is false."""
    exits = scope.exits

    def skip() -> Any:
        scope.exits = exits.excluding(Exit.NONE)
        return False if is_test else None

    def proceed() -> Any:
        scope.exits = NO_EXIT
        return block()

    arms = skip, proceed
    return branch(
        session, exits.is_taken(), arms, roots=roots, scope=scope, live=live, is_test=is_test
    )
