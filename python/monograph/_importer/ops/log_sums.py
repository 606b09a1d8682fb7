"""Cumulative sums of exponentials"""

import functools

from ..._ir.affine import Point, replace
from ..._ir.scalar import Scalar, where
from ..._ir.stages import Tensor, TensorType, tabulate
from ..._ir.text import Unsupported
from ..registry import lowers
from .creation import widen


def _add_earlier(row: Tensor, dim: int, distance: int, i: Point) -> Scalar:
    own, earlier = row[i], row[replace(i, dim, i[dim] - distance)]
    high, low = own.max(earlier), own.min(earlier)
    # Two infinities of one sign have no difference.
    gap = where(high.eq(low), 0, low - high)
    return where(i[dim] >= distance, high + gap.math("exp").math("log1p"), own)


@lowers("logcumsumexp _logcumsumexp")
def log_cumulative_sum(out: TensorType, x: Tensor, dim: int) -> Tensor:
    """Each round doubles the run that an element sums. One common scale would underflow."""
    row, dim = widen(x).at_least_1d(), x.axis(dim)
    if not isinstance(length := row.shape[dim], int):
        raise Unsupported("needs a fixed number of elements along its dimension; pad with -inf")
    for power in range(max(length - 1, 0).bit_length()):
        row = tabulate(row.shape, functools.partial(_add_earlier, row, dim, 1 << power))
    return row.to(out.dtype).reshape(out.shape)
