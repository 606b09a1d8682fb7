"""Hands tokens to a streamer while the graph that makes them is still running."""

import concurrent.futures
from collections.abc import Callable
from typing import Protocol, TypeVar

import torch

_T = TypeVar("_T")

_POLL_SECONDS = 0.0005
# The graph has not written a token that has this value.
UNWRITTEN = torch.iinfo(torch.int64).min


class Streamer(Protocol):
    """The interface of Transformers' streamers, such as `TextStreamer`."""

    def put(self, value: torch.Tensor) -> None: ...

    def end(self) -> None: ...


def stream(
    run: Callable[[], _T], cancel: Callable[[], None], tokens: torch.Tensor, streamer: Streamer
) -> _T:
    """Calls `run` on another thread, and watches the columns of `tokens`, in host memory, fill."""
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        call = thread.submit(run)
        try:
            for column in tokens.unbind(1):
                while not call.done() and UNWRITTEN in column:
                    concurrent.futures.wait([call], _POLL_SECONDS)
                if UNWRITTEN in column:
                    break
                streamer.put(column.clone())
            return call.result()
        except BaseException:
            while not call.done():
                cancel()
                concurrent.futures.wait([call], _POLL_SECONDS)
            raise
        finally:
            streamer.end()
