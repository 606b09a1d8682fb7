"""Decides which trips of a loop Python runs, and which the program does.

Python runs a loop for as long as it can, which unrolls it. But a long one is first given a trial as
a loop of the program, and is unrolled only if its body needs Python to know the trip.
"""

import dataclasses
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree as pytree

from .._importer.registry import LOWERINGS, op_name
from .._importer.rewriting import example
from .branches import Block, unless_exited
from .errors import Refusal
from .exits import Exit
from .heap import Heap, Transparent
from .kinds import upper_bound
from .liveness import LoopLiveness
from .loops import Idle, Loop, trace_loop
from .merging import roots_of
from .notes import MAX_UNROLLED_TRIPS
from .numbers import as_tensor
from .patching import replaced
from .recording import Region
from .scope import Scope, Truth
from .sequences import Indexed, Replay, as_indexed
from .session import Session

# A loop of more trips is long.
_MAX_SHORT_TRIPS = 32
# The most trips that are unrolled if each may be the last, and how deeply their branches nest.
_MAX_GUARDED_TRIPS = 256
_MAX_NESTED_TRIPS = 16
_GROWING = (operator.mul, operator.pow, operator.lshift)


def _require_same_meaning(nodes: Iterable[fx.Node], indices: set[Any]) -> None:
    """Refuses a loop whose numbers would be better off in Python."""
    for node in nodes:
        name, value = op_name(node.target), example(node)
        is_number = isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
        if is_number and node.op == "call_function" and name not in (*LOWERINGS, "python::getitem"):
            raise Refusal(f"{name} is not supported on a number that changes from trip to trip")
        is_product = node.target in _GROWING and isinstance(value, torch.SymInt)
        if is_product and not indices.issuperset(free_unbacked_symbols(value)):
            raise Refusal("an integer that is multiplied on each trip may outgrow 64 bits")
        tensors = [x for x in pytree.tree_leaves(value) if isinstance(x, torch.Tensor)]
        if any(free_unbacked_symbols(tensor.shape) for tensor in tensors):
            raise Refusal("the shape of a tensor changes from trip to trip")


def _try_loop(loop: Loop, go: Truth) -> Refusal | None:
    """Traces a loop that could also be unrolled. If that fails, all is as it was before."""
    session, scope, is_optional = loop.session, loop.scope, go is True
    before = Heap(roots_of(scope, loop.roots))
    if is_optional and (before.has_iterator or not session.notes.may_roll):
        return Idle("the loop is left to Python")
    exits, roll_back, region, trips = scope.exits, session.checkpoint(), Region(), loop.bound()
    was_trial, session.is_trial = session.is_trial, session.is_trial or is_optional
    try:
        with (
            replaced(session, "may_unroll", True),
            session.known.inside(region),
            session.recorder.recording(region),
        ):
            trace_loop(loop, go, is_optional)
        if is_optional:
            _require_same_meaning(session.recorder.with_nested(region.nodes), session.indices)
    except Refusal as refusal:
        if before.has_iterator:
            raise
        before.restore()
        scope.exits = exits
        roll_back()
        return refusal
    finally:
        session.is_trial = was_trial
    session.recorder.keep(region)
    if is_optional:
        session.notes.rolled_trips += trips or 1
    return None


def _run_in_python(loop: Loop, go: Truth, trips_to_trial: int | None) -> Truth:
    """Runs trips for as long as Python can tell that there is another, and returns the last test.

    Only the trips that trace something count.
    """
    recorder, trips, refusal = loop.session.recorder, 0, None
    while go is True:
        if trips == trips_to_trial:
            if (refusal := _try_loop(loop, go)) is None:
                return False
            trips_to_trial = 1 if isinstance(refusal, Idle) and not trips else None
        if trips > MAX_UNROLLED_TRIPS and refusal and not isinstance(refusal, Idle):
            raise refusal
        mark = recorder.last
        go = loop.trip()
        trips += recorder.last is not mark
    return go


def run_while(
    session: Session,
    scope: Scope,
    test: Block,
    body: Block,
    roots: Sequence[Any],
    live: LoopLiveness,
) -> None:
    loop = Loop(session, scope, test, body, roots, live)
    answers = session.known.answer_count
    go = loop.goes_on()
    # A test on tensors that are known seldom stays so.
    trips_to_trial = 0 if session.known.answer_count > answers else _MAX_SHORT_TRIPS // 2
    trace_loop(loop, _run_in_python(loop, go, trips_to_trial))
    if not loop.may_finish:
        scope.exits = scope.exits.excluding(Exit.NONE)


