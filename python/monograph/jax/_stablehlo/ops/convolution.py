"""Convolutions"""

from collections.abc import Sequence

from ...._ir.dtypes import DType
from ...._ir.stages import Tensor, TensorType, tabulate
from ...._ir.text import emit
from ..registry import translates
from ..syntax import Op
from ..views import splat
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
    fits = x.dtype.is_float == wide.is_float and x.dtype.bits <= wide.bits
    if is_plain and fits and x.dtype is w.dtype:
        return x, w

    def widen(tensor: Tensor, is_unsigned: bool) -> Tensor:
        return tensor.map(lambda element: change_type(element, is_unsigned, wide))

    return widen(x, op.operands[0].is_unsigned), widen(w, op.operands[1].is_unsigned)


def _plain_form(op: Op, x: Tensor, w: Tensor) -> tuple[Tensor, Tensor, bool, str]:
    """Returns the dialect's operands, whether it is transposed, and its steps and groups.

    The tensors have their channels second.
    """
    rank = x.rank - 2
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
    steps = f"strides {strides} padding {padding} dilations {dilations} groups {groups}"
    return x, w, is_transposed, steps


def _arrange(x: Tensor, first: int, second: int, positions: Sequence[int]) -> Tensor:
    """The dialect's op needs at least one dimension of positions."""
    arranged = x.permute([first, second, *positions])
    return arranged if positions else arranged.reshape((*arranged.shape, 1))


@translates("convolution")
def convolution(op: Op, x: Tensor, w: Tensor) -> Tensor:
    if not x.numel or not w.numel:
        return splat(op.out, 0)
    dims, wide = op["dimension_numbers"], sum_type(op)
    wide = DType.I32 if wide is DType.BOOL else wide
    x, w = _common_operands(op, x, w, wide)
    planes = dims.input_batch_dimension, dims.input_feature_dimension
    filters = dims.kernel_output_feature_dimension, dims.kernel_input_feature_dimension
    x, w, is_transposed, steps = _plain_form(
        op,
        _arrange(x, *planes, dims.input_spatial_dimensions),
        _arrange(w, *filters, dims.kernel_spatial_dimensions),
    )

    # What follows can join a library's call only if the result needs no transposition.
    batch, channel = dims.output_batch_dimension, dims.output_feature_dimension
    order = [batch, channel, *dims.output_spatial_dimensions]
    if is_last := channel == op.out.rank - 1 and op.out.rank > 2:
        x, w = (tensor.permute([0, *range(2, x.rank), 1]) for tensor in (x, w))
        order.append(order.pop(1))
    shape = tuple(op.out.shape[dim] for dim in order)
    out = TensorType((*shape, 1)[: x.rank], wide)
    flags = "transposed " * is_transposed + "channels_last " * is_last
    name = emit(
        f"mg.convolution {flags}{x.name}, {w.name} {steps} : ({x.type}, {w.type}) -> {out.type}"
    )
    sums = round_sums(op, out.named(name).reshape(shape))
    return sums.permute([order.index(dim) for dim in range(len(order))])
