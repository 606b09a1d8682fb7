"""Sorting and top-k

A stable merge sort in which every element finds its own place. It first counts the elements of
its short run that go before it. Each later pass merges several runs: an element's place is the
sum of what bisection finds in each. Only the first k of a run are kept, so top-k keeps shrinking.
"""

import math
from collections.abc import Callable, Sequence

from ..._ir.affine import Point, Position, insert
from ..._ir.dtypes import DType
from ..._ir.scalar import Scalar, where
from ..._ir.stages import Tensor, TensorType, full, reduce, scatter, tabulate
from ..registry import lowers
from .indexing import count_leading
from .reductions import Reduction
from .views import narrow

_FIRST_RUN = 128
_RUNS_PER_MERGE = 8


def _key(value: Scalar, descending: bool) -> Scalar:
    """Returns an integer that sorts as the value does, with NaN above everything."""
    value = value.widened()
    dtype = DType.integer(max(value.dtype.bits, 32))
    if value.is_float:
        largest = dtype.max
        bits = value.bitcast(dtype)
        magnitude = bits & largest
        key = where(value.is_nan(), largest, where(bits < 0, -magnitude, magnitude))
    else:
        key = value.to(dtype)
    return ~key if descending else key


def _place(
    shape: Sequence[int],
    keys: Tensor,
    origin: Callable[[Point], Scalar],
    place: Callable[[Point], Sequence[Position]],
) -> tuple[Tensor, Tensor]:
    """Moves keys and their original positions. Slots that stay empty sort last."""
    empty = full(shape, keys.dtype.max, keys.dtype)
    return (
        scatter(empty, keys.shape, lambda i: (keys[i], place(i))),
        scatter(full(shape, 0, DType.I64), keys.shape, lambda i: (origin(i), place(i))),
    )


def _sort_runs(x: Tensor, count: int, descending: bool) -> tuple[Tensor, Tensor]:
    """Returns keys and positions as row, run, element."""
    rows, extent = x.shape
    length = min(extent, _FIRST_RUN)
    runs = math.ceil(extent / length)

    def padded_key(i: Point) -> Scalar:
        position = i[1] * length + i[2]
        key = _key(x[i[0], position], descending)
        return where(position < extent, key, key.dtype.max)

    keys = tabulate((rows, runs, length), padded_key)

    def goes_before(i: Point, k: Point) -> Scalar:
        mine, other = keys[i], keys[i[0], i[1], k[0]]
        return where(k[0] < i[2], other <= mine, other < mine).to(DType.I32)

    rank = reduce("add", keys.shape, [length], goes_before)
    return _place(
        (rows, runs, min(length, count)),
        keys,
        lambda i: (i[1] * length + i[2]).value(),
        lambda i: (i[0], i[1], rank[i]),
    )


def _merge(keys: Tensor, origins: Tensor, count: int) -> tuple[Tensor, Tensor]:
    rows, runs, length = keys.shape
    group = min(runs, _RUNS_PER_MERGE)

    def count_before(i: Point, k: Point) -> Scalar:
        mine, run = keys[i], i[1] // group * group + k[0]
        is_earlier = run < i[1]

        def goes_before(position: Scalar) -> Scalar:
            other = keys[i[0], run, position]
            return where(is_earlier, other <= mine, other < mine)

        found = where(run.eq(i[1]), i[2].value(), count_leading(length, goes_before))
        return where(run < runs, found, 0)

    rank = reduce("add", keys.shape, [group], count_before)
    shape = (rows, math.ceil(runs / group), min(length * group, count))
    return _place(shape, keys, origins.__getitem__, lambda i: (i[0], i[1] // group, rank[i]))


def first_sorted(x: Tensor, count: int, dim: int, descending: bool) -> list[Tensor]:
    """Returns the first `count` elements in sorted order along `dim`, and their positions."""
    order = [*(d for d in range(x.rank) if d != dim), dim]
    x = x.permute(order)
    shape = (*x.shape[:-1], count)
    if math.prod(shape):
        rows = x.reshape((math.prod(x.shape[:-1]), x.shape[-1]))
        keys, origins = _sort_runs(rows, count, descending)
        while keys.shape[1] > 1:
            keys, origins = _merge(keys, origins, count)
        positions = origins.reshape(shape)
    else:
        positions = full(shape, 0, DType.I64)
    values = tabulate(shape, lambda i: x[(*i[:-1], positions[i])])
    return [t.permute([order.index(d) for d in range(x.rank)]) for t in (values, positions)]


@lowers("topk")
def topk(
    out: Sequence[TensorType], x: Tensor, k: object, dim: int, largest: bool, *_: object
) -> list[Tensor]:
    count = (out[0].shape or (1,))[dim]
    results = first_sorted(x.at_least_1d(), count, x.axis(dim), largest)
    return [result.reshape(out[0].shape) for result in results]


lowers("sort")(lambda out, x, dim, descending: topk(out, x, None, dim, descending))
lowers("sort.stable")(topk)


@lowers("median.dim")
def median(out: Sequence[TensorType], x: Tensor, dim: int, keepdim: bool = False) -> list[Tensor]:
    """Gives the lower median, or the first NaN."""
    x, dim = x.at_least_1d(), x.axis(dim)
    numbers = Reduction(x, dim).run("add", lambda i: (~x[i].widened().is_nan()).to(DType.I64))

    def pick(ranked: Tensor) -> Tensor:
        def element(i: Point) -> Scalar:
            rank = where(numbers[i] < x.shape[dim], numbers[i], (x.shape[dim] - 1) // 2)
            return ranked[insert(i, dim, rank)]

        return tabulate(numbers.shape, element).reshape(out[0].shape)

    return [pick(ranked) for ranked in first_sorted(x, x.shape[dim], dim, descending=False)]


@lowers("median")
def median_of_all(out: TensorType, x: Tensor) -> Tensor:
    if not x.numel:
        return full((), math.nan, out.dtype)
    return median([out], x.reshape([x.numel]), 0)[0]


@lowers("kthvalue")
def kth_value(out: Sequence[TensorType], x: Tensor, k: int, dim: int, _: bool) -> list[Tensor]:
    dim = x.axis(dim)
    smallest = first_sorted(x.at_least_1d(), k, dim, descending=False)
    return [narrow(result, dim, k - 1, 1).reshape(out[0].shape) for result in smallest]
