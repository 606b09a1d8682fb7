"""Writes out what a program has printed.

The program keeps that in one of its states. After a count of the words that follow, each record has
the length of its text, the text as JSON, and the elements of the values that go in it.
"""

import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .runtime._calls import Instance
from .runtime._state import read_state, write_states

LOG = "monograph_printed"
# In words, of so many bytes.
CAPACITY, WORD = 1 << 17, 8


def _text_of(words: NDArray[np.int64], dtype: str, shape: list[int] | None, style: str) -> str:
    import torch

    kind = getattr(torch, dtype)
    value: Any = torch.tensor(words.view(np.float64) if kind.is_floating_point else words).to(kind)
    value = value.item() if shape is None else value.view(shape)
    return repr(value) if style == "!r" else format(value, style)


def _texts(log: NDArray[np.int64]) -> Iterator[str]:
    words, position = log[1 : min(1 + log[0], CAPACITY - 1)], 0
    while position < len(words) and (start := position + 1 + words[position]) <= len(words):
        parts = json.loads(words[position + 1 : start].tobytes())
        counts = [0 if isinstance(part, str) else math.prod(part[1] or ()) for part in parts]
        if start + sum(counts) > len(words):
            break
        position = start
        for part, count in zip(parts, counts, strict=True):
            elements = words[position : (position := position + count)]
            yield part if isinstance(part, str) else _text_of(elements, *part)
    if position < log[0]:
        yield "[the call printed more than there is room for]\n"


def flush_printed(instance: Instance) -> None:
    """Waits for the calls of a program that prints, and writes out what they have printed."""
    log = read_state(instance, LOG)
    words: Any = np.from_dlpack(log.cpu() if hasattr(log, "cpu") else log)
    print("".join(_texts(words)), end="")
    write_states(instance, {LOG: np.zeros_like(words)})
