"""Convolution and pooling"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

from ..._ir.affine import Index, Point, all_of
from ..._ir.dtypes import DType
from ..._ir.scalar import Operand, Scalar, convert, where
from ..._ir.sizes import Extent, maximum, minimum, size_operands, varies
from ..._ir.stages import Tensor, TensorType, generate, reduce, require_at_most
from ..._ir.text import emit
from ..registry import lowers
from .reductions import combiner_for, identity


@dataclasses.dataclass(frozen=True)
class _Axis:
    """How a window slides along one dimension of the operand."""

    extent: Extent
    size: int
    stride: int
    padding: int
    dilation: int = 1

    def position(self, window: Index, offset: Index) -> Index:
        return window * self.stride + offset * self.dilation - self.padding

    def leaves_operand(self, windows: Extent) -> bool:
        if varies(windows, self.extent):
            return True
        last = (windows - 1) * self.stride + (self.size - 1) * self.dilation - self.padding
        return self.padding > 0 or last >= self.extent


def _axes(x: Tensor, rank: int, *settings: Sequence[int]) -> list[_Axis]:
    """Takes sizes, strides and so on, each one number or one for every dimension."""
    lists = [list(values) * (rank // len(values)) for values in settings]
    return [_Axis(*values) for values in zip(x.shape[-rank:], *lists, strict=True)]


def _require_windows_fit(axes: Sequence[_Axis], slack: Sequence[int] = (0, 0, 0)) -> None:
    for axis, spare in zip(axes, slack, strict=False):
        if varies(axis.extent):
            least = max((axis.size - 1) * axis.dilation + 1 - 2 * axis.padding - spare, 1)
            message = f"a window needs a size of at least {least}, but it is {{}}"
            require_at_most(least, axis.extent, message, axis.extent)


def _slide(
    axes: Sequence[_Axis], out: TensorType, i: Point, k: Point
) -> tuple[list[Index], Scalar | None]:
    """Returns where offset `k` of the window for result `i` is, and whether that is inside."""
    rank = len(axes)
    place = [axis.position(*pair) for axis, *pair in zip(axes, i[-rank:], k, strict=True)]
    inside = all_of(
        position.within(axis.extent)
        for axis, position, windows in zip(axes, place, out.shape[-rank:], strict=True)
        if axis.leaves_operand(windows)
    )
    return place, inside


def _padded(inside: Scalar | None, value: Scalar, padding: Operand) -> Scalar:
    return value if inside is None else where(inside, value, padding)


@lowers("convolution")
def convolution(
    out: TensorType,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: object,
    groups: int,
) -> Tensor:
    axes = _axes(x, x.rank - 2, list(map(int, weight.shape[2:])), stride, padding, dilation)
    if not transposed:
        _require_windows_fit(axes)
    steps = (
        f"strides {[axis.stride for axis in axes]} padding {[axis.padding for axis in axes]}"
        f" dilations {[axis.dilation for axis in axes]}"
    )
    wide = TensorType(out.shape, out.dtype.widened)
    sums = wide.named(
        emit(
            f"mg.convolution {'transposed ' * transposed}{x.name}, {weight.name} {steps}"
            f" groups {groups}{size_operands(out.shape)} : ({x.type}, {weight.type}) -> {wide.type}"
        )
    )
    return sums.to(out.dtype) if bias is None else generate(out, lambda i: sums[i] + bias[i[1]])


# Gives the place in the operand for an offset in a result's window, and whether it counts.
_Window = Callable[[Point, Point], tuple[list[Index], Scalar | None]]


def _maxima(out: TensorType, x: Tensor, sizes: Sequence[Extent], window: _Window) -> list[Tensor]:
    rank, dtype = len(sizes), x.dtype.widened

    def value(i: Point, k: Point) -> Scalar:
        place, inside = window(i, k)
        return _padded(inside, x[(*i[:-rank], *place)].widened(), identity("max", dtype))

    top = reduce(combiner_for("max", dtype), out.shape, sizes, value)

    def ranking(i: Point, k: Point) -> Scalar:
        """PyTorch points at the last NaN, or else at the first maximum."""
        place, inside = window(i, k)
        element = x[(*i[:-rank], *place)].widened()
        flat = place[0]
        for position, extent in zip(place[1:], x.shape[1 - rank :], strict=False):
            flat = flat * extent + position
        found = where(element.eq(top[i]), flat.value(), x.numel)
        return _padded(inside, where(element.is_nan(), ~flat.value(), found), x.numel)

    best = reduce("min", out.shape, sizes, ranking)
    return [top.to(out.dtype), best.map(lambda flat: where(flat < 0, ~flat, flat))]


def _sums(out: TensorType, x: Tensor, sizes: Sequence[Extent], window: _Window) -> Tensor:
    def term(i: Point, k: Point) -> Scalar:
        place, inside = window(i, k)
        return _padded(inside, x[(*i[: -len(sizes)], *place)].widened(), 0)

    return reduce("add", out.shape, sizes, term)


def _adaptive_bounds(window: Index, extent: Extent, windows: Extent) -> tuple[Index, Index]:
    return window * extent // windows, ((window + 1) * extent + (windows - 1)) // windows


def _widest_window(extent: Extent, windows: Extent) -> Extent:
    if isinstance(extent, int) and isinstance(windows, int):
        return max(-(-(w + 1) * extent // windows) - w * extent // windows for w in range(windows))
    require_at_most(1, extent, "there is nothing to pool")
    return minimum(extent // windows + 2, extent)


def _adaptive(out: TensorType, x: Tensor, rank: int) -> tuple[list[Extent], _Window]:
    """Returns the largest size of a window along each dimension, and the windows."""
    pairs = [(n, maximum(m, 1)) for n, m in zip(x.shape[-rank:], out.shape[-rank:], strict=True)]
    sizes = [_widest_window(*pair) for pair in pairs]

    def window(i: Point, k: Point) -> tuple[list[Index], Scalar | None]:
        place, tests = [], []
        for (extent, windows), index, offset in zip(pairs, i[-rank:], k, strict=True):
            if extent % windows:
                start, end = _adaptive_bounds(index, extent, windows)
                tests.append(start + offset < end)
            else:
                start = index * (extent // windows)
            place.append(start + offset)
        return place, all_of(tests)

    return sizes, window


def _register_pooling(rank: int) -> None:
    @lowers(f"max_pool{rank}d_with_indices")
    def max_pool(
        out: Sequence[TensorType],
        x: Tensor,
        size: list[int],
        stride: list[int],
        padding: list[int],
        dilation: list[int],
        ceil_mode: bool,
    ) -> list[Tensor]:
        axes = _axes(x, rank, size, stride or size, padding, dilation)
        _require_windows_fit(axes, [(a.stride - 1) * ceil_mode for a in axes])
        return _maxima(out[0], x, [a.size for a in axes], lambda i, k: _slide(axes, out[0], i, k))

    @lowers(f"avg_pool{rank}d")
    def average_pool(
        out: TensorType,
        x: Tensor,
        size: list[int],
        stride: list[int],
        padding: list[int],
        ceil_mode: bool,
        count_padding: bool,
        divisor: int | None,
    ) -> Tensor:
        axes = _axes(x, rank, size, stride or size, padding)
        _require_windows_fit(axes, [(a.stride - 1) * ceil_mode for a in axes])
        sums = _sums(out, x, [a.size for a in axes], lambda i, k: _slide(axes, out, i, k))

        def count(i: Point) -> Scalar:
            total = convert(1, DType.I64)
            for axis, index in zip(axes, i[-rank:], strict=True):
                margin = axis.padding if count_padding else 0
                start = (index * axis.stride - axis.padding).value()
                total *= (start + axis.size).min(axis.extent + margin) - start.max(-margin)
            return total

        return generate(out, lambda i: sums[i] / (divisor or count(i)))

    @lowers(f"adaptive_max_pool{rank}d")
    def adaptive_max_pool(out: Sequence[TensorType], x: Tensor, size: object) -> list[Tensor]:
        return _maxima(out[0], x, *_adaptive(out[0], x, rank))

    @lowers(f"_adaptive_avg_pool{rank}d")
    def adaptive_average_pool(out: TensorType, x: Tensor, size: object) -> Tensor:
        sums = _sums(out, x, *_adaptive(out, x, rank))

        def count(i: Point) -> Operand:
            axes = zip(i[-rank:], x.shape[-rank:], out.shape[-rank:], strict=True)
            bounds = (_adaptive_bounds(index, n, maximum(m, 1)) for index, n, m in axes)
            return functools.reduce(
                Scalar.__mul__, ((end - start).value() for start, end in bounds)
            )

        return generate(out, lambda i: sums[i] / count(i))


_register_pooling(2)
_register_pooling(3)
