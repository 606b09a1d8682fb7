"""Convolutions"""

from collections.abc import Sequence

from ...._ir.dtypes import DType
from ...._ir.stages import Tensor, TensorType, tabulate
from ...._ir.text import emit
from ..registry import translates
from ..splat import splat
from ..syntax import Op
from .numbers import change_type
from .products import round_sums, sum_type
from .shapes import find_unpadded, flip, read_or


def _exchange_groups(x: Tensor, groups: int) -> Tensor:
    """Turns `groups * a` by `b` into `a` by `groups * b`, in the first two dimensions."""
    first, second, *rest = x.shape
    order = [1, 0, *range(2, x.rank + 1)]
    exchanged = x.reshape((groups, first // groups, second, *rest)).permute(order)
    return exchanged.reshape((first // groups, groups * second, *rest))


def _spread(x: Tensor, spacings: Sequence[int]) -> Tensor:
    """Puts zeros between the elements."""
    steps = [1, 1, *spacings]
    shape = [(extent - 1) * step + 1 for extent, step in zip(x.shape, steps, strict=True)]
    layout = shape, [0] * x.rank, steps
    return tabulate(shape, lambda i: read_or(x, *find_unpadded(x.shape, i, *layout), 0))


def _common_operands(op: Op, x: Tensor, w: Tensor, wide: DType) -> Sequence[Tensor]:
    """The dialect's op takes signed operands of one type."""
    is_plain = not any(v.is_unsigned or v.dtype.is_storage_only for v in op.operands)
    if (
        is_plain
        and x.dtype is w.dtype
        and x.dtype.is_float == wide.is_float
        and x.dtype.bits <= wide.bits
    ):
        return x, w

    def widen(tensor: Tensor, is_unsigned: bool) -> Tensor:
        return tensor.map(lambda element: change_type(element, is_unsigned, wide))

    return widen(x, op.operands[0].is_unsigned), widen(w, op.operands[1].is_unsigned)


@translates("convolution")
def convolution(op: Op, x: Tensor, w: Tensor) -> Tensor:
    if not x.numel or not w.numel:
        return splat(op.out, 0)
    dims, wide = op["dimension_numbers"], sum_type(op)
    wide = DType.I32 if wide is DType.BOOL else wide
    x, w = _common_operands(op, x, w, wide)
    x = x.permute(
        [dims.input_batch_dimension, dims.input_feature_dimension, *dims.input_spatial_dimensions]
    )
    features = dims.kernel_output_feature_dimension, dims.kernel_input_feature_dimension
    w = w.permute([*features, *dims.kernel_spatial_dimensions])
    features = dims.output_batch_dimension, dims.output_feature_dimension
    order = [*features, *dims.output_spatial_dimensions]
    shape = tuple(op.out.shape[dim] for dim in order)
    sums = _convolve(op, x, w, TensorType(shape, wide))
    return round_sums(op, sums).permute([order.index(dim) for dim in range(len(order))])


def _convolve(op: Op, x: Tensor, w: Tensor, out: TensorType) -> Tensor:
    """Takes and gives tensors in the dialect's order: batch, channel, then positions."""
    if out.rank == 2:
        x, w = x.reshape((*x.shape, 1)), w.reshape((*w.shape, 1))
        return _convolve(op, x, w, TensorType((*out.shape, 1), out.dtype)).reshape(out.shape)
    rank = out.rank - 2
    strides, spacings, dilations = (
        op.get(name) or [1] * rank for name in ("window_strides", "lhs_dilation", "rhs_dilation")
    )
    padding = [int(low) for low, _ in op.get("padding", [])] or [0] * rank
    reversals = op.get("window_reversal") or []
    w = flip(w, [2 + dim for dim, is_reversed in enumerate(reversals) if is_reversed])
    if (groups := op["batch_group_count"]) > 1:
        x = _exchange_groups(x, groups)
    groups *= op["feature_group_count"]

    is_transposed = max(spacings) > 1 and max(strides) == 1
    if is_transposed:
        # Both directions pair the same elements, but count the offsets from opposite ends.
        w = _exchange_groups(flip(w, range(2, w.rank)), groups).permute([1, 0, *range(2, w.rank)])
        reaches = [(size - 1) * step for size, step in zip(w.shape[2:], dilations, strict=True)]
        strides, padding = spacings, [r - low for r, low in zip(reaches, padding, strict=True)]
    elif max(spacings) > 1:
        x = _spread(x, spacings)
    return out.named(
        emit(
            f"mg.convolution {'transposed ' * is_transposed}{x.name}, {w.name} strides {strides}"
            f" padding {padding} dilations {dilations} groups {groups}"
            f" : ({x.type}, {w.type}) -> {out.type}"
        )
    )
