"""Views, padding and concatenation"""

import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from ..._ir.affine import Index, Point, Position, all_of, insert, replace
from ..._ir.dtypes import DType
from ..._ir.scalar import Scalar, check, convert, where
from ..._ir.sizes import Extent, maximum, minimum, product, varies
from ..._ir.stages import (
    Shape,
    Tensor,
    TensorType,
    Value,
    full,
    generate,
    read,
    require_at_most,
    scatter,
    tabulate,
)
from ..._ir.text import Unsupported
from ..layout import is_dense, memory_order
from ..registry import lowers
from ..symbols import assume_equal, size_of

# Says where the element at a point of a view lies in the tensor under it.
Placement = Callable[[Point], Sequence[Position]]
View = tuple[Shape, Placement]


def checked_index(index: Scalar, extent: Extent, wrap: bool) -> Scalar:
    """Faults if an index is out of range. With `wrap`, a negative one counts from the end."""
    index = index.to(DType.I64)
    is_valid = (index >= (-extent if wrap else 0)) & (index < extent)
    check(is_valid, f"index {{}} is out of range for a dimension of size {extent}", index)
    return where(index < 0, index + extent, index) if wrap else index


@lowers("view view_copy _unsafe_view reshape unsqueeze")
def reshape(out: TensorType, x: Tensor, *_: object) -> Tensor:
    return x.reshape(out.shape)


@lowers("squeeze squeeze.dim squeeze.dims")
def squeeze(out: TensorType, x: Tensor, dims: int | list[int] | None = None) -> Tensor:
    for dim in range(x.rank) if dims is None else [dims] if isinstance(dims, int) else dims:
        if x.rank and varies(size := x.shape[dim]):
            message = f"dimension {dim} would be squeezed at a size of 1, but was not in the trace"
            assume_equal(minimum(maximum(size - 1, 1 - size), 1), 1, message)
    return x.reshape(out.shape)


@lowers("expand")
def expand(out: TensorType, x: Tensor, *_: object) -> Tensor:
    return x.expand(out.shape)


@lowers("permute")
def permute(out: TensorType, x: Tensor, dims: list[int]) -> Tensor:
    return x.permute(dims)


@lowers("flip")
def flip(out: TensorType, x: Tensor, dims: list[int]) -> Tensor:
    flipped = {x.axis(dim) for dim in dims}
    return generate(
        out, lambda i: x[[n - 1 - i[d] if d in flipped else i[d] for d, n in enumerate(x.shape)]]
    )


@lowers("repeat")
def repeat(out: TensorType, x: Tensor, repeats: object) -> Tensor:
    new = out.rank - x.rank
    return generate(out, lambda i: x[[i[new + d] % maximum(n, 1) for d, n in enumerate(x.shape)]])


def _clamped(index: Extent, extent: Extent) -> Extent:
    """Resolves an end of a slice, as Python does."""
    if isinstance(index, int):
        return maximum(extent + index, 0) if index < 0 else minimum(index, extent) if index else 0
    return minimum(maximum(index - maximum(minimum(index, 0), -1) * extent, 0), extent)


