"""Sorting and top-k"""

import dataclasses
from collections.abc import Sequence

from ...._ir.affine import Point, replace
from ...._ir.dtypes import DType
from ...._ir.scalar import Scalar
from ...._ir.sizes import Extent
from ...._ir.stages import Tensor, TensorType, tabulate
from ...._ir.text import Unsupported, emit_results
from ..interpreter import Closure
from ..registry import translates
from ..syntax import Expression, Op, Value
from .numbers import total_order_key


def sort_order(
    x: Tensor, dim: int, count: Extent, descending: bool = False, is_unsigned: bool = False
) -> Tensor:
    """Returns the positions of the first `count` elements in sorted order."""
    shape = (*x.shape[:dim], count, *x.shape[dim + 1 :])
    values, positions = TensorType(shape, x.dtype), TensorType(shape, DType.I64)
    names = emit_results(
        2,
        f"mg.sort {'descending ' * descending}{'unsigned ' * is_unsigned}{x.name} dim {dim}"
        f" : {x.type} -> {values.type}, {positions.type}",
    )
    return positions.named(names[1])


def _take(x: Tensor, order: Tensor, dim: int) -> Tensor:
    return tabulate(order.shape, lambda i: x[replace(i, dim, order[i])])


@dataclasses.dataclass(frozen=True)
class _Key:
    """A value that a comparator computes from the first of its two elements, and orders by."""

    value: Value
    descending: bool
    is_total: bool


def _mirror(tree: Expression) -> Expression:
    """Returns the same function of the second element. It is () if it uses that one already."""
    if isinstance(tree, int):
        return () if tree % 2 else tree + 1
    return tuple(map(_mirror, tree)) if isinstance(tree, tuple) else tree


def _find_keys(result: Value, tree: Expression) -> list[_Key]:
    """Takes `a < b or (a == b and ...)` apart, from the key that counts most."""
    operands = result.producer.operands if result.producer else []
    match tree:
        case ("LT" | "GT" as direction, a, b, *total) if b == _mirror(a):
            return [_Key(operands[0], direction == "GT", bool(total))]
        case ("or", ("LT" | "GT", *compared) as first, ("and", ("EQ", *equal), rest)) if (
            compared == equal and operands[1].producer
        ):
            later = _find_keys(operands[1].producer.operands[1], rest)
            return _find_keys(operands[0], first) + later
    raise Unsupported("has a comparator that does not order by keys, with < or >")


@translates("sort")
def sort(op: Op, comparator: Closure, *operands: Tensor) -> Sequence[Tensor]:
    """Since `mg.sort` is stable, several keys are sorted by in turn, from the last."""
    block, shape = comparator.block, op.out.shape
    dim = op.out.axis(op.get("dimension", -1))
    if not op.out.numel:
        return operands

    def evaluate(key: _Key) -> Tensor:
        def element(i: Point) -> Scalar:
            pairs = [x[i] for x in operands for _ in range(2)]
            (value,) = comparator.on_scalars(*pairs, wanted=[key.value])
            return total_order_key(value) if key.is_total else value

        return tabulate(shape, element)

    for key in reversed(_find_keys(block.results[0], block.expressions[0])):
        order = sort_order(evaluate(key), dim, shape[dim], key.descending, key.value.is_unsigned)
        operands = tuple(_take(x, order, dim) for x in operands)
    return operands


@translates("chlo.top_k @mhlo.topk")
def top_k(op: Op, x: Tensor) -> list[Tensor]:
    dim, keys = x.rank - 1, x.map(total_order_key) if x.dtype.is_float else x
    order = sort_order(keys, dim, op.out.shape[dim], True, op.is_unsigned)
    return [_take(x, order, dim), order.to(op.results[1].dtype)]
