"""Views, padding and concatenation"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from ..._ir.affine import Index, Point, Position, all_of, insert, replace
from ..._ir.dtypes import DType
from ..._ir.scalar import Scalar, check, where
from ..._ir.stages import Tensor, TensorType, Value, full, generate, read, scatter, tabulate
from ..._ir.text import Unsupported
from ..registry import lowers

# Says where the element at a point of a view lies in the tensor under it.
Placement = Callable[[Point], Sequence[Position]]


def checked_index(index: Scalar, extent: int, wrap: bool) -> Scalar:
    """Faults if an index is out of range. With `wrap`, a negative one counts from the end."""
    index = index.to(DType.I64)
    is_valid = (index >= (-extent if wrap else 0)) & (index < extent)
    check(is_valid, f"index {{}} is out of range for a dimension of size {extent}", index)
    return where(index < 0, index + extent, index) if wrap else index


@lowers("view view_copy _unsafe_view reshape unsqueeze squeeze squeeze.dim squeeze.dims")
def reshape(out: TensorType, x: Tensor, *_: object) -> Tensor:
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
    return generate(out, lambda i: x[[i[new + d] % max(n, 1) for d, n in enumerate(x.shape)]])


def _slice(x: Tensor, dim: int, start: Tensor | int | None, end: object, step: int) -> Placement:
    dim = x.axis(dim)
    extent = x.shape[dim]

    def first() -> Position:
        if not isinstance(start, Tensor):
            return slice(start, None).indices(extent)[0]
        value = read(start, (), DType.I64)
        return where(value < 0, value + extent, value).max(0).min(extent)

    return lambda i: replace(i, dim, i[dim] * step + first())


def _select(x: Tensor, dim: int, index: Tensor | int) -> Placement:
    dim = x.axis(dim)
    if isinstance(index, Tensor):
        return lambda i: insert(i, dim, checked_index(index[()], x.shape[dim], wrap=True))
    return lambda i: insert(i, dim, index % x.shape[dim])


def _diagonal(x: Tensor, offset: int, dim1: int, dim2: int) -> Placement:
    starts = {x.axis(dim1): max(-offset, 0), x.axis(dim2): max(offset, 0)}

    def place(i: Point) -> list[Index]:
        others = iter(i)
        return [i[-1] + starts[d] if d in starts else next(others) for d in range(x.rank)]

    return place


def _register_view(name: str, scatter_name: str, placement: Callable[..., Placement]) -> None:
    """Registers a view, and the op that writes through it."""

    @lowers(name)
    def view(out: TensorType, x: Tensor, *args: Any) -> Tensor:
        place = placement(x, *args)
        return x if out.shape == x.shape else generate(out, lambda i: x[place(i)])

    @lowers(scatter_name)
    def write(out: TensorType, x: Tensor, source: Tensor, *args: Any) -> Tensor:
        if source.shape == x.shape:
            return source.to(x.dtype)
        place = placement(x, *args)
        return scatter(x, source.shape, lambda i: (source[i], place(i)))


_register_view("slice.Tensor", "slice_scatter", _slice)
_register_view("select.int", "select_scatter", _select)
_register_view("diagonal", "diagonal_scatter", _diagonal)


def narrow(x: Tensor, dim: int, start: int, length: int) -> Tensor:
    shape = (*x.shape[:dim], length, *x.shape[dim + 1 :])
    return x if shape == x.shape else tabulate(shape, lambda i: x[replace(i, dim, i[dim] + start)])


@lowers("split_with_sizes split.Tensor")
def split(out: list[TensorType], x: Tensor, sizes: object, dim: int) -> list[Tensor]:
    lengths = [part.shape[dim] for part in out]
    starts = itertools.accumulate(lengths, initial=0)
    return [narrow(x, x.axis(dim), *part) for part in zip(starts, lengths, strict=False)]


@lowers("unfold")
def unfold(out: TensorType, x: Tensor, dim: int, size: int, step: int) -> Tensor:
    if not x.rank:
        return x.expand(out.shape)
    dim = x.axis(dim)
    return generate(out, lambda i: x[replace(i[:-1], dim, i[dim] * step + i[-1])])


def _in_memory(
    out: Any, x: Tensor, size: list[int], strides: list[int], offset: int | None
) -> tuple[list[int], Placement]:
    """Returns the order of `x`'s dimensions in eager's memory, and where a view lies in that."""
    example = out.node.args[0].meta["val"]
    order = sorted(range(x.rank), key=lambda dim: -example.stride(dim))
    start = 0 if offset is None else offset - example.storage_offset()
    last = start + sum((n - 1) * stride for n, stride in zip(size, strides, strict=True))
    is_inside = 0 in size or (start >= 0 and last < x.numel)
    if not is_inside or not example.permute(order).is_contiguous():
        raise Unsupported("reaches memory outside its operand; call contiguous() on that first")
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

    def write(result: Tensor, part: Tensor, start: int) -> Tensor:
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

    def element(i: Point) -> Scalar:
        place = [index - before for index, (before, _) in zip(i, pairs, strict=True)]
        inside = all_of(place[d].within(x.shape[d]) for d in range(x.rank) if max(pairs[d]) > 0)
        return x[place] if inside is None else where(inside, x[place], read(value, (), x.dtype))

    return generate(out, element) if x.numel else full(out.shape, value, out.dtype)
