"""Reads at places that depend on the data. A window that would stick out is moved inside."""

import dataclasses
from collections.abc import Sequence

from ...._ir.affine import Index, Point, Position, insert
from ...._ir.scalar import Scalar
from ...._ir.sizes import Extent
from ...._ir.stages import Tensor, tabulate
from ..registry import translates
from ..syntax import Op
from .numbers import clamp_index


def window_place(
    op: Op, starts: Sequence[Tensor], sizes: Sequence[Extent], i: Point
) -> list[Position]:
    """Returns where a point of a dynamic slice lies in the op's first operand."""
    is_unsigned = op.operands[-1].is_unsigned
    return [
        p if size == extent else p + clamp_index(start[()], is_unsigned, extent - int(size))
        for p, start, size, extent in zip(i, starts, sizes, op.operands[0].shape, strict=True)
    ]


@translates("dynamic_slice")
def dynamic_slice(op: Op, x: Tensor, *starts: Tensor) -> Tensor:
    return tabulate(op.out.shape, lambda i: x[window_place(op, starts, op.out.shape, i)])


@dataclasses.dataclass(frozen=True)
class Windows:
    """How a gather's result, or a scatter's updates, correspond to windows of the operand."""

    indices: Tensor
    index_vector_dim: int
    # The dimensions of the result or the updates that go along a window.
    window_dims: Sequence[int]
    # The dimensions of the operand that windows lack, and those that an index vector speaks of.
    collapsed_dims: Sequence[int]
    indexed_dims: Sequence[int]
    # For each batch dimension of the operand, that of the indices.
    batch_dims: dict[int, int]

    def spanned_dims(self, rank: int) -> dict[int, int]:
        """Maps the operand's dimensions that windows have to the `window_dims`."""
        kept = [d for d in range(rank) if d not in (*self.collapsed_dims, *self.batch_dims)]
        return dict(zip(kept, self.window_dims, strict=True))

    def locate(self, i: Point, rank: int) -> tuple[dict[int, Scalar], list[Index]]:
        """Returns the start of a point's window along the `indexed_dims`, and its offsets."""
        which = [p for dim, p in enumerate(i) if dim not in self.window_dims]

        def entry(component: int) -> Sequence[Position]:
            is_implied = self.index_vector_dim == self.indices.rank
            return which if is_implied else insert(which, self.index_vector_dim, component)

        offsets = {dim: i[along] for dim, along in self.spanned_dims(rank).items()}
        for dim, along in self.batch_dims.items():
            offsets[dim] = which[along - (along > self.index_vector_dim)]
        starts = {dim: self.indices[entry(n)] for n, dim in enumerate(self.indexed_dims)}
        return starts, [offsets.get(dim, Index("0", len(i))) for dim in range(rank)]


@translates("gather")
def gather(op: Op, x: Tensor, indices: Tensor) -> Tensor:
    numbers, sizes = op["dimension_numbers"], op["slice_sizes"]
    windows = Windows(
        indices,
        numbers.index_vector_dim,
        numbers.offset_dims,
        numbers.collapsed_slice_dims,
        numbers.start_index_map,
        dict(zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)),
    )

    def element(i: Point) -> Scalar:
        starts, place = windows.locate(i, x.rank)
        for dim, start in starts.items():
            if last := x.shape[dim] - sizes[dim]:
                place[dim] += clamp_index(start, op.operands[1].is_unsigned, last)
        return x[place]

    return tabulate(op.out.shape, element)
