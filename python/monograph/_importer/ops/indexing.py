"""Gathers and scatters

Every index is checked on the device.
"""

import functools
import itertools
from collections.abc import Callable, Sequence

from ..._ir.affine import Point, Position, all_of, replace
from ..._ir.dtypes import DType
from ..._ir.scalar import Operand, Scalar, convert, repeat, where
from ..._ir.sizes import Extent, varies
from ..._ir.stages import (
    Shape,
    Tensor,
    TensorType,
    Value,
    broadcast_shapes,
    full,
    generate,
    read,
    reduce,
    require_at_most,
    require_equal,
    scatter,
    tabulate,
)
from ..._ir.text import Unsupported
from ..registry import lowers
from .pointwise import common_type, floor_divide
from .reductions import COMBINE, combiner_for, identity
from .selection import positions_of
from .views import Placement, checked_index

_COMBINERS = {"prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}

Update = Callable[[Point], tuple[Operand, Sequence[Position]]]


@lowers("embedding")
def embedding(out: TensorType, table: Tensor, indices: Tensor, *_: object) -> Tensor:
    rows = table.shape[0]
    return generate(out, lambda i: table[checked_index(indices[i[:-1]], rows, wrap=False), i[-1]])


def _slices(x: Tensor, dim: int, index: Tensor, wrap: bool = False) -> tuple[Shape, Placement]:
    """Returns the shape and the place of the slices of `x` that a list of indices picks."""
    dim, index = x.axis(dim), index.at_least_1d()
    shape = (*x.shape[:dim], index.numel, *x.shape[dim + 1 :])
    return shape, lambda i: replace(i, dim, checked_index(index[i[dim]], x.shape[dim], wrap))


def _elements(x: Tensor, dim: int, index: Tensor) -> tuple[Shape, Placement]:
    """Returns the shape and the place of the elements of `x` that a tensor of indices picks."""
    dim, index = x.axis(dim), index.at_least_1d()
    if not index.numel:
        index = index.reshape([0] * x.rank)
    for other, (count, extent) in enumerate(zip(index.shape, x.shape, strict=True)):
        if other != dim and count != extent:
            require_at_most(
                count, extent, f"{{}} indices are too many for dimension {other}", count
            )
    return index.shape, lambda i: replace(i, dim, checked_index(index[i], x.shape[dim], wrap=False))


def _gathering(pick: Callable[..., tuple[Shape, Placement]]) -> Callable[..., Tensor]:
    def lower(out: TensorType, x: Tensor, dim: int, index: Tensor, *_: object) -> Tensor:
        x = x.at_least_1d()
        shape, place = pick(x, dim, index)
        return tabulate(shape, lambda i: x[place(i)]).reshape(out.shape)

    return lower


lowers("index_select")(_gathering(_slices))
lowers("gather")(_gathering(_elements))


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (DType.BOOL, DType.U8)


def _require_mask_fits(mask: Tensor, x: Tensor, dim: int) -> None:
    covered = x.shape[dim : dim + mask.rank]
    if not varies(*mask.shape, *covered) and mask.shape != covered:
        raise Unsupported(f"has a mask of shape {list(mask.shape)} for a tensor of {list(x.shape)}")
    for have, need in zip(mask.shape, covered, strict=True):
        require_equal(have, need, f"a mask has {{}} elements along a dimension of size {need}")


def _without_masks(x: Tensor, indices: Sequence[Tensor | None]) -> list[Tensor | None]:
    """Replaces each mask with the positions that it picks along each of its dimensions."""
    listed: list[Tensor | None] = []
    for index in indices:
        if index is None or not _is_mask(index):
            listed.append(index)
            continue
        if not index.rank:
            raise Unsupported("has a mask with no dimensions; use torch.where or torch.cond")
        _require_mask_fits(index, x, len(listed))
        listed += positions_of(index)
    return listed


def _advanced(x: Tensor, indices: Sequence[Tensor | None]) -> tuple[Shape, Placement]:
    """Returns the shape and the place of `x[indices]`, by NumPy's rules."""
    indices = _without_masks(x, indices)
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    block = broadcast_shapes(*(index.shape for index in given.values()))
    for index in given.values():
        _require_fit(index, block)
    first = min(given) if max(given) - min(given) < len(given) else 0
    kept = [n for dim, n in enumerate(x.shape) if dim not in given]

    def place(i: Point) -> list[Position]:
        inner, others = i[first : first + len(block)], iter(i[:first] + i[first + len(block) :])
        return [
            checked_index(given[dim].broadcast(inner), n, wrap=True)
            if dim in given
            else next(others)
            for dim, n in enumerate(x.shape)
        ]

    return (*kept[:first], *block, *kept[first:]), place


@lowers("index.Tensor _unsafe_index.Tensor")
def index_tensor(out: TensorType, x: Tensor, indices: list[Tensor | None]) -> Tensor:
    shape, place = _advanced(x, indices)
    return tabulate(shape, lambda i: x[place(i)])


def _write(x: Tensor, shape: Shape, update: Update, accumulate: bool) -> Tensor:
    if not accumulate:
        return scatter(x, shape, update)
    # Atomic additions are at least 32 bits wide.
    wide = x.dtype.widened if x.dtype.is_float else DType.integer(max(x.dtype.bits, 32))
    return scatter(x.to(wide), shape, update, "add").to(x.dtype)


def _require_fit(values: Tensor, shape: Shape) -> None:
    """Eager checks this as it runs, so tracing has not."""
    pairs = itertools.zip_longest(values.shape[::-1], shape[::-1], fillvalue=1)
    for have, need in pairs:
        if have != 1 and varies(have, need):
            require_equal(have, need, f"there are {{}} values along a dimension, for {need} places")
        elif have not in (1, need):
            raise Unsupported(
                f"has values of shape {list(values.shape)} for places of {list(shape)}"
            )


def _put_masked(x: Tensor, dim: int, mask: Tensor, values: Tensor, accumulate: bool) -> Tensor:
    """Lowers `x[..., mask] = values` where all that the mask picks get the same values."""
    after = x.rank - dim - mask.rank
    _require_fit(values, (*x.shape[:dim], 1, *x.shape[x.rank - after :]))
    _require_mask_fits(mask, x, dim)

    def element(i: Point) -> Scalar:
        value = read(values, (*i[:dim], 0, *i[x.rank - after :]), x.dtype)
        new = (x[i].widened() + value).to(x.dtype) if accumulate else value
        return where(mask[i[dim : dim + mask.rank]].to(DType.BOOL), new, x[i])

    return generate(x, element)


@lowers("index_put _unsafe_index_put")
def index_put(
    out: TensorType, x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool
) -> Tensor:
    (dim, first), *others = ((d, index) for d, index in enumerate(indices) if index is not None)
    picked_dim = values.rank - (x.rank - dim - first.rank) - 1
    if _is_mask(first) and not others and (picked_dim < 0 or values.shape[picked_dim] == 1):
        return _put_masked(x, dim, first, values, accumulate)
    shape, place = _advanced(x, indices)
    _require_fit(values, shape)
    values = values.reshape(values.shape[max(values.rank - len(shape), 0) :])
    return _write(x, shape, lambda i: (values.broadcast(i), place(i)), accumulate)


def _scattering(
    pick: Callable[..., tuple[Shape, Placement]], accumulate: bool
) -> Callable[..., Tensor]:
    def lower(
        out: TensorType, x: Tensor, dim: int, index: Tensor, source: Value, alpha: Value = 1
    ) -> Tensor:
        x = x.at_least_1d()
        shape, place = pick(x, dim, index)
        if not index.numel:
            return x.reshape(out.shape)
        if pick is _slices and isinstance(source, Tensor):
            _require_fit(source, shape)

        def update(i: Point) -> tuple[Scalar, Sequence[Position]]:
            value = read(source, i, x.dtype)
            if alpha != 1:
                value = value.widened() * read(alpha, (), x.dtype.widened)
            return value, place(i)

        return _write(x, shape, update, accumulate).reshape(out.shape)

    return lower


_scatter_add = _scattering(_elements, accumulate=True)
lowers("scatter_add")(_scatter_add)
lowers("scatter.src scatter.value")(_scattering(_elements, accumulate=False))
lowers("index_add")(_scattering(_slices, accumulate=True))
lowers("index_copy")(_scattering(_slices, accumulate=False))
# Of this family, only index_fill counts a negative index from the end.
lowers("index_fill.int_Scalar index_fill.int_Tensor")(
    _scattering(functools.partial(_slices, wrap=True), accumulate=False)
)


@lowers("scatter_reduce.two scatter.reduce scatter.value_reduce")
def scatter_reduce(
    out: TensorType,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Value,
    reduction: str,
    include_self: bool = True,
) -> Tensor:
    if not index.numel:
        return x
    x, index, dim = x.at_least_1d(), index.at_least_1d(), x.axis(dim)
    combiner = _COMBINERS.get(reduction, "add")
    if combiner == "add":
        combined = _scatter_add(x, full(x.shape, 0, x.dtype.widened), dim, index, source)
    elif combiner == "mul":
        combined = _multiply_by_search(x, dim, index, source)
    else:
        start = x if include_self else full(x.shape, identity(combiner, x.dtype), x.dtype)
        combined = _scatter_extreme(combiner, start, dim, index, source)
        if include_self:
            return combined.reshape(out.shape)
    hits = _scatter_add(x, full(x.shape, 0, DType.I32), dim, index, 1)

    def element(i: Point) -> Scalar:
        value = combined[i]
        if include_self:
            value = COMBINE[combiner](value, x[i])
        if reduction == "mean":
            count = value.like((hits[i] + int(include_self)).max(1))
            value = value / count if value.is_float else floor_divide(value, count)
        return where(hits[i] > 0, value.to(x.dtype), x[i])

    return tabulate(x.shape, element).reshape(out.shape)


def _scatter_extreme(combiner: str, x: Tensor, dim: int, index: Tensor, source: Value) -> Tensor:
    shape, place = _elements(x, dim, index)
    extreme = f"u{combiner}" if x.dtype.is_unsigned else combiner
    return scatter(x, shape, lambda i: (read(source, i, x.dtype), place(i)), extreme)


def _multiply_by_search(x: Tensor, dim: int, index: Tensor, source: Value) -> Tensor:
    """Has each element of the result look through the indices for its own."""
    dtype = x.dtype.widened

    def term(i: Point, k: Point) -> Scalar:
        at = replace(i, dim, k[0])
        covered = [i[d] < n for d, n in enumerate(index.shape) if d != dim and n != x.shape[d]]
        is_mine = all_of([index[at].to(DType.I64).eq(i[dim].value()), *covered])
        assert is_mine is not None
        return where(is_mine, read(source, at, dtype), identity("mul", dtype))

    return reduce(combiner_for("mul", dtype), x.shape, [index.shape[dim]], term)


def count_leading(extent: Extent, holds: Callable[[Scalar], Scalar]) -> Scalar:
    """Finds by bisection how many positions satisfy a test that only a first run of them do."""

    def halve(low: Scalar, high: Scalar) -> list[Scalar]:
        middle = (low + high) >> 1
        is_past = (low < high) & holds(middle)
        return [where(is_past, middle + 1, low), where(is_past, high, middle)]

    steps = extent.bit_length() if isinstance(extent, int) else 31
    return repeat(steps, [convert(n, DType.I64) for n in (0, extent)], halve)[0]


@lowers("searchsorted.Tensor searchsorted.Scalar")
def searchsorted(
    out: TensorType,
    sequence: Tensor,
    values: Value,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    dtype, extent = common_type(sequence, values), sequence.shape[-1]

    def element(i: Point) -> Scalar:
        value, row = read(values, i, dtype).widened(), i[: sequence.rank - 1]

        def goes_before(at: Scalar) -> Scalar:
            entry = (
                sequence[(*row, at if sorter is None else sorter[(*row, at)])].to(dtype).widened()
            )
            return ~(entry > value if right or side == "right" else entry >= value)

        return count_leading(extent, goes_before)

    return generate(out, element)


lowers("bucketize.Tensor bucketize.Scalar")(
    lambda out, values, boundaries, *options: searchsorted(out, boundaries, values, *options)
)


@lowers("histc")
def histogram(out: TensorType, x: Tensor, bins: int, low: float, high: float) -> Tensor:
    if low == high:
        raise Unsupported("takes its range from the data; give different values for min and max")
    dtype = x.dtype.widened if x.dtype.is_float else DType.I64

    def update(i: Point) -> tuple[int, list[Position]]:
        value = x[i].to(dtype)
        place = ((value - low) * bins / (high - low)).to(DType.I64).min(bins - 1)
        return 1, [where((value >= low) & (value <= high), place, -1)]

    return scatter(full([bins], 0, DType.I32), x.shape, update, "add").to(out.dtype)
