"""Reductions over sliding windows, which is also how JAX spells running totals"""

import dataclasses
import math
from collections.abc import Callable, Sequence

from ...._ir.affine import Index, Point, replace
from ...._ir.dtypes import DType
from ...._ir.scalar import Scalar, convert
from ...._ir.stages import Tensor, reduce, scatter
from ...._ir.text import Unsupported
from ..interpreter import Closure
from ..registry import translates
from ..syntax import Op
from .folding import (
    combine_with_starts,
    delinearize,
    find_combiners,
    finish,
    fold,
    identity,
    scan,
    select_each,
    tabulate_each,
)
from .reductions import split_operands
from .shapes import find_unpadded, flip, read_or


@dataclasses.dataclass(frozen=True)
class _Sliding:
    """The windows of an op. Each list has an entry for every dimension of the operand."""

    shape: Sequence[int]
    sizes: list[int]
    strides: list[int]
    dilations: list[int]
    spacings: list[int]
    lows: list[int]
    highs: list[int]

    @staticmethod
    def of(op: Op) -> "_Sliding":
        shape = op.operands[0].shape
        names = "window_dimensions", "window_strides", "window_dilations", "base_dilations"
        steps = [op.get(name, [1] * len(shape)) for name in names]
        padding = op.get("padding", [(0, 0)] * len(shape))
        return _Sliding(shape, *steps, *([int(pair[side]) for pair in padding] for side in (0, 1)))

    def locate(self, i: Point, offsets: Point) -> tuple[list[Index], Scalar | None]:
        """Returns where an offset of window `i` lies in the operand, and whether it does."""
        dims = range(len(self.shape))
        point = [i[d] * self.strides[d] + offsets[d] * self.dilations[d] for d in dims]
        padded = [
            self.lows[d] + (self.shape[d] - 1) * self.spacings[d] + 1 + self.highs[d] for d in dims
        ]
        return find_unpadded(self.shape, point, padded, self.lows, self.spacings)

    def fold(
        self, i: Point, state: Sequence[Scalar], step: Callable[..., Sequence[Scalar]]
    ) -> list[Scalar]:
        """Replaces the state by `step(place, is_inside, *state)` along window `i`."""

        def visit(k: Scalar, *state: Scalar) -> Sequence[Scalar]:
            return step(*self.locate(i, delinearize(Index("0", len(i)) + k, self.sizes)), *state)

        return fold(convert(0, DType.I64), convert(math.prod(self.sizes), DType.I64), state, visit)

    def find_running_total(self) -> tuple[int, bool] | None:
        """Returns the dimension and whether it goes backwards, if windows are its prefixes."""
        long = [dim for dim, size in enumerate(self.sizes) if size > 1]
        if len(long) != 1 or {*self.strides, *self.dilations, *self.spacings} != {1}:
            return None
        reach, nothing = [size - 1 for size in self.sizes], [0] * len(self.sizes)
        if self.sizes[long[0]] < self.shape[long[0]]:
            return None
        if (self.lows, self.highs) in ((reach, nothing), (nothing, reach)):
            return long[0], self.lows == nothing
        return None


def _scan_by_doubling(
    function: Closure, rows: Sequence[Tensor], dim: int, sign: int
) -> list[Tensor]:
    """Each round doubles how many elements a total has. With a `sign` of 1 they lie after it."""
    shape = rows[0].shape

    def double(rows: Sequence[Tensor], distance: int) -> list[Tensor]:
        def elements(i: Point) -> list[Scalar]:
            far = i[dim] + sign * distance
            own, other = [x[i] for x in rows], [x[replace(i, dim, far)] for x in rows]
            ordered = (*own, *other) if sign > 0 else (*other, *own)
            return select_each(far.within(shape[dim]), function.on_scalars(*ordered), own)

        return tabulate_each(shape, len(rows), elements)

    for level in range(int(shape[dim] - 1).bit_length()):
        rows = double(rows, 1 << level)
    return list(rows)


def _running_totals(
    function: Closure, inputs: list[Tensor], starts: list[Tensor], dim: int, is_backwards: bool
) -> list[Tensor]:
    if (combiners := find_combiners(function.block)) is None:
        totals = _scan_by_doubling(function, inputs, dim, 1 if is_backwards else -1)
        return combine_with_starts(function, starts, totals)
    flipped = [dim] if is_backwards else []
    totals = [
        flip(scan(combiner, flip(x.to(x.dtype.widened), flipped), dim), flipped)
        for combiner, x in zip(combiners, inputs, strict=True)
    ]
    return finish(function, combiners, starts, totals)


@translates("reduce_window")
def reduce_window(op: Op, function: Closure, *operands: Tensor) -> list[Tensor]:
    """As in XLA, the initial value counts once, and padding not at all."""
    (inputs, starts), windows = split_operands(op, operands), _Sliding.of(op)
    if not inputs[0].numel or not op.out.numel:
        return [start.expand(op.out.shape) for start in starts]
    if running := windows.find_running_total():
        return _running_totals(function, inputs, starts, *running)

    def total(combiner: str, x: Tensor) -> Tensor:
        wide = x.to(x.dtype.widened)
        nothing = identity(combiner, wide.dtype)
        return reduce(
            combiner,
            op.out.shape,
            windows.sizes,
            lambda i, k: read_or(wide, *windows.locate(i, k), nothing),
        )

    def step(place: Point, is_inside: Scalar | None, *state: Scalar) -> list[Scalar]:
        combined = function.on_scalars(*state, *(x[place] for x in inputs))
        return select_each(is_inside, combined, state)

    if inputs[0].rank and (combiners := find_combiners(function.block)):
        return finish(function, combiners, starts, list(map(total, combiners, inputs)))
    return tabulate_each(
        op.out.shape, len(inputs), lambda i: windows.fold(i, [x[()] for x in starts], step)
    )


@translates("select_and_scatter")
def select_and_scatter(
    op: Op, keeps: Closure, combine: Closure, x: Tensor, source: Tensor, start: Tensor
) -> Tensor:
    """Adds each element of the source at the place that `keeps` picks in its window."""
    if find_combiners(combine.block) != ["or" if x.dtype is DType.BOOL else "add"]:
        raise Unsupported("has a function that does not add")
    windows = _Sliding.of(op)

    def step(place: Point, is_inside: Scalar | None, best: Scalar, *at: Scalar) -> list[Scalar]:
        is_better = (at[0] < 0) | ~keeps.on_scalars(best, x[place])[0]
        is_taken = is_better if is_inside is None else is_better & is_inside
        return select_each(is_taken, [x[place], *(p.value() for p in place)], [best, *at])

    def update(i: Point) -> tuple[Scalar, Sequence[Scalar]]:
        nowhere = [convert(-1, DType.I64)] * x.rank
        return source[i], windows.fold(i, [start[()], *nowhere], step)[1:]

    return scatter(start.expand(x.shape), source.shape, update, "add")