@dataclasses.dataclass
class _Position(Transparent):
    index: Any = 0


def _counting_loop(
    session: Session,
    scope: Scope,
    items: Indexed,
    body: Callable[[Any], None],
    roots: Sequence[Any],
    live: LoopLiveness | None,
) -> tuple[Loop, _Position]:
    position = _Position()
    most = None if items.length is None else upper_bound(items.length)

    def trip() -> None:
        index = position.index
        if isinstance(index, torch.SymInt):
            session.assume_index(index, most)
        position.index = index + 1
        body(items.at(index))

    def test() -> Any:
        if isinstance(items.length, torch.SymInt):
            # PyTorch would take the size of an argument to be at least 2.
            return as_tensor(items.length) > position.index
        return items.length is None or position.index < items.length

    def bound() -> int | None:
        return None if most is None else max(most - position.index, 0)

    return Loop(session, scope, test, trip, [*roots, position], live, bound), position


def run_indexed(
    session: Session,
    scope: Scope,
    items: Indexed,
    body: Callable[[Any], None],
    roots: Sequence[Any],
) -> None:
    """Traces a loop with no exits that is never unrolled."""
    loop, _ = _counting_loop(session, scope, items, body, roots, None)
    loop.is_exact = isinstance(items.length, int)
    trace_loop(loop, loop.goes_on())


def run_for(
    session: Session,
    scope: Scope,
    iterable: Any,
    may_stop: bool,
    body: Callable[[Any], None],
    live: LoopLiveness,
) -> None:
    if (items := as_indexed(iterable)) is None:
        with session.iterating(iterator := iter(iterable)):
            _unroll(session, scope, iterator, body, live)
    else:
        with session.iterating(*items.lists):
            _run_by_position(session, scope, items, may_stop, body, live)


def _run_by_position(
    session: Session,
    scope: Scope,
    items: Indexed,
    may_stop: bool,
    body: Callable[[Any], None],
    live: LoopLiveness,
) -> None:
    loop, position = _counting_loop(session, scope, items, body, [body], live)
    loop.is_exact = isinstance(items.length, int) and not may_stop
    if isinstance(items.length, torch.SymInt):
        trace_loop(loop, loop.goes_on())
        return

    is_long = items.length is None or items.length > _MAX_SHORT_TRIPS
    loop.may_grow = is_long
    go = _run_in_python(loop, loop.goes_on(), 0 if is_long else None)
    if go is not False and (refusal := _try_loop(loop, go)):
        if items.length is None or items.length - position.index > _MAX_GUARDED_TRIPS:
            raise refusal
        _unroll(session, scope, items.starting_at(position.index), body, live)
    if items.length is None:
        scope.exits = scope.exits.excluding(Exit.NONE)


def _unroll(
    session: Session,
    scope: Scope,
    items: Iterator[Any],
    body: Callable[[Any], None],
    live: LoopLiveness,
) -> None:
    """Puts the trips after one that may exit in a branch, so that an exit skips them at once."""
    replay = Replay(items)
    # Where the trips that nest too deeply begin, or None once all have been traced.
    rest: int | None = 0

    def guard(position: int, depth: int) -> None:
        unless_exited(
            session, scope, lambda: run(position, depth), roots=[body], live=live.after_body
        )

    def run(start: int, depth: int) -> None:
        nonlocal rest
        rest = None
        for position, item in replay.starting_at(start):
            body(item)
            scope.exits = scope.exits.arriving(Exit.CONTINUE)
            if (is_taken := scope.exits.is_taken()) is False:
                continue
            if is_taken is not True and depth < _MAX_NESTED_TRIPS:
                guard(position, depth + 1)
            elif is_taken is not True:
                rest = position
            return

    for _ in range(_MAX_GUARDED_TRIPS // _MAX_NESTED_TRIPS + 1):
        if rest is None or scope.exits.is_taken() is True:
            return
        guard(rest, 1)
    raise Refusal(
        f"this loop may stop at any of over {_MAX_GUARDED_TRIPS} Python objects; go over a range or"
        " a tensor instead"
    )
