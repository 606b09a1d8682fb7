"""Sorting and top-k"""

import math
from collections.abc import Sequence

from ..._ir.affine import Point, insert
from ..._ir.dtypes import DType
from ..._ir.scalar import Scalar, where
from ..._ir.sizes import Extent, minimum, varies
from ..._ir.stages import Tensor, TensorType, full, require_at_most, tabulate
from ..._ir.text import emit_results
from ..registry import lowers
from .reductions import Reduction
from .views import narrow


def first_sorted(x: Tensor, count: Extent, dim: int, descending: bool) -> list[Tensor]:
    """Returns the first `count` elements in sorted order along `dim`, and their positions."""
    if count != x.shape[dim]:
        require_at_most(count, x.shape[dim], f"cannot take {{}} of {x.shape[dim]} elements", count)
        if varies(count):
            whole = first_sorted(x, x.shape[dim], dim, descending)
            return [narrow(result, dim, 0, minimum(count, x.shape[dim])) for result in whole]
    shape = (*x.shape[:dim], count, *x.shape[dim + 1 :])
    values, positions = TensorType(shape, x.dtype), TensorType(shape, DType.I64)
    is_unsigned = x.dtype.is_unsigned or x.dtype == DType.BOOL
    names = emit_results(
        2,
        f"mg.sort {'descending ' * descending}{'unsigned ' * is_unsigned}{x.name} dim {dim}"
        f" : {x.type} -> {values.type}, {positions.type}",
    )
    return [values.named(names[0]), positions.named(names[1])]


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
    require_at_most(1, x.shape[dim], "the median of no elements has no value")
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
def kth_value(out: Sequence[TensorType], x: Tensor, k: Extent, dim: int, _: bool) -> list[Tensor]:
    dim = x.axis(dim)
    smallest = first_sorted(x.at_least_1d(), k, dim, descending=False)
    return [narrow(result, dim, k - 1, 1).reshape(out[0].shape) for result in smallest]
