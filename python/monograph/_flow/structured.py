"""Traces `torch.cond` and its like as their spellings in plain Python are traced.

PyTorch would hand their functions to Dynamo, which refuses much that a program can do.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._higher_order_ops import utils
from torch.utils import _pytree as pytree

from . import numbers
from .branches import branch
from .errors import Refusal
from .heap import Heap, Transparent
from .iteration import run_indexed
from .loops import Loop, trace_loop
from .recording import Region
from .scope import Scope
from .sequences import Indexed
from .session import Nest, Session

Function = Callable[..., Any]


@dataclasses.dataclass
class _State(Transparent):
    carries: Any


def _cond(
    session: Session, pred: Any, true_fn: Function, false_fn: Function, operands: Any = ()
) -> Any:
    arms = (lambda: true_fn(*operands)), (lambda: false_fn(*operands))
    return branch(session, session.truth(pred), arms, roots=[true_fn, false_fn, operands])


def _while_loop(
    session: Session, cond_fn: Function, body_fn: Function, carried_inputs: Sequence[Any]
) -> Any:
    state = _State(tuple(carried_inputs))

    def step() -> None:
        following = body_fn(*state.carries)
        following = (following,) if isinstance(following, torch.Tensor) else tuple(following)
        if len(following) != len(carried_inputs):
            raise Refusal(
                f"the body of this loop takes {len(carried_inputs)} carries, but returns"
                f" {len(following)}"
            )
        state.carries = following

    loop = Loop(session, Scope(), lambda: cond_fn(*state.carries), step, [state, cond_fn, body_fn])
    trace_loop(loop, loop.goes_on())
    return state.carries


def _rehearse(session: Session, function: Function, operands: Sequence[Any]) -> Any:
    """Calls a function for the types of its results, and leaves no trace of that."""
    before, roll_back = Heap([("the function", function)]), session.checkpoint()
    with session.inside(Region(), Nest(before)):
        results = function(*operands)
    before.restore()
    roll_back()
    return results


def _scan(
    session: Session, combine_fn: Function, init: Sequence[Any], xs: Any, additional_inputs: Any
) -> Any:
    def operands(carries: Sequence[Any], position: Any) -> list[Any]:
        return [*carries, *(x.select(0, position) for x in xs), *additional_inputs]

    length, count = xs[0].shape[0], len(init)
    models, structure = pytree.tree_flatten(_rehearse(session, combine_fn, operands(init, 0)))
    stacks = (
        None if row is None else torch.zeros(length, *row.shape, dtype=row.dtype, device=row.device)
        for row in models[count:]
    )
    state = _State((*init, *stacks))

    def step(position: Any) -> None:
        results = pytree.tree_leaves(combine_fn(*operands(state.carries[:count], position)))
        index = numbers.as_tensor(position, device=xs[0].device).reshape(1)
        stacks = (
            None if row is None else stack.index_copy(0, index, row.unsqueeze(0))
            for stack, row in zip(state.carries[count:], results[count:], strict=True)
        )
        state.carries = (*results[:count], *stacks)

    run_indexed(session, Scope(), Indexed(length, lambda n: n), step, [state, combine_fn])
    return pytree.tree_unflatten(state.carries, structure)


def _associative_scan(_: Session, combine_fn: Function, xs: Any, additional_inputs: Any) -> Any:
    """Each round doubles the run that an element stands for (Hillis and Steele, 1986)."""
    values, distance = list(xs), 1
    while distance < xs[0].shape[0]:
        earlier, later = [x[:-distance] for x in values], [x[distance:] for x in values]
        combined = pytree.tree_leaves(combine_fn(*earlier, *later, *additional_inputs))
        values = [torch.cat([x[:distance], y]) for x, y in zip(values, combined, strict=True)]
        distance *= 2
    return values


def _map(session: Session, function: Function, xs: Any, operands: Any) -> Any:
    return _scan(session, function, (), xs, operands)


def replacements() -> Iterator[tuple[Function, Function]]:
    """Yields functions of PyTorch's, each with one that takes a session and then its arguments."""

    def method(function: Function) -> Function:
        return lambda session, _, *args, **kwargs: function(session, *args, **kwargs)

    ops = torch.ops.higher_order
    yield torch.cond, _cond
    yield torch.while_loop, _while_loop
    yield utils._maybe_compile_and_run_fn, lambda _, function, *args: function(*args)
    yield type(ops.scan).__call__, method(_scan)
    yield type(ops.map_impl).__call__, method(_map)
    yield type(ops.associative_scan).__call__, method(_associative_scan)
