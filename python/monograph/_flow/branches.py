"""Traces both sides of a branch."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._importer.aliases import NAMES
from . import raising
from .exits import Exit, Live
from .forms import UNUSED, Builder, Leaf
from .heap import Heap
from .merging import Merge, Path, roots_of
from .operators import emit_branch
from .recording import Region
from .rows import with_room_for_appends
from .scope import NO_EXIT, RAISED, Scope, Truth, negation
from .session import Nest, Session

Block = Callable[[], Any]


def nothing() -> None:
    """An empty block."""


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
        merge = Merge(session, scope, before, paths, live, may_unbind=lambda _: True)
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
