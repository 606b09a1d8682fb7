"""Results whose size depends on data"""

from ..._ir.affine import Point
from ..._ir.dtypes import DType
from ..._ir.scalar import Scalar, where
from ..._ir.sizes import maximum, minimum, product
from ..._ir.stages import Tensor, TensorType, broadcast_shapes, full, reduce, scatter, tabulate
from ..._ir.text import Unsupported
from ..registry import lowers
from .scans import scan
from .sorting import first_sorted


def _compact(picks: Tensor) -> tuple[Tensor, Tensor]:
    """Returns where the true elements of a vector are, and how many there are up to each."""
    (length,) = picks.shape
    ones = picks.to(DType.I32)
    totals = scan("add", ones, 0)
    count = reduce("add", (), [length], lambda _, k: ones[k]).as_size()
    places = scatter(
        full([length], 0, DType.I64),
        [length],
        lambda i: (i[0].value(), [where(picks[i], totals[i] - 1, -1)]),
    )
    return tabulate([minimum(maximum(count, 0), length)], places.__getitem__), totals


def positions_of(mask: Tensor) -> list[Tensor]:
    """Returns, for each dimension, the indices of the elements that are not zero."""
    flat, _ = _compact(mask.to(DType.BOOL).reshape([mask.numel]))

    def along(dim: int) -> Tensor:
        inner, extent = maximum(product(mask.shape[dim + 1 :]), 1), maximum(mask.shape[dim], 1)
        return flat.map(lambda place: (place / inner).fmod(extent) if dim else place / inner)

    return [flat] if mask.rank <= 1 else [along(dim) for dim in range(mask.rank)]


@lowers("nonzero")
def nonzero(out: TensorType, x: Tensor) -> Tensor:
    *others, last = positions_of(x)

    def element(i: Point) -> Scalar:
        index = last[i[0]]
        for dim, indices in enumerate(others):
            index = where(i[1].eq(dim), indices[i[0]], index)
        return index

    return tabulate([last.numel, x.rank], element)


@lowers("masked_select")
def masked_select(out: TensorType, x: Tensor, mask: Tensor) -> Tensor:
    shape = broadcast_shapes(x.shape, mask.shape)
    elements, picks = (tensor.expand(shape).reshape([product(shape)]) for tensor in (x, mask))
    return _compact(picks)[0].map(elements.__getitem__)


def _runs(row: Tensor) -> list[Tensor]:
    """Returns the value of each run of equal elements, each element's run, and their lengths."""
    starts, totals = _compact(
        tabulate(row.shape, lambda i: i[0].eq(0) | row[i].widened().ne(row[i[0] - 1]))
    )
    lengths = tabulate(
        starts.shape,
        lambda i: where(i[0] + 1 < starts.numel, starts[i[0] + 1], row.numel) - starts[i],
    )
    return [starts.map(row.__getitem__), totals.map(lambda n: n.to(DType.I64) - 1), lengths]


def _wanted(out: list[TensorType], results: list[Tensor]) -> list[Tensor]:
    """PyTorch leaves empty what is not asked for, but for some devices and dimensions."""
    return [
        full(kind.shape, 0, kind.dtype) if kind.shape == (0,) else result
        for kind, result in zip(out, results, strict=False)
    ]


@lowers("_unique2 _unique")
def unique(out: list[TensorType], x: Tensor, is_sorted: bool, *flags: bool) -> list[Tensor]:
    row, order = first_sorted(x.reshape([x.numel]), x.numel, 0, descending=False)
    values, runs, counts = _runs(row)
    inverse = scatter(full(row.shape, 0, DType.I64), row.shape, lambda i: (runs[i], [order[i]]))
    return _wanted(out, [values, inverse.reshape(x.shape), counts])


@lowers("unique_consecutive")
def unique_consecutive(
    out: list[TensorType], x: Tensor, wants_inverse: bool, wants_counts: bool, dim: int | None
) -> list[Tensor]:
    if dim is not None and x.rank > 1:
        raise Unsupported("compares whole slices; give each slice one key, and leave out dim")
    values, runs, counts = _runs(x.reshape([x.numel]))
    return _wanted(out, [values, runs.reshape(x.shape), counts])
