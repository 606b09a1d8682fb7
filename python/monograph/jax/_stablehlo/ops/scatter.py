"""Writes at places that depend on the data"""

import dataclasses
import math
from collections.abc import Sequence

from ...._ir.affine import Index, Point, all_of
from ...._ir.dtypes import DType
from ...._ir.scalar import Scalar, convert, where
from ...._ir.stages import SCATTER_COMBINERS, Tensor, scatter, tabulate
from ..interpreter import Closure
from ..registry import translates
from ..syntax import Op
from .folding import find_combiners, fold, scan, tabulate_each
from .gather import Windows, window_place
from .numbers import change_type
from .sorting import sort_order


@translates("dynamic_update_slice")
def dynamic_update_slice(op: Op, x: Tensor, update: Tensor, *starts: Tensor) -> Tensor:
    if update.shape == x.shape or not update.numel:
        return update if update.numel else x
    return scatter(
        x, update.shape, lambda i: (update[i], window_place(op, starts, update.shape, i))
    )


@dataclasses.dataclass(frozen=True)
class _Scatter:
    op: Op
    function: Closure
    windows: Windows
    targets: Sequence[Tensor]
    updates: Sequence[Tensor]

    def place(self, i: Point) -> list[Index]:
        """Returns where an update goes. A window that would stick out goes wholly outside."""
        shape, is_unsigned = self.op.out.shape, self.op.operands[len(self.targets)].is_unsigned
        starts, place = self.windows.locate(i, len(shape))
        spanned = self.windows.spanned_dims(len(shape))
        for dim, index in starts.items():
            start = change_type(index, is_unsigned, DType.I64)
            if dim in spanned and (size := self.updates[0].shape[spanned[dim]]) > 1:
                start = where((start >= 0) & (start <= shape[dim] - size), start, shape[dim])
            place[dim] += start
        return place

    def write(self, n: int, combiner: str | None = None, negate: bool = False) -> Tensor:
        values = self.updates[n].map(lambda x: -x) if negate else self.updates[n]
        return scatter(
            self.targets[n], values.shape, lambda i: (values[i], self.place(i)), combiner
        )

    def combine_unique(self, n: int) -> Tensor:
        def element(i: Point) -> Scalar:
            old = [x[self.place(i)] for x in self.targets]
            return self.function.on_scalars(*old, *(x[i] for x in self.updates))[n]

        values = tabulate(self.updates[n].shape, element)
        return scatter(self.targets[n], values.shape, lambda i: (values[i], self.place(i)))

    def _flat_place(self, i: Point) -> Scalar:
        """Returns the row-major position that an update goes to, or -1."""
        shape, place = self.op.results[0].shape, self.place(i)
        flat = convert(0, DType.I64)
        for position, extent in zip(place, shape, strict=True):
            flat = flat * extent + position.value()
        is_inside = all_of(map(Index.within, place, shape))
        flat = flat if is_inside is None else where(is_inside, flat, -1)
        return flat.to(DType.I32 if math.prod(shape) <= DType.I32.max else DType.I64)

    def combine_in_order(self) -> list[Tensor]:
        """Sorts the updates by place. The last of each run then applies all of the run."""
        count = self.updates[0].numel
        targets, updates = (
            [x.reshape([x.numel]) for x in tensors] for tensors in (self.targets, self.updates)
        )
        unsorted = tabulate(self.updates[0].shape, self._flat_place).reshape([count])
        order = sort_order(unsorted, 0, count)
        places = order.map(lambda k: unsorted[k])
        heads = tabulate([count], lambda i: where(places[i].ne(places[i[0] - 1]), i[0].value(), 0))
        firsts = scan("max", heads, 0)

        def is_last(k: Index) -> Scalar:
            return (places[k] >= 0) & (k.eq(count - 1) | places[k].ne(places[k + 1]))

        def apply(k: Scalar, *state: Scalar) -> list[Scalar]:
            return self.function.on_scalars(*state, *(x[order[k]] for x in updates))

        def totals(i: Point) -> list[Scalar]:
            end = where(is_last(i[0]), (i[0] + 1).value(), 0)
            return fold(firsts[i], end, [x[places[i]] for x in targets], apply)

        def write(target: Tensor, values: Tensor) -> Tensor:
            return scatter(
                target, [count], lambda i: (values[i], [where(is_last(i[0]), places[i], -1)])
            ).reshape(self.op.out.shape)

        return list(map(write, targets, tabulate_each([count], len(targets), totals)))


@translates("scatter")
def scatter_windows(op: Op, function: Closure, *operands: Tensor) -> Sequence[Tensor]:
    count, numbers = len(op.results), op["scatter_dimension_numbers"]
    targets, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    if not updates[0].numel or not targets[0].numel:
        return targets
    windows = Windows(
        indices,
        numbers.index_vector_dim,
        numbers.update_window_dims,
        numbers.inserted_window_dims,
        numbers.scattered_dims_to_operand_dims,
        dict(zip(numbers.input_batching_dims, numbers.scatter_indices_batching_dims, strict=True)),
    )
    plan, trees = _Scatter(op, function, windows, targets, updates), function.block.expressions
    if trees == list(range(count, 2 * count)):
        return [plan.write(n) for n in range(count)]
    if not any(x.dtype.is_storage_only for x in targets):
        combiners = find_combiners(function.block)
        if combiners and set(combiners).issubset(SCATTER_COMBINERS):
            return [plan.write(n, combiner) for n, combiner in enumerate(combiners)]
        if trees == [("subtract", 0, 1)]:
            return [plan.write(0, "add", negate=True)]
    if op.get("unique_indices"):
        return [plan.combine_unique(n) for n in range(count)]
    return plan.combine_in_order()
