"""Distances, and steps between floats"""

import math

from ..._ir.affine import Point
from ..._ir.dtypes import DType
from ..._ir.scalar import Scalar, where
from ..._ir.stages import Tensor, TensorType, generate, read, reduce
from ..registry import lowers


@lowers("cdist _cdist_forward _euclidean_dist")
def pairwise_distances(out: TensorType, a: Tensor, b: Tensor, p: float = 2, *_: object) -> Tensor:
    """It takes differences, where a matrix product would lose the short distances."""

    def term(i: Point, k: Point) -> Scalar:
        first, second = a.broadcast((*i[:-1], k[0])), b.broadcast((*i[:-2], i[-1], k[0]))
        gap = abs(first.widened() - second.widened())
        if p == 0:
            return where(gap.is_nan(), gap, gap.ne(0))
        return gap if p in (1, math.inf) else gap * gap if p == 2 else gap.math("powf", p)

    def root(total: Scalar) -> Scalar:
        if p == math.inf:
            # With no coordinates at all, it is the identity of `max`.
            return total.max(0)
        return total if p in (0, 1) else total.math("sqrt") if p == 2 else total.math("powf", 1 / p)

    totals = reduce("max" if p == math.inf else "add", out.shape, [a.shape[-1]], term)
    return totals.map(root).to(out.dtype)


@lowers("nextafter")
def next_after(out: TensorType, x: Tensor, goal: Tensor) -> Tensor:
    """Floats of one sign are ordered as their bits are."""
    integer = DType.integer(out.dtype.bits)

    def element(i: Point) -> Scalar:
        start, end = read(x, i, out.dtype), read(goal, i, out.dtype)
        here, there, bits = start.widened(), end.widened(), start.bitcast(integer)
        moved = where((there > here).eq(here > 0), bits + 1, bits - 1)
        least = (end.bitcast(integer) & integer.min) | 1
        result = where(here.eq(0), least, moved).bitcast(out.dtype)
        return where(here.is_nan(), start, where(there.is_nan() | here.eq(there), end, result))

    return generate(out, element)
