"""Chooses the lengths in which prefill takes a prompt."""

from typing import NamedTuple

import torch

# On a GPU, reading the weights takes about as long as the arithmetic for so many tokens, of a type
# that tensor cores take and of a wider one.
_NARROW_TOKENS, _WIDE_TOKENS = 384, 32
_LONG = 2048


class Chunk(NamedTuple):
    length: int
    # So many tokens are quicker to read in shorter chunks.
    leftover: int = 0
    # It also scores the token after the prompt. That saves a step of decoding, but costs each trip
    # the last layer and the head, which only pays where a trip costs little more than a step.
    scores: bool = False


def choose_chunks(device: torch.device, dtype: torch.dtype, rows: int, room: int) -> list[Chunk]:
    """Returns the shortest first. A CPU pays for each token, so it has only a short one."""
    if device.type != "cuda":
        return [Chunk(min(room, 16))]
    lengths = [min(room, 64)]
    # Each is another trace, so it must be much longer than the last.
    for tokens in (_NARROW_TOKENS, _LONG):
        if (length := min(room, tokens // rows)) > 4 * lengths[-1]:
            lengths.append(length)
    # With a longer one that costs little more, the shortest can be cut to a turn of a chat.
    if lengths[1:] and lengths[1] * rows <= _NARROW_TOKENS:
        lengths[0] //= 2

    def cost(length: int) -> int:
        return rows * length + (_NARROW_TOKENS if dtype.itemsize < 4 else _WIDE_TOKENS)

    return [
        Chunk(length, cost(length) // cost(shorter) * shorter, rows * length <= _NARROW_TOKENS)
        for shorter, length in zip([0, *lengths], lengths, strict=False)
    ]
