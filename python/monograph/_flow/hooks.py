"""What rewritten code calls. Outside a trace, each does what the Python that it replaces does."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from . import (
    branches,
    callees,
    checks,
    heap,
    iteration,
    lookups,
    numbers,
    printing,
    raising,
    sequences,
)
from .branches import Block, Choice, nothing
from .exits import Exit, Live
from .liveness import LoopLiveness
from .rows import Rows
from .scope import NO_EXIT, Truth, negation
from .scope import Scope as Scope
from .session import current


def _truth(value: Any) -> Truth:
    if value is True or value is False:
        return value
    session = current()
    if session is None:
        return bool(value)
    return session.truth(value.length if type(value) is Rows else value)


def _select(truth: Truth, arms: tuple[Block, Block], roots: list[Any], **options: Any) -> Any:
    if isinstance(truth, bool):
        return arms[0]() if truth else arms[1]()
    session = current()
    assert session
    return branches.branch(session, truth, arms, roots=roots, **options)


def branch(scope: Scope, test: Any, body: Block | None, orelse: Block | None, live: Live) -> None:
    arms = body or nothing, orelse or nothing
    _select(_truth(test), arms, [*arms], scope=scope, live=live)


def unless_exited(scope: Scope, block: Block, live: Live) -> None:
    if scope.exits.ways == NO_EXIT.ways:
        block()
    elif session := current():
        branches.unless_exited(session, scope, block, roots=[block], live=live)


def _finish_loop(scope: Scope, orelse: Block | None, live: LoopLiveness) -> None:
    """A `break` in the `else` belongs to the loop around this one."""
    exits = scope.exits
    if orelse is None:
        scope.exits = exits.arriving(Exit.BREAK)
        return

    def skip() -> None:
        scope.exits = exits.excluding(Exit.NONE).arriving(Exit.BREAK)

    def proceed() -> None:
        scope.exits = NO_EXIT
        orelse()

    _select(exits.is_taken(), (skip, proceed), [orelse], scope=scope, live=live.after_loop)


def _run_plainly(scope: Scope, items: Iterable[Any], body: Callable[[Any], None]) -> None:
    for item in items:
        body(item)
        scope.exits = scope.exits.arriving(Exit.CONTINUE)
        if scope.exits.is_taken():
            break


def while_loop(
    scope: Scope, test: Block, body: Block, orelse: Block | None, live: LoopLiveness
) -> None:
    if session := current():
        iteration.run_while(session, scope, lambda: _truth(test()), body, [test, body], live)
    else:
        _run_plainly(scope, iter(lambda: bool(test()), False), lambda _: body())
    _finish_loop(scope, orelse, live)


def for_loop(
    scope: Scope,
    iterable: Any,
    may_stop: bool,
    body: Callable[[Any], None],
    orelse: Block | None,
    live: LoopLiveness,
) -> None:
    if session := current():
        iteration.run_for(session, scope, iterable, may_stop, body, live)
    else:
        _run_plainly(scope, iterable, body)
    _finish_loop(scope, orelse, live)


def for_each(iterable: Any, trip: Callable[[Any], Any]) -> None:
    """Is a `for` of a comprehension."""
    session = current()
    items = session and sequences.as_indexed(iterable)
    if session and items and isinstance(items.length, torch.SymInt):
        with session.iterating(*items.lists):
            iteration.run_indexed(session, Scope(), items, trip, [trip])
    else:
        for item in iterable:
            trip(item)


def indexable(container: Any) -> Any:
    return lookups.indexable(container) if current() else container


def choose(test: Any, if_true: Block, if_false: Block) -> Any:
    return _select(_truth(test), (if_true, if_false), [if_true, if_false])


def join_values(stops_at: bool, first: Any, rest: Block) -> Any:
    """Is `first or rest()` if `stops_at` is true, and else `first and rest()`."""
    arms = (lambda: first, rest) if stops_at else (rest, lambda: first)
    return _select(_truth(first), arms, [first, rest])


def join_tests(stops_at: bool, first: Any, rest: Block) -> Any:
    """Does the same where only the truth of the result matters."""
    stop, go_on = (lambda: stops_at), (lambda: _truth(rest()))
    return _select(
        _truth(first), (stop, go_on) if stops_at else (go_on, stop), [rest], is_test=True
    )


def negate_test(test: Any) -> Truth:
    return negation(_truth(test))


def negate(test: Any) -> Any:
    truth = negate_test(test)
    return numbers.as_number(truth) if isinstance(truth, torch.Tensor) else truth


def chain(left: Any, compare: Callable[[Any, Any], Any], operand: Block, *links: Any) -> Any:
    """Is a comparison such as `a < b < c`."""
    right = operand()
    result = compare(left, right)
    if not links:
        return result
    arms = (lambda: chain(right, *links)), (lambda: result)
    return _select(_truth(result), arms, [right, result, *links])


def contains(item: Any, container: Any) -> Any:
    return callees.contains(item, container) if current() else item in container


def is_same(first: Any, second: Any) -> Any:
    """Is `first is second`."""
    if first is second:
        return True
    if session := current():
        session.identities.require_distinct(first, second)
    for one, other in ((first, second), (second, first)):
        if type(one) is Choice:
            one.refuse()
        if type(one) is torch.SymBool and numbers.number_type(other) is bool:
            return numbers.as_number(numbers.as_tensor(one) == numbers.as_tensor(other))
    return False


def assign(reader: Block, value: Any) -> Any:
    """Is `:=`, for the variable that `reader` encloses."""
    (cell,) = reader.__closure__ or ()
    heap.fill(cell, {heap.VARIABLE: value})
    return value


def callee(function: Any) -> Any:
    return callees.stand_in_for(function) if current() else function


def sequence_maker(function: Any) -> Any:
    return sequences.keeping_positions(function) if current() else function


def message(make: Block) -> Any:
    """Makes an exception or its text, in which a value that depends on data is left out."""
    if (session := current()) is None:
        return make()
    with session.making_message():
        return make()


def show(function: Any, call: Callable[[Any], Any]) -> Any:
    """Is a call of what goes by the name of `print`."""
    session = current()
    return printing.trace_print(session, call) if session and function is print else call(function)


def require(test: Any, text: Block) -> bool:
    """Returns whether an assertion holds, or else leaves it to the program."""
    truth, session = _truth(test), current()
    if isinstance(truth, bool):
        return truth
    assert session
    raising.check(truth, AssertionError, f"AssertionError: {raising.summarize(text())}")
    if isinstance(test, torch.SymBool) and free_unbacked_symbols(test):
        checks.assume(session, test)
    return True


def screen(scope: Scope | None = None) -> None:
    """Starts an `except` block, which may handle only what eager would raise too."""
    session, error = current(), sys.exception()
    if session and error and (artifact := raising.artifact_of_tracing(session, error)):
        raise artifact
    if scope:
        scope.exits = NO_EXIT
