"""Traces a loop, so that its body appears once.

The carries are found by iteration. The body is traced on the state before the loop, and whatever it
changes becomes a carry. It is then traced on those carries, which may lead it along new paths, and
so on until nothing more changes.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._importer.aliases import IS_ENTERED, NAMES
from . import heap, raising
from .branches import Block, branch, nothing, unless_exited
from .errors import Mismatch, Refusal
from .exits import Exit
from .forms import Builder, Constant, Leaf
from .heap import MISSING, Heap
from .kinds import Varying
from .liveness import LoopLiveness
from .merging import Merge, Path, roots_of
from .operators import emit_loop
from .recording import Region
from .rooms import Rooms, Trip
from .rows import with_room_for_appends
from .scope import NO_EXIT, Scope, Truth
from .session import Nest, Session

# How many trips may run before the loop, to give its carries their lasting types.
_MAX_PEELED_TRIPS = 2
_MAX_PASSES = 16


class Idle(Refusal):
    """The first trip of a loop does nothing with tensors."""


@dataclasses.dataclass
class Loop:
    session: Session
    scope: Scope
    test: Block
    body: Block
    roots: Sequence[Any]
    live: LoopLiveness | None = None
    # Returns how many trips are left at most, if that is known.
    bound: Callable[[], int | None] = lambda: None
    # Whether it makes just so many.
    is_exact: bool = False
    # Whether the test has ever been anything but true.
    may_finish: bool = False
    # Whether a carry may grow. If the loop can be unrolled, its shapes are then fixed instead.
    may_grow: bool = True

    def _test(self) -> Truth:
        truth = self.session.truth(self.test())
        self.may_finish |= truth is not True
        return truth

    def goes_on(self) -> Truth:
        self.scope.exits = self.scope.exits.arriving(Exit.CONTINUE)
        live = self.live.after_test if self.live else None
        return unless_exited(  # type: ignore[no-any-return]
            self.session, self.scope, self._test, roots=self.roots, live=live, is_test=True
        )

    def trip(self) -> Truth:
        self.scope.exits = NO_EXIT
        self.body()
        return self.goes_on()


@dataclasses.dataclass
class _Pass:
    """One trace of a loop's body."""

    region: Region
    nest: Nest
    path: Path
    # What stood for each carry, and the names of the objects among them that were changed.
    carries: list[Any]
    changed: set[str]


def _trace_pass(loop: Loop, before: Heap, merge: Merge) -> _Pass:
    session, scope, region = loop.session, loop.scope, Region()
    bound, exits = loop.bound(), scope.exits
    nest = Nest(before, bound, loop.is_exact, is_guess=bound is None)
    try:
        with session.inside(region, nest):
            leaves = merge.leaves
            builder = Builder({f: session.recorder.parameter(region, f.kind) for f in leaves})
            merge.assign(builder)
            copies = [(form, copy, heap.contents(copy)) for form, copy in builder.copies.items()]
            try:
                truth = loop.trip()
            except BaseException as error:
                raise raising.as_interruption(session, error) from error.__cause__
    finally:
        changes, outcome, scope.exits = before.restore(), scope.exits, exits
    changed = {f.name for f, copy, old in copies if heap.differences(old, heap.contents(copy))}
    path = Path(outcome, changes, truth=truth)
    return _Pass(region, nest, path, list(map(builder.build, leaves)), changed)


def _settles(leaf: Leaf) -> bool:
    """Says whether a carry would have a fixed size if the first trip were peeled off."""
    end = leaf.values[-1]
    sizes = zip(leaf.kind.sizes, end.shape if isinstance(end, torch.Tensor) else (), strict=False)
    return any(isinstance(size, Varying) and isinstance(last, int) for size, last in sizes)


def _find_carries(
    loop: Loop, go: Truth, before: Heap, is_optional: bool, rooms: Rooms
) -> tuple[Merge, _Pass]:
    session, scope = loop.session, loop.scope
    live = loop.live.after_test if loop.live else None
    at_start = {Exit.NONE: loop.live.in_body} if loop.live and go is True else None
    paths = [Path(scope.exits, truth=go, live=at_start)]

    def merge_paths() -> Merge:
        merge = Merge(session, scope, before, paths, live, lambda v: any(x is MISSING for x in v))
        for leaf in merge.leaves:
            rooms.limit(leaf)
        return merge

    merge = merge_paths()
    for _ in range(_MAX_PASSES):
        roll_back, has_stale_answers = session.checkpoint(), session.known.watch()
        last = _trace_pass(loop, before, merge)
        if is_optional and not last.region.nodes:
            raise Idle("the loop computes no tensors")
        paths.append(last.path)
        earlier, merge = merge, merge_paths()
        if merge.signature == earlier.signature and not has_stale_answers():
            return merge, last
        roll_back(keeps_writes=True)
    raise Mismatch("the variables of this loop keep changing their types; give each one type")


def _trace(loop: Loop, go: Truth, before: Heap, is_optional: bool, is_first: bool) -> None:
    session, recorder = loop.session, loop.session.recorder
    # A carry that grows only on the first trip is better off with that trip peeled.
    rooms = Rooms(loop.may_grow and not (is_first or is_optional))
    while True:
        roll_back = session.checkpoint()
        merge, last = _find_carries(loop, go, before, is_optional, rooms)
        trip = Trip(merge.leaves, last.carries, recorder.with_nested(last.region.nodes))
        if rooms.is_settled:
            break
        rooms.settle(trip, loop.bound())
        roll_back(keeps_writes=True)
    if isinstance(merge.truth, Constant):
        raise Refusal("this loop never ends; give it a test or a `break`")

    leaves = merge.leaves
    if is_first and go is True and any(map(_settles, leaves)):
        raise Mismatch("a tensor has another shape before this loop than after each trip")
    if last.nest.is_guess and session.appends:
        last.nest.bound = 1 if last.path.truth is False else trip.guess_count()
    with session.known.inside(last.region), recorder.recording(last.region):
        rooms.check(leaves)
        last.region.results = [recorder.operand(leaf.tensor_on(-1)) for leaf in leaves]
    start = [leaf.tensor_on(0) for leaf in leaves]
    session.known.catch_up()
    notes = {NAMES: [leaf.name for leaf in leaves], IS_ENTERED: go is True}
    results = emit_loop(recorder, last.region, start, [leaf.kind for leaf in leaves], notes)
    merge.conclude(Builder(dict(zip(leaves, results, strict=True))), last.changed)


def trace_loop(
    loop: Loop, go: Truth, is_optional: bool = False, mismatches: Sequence[Mismatch] = ()
) -> None:
    """Traces the remaining trips of a loop, given whether there is another.

    A trip has been peeled off for each of the `mismatches`.
    """
    if go is False:
        return
    session, scope = loop.session, loop.scope
    roots, roll_back = roots_of(scope, loop.roots), session.checkpoint()
    try:
        with_room_for_appends(
            session, scope, roots, lambda h: _trace(loop, go, h, is_optional, not mismatches)
        )
        return
    except Mismatch as error:
        mismatches = [*mismatches, error]
    if len(mismatches) > _MAX_PEELED_TRIPS:
        raise mismatches[0]
    roll_back()

    def peel() -> None:
        trace_loop(loop, loop.trip(), is_optional, mismatches)

    live = loop.live.after_trips if loop.live else None
    branch(session, go, (peel, nothing), roots=loop.roots, scope=scope, live=live)
