"""Reads the tensor subclasses in which torchao keeps weights."""

from collections.abc import Callable
from typing import Any

import torch

from .._ir.text import Unsupported
from .encoding import Encoding, pack_nibbles

_Parts = dict[str, torch.Tensor]

_ADVICE = (
    "quantize with Int8WeightOnlyConfig, IntxWeightOnlyConfig, Float8WeightOnlyConfig, or"
    " Int4WeightOnlyConfig in its plain or tile_packed_to_4d format"
)
# The attributes with which a weight has its products change their other factor.
_ON_ACTIVATIONS = ("act_quant_kwargs", "activation_quantization", "act_pre_scale")
# How many columns are read out of a tiled weight at once.
_PROBED_COLUMNS = 1024


def _affine(weight: Any) -> _Parts:
    def by_block(table: torch.Tensor) -> torch.Tensor:
        sizes = zip(weight.shape, weight.block_size, strict=True)
        shape = tuple(extent // size for extent, size in sizes)
        return table if table.shape == shape else table.reshape(shape)

    parts = {"numbers": weight.qdata, "scale": by_block(weight.scale)}
    zero = getattr(weight, "zero_point", None)
    # Symmetric schemes keep a table of zeros, which is not worth reading.
    return parts | {"zero": by_block(zero)} if zero is not None and zero.any() else parts


def _read_int8(weight: Any) -> tuple[_Parts, int]:
    parts = _affine(weight)
    if "zero" in parts and weight.block_size[-1] == weight.shape[-1]:
        raise Unsupported("has zero points, which torchao's product ignores; " + _ADVICE)
    return parts, 0


def _read_intx(weight: Any) -> tuple[_Parts, int]:
    parts, numbers = _affine(weight), weight.qdata
    is_narrow = int(str(weight.target_dtype).removeprefix("torch.int")) <= 4
    if is_narrow and numbers.numel() and numbers.min() >= -8 and numbers.max() <= 7:
        return parts | {"numbers": pack_nibbles(numbers)}, 4
    return parts, 0


def _read_float8(weight: Any) -> tuple[_Parts, int]:
    return _affine(weight), 0


def _read_int4(weight: Any) -> tuple[_Parts, int]:
    """Its nibbles are in two's complement, and its tables are transposed."""
    if getattr(weight, "activation_dtype", torch.bfloat16) != torch.bfloat16:
        raise Unsupported("also quantizes activations; " + _ADVICE)
    numbers = weight.qdata.view(torch.uint8) ^ 0x88
    scale, offset = (table.mT.contiguous() for table in (weight.scale, weight.zero_point))
    return {"numbers": numbers, "scale": scale, "offset": offset}, 4


def _read_tiled_int4(weight: Any) -> tuple[_Parts, int]:
    """Only PyTorch's kernel knows this layout, so that multiplies it by an identity matrix."""
    if weight.ndim != 2:
        raise Unsupported("is a stack of tiled matrices; quantize it with IntxWeightOnlyConfig")
    (rows, columns), group, tables = weight.shape, weight.block_size[-1], weight.scale_and_zero
    neutral = torch.zeros_like(tables)
    neutral[..., 0] = 1
    places = torch.arange(len(tables) * group, device=tables.device)
    pieces = []
    for probed in places[:columns].split(_PROBED_COLUMNS):
        identity = (probed[:, None] == places).to(tables.dtype)
        numbers = torch._weight_int4pack_mm(identity, weight.qdata, group, neutral)
        pieces.append(pack_nibbles(numbers.T[:rows].to(torch.int8)))
    scale, offset = (table.T.contiguous() for table in tables[:, :rows].unbind(-1))
    return {"numbers": torch.cat(pieces, 1), "scale": scale, "offset": offset}, 4


_READERS: dict[str, Callable[[Any], tuple[_Parts, int]]] = {
    "Int8Tensor": _read_int8,
    "IntxUnpackedToInt8Tensor": _read_intx,
    "Float8Tensor": _read_float8,
    "Int4Tensor": _read_int4,
    "Int4TilePackedTo4dTensor": _read_tiled_int4,
}


def is_torchao(value: object) -> bool:
    return isinstance(value, torch.Tensor) and type(value).__module__.startswith("torchao.")


def follows_autocast(weight: torch.Tensor) -> bool:
    """The other classes have products of their own, whose results may keep the input's type."""
    return _READERS[type(weight).__name__] is _read_intx


def read(weight: Any) -> tuple[_Parts, Encoding]:
    """Returns a weight's tensors by role. They are its own, unless they had to be repacked."""
    kind = type(weight).__name__
    try:
        if not is_torchao(weight) or kind not in _READERS:
            raise Unsupported("is not supported; " + _ADVICE)
        if any(getattr(weight, name, None) is not None for name in _ON_ACTIVATIONS):
            raise Unsupported("also quantizes or scales activations; " + _ADVICE)
        parts, bits = _READERS[kind](weight)
    except Unsupported as problem:
        raise Unsupported(f"is of class {kind}, and {problem}") from None
    return parts, Encoding(tuple(weight.shape), tuple(weight.block_size), weight.dtype, bits)


def to_dense(weight: Any) -> torch.Tensor:
    """Widens a weight by torchao's own code, to check ours against."""
    dense: torch.Tensor
    if type(weight).__name__.startswith("Int4"):
        identity = torch.eye(weight.shape[-1], dtype=weight.dtype, device=weight.device)
        dense = torch.nn.functional.linear(identity, weight).T
    else:
        dense = weight.dequantize()
    return dense
