"""Quantized weights

A weight is widened by one map, in a form that the compiler moves into the product that reads it.
"""

import dataclasses
from collections.abc import Sequence

from ..._ir.affine import Index, Point, Position
from ..._ir.dtypes import DType
from ..._ir.scalar import Scalar
from ..._ir.stages import Tensor, TensorType, generate
from ..registry import lowers
from .views import checked_index


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class ScaledRows(Tensor):
    """A matrix with a scale for each row, which a product can apply to its sums instead."""

    unscaled: Tensor
    # A column, or a single element.
    scales: Tensor


def _field(words: Tensor, bits: int, point: Sequence[Position], dim: int, dtype: DType) -> Scalar:
    """Returns the unsigned field at a point, of those that are packed along `dim`."""
    count, place = words.dtype.bits // bits, list(point)
    if count == 1:
        return words[place].unsigned_to(dtype)
    along = place[dim]
    assert isinstance(along, Index)
    place[dim] = along // count
    shifted = words[place].apply("arith.shrui", (along % count * bits).value(words.dtype))
    return (shifted & (1 << bits) - 1).unsigned_to(dtype)


@lowers("monograph::dequantize")
def dequantize(
    out: TensorType,
    numbers: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    offset: Tensor | None,
    groups: Tensor | None,
    shape: object,
    block: list[int],
    bits: int,
    zero_bits: int,
) -> Tensor:
    dtype, bias = out.dtype, (1 << bits) // 2
    wide = dtype if scale.dtype == dtype else dtype.widened

    def block_of(i: Point) -> list[Position]:
        sizes = zip(i, block, out.shape, strict=True)
        place: list[Position] = [index // size if size < n else 0 for index, size, n in sizes]
        if zero_bits:
            place[-2] = i[-2] // block[-2]
        if groups is not None:
            place[-1] = checked_index(groups[i[-1]], scale.shape[-1], wrap=False)
        return place

    def centered(i: Point, at: list[Position]) -> Scalar:
        value = _field(numbers, bits, i, -1, dtype) if bits else numbers[i].to(dtype)
        if zero is not None and zero_bits:
            return value - _field(zero, zero_bits, at, -2, dtype)
        # Sums of small integers are exact, so the bias can join the zero, once for a whole block.
        if zero is not None and bits and not zero.dtype.is_float:
            return value - (zero[at].to(dtype) + bias)
        value = value - bias if bits else value
        return value if zero is None else value - zero[at]

    def element(i: Point) -> Scalar:
        at = block_of(i)
        value = centered(i, at).to(wide) * scale[at]
        return value if offset is None else value + offset[at]

    weight = generate(out, element)
    is_by_row = out.rank == 2 and scale.shape in ((out.shape[0], 1), (1, 1))
    if not is_by_row or offset is not None:
        return weight
    unscaled = generate(out, lambda i: centered(i, block_of(i)))
    return ScaledRows(out.shape, dtype, weight.name, unscaled=unscaled, scales=scale)


@lowers("torchao::dequantize_affine")
def dequantize_affine(
    out: TensorType,
    numbers: Tensor,
    block: list[int],
    scale: Tensor,
    zero: Tensor | None,
    *_: object,
) -> Tensor:
    blocks = [extent // size for extent, size in zip(out.shape, block, strict=True)]
    scale, zero = scale.reshape(blocks), zero and zero.reshape(blocks)
    return dequantize(out, numbers, scale, zero, None, None, out.shape, block, 0, 0)
