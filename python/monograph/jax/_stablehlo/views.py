"""Tensors that repeat a number or a smaller tensor, which is what their readers load."""

import dataclasses
from collections.abc import Sequence

from ..._ir.affine import Position
from ..._ir.dtypes import Number
from ..._ir.scalar import Scalar, convert
from ..._ir.sizes import product
from ..._ir.stages import Shape, Tensor, TensorType, full, tabulate


@dataclasses.dataclass(frozen=True, eq=False)
class Splat(Tensor):
    """StableHLO has no scalar operands, so rules look for these: a divisor, or an identity."""

    number: Number = dataclasses.field(kw_only=True)

    def __getitem__(self, point: Position | Sequence[Position]) -> Scalar:
        return convert(self.number, self.dtype)


@dataclasses.dataclass(frozen=True, eq=False)
class Broadcast(Tensor):
    """StableHLO writes out every broadcast, which would hide that an addend is a bias."""

    source: Tensor = dataclasses.field(kw_only=True)
    # For each dimension of the source, the one that it has become.
    dims: Sequence[int] = dataclasses.field(kw_only=True)

    def __getitem__(self, point: Position | Sequence[Position]) -> Scalar:
        positions = point if isinstance(point, Sequence) else [point]
        return self.source.broadcast([positions[dim] for dim in self.dims])


def broadcast(x: Tensor, shape: Shape, dims: Sequence[int]) -> Tensor:
    if isinstance(x, Splat):
        return splat(TensorType(shape, x.dtype), x.number)
    if product(shape) == x.numel and list(dims) == sorted(dims):
        dense = x.reshape(shape)
    else:
        dense = tabulate(shape, lambda i: x.broadcast([i[dim] for dim in dims]))
    return Broadcast(shape, x.dtype, dense.name, source=x, dims=dims)


def splat(kind: TensorType, number: Number) -> Splat:
    return Splat(kind.shape, kind.dtype, full(kind.shape, number, kind.dtype).name, number=number)


def known_number(tensor: Tensor) -> Number | None:
    return tensor.number if isinstance(tensor, Splat) else None
