"""Products. Each is a sum in at least 32 bits; the compiler chooses a kernel or a library."""

import dataclasses
from collections.abc import Sequence

from ...._ir.affine import Point
from ...._ir.dtypes import DType
from ...._ir.scalar import Scalar
from ...._ir.sizes import Extent
from ...._ir.stages import Tensor, reduce
from ..registry import translates
from ..syntax import Op
from .numbers import change_type


@dataclasses.dataclass(frozen=True)
class _Factor:
    tensor: Tensor
    is_unsigned: bool
    batch: Sequence[int]
    summed: Sequence[int]

    @property
    def free(self) -> list[int]:
        return [dim for dim in range(self.tensor.rank) if dim not in (*self.batch, *self.summed)]

    @property
    def is_summed_along_rows(self) -> bool:
        return self.tensor.rank - 1 in self.summed

    def extents(self, dims: Sequence[int]) -> list[Extent]:
        return [self.tensor.shape[dim] for dim in dims]

    def load(self, batch_free_summed: Point, dtype: DType) -> Scalar:
        place = dict(zip((*self.batch, *self.free, *self.summed), batch_free_summed, strict=True))
        element = self.tensor[[place[dim] for dim in range(self.tensor.rank)]]
        return change_type(element, self.is_unsigned, dtype)


def sum_type(op: Op) -> DType:
    dtypes = [value.dtype for value in (*op.operands, *op.results)]
    floats = [dtype.widened for dtype in dtypes if dtype.is_float]
    return max(floats, key=lambda dtype: dtype.bits, default=op.out.dtype)


def round_sums(op: Op, sums: Tensor) -> Tensor:
    if sums.dtype is op.out.dtype:
        return sums
    return sums.map(lambda x: change_type(x, False, op.out.dtype, op.results[0].is_unsigned))


def _multiply(a: _Factor, b: _Factor, dtype: DType) -> Tensor:
    batch, rows = len(a.batch), len(a.batch) + len(a.free)
    shape = a.extents([*a.batch, *a.free]) + b.extents(b.free)

    def term(i: Point, k: Point) -> Scalar:
        k = k[: len(a.summed)]
        return a.load(i[:rows] + k, dtype) * b.load(i[:batch] + i[rows:] + k, dtype)

    return reduce("or" if dtype is DType.BOOL else "add", shape, a.extents(a.summed) or [1], term)


def _product(op: Op, a: _Factor, b: _Factor) -> Tensor:
    if not (a.batch and b.is_summed_along_rows and not a.is_summed_along_rows):
        return round_sums(op, _multiply(a, b, sum_type(op)))
    # This is the transpose of a plain product, as `einsum` writes the last step of attention.
    batch, columns = len(b.batch), len(b.batch) + len(b.free)
    order = [*range(batch), *range(columns, op.out.rank), *range(batch, columns)]
    return round_sums(op, _multiply(b, a, sum_type(op))).permute(order)


@translates("dot_general")
def dot_general(op: Op, a: Tensor, b: Tensor) -> Tensor:
    dims, (left, right) = op["dot_dimension_numbers"], op.operands
    return _product(
        op,
        _Factor(a, left.is_unsigned, dims.lhs_batching_dimensions, dims.lhs_contracting_dimensions),
        _Factor(
            b, right.is_unsigned, dims.rhs_batching_dimensions, dims.rhs_contracting_dimensions
        ),
    )


@translates("dot")
def dot(op: Op, a: Tensor, b: Tensor) -> Tensor:
    left, right = (value.is_unsigned for value in op.operands)
    return _product(op, _Factor(a, left, [], [a.rank - 1]), _Factor(b, right, [], [0]))