def _slice(x: Tensor, dim: int, start: Extent | None, end: Extent | None, step: Extent) -> View:
    dim = x.axis(dim)
    extent = x.shape[dim]
    first = _clamped(0 if start is None else start, extent)
    last = extent if end in (None, sys.maxsize) else _clamped(end, extent)
    length = last if first == 0 else maximum(last - first, 0)
    shape = (*x.shape[:dim], (length + (step - 1)) // step, *x.shape[dim + 1 :])
    return shape, lambda i: replace(i, dim, i[dim] * step + first)


def _select(x: Tensor, dim: int, index: Extent) -> View:
    dim = x.axis(dim)
    extent, shape = x.shape[dim], x.shape[:dim] + x.shape[dim + 1 :]
    if varies(index):
        return shape, lambda i: insert(
            i, dim, checked_index(convert(index, DType.I64), extent, wrap=True)
        )
    message = f"index {index} is out of range for a dimension of size {{}}"
    require_at_most(max(index + 1, -index), extent, message, extent)
    return shape, lambda i: insert(i, dim, extent + index if index < 0 else index)


def _diagonal(x: Tensor, offset: Extent, dim1: int, dim2: int) -> View:
    starts = {x.axis(dim1): maximum(-offset, 0), x.axis(dim2): maximum(offset, 0)}
    length = maximum(minimum(*(x.shape[dim] - start for dim, start in starts.items())), 0)

    def place(i: Point) -> list[Index]:
        others = iter(i)
        return [i[-1] + starts[d] if d in starts else next(others) for d in range(x.rank)]

    return (*(n for dim, n in enumerate(x.shape) if dim not in starts), length), place


def _register_view(name: str, scatter_name: str, placement: Callable[..., View]) -> None:
    """Registers a view, and the op that writes through it."""

    @lowers(name)
    def view(out: TensorType, x: Tensor, *args: Any) -> Tensor:
        shape, place = placement(x, *args)
        return x if shape == x.shape else tabulate(shape, lambda i: x[place(i)])

    @lowers(scatter_name)
    def write(out: TensorType, x: Tensor, source: Tensor, *args: Any) -> Tensor:
        shape, place = placement(x, *args)
        for dim, sizes in enumerate(zip(shape, source.shape, strict=True)):
            assume_equal(
                *sizes, f"dimension {dim} is {{}} where it is written, but {sizes[1]} in the values"
            )
        if source.shape == x.shape:
            return source.to(x.dtype)
        return scatter(x, source.shape, lambda i: (source[i], place(i)))


_register_view("slice.Tensor", "slice_scatter", _slice)
_register_view("select.int", "select_scatter", _select)
_register_view("diagonal", "diagonal_scatter", _diagonal)


def narrow(x: Tensor, dim: int, start: Extent, length: Extent) -> Tensor:
    shape = (*x.shape[:dim], length, *x.shape[dim + 1 :])
    return x if shape == x.shape else tabulate(shape, lambda i: x[replace(i, dim, i[dim] + start)])


@lowers("split_with_sizes split.Tensor")
def split(out: list[TensorType], x: Tensor, sizes: object, dim: int) -> list[Tensor]:
    lengths = [part.shape[dim] for part in out]
    starts = list(itertools.accumulate(lengths, initial=0))
    assume_equal(x.shape[dim], starts[-1], f"{{}} elements were traced as parts of {lengths}")
    return [narrow(x, x.axis(dim), *part) for part in zip(starts, lengths, strict=False)]


@lowers("unfold")
def unfold(out: TensorType, x: Tensor, dim: int, size: int, step: int) -> Tensor:
    if not x.rank:
        return x.expand(out.shape)
    dim = x.axis(dim)
    require_at_most(size, x.shape[dim], f"a window of {size} does not fit in {{}}", x.shape[dim])
    return generate(out, lambda i: x[replace(i[:-1], dim, i[dim] * step + i[-1])])


def _in_memory(
    out: Any, x: Tensor, size: list[int], strides: list[int], offset: int | None
) -> tuple[list[int], Placement]:
    """Returns the order of `x`'s dimensions in eager's memory, and where a view lies in that."""
    example = out.node.args[0].meta["val"]
    order = memory_order(example)
    start = 0 if offset is None else offset - size_of(example.storage_offset())
    last = start + sum((n - 1) * stride for n, stride in zip(size, strides, strict=True))
    problem = "reaches memory outside its operand; call contiguous() on that first"
    if varies(start, last, x.numel):
        is_used = minimum(product(size), 1)
        require_at_most(maximum(last + 1 - x.numel, -start) * is_used, 0, f"as_strided {problem}")
    elif 0 not in size and not (start >= 0 and last < x.numel):
        raise Unsupported(problem)
    if not is_dense(example):
        raise Unsupported(problem)
    return order, lambda i: [sum(map(Index.__mul__, i, strides), start)]


@lowers("as_strided")
def as_strided(out: TensorType, x: Tensor, size: list[int], *layout: Any) -> Tensor:
    order, place = _in_memory(out, x, size, *layout)
    memory = x.permute(order).reshape([x.numel])
    return generate(out, lambda i: memory[place(i)])


@lowers("as_strided_scatter")
def as_strided_scatter(
    out: TensorType, x: Tensor, source: Tensor, size: list[int], *layout: Any
) -> Tensor:
    order, place = _in_memory(out, x, size, *layout)
    stored = x.permute(order)
    memory = scatter(stored.reshape([x.numel]), size, lambda i: (source[i], place(i)))
    return memory.reshape(stored.shape).permute([order.index(dim) for dim in range(x.rank)])


# A longer chain of selects would cost more for each element than one scatter for each part.
_MAX_SELECTED_PARTS = 8


@lowers("cat")
def cat(out: TensorType, tensors: list[Tensor], dim: int) -> Tensor:
    dim = out.axis(dim)
    parts = [part.to(out.dtype) for part in tensors if part.numel]
    starts = list(itertools.accumulate((part.shape[dim] for part in parts), initial=0))
    if len(parts) == 1:
        return parts[0]
    if parts:
        out = TensorType((*out.shape[:dim], starts[-1], *out.shape[dim + 1 :]), out.dtype)

    def write(result: Tensor, part: Tensor, start: Extent) -> Tensor:
        return scatter(result, part.shape, lambda i: (part[i], replace(i, dim, i[dim] + start)))

    def element(i: Point) -> Scalar:
        *others, value = (p[replace(i, dim, i[dim] - starts[n])] for n, p in enumerate(parts))
        for n in reversed(range(len(others))):
            value = where(i[dim] < starts[n + 1], others[n], value)
        return value

    if 1 < len(parts) <= _MAX_SELECTED_PARTS:
        return generate(out, element)
    result = full(out.shape, 0, out.dtype)
    for part, start in zip(parts, starts, strict=False):
        result = write(result, part, start)
    return result


@lowers("constant_pad_nd")
def pad(out: TensorType, x: Tensor, padding: list[int], value: Value) -> Tensor:
    # The pairs start at the last dimension.
    pairs = [*zip(padding[::2], padding[1::2], strict=True), *[(0, 0)] * x.rank][: x.rank][::-1]

    out = TensorType(
        tuple(n + sum(pair) for n, pair in zip(x.shape, pairs, strict=True)), out.dtype
    )

    def element(i: Point) -> Scalar:
        place = [index - before for index, (before, _) in zip(i, pairs, strict=True)]
        inside = all_of(
            place[d].within(x.shape[d])
            for d in range(x.rank)
            if varies(*pairs[d]) or max(pairs[d]) > 0
        )
        return x[place] if inside is None else where(inside, x[place], read(value, (), x.dtype))

    return generate(out, element) if x.numel else full(out.shape, value, out.dtype)
