"""Cumulative sums and products"""

from collections.abc import Callable, Sequence

from ..._ir.affine import Point
from ..._ir.dtypes import DType
from ..._ir.scalar import Scalar, check, where
from ..._ir.stages import Tensor, TensorType, tabulate
from ..._ir.text import emit
from ..registry import lowers
from .creation import widen
from .reductions import combiner_for


def scan(combiner: str, x: Tensor, dim: int) -> Tensor:
    """Returns the inclusive scan along a dimension."""
    return x.named(emit(f"mg.scan {combiner_for(combiner, x.dtype)} {x.name} dim {dim} : {x.type}"))


def _accumulating(combiner: str) -> Callable[..., Tensor]:
    def lower(out: TensorType, x: Tensor, dim: int) -> Tensor:
        row = widen(x.to(out.dtype)).at_least_1d()
        return scan(combiner, row, x.axis(dim)).to(out.dtype).reshape(out.shape)

    return lower


lowers("cumsum")(_accumulating("add"))
lowers("cumprod")(_accumulating("mul"))


@lowers("masked_scatter")
def masked_scatter(out: TensorType, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    old, picks = (tensor.expand(out.shape).reshape([out.numel]) for tensor in (x, mask))
    taken, source = scan("add", picks.to(DType.I64), 0), source.reshape([source.numel])

    def element(i: Point) -> Scalar:
        message = f"the mask picks at least {{}} elements, but the source has {source.numel}"
        check(taken[i] <= source.numel, message, taken[i])
        return where(picks[i], source[taken[i] - 1], old[i])

    return tabulate(old.shape, element).reshape(out.shape)


def _running_extreme(combiner: str) -> Callable[..., list[Tensor]]:
    def lower(out: Sequence[TensorType], x: Tensor, dim: int) -> list[Tensor]:
        row, dim = widen(x).at_least_1d(), x.axis(dim)
        values = scan(combiner, row, dim)
        # The index is that of the latest element that was the extreme at its own position.
        records = tabulate(
            row.shape, lambda i: where(row[i].eq(values[i]) | row[i].is_nan(), i[dim].value(), 0)
        )
        return [values.to(x.dtype).reshape(x.shape), scan("max", records, dim).reshape(x.shape)]

    return lower


lowers("cummax")(_running_extreme("max"))
lowers("cummin")(_running_extreme("min"))
