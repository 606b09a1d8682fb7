"""Ops that move elements to places that are known while compiling"""

import itertools
from collections.abc import Sequence

from ...._ir.affine import Index, Point, all_of, replace
from ...._ir.scalar import Operand, Scalar, convert, where
from ...._ir.sizes import Extent
from ...._ir.stages import Tensor, tabulate
from ..registry import translates
from ..syntax import Op
from ..views import Splat, broadcast, splat


@translates("optimization_barrier sdy.sharding_constraint @Sharding @LayoutConstraint")
@translates("after_all create_token")
def identity(op: Op, *operands: Tensor) -> Sequence[Tensor]:
    return operands


@translates("reshape")
def reshape(op: Op, x: Tensor) -> Tensor:
    return splat(op.out, x.number) if isinstance(x, Splat) else x.reshape(op.out.shape)


translates("broadcast_in_dim")(lambda op, x: broadcast(x, op.out.shape, op["broadcast_dimensions"]))
translates("transpose")(lambda op, x: x.permute(op["permutation"]))


@translates("slice")
def static_slice(op: Op, x: Tensor) -> Tensor:
    steps = list(zip(op["strides"], op["start_indices"], strict=True))
    return tabulate(
        op.out.shape,
        lambda i: x[[p * stride + start for p, (stride, start) in zip(i, steps, strict=True)]],
    )


def flip(x: Tensor, dims: Sequence[int]) -> Tensor:
    if not dims:
        return x
    return tabulate(
        x.shape, lambda i: x[[x.shape[d] - 1 - p if d in dims else p for d, p in enumerate(i)]]
    )


translates("reverse")(lambda op, x: flip(x, op["dimensions"]))


@translates("concatenate")
def concatenate(op: Op, *operands: Tensor) -> Tensor:
    dim = op["dimension"]
    parts = [x for x in operands if x.numel]
    starts = [0, *itertools.accumulate(x.shape[dim] for x in parts)]

    def choose(i: Point, first: int, end: int) -> Scalar:
        if end - first == 1:
            return parts[first][replace(i, dim, i[dim] - starts[first])]
        middle = (first + end) // 2
        return where(i[dim] < starts[middle], choose(i, first, middle), choose(i, middle, end))

    return tabulate(op.out.shape, lambda i: choose(i, 0, len(parts)))


def find_unpadded(
    shape: Sequence[Extent],
    point: Sequence[Index],
    padded_shape: Sequence[Extent],
    lows: Sequence[int],
    spacings: Sequence[int],
) -> tuple[list[Index], Scalar | None]:
    """Returns where a point of a padded tensor lies in the tensor, and whether it does at all.

    Element `n` was put at `low + n * spacing`. The second result is None if the point must be one.
    """
    place, tests = [], []
    for extent, p, padded, low, step in zip(
        shape, point, padded_shape, lows, spacings, strict=True
    ):
        offset, end = p - low, (extent - 1) * step + 1
        tests += [offset >= 0] if low > 0 else []
        tests += [offset < end] if low + end < padded else []
        tests += [(offset % step).eq(0)] if step > 1 else []
        place.append(offset // step)
    return place, all_of(tests)


def read_or(x: Tensor, place: Sequence[Index], is_inside: Scalar | None, fill: Operand) -> Scalar:
    if not x.numel:
        return convert(fill, x.dtype)
    return x[place] if is_inside is None else where(is_inside, x[place], fill)


@translates("pad")
def pad(op: Op, x: Tensor, fill: Tensor) -> Tensor:
    spacings = [gap + 1 for gap in op["interior_padding"]]
    layout = op.out.shape, op["edge_padding_low"], spacings
    return tabulate(
        op.out.shape, lambda i: read_or(x, *find_unpadded(x.shape, i, *layout), fill[()])
    )
