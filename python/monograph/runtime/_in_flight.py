"""Keeps the memory of a call's tensors until a GPU has run the call."""

import contextlib
from collections import deque
from collections.abc import Iterable
from typing import Any

from . import _capi, _streams
from ._devices import Device
from ._tensors import is_torch


class InFlight:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._held: deque[tuple[_streams.Event, object]] = deque()
        self._torch_streams: dict[int, Any] = {}

    def _delegate(self, value: Any, stream: int) -> bool:
        """Leaves it to the tensor's allocator, if that can wait for the stream."""
        if not (is_torch(value) and value.is_cuda):
            return False
        storage = value.untyped_storage()
        if not storage.resizable():  # PyTorch did not allocate it.
            return getattr(storage, "_monograph_stream", None) == stream
        if stream not in self._torch_streams:
            torch = _streams.get_torch(self._device)
            self._torch_streams[stream] = torch.cuda.current_stream(self._device.index)
        value.record_stream(self._torch_streams[stream])
        return True

    def keep(self, tensors: Iterable[Any], stream: int) -> bool:
        """Keeps tensors for the work that is now on the current stream.

        Returns False if their allocators see to that, for later work on the stream too.
        """
        held = [tensor for tensor in tensors if not self._delegate(tensor, stream)]
        if held and not _capi.is_torch_capturing():
            self.drop_finished()
            self._held.append((_streams.get_current(self._device).record_event(), held))
        return bool(held)

    def drop_finished(self) -> None:
        with contextlib.suppress(IndexError):
            while self._held[0][0].query():
                done = self._held.popleft()
                done[0].synchronize()  # Another thread may have taken the one that was asked.
