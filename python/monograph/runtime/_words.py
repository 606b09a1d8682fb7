"""Reads many scattered words of this process's memory at once, for checks that each call makes."""

import ctypes
import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

WORD = 8
_TENSOR_WORDS = 22


class Words:
    """The caller keeps the addresses valid."""

    def __init__(self, addresses: Sequence[int]) -> None:
        lowest = min(addresses)
        self._offsets = (np.array(addresses, np.intp) - lowest) // WORD
        first = np.frombuffer(ctypes.c_uint64.from_address(lowest), np.uint64)
        count = (max(addresses) - lowest) // WORD + 1
        self._memory = np.lib.stride_tricks.as_strided(first, (count,), (WORD,), writeable=False)

    def read(self) -> np.ndarray[Any, np.dtype[np.uint64]]:
        return self._memory.take(self._offsets)


def _find_field(start: int, count: int, value: int) -> int:
    """Returns the offset of the one word, among an object's first, that holds `value`."""
    words = Words(range(start, start + count * WORD, WORD)).read()
    [index] = np.flatnonzero(words == value)
    return int(index) * WORD


@functools.cache
def _find_fields() -> tuple[int, ...] | None:
    """Returns where PyTorch keeps a tensor's storage, offset and flags, and a storage's address."""
    offset = 4321
    tensor = sys.modules["torch"].zeros(offset + 4, device="cpu")[offset:].view(2, 2)
    storage = tensor.untyped_storage()
    words = Words(range(tensor._cdata, tensor._cdata + _TENSOR_WORDS * WORD, WORD))
    dense = words.read()
    tensor.data = tensor.data.t()
    try:
        # Two strides change, and then the flags that say whether it is contiguous.
        _, _, flags = np.flatnonzero(words.read() != dense)
        return (
            _find_field(tensor._cdata, 4, storage._cdata),
            _find_field(tensor._cdata, _TENSOR_WORDS, offset),
            int(flags) * WORD,
            _find_field(storage._cdata, 3, storage.data_ptr()),
        )
    except ValueError:
        return None


class AddressCheck:
    """Tells that no PyTorch tensor has moved or been transposed, far faster than asking each.

    It keeps the tensors and their storages alive.
    """

    def __init__(self, tensors: Sequence[Any]) -> None:
        self._held = [(tensor, tensor.untyped_storage()) for tensor in tensors]
        self._words = None
        if fields := _find_fields():
            starts = [(*[tensor._cdata] * 3, storage._cdata) for tensor, storage in self._held]
            self._words = Words((np.array(starts) + fields).ravel().tolist())
            self._seen = self._words.read().tobytes()

    def passes(self) -> bool:
        return self._words is not None and self._words.read().tobytes() == self._seen
