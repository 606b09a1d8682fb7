"""Keeps the launch of another library's graph apart from calls on other threads."""

import functools
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from . import _capi
from ._capi import library

_has_wrapped_torch = False


class _Held(threading.local):
    is_held = False


_held = _Held()


@contextmanager
def replaying() -> Iterator[None]:
    """Launch a graph that holds captured calls in this block, and do nothing else in it.

    Only a program that several threads use needs that, and `torch.cuda.CUDAGraph` does it itself.
    """
    if _held.is_held:
        yield
        return
    library().mgReplayBegin()
    _held.is_held = True
    try:
        yield
    finally:
        _held.is_held = False
        library().mgReplayEnd()


def notice_capture(stream: int) -> None:
    """Once a call has joined one of PyTorch's captures, has its graphs replay in `replaying`."""
    global _has_wrapped_torch
    # The default stream cannot be captured.
    if _has_wrapped_torch or not stream or not _capi.is_torch_capturing():
        return
    _has_wrapped_torch = True
    graph_class = sys.modules["torch"].cuda.CUDAGraph
    replay = graph_class.replay

    @functools.wraps(replay)
    def replay_in_turn(graph: Any) -> Any:
        with replaying():
            return replay(graph)

    graph_class.replay = replay_in_turn
