"""Tensors that are known to repeat one number."""

import dataclasses
from collections.abc import Sequence

from ..._ir.affine import Position
from ..._ir.dtypes import Number
from ..._ir.scalar import Scalar, convert
from ..._ir.stages import Tensor, TensorType, full


@dataclasses.dataclass(frozen=True, eq=False)
class Splat(Tensor):
    """StableHLO has no scalar operands, so rules look for these: a divisor, or an identity."""

    number: Number = dataclasses.field(kw_only=True)

    def __getitem__(self, point: Position | Sequence[Position]) -> Scalar:
        return convert(self.number, self.dtype)


def splat(kind: TensorType, number: Number) -> Splat:
    return Splat(kind.shape, kind.dtype, full(kind.shape, number, kind.dtype).name, number=number)


def known_number(tensor: Tensor) -> Number | None:
    return tensor.number if isinstance(tensor, Splat) else None
