"""Traces `torch.cond` and its like as their spellings in plain Python are traced.

PyTorch would hand their functions to Dynamo, which refuses much that a program can do.
"""

import dataclasses
import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .branches import branch
from .errors import Refusal
from .heap import Transparent
from .iteration import run_indexed
from .loops import Loop, trace_loop
from .rows import Rows
from .scope import Scope
from .sequences import Indexed
from .session import Session

Function = Callable[..., Any]


@dataclasses.dataclass
class _State(Transparent):
    carries: Any
    outputs: Sequence[Any] = ()


def _cond(session: Session, pred: Any, true_fn: Function, false_fn: Function, operands: Any = ()) -> Any:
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


def _scan(
    session: Session, combine: Function, start: Sequence[Any], sequences: Sequence[torch.Tensor]
) -> list[Any]:
    """`combine` takes the carries and a row of each sequence, and returns carries and outputs."""
    state, count = _State(tuple(start)), len(start)

    def step(rows: Sequence[torch.Tensor]) -> None:
        results = pytree.tree_leaves(combine(*state.carries, *rows))
        state.carries = tuple(results[:count])
        for stack, row in zip(state.outputs, results[count:], strict=True):
            if row is not None:
                stack.append(row)

    def rows_at(position: Any) -> list[torch.Tensor]:
        return [sequence.select(0, position) for sequence in sequences]

    with session.rehearsal([state, combine]):
        models = pytree.tree_leaves(combine(*start, *rows_at(0)))[count:]
    state.outputs = [m if m is None else Rows("the output", m, []) for m in models]
    run_indexed(session, Scope(), Indexed(sequences[0].shape[0], rows_at), step, [state, combine])
    return [*state.carries, *(stack if stack is None else stack.stacked() for stack in state.outputs)]


def _scan_op(
    session: Session, _: Any, combine_fn: Function, init: Any, xs: Any, additional_inputs: Any
) -> Any:
    combine = _Bound(combine_fn, additional_inputs)
    return _scan(session, combine, init, xs)


@dataclasses.dataclass
class _Bound(Transparent):
    function: Function
    extra: Sequence[Any]

    def __call__(self, *operands: Any) -> Any:
        return self.function(*operands, *self.extra)


def _associative_scan(
    session: Session, _: Any, combine_fn: Function, xs: Any, additional_inputs: Any
) -> Any:
    """Each round doubles the run that an element stands for (Hillis and Steele, 1986)."""
    values, distance = list(xs), 1
    while distance < xs[0].shape[0]:
        earlier, later = [x[:-distance] for x in values], [x[distance:] for x in values]
        combined = combine_fn(*earlier, *later, *additional_inputs)
        values = [torch.cat([x[:distance], y]) for x, y in zip(values, combined, strict=True)]
        distance *= 2
    return values


def _scan_function(
    session: Session, combine_fn: Function, init: Any, xs: Any, *, dim: int = 0, reverse: bool = False
) -> Any:
    start, carry_structure = pytree.tree_flatten(init)
    sequences, row_structure = pytree.tree_flatten(xs)
    if not sequences:
        return init, []
    dim %= sequences[0].ndim
    step = _Unflattened(combine_fn, carry_structure, row_structure)
    sequences = [x.movedim(dim, 0).flip(0) if reverse else x.movedim(dim, 0) for x in sequences]
    results = _scan(session, step, start, sequences)

    def arrange(stack: torch.Tensor) -> torch.Tensor:
        stack = stack.flip(0) if reverse else stack
        return stack.movedim(0, dim) if dim < stack.ndim else stack

    outputs = pytree.tree_unflatten(results[len(start) :], step.output_structure[0])
    carries = pytree.tree_unflatten(results[: len(start)], carry_structure)
    return carries, pytree.tree_map_only(torch.Tensor, arrange, outputs)
