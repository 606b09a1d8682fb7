"""The one form that all quantized weights are given, and the op that widens it.

An element is `(number - zero) * scale + offset`. Each block of the weight has its own scale, zero
and offset, and the blocks at its ends may be cut short.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

# The tensors that the op takes, of which the first two are required.
ROLES = ("numbers", "scale", "zero", "offset", "groups")


class Encoding(NamedTuple):
    shape: tuple[int, ...]
    block: tuple[int, ...]
    dtype: torch.dtype
    # If not 0, the numbers are fields of so many bits, packed along rows from the low end of each
    # element. A field holds its number plus half of its range.
    bits: int = 0
    # The same for the zeros, which are packed along columns.
    zero_bits: int = 0


@dataclasses.dataclass(frozen=True)
class Quantized:
    """A weight's tensors, by role. `groups` gives each column's block, if those are shuffled."""

    tensors: Mapping[str, torch.Tensor]
    encoding: Encoding
    # Whether eager's products with it have the types that autocast gives those with a dense one.
    follows_autocast: bool = True


def pack_nibbles(numbers: torch.Tensor) -> torch.Tensor:
    """Packs bytes from -8 to 7 into fields of four bits."""
    fields = (numbers + 8).view(torch.uint8)
    packed = fields[..., ::2].contiguous()
    packed[..., : fields.shape[-1] // 2] |= fields[..., 1::2] << 4
    return packed


def _unpack(words: torch.Tensor, bits: int, count: int) -> torch.Tensor:
    shifts = torch.arange(0, 8 * words.itemsize, bits, dtype=words.dtype, device=words.device)
    fields = (words[..., None] >> shifts).bitwise_and_((1 << bits) - 1)
    return fields.flatten(-2)[..., :count].to(torch.int16) - (1 << (bits - 1))


@torch.library.custom_op("monograph::dequantize", mutates_args=())
def dequantize(
    numbers: torch.Tensor,
    scale: torch.Tensor,
    zero: torch.Tensor | None,
    offset: torch.Tensor | None,
    groups: torch.Tensor | None,
    shape: Sequence[int],
    block: Sequence[int],
    dtype: torch.dtype,
    bits: int,
    zero_bits: int,
) -> torch.Tensor:
    """Takes the tensors in the order of `ROLES`, and then the fields of an `Encoding`."""

    def spread(table: torch.Tensor) -> torch.Tensor:
        for dim, (extent, size) in enumerate(zip(shape, block, strict=True)):
            if groups is not None and dim == len(shape) - 1:
                table = table.index_select(dim, groups)
            elif size < extent:
                table = table.repeat_interleave(size, dim).narrow(dim, 0, extent)
        return table

    weight = (_unpack(numbers, bits, shape[-1]) if bits else numbers).to(dtype)
    if zero is not None:
        zero = _unpack(zero.mT, zero_bits, scale.shape[-2]).mT if zero_bits else zero
        weight = weight - spread(zero.to(dtype))
    weight = weight * spread(scale)
    return (weight if offset is None else weight + spread(offset)).to(dtype).contiguous()


@dequantize.register_fake
def _describe_result(numbers: torch.Tensor, *others: object) -> torch.Tensor:
    encoding = Encoding._make(others[len(ROLES) - 1 :])
    return numbers.new_empty(encoding.shape, dtype=encoding.dtype)
