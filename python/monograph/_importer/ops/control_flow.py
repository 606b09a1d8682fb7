"""Control flow

A subgraph arrives as a function that writes its ops wherever it is called.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..._ir import regions
from ..._ir.dtypes import DType
from ..._ir.stages import Tensor, TensorType, Value, full, scatter, tabulate
from ..registry import lowers

Subgraph = Callable[..., list[Any]]

_NUMBER_TYPES: dict[type, DType] = {bool: DType.BOOL, float: DType.F64}


def _on_device(value: Value) -> Tensor:
    if isinstance(value, Tensor):
        return value
    dtype = _NUMBER_TYPES.get(type(value), DType.I64)
    return dataclasses.replace(full((), value, dtype), is_number=True)


def _arm(subgraph: Subgraph, operands: Sequence[Any]) -> list[Tensor]:
    return [_on_device(result) for result in subgraph(*operands) if result is not None]


def _with_nones(out: Any, results: Sequence[Tensor]) -> Any:
    """Puts back the results that are None in every arm."""
    remaining = iter(results)
    if not isinstance(out, list | tuple):
        return next(remaining, None)
    return [None if kind is None else next(remaining) for kind in out]


@lowers("higher_order::cond")
def cond(
    out: Any, predicate: Value, if_true: Subgraph, if_false: Subgraph, operands: Sequence[Any]
) -> Any:
    arms = (functools.partial(_arm, arm, operands) for arm in (if_true, if_false))
    return _with_nones(out, regions.cond(_on_device(predicate).to(DType.BOOL), *arms))


@lowers("higher_order::switch")
def switch(out: Any, index: Value, arms: Sequence[Subgraph], operands: Sequence[Any]) -> Any:
    """PyTorch clamps the index to the arms that there are."""
    clamped = _on_device(index).map(lambda k: k.to(DType.I64).max(0).min(len(arms) - 1))
    bound = [functools.partial(_arm, arm, operands) for arm in arms]
    return _with_nones(out, regions.switch(clamped.to(DType.I32), bound))


@lowers("higher_order::while_loop")
def while_loop(
    out: object, test: Subgraph, body: Subgraph, start: Sequence[Value], extra: Sequence[Any]
) -> list[Tensor]:
    return regions.while_loop(
        lambda *carries: _arm(test, [*carries, *extra])[0].to(DType.BOOL),
        lambda *carries: _arm(body, [*carries, *extra]),
        [_on_device(value) for value in start],
    )


@lowers("higher_order::scan")
def scan(
    out: Sequence[TensorType],
    body: Subgraph,
    start: Sequence[Tensor],
    sequences: Sequence[Tensor],
    extra: Sequence[Any],
) -> list[Tensor]:
    """The carries are the trip, the scan's own, and the stacked outputs, filled in row by row."""

    def step(trip: Tensor, *carries: Tensor) -> list[Tensor]:
        def row_of(x: Tensor) -> Tensor:
            return tabulate(x.shape[1:], lambda i: x[(trip[()], *i)])

        def with_row(stack: Tensor, row: Tensor) -> Tensor:
            return scatter(stack, row.shape, lambda i: (row[i], (trip[()], *i)))

        count = len(start)
        results = _arm(body, [*carries[:count], *map(row_of, sequences), *extra])
        stacks = [with_row(*pair) for pair in zip(carries[count:], results[count:], strict=True)]
        return [trip.map(lambda n: n + 1), *results[:count], *stacks]

    stacks = [full(kind.shape, 0, kind.dtype) for kind in out[len(start) :] if kind is not None]
    results = regions.while_loop(
        lambda trip, *_: trip.map(lambda n: n < sequences[0].shape[0]),
        step,
        [full((), 0, DType.I64), *start, *stacks],
    )
    return list(_with_nones(out, results[1:]))


lowers("higher_order::map_impl")(lambda out, body, rows, extra: scan(out, body, [], rows, extra))
