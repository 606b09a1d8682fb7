"""Reductions"""

import math
from collections.abc import Sequence

from ...._ir.affine import Point, Position, insert
from ...._ir.dtypes import DType
from ...._ir.scalar import Scalar
from ...._ir.stages import Tensor, TensorType, reduce, tabulate
from ...._ir.text import Unsupported, emit
from ..interpreter import Closure
from ..registry import translates
from ..syntax import Op
from ..views import known_number
from .folding import (
    combine_with_starts,
    find_combiners,
    finish,
    is_identity,
    select_each,
    tabulate_each,
)


def _merge(kept: Point, reduced: Point, dims: Sequence[int]) -> Sequence[Position]:
    point: Sequence[Position] = kept
    for dim, position in zip(dims, reduced, strict=True):
        point = insert(point, dim, position)
    return point


def _find_arg_combiner(op: Op, starts: Sequence[Tensor]) -> str | None:
    """Recognizes JAX's argmax and argmin: a reduction of values with their positions."""
    if len(starts) != 2 or len(op["dimensions"]) != 1 or known_number(starts[1]) != 0:
        return None
    (dim,), positions = op["dimensions"], op.operands[1]
    iota = positions.producer
    if not iota or iota.name != "iota" or iota["iota_dimension"] != dim:
        return None
    if positions.dtype.is_float or positions.shape[dim] - 1 > positions.dtype.max:
        return None
    for direction, combiner in (("GT", "max"), ("LT", "min")):
        wins = ("or", (direction, 0, 2), ("NE", 0, 0))
        is_first = ("or", wins, ("and", ("EQ", 0, 2), ("LT", 1, 3)))
        combiner = f"u{combiner}" if op.is_unsigned else combiner
        if op.regions[0].expressions == [("select", wins, 0, 2), ("select", is_first, 1, 3)]:
            return combiner if is_identity(starts[0], combiner) else None
    return None


def _arg_reduce(op: Op, combiner: str, x: Tensor) -> list[Tensor]:
    (dim,), kind = op["dimensions"], TensorType(op.out.shape, DType.I64)
    best = kind.named(
        emit(f"mg.arg_reduce {combiner} {x.name} dim {dim} : {x.type} -> {kind.type}")
    )
    return [
        tabulate(kind.shape, lambda i: x[insert(i, dim, best[i])]),
        best.to(op.results[1].dtype),
    ]


def _combine_neighbours(function: Closure, rows: Sequence[Tensor]) -> list[Tensor]:
    """Halves the last dimension."""
    *kept, length = rows[0].shape

    def elements(i: Point) -> list[Scalar]:
        left, right = ([x[(*i[:-1], i[-1] * 2 + side)] for x in rows] for side in (0, 1))
        is_paired = i[-1] < length // 2 if length % 2 else None
        return select_each(is_paired, function.on_scalars(*left, *right), left)

    return tabulate_each((*kept, (length + 1) // 2), len(rows), elements)


def _reduce_as_tree(op: Op, function: Closure, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The tree keeps the order of the elements, so the function need not commute."""
    dims = sorted(op["dimensions"])
    order = [dim for dim in range(inputs[0].rank) if dim not in dims] + dims
    length = math.prod(op.operands[0].shape[dim] for dim in dims)
    rows = [x.permute(order).reshape((*op.out.shape, length)) for x in inputs]
    while rows[0].shape[-1] > 1:
        rows = _combine_neighbours(function, rows)
    return [x.reshape(op.out.shape) for x in rows]


def split_operands(op: Op, operands: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """Returns the inputs, and their initial values."""
    count = len(op.results)
    if any(x.dtype is not result.dtype for x, result in zip(operands, op.results, strict=False)):
        raise Unsupported("has a function on wider types than its operands; convert them first")
    return list(operands[:count]), list(operands[count:])


@translates("reduce")
def reduce_dimensions(op: Op, function: Closure, *operands: Tensor) -> list[Tensor]:
    (inputs, starts), dims = split_operands(op, operands), sorted(op["dimensions"])
    if not inputs[0].numel:
        return [start.expand(op.out.shape) for start in starts]
    if arg_combiner := _find_arg_combiner(op, starts):
        return _arg_reduce(op, arg_combiner, inputs[0])
    if not dims or (combiners := find_combiners(function.block)) is None:
        return combine_with_starts(function, starts, _reduce_as_tree(op, function, inputs))

    def total(combiner: str, x: Tensor) -> Tensor:
        extents = [x.shape[dim] for dim in dims]
        return reduce(combiner, op.out.shape, extents, lambda i, k: x[_merge(i, k, dims)].widened())

    return finish(function, combiners, starts, list(map(total, combiners, inputs)))
