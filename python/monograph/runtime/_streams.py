"""Streams and events.

Once PyTorch is imported, a GPU's current stream is PyTorch's: both libraries read and set one.
"""

import contextlib
import functools
import sys
import threading
from collections import defaultdict
from ctypes import c_bool, c_double
from typing import Any

from . import _capi, _devices
from ._capi import library
from ._devices import Device, DeviceLike

# A stream must outlast all that ran on it, so it is reused and never destroyed.
_idle: defaultdict[Device, list[int]] = defaultdict(list)


class _Current(threading.local):
    def __init__(self) -> None:
        self.streams: dict[Device, Stream] = {}
        # What to restore at the end of each open `with` block.
        self.outer: list[tuple[Stream, Stream]] = []


_current = _Current()


@functools.cache
def _start_torch_cuda() -> Any:
    import torch

    if not torch.cuda.is_available():
        return None
    torch.cuda.init()
    return torch


def get_torch(device: Device) -> Any:
    """Returns PyTorch, if it keeps the device's current stream."""
    return _start_torch_cuda() if device.kind == "cuda" and "torch" in sys.modules else None


def current_handle(device: Device) -> int:
    if torch := get_torch(device):
        handle: int = torch._C._cuda_getCurrentRawStream(device.index)
        return handle
    stream = _current.streams.get(device)
    return stream.cuda_stream if stream else 0


class Stream:
    """A queue of work on a device. On the CPU, work is done as soon as it is queued."""

    def __init__(self, device: DeviceLike = None, priority: int = 0) -> None:
        if priority:
            raise ValueError("all streams have priority 0; for another, use a torch.cuda.Stream")
        self._device = _devices.resolve(device)
        idle = _idle[self._device]
        try:
            self.cuda_stream = idle.pop()
        except IndexError:
            self.cuda_stream = _capi.create(library().mgStreamCreate, self._device.handle)
        _capi.release_with(self, idle.append, self.cuda_stream)

    @classmethod
    def _borrow(cls, device: Device, handle: int) -> "Stream":
        stream = cls.__new__(cls)
        stream._device, stream.cuda_stream = device, handle
        return stream

    @property
    def device(self) -> str:
        return str(self._device)

    def query(self) -> bool:
        """Whether all its work is done."""
        function = library().mgStreamQuery
        return bool(_capi.output(c_bool, function, self._device.handle, self.cuda_stream))

    def synchronize(self) -> None:
        """Waits for its work, and raises the DeviceFault of a call on it if one is kept."""
        library().mgStreamSynchronize(self._device.handle, self.cuda_stream)

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: "Event") -> None:
        event.wait(self)

    def wait_stream(self, stream: "Stream") -> None:
        """Makes later work wait for all that is now queued on `stream`."""
        self.wait_event(_convert(stream).record_event())

    def __enter__(self) -> "Stream":
        _current.outer.append(_enter(self))
        return self

    def __exit__(self, *_: object) -> None:
        for restored in _current.outer.pop():
            set_stream(restored)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Stream):
            return NotImplemented
        return self._device is other._device and self.cuda_stream == other.cuda_stream

    def __hash__(self) -> int:
        return hash((self._device, self.cuda_stream))

    def __repr__(self) -> str:
        return f"<monograph.runtime.Stream {self.cuda_stream:#x} on {self._device}>"


def _convert(stream: Any) -> Stream:
    """Also takes a torch.cuda.Stream."""
    if isinstance(stream, Stream):
        return stream
    if not hasattr(stream, "cuda_stream"):
        raise TypeError(f"expected a Stream, got {type(stream).__name__}")
    return Stream._borrow(_devices.resolve(stream.device), stream.cuda_stream)


def get_current(device: Device) -> Stream:
    handle = current_handle(device)
    stream = _current.streams.get(device)
    return stream if stream and stream.cuda_stream == handle else Stream._borrow(device, handle)


def wait_for_current(device: Device, refusal: str) -> None:
    """Waits for the current stream's work. Inside a capture it raises, and leaves that whole."""
    if device.kind == "cuda" and _capi.is_torch_capturing():
        raise RuntimeError(f"{refusal} while torch.cuda.graph is capturing; do that beforehand")
    get_current(device).record_event().synchronize()


def _set_current(stream: Stream) -> None:
    device, handle = stream._device, stream.cuda_stream
    _current.streams[device] = stream
    if torch := get_torch(device):
        # Setting its stream also changes PyTorch's current device.
        with torch.cuda.device(device.index):
            torch.cuda.set_stream(
                torch.cuda.ExternalStream(handle) if handle else torch.cuda.default_stream()
            )


def current_stream(device: DeviceLike = None) -> Stream:
    return get_current(_devices.resolve(device))


def default_stream(device: DeviceLike = None) -> Stream:
    return Stream._borrow(_devices.resolve(device), 0)


def set_stream(stream: Stream | None) -> None:
    """Makes a stream and its device current on this thread. None does nothing."""
    if stream is None:
        return
    stream = _convert(stream)
    if stream._device.kind == _devices.default_kind():
        _devices.set_device(stream._device.index)
    _set_current(stream)


def _enter(stream: Stream) -> tuple[Stream, Stream]:
    previous = get_current(stream._device), current_stream()
    set_stream(stream)
    return previous


def stream(stream: Stream | None) -> contextlib.AbstractContextManager[Stream | None]:
    """Does `set_stream`, and then restores the current device and both devices' streams."""
    return contextlib.nullcontext() if stream is None else _convert(stream)


class Event:
    """A mark in a stream. It belongs to the device where it is first recorded."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        """`blocking` is a hint, which is not used."""
        self._is_timed = enable_timing
        self._device: Device | None = None
        self._handle = 0

    def record(self, stream: Stream | None = None) -> None:
        stream = _convert(stream or current_stream())
        device = stream._device
        if self._device is None:
            self._handle = _capi.create(library().mgEventCreate, device.handle, self._is_timed)
            self._device = device
            _capi.release_with(self, library().mgEventRelease, device.handle, self._handle)
        elif self._device is not device:
            raise ValueError(f"the event belongs to {self._device}, and the stream to {device}")
        library().mgEventRecord(device.handle, self._handle, stream.cuda_stream)

    def wait(self, stream: Stream | None = None) -> None:
        """Makes later work on the stream wait for the event."""
        stream = _convert(stream or current_stream())
        if self._device is None or self._device.kind != stream._device.kind:
            self.synchronize()
        else:
            library().mgStreamWait(stream._device.handle, stream.cuda_stream, self._handle)

    def query(self) -> bool:
        """Whether the work before the event is done."""
        return self._device is None or bool(
            _capi.output(c_bool, library().mgEventQuery, self._device.handle, self._handle)
        )

    def synchronize(self) -> None:
        if self._device:
            library().mgEventSynchronize(self._device.handle, self._handle)

    def elapsed_time(self, end_event: "Event") -> float:
        """Waits for both events, and returns the milliseconds from this one to the other."""
        if not (self._is_timed and end_event._is_timed):
            raise ValueError("both events must be made with enable_timing=True")
        if self._device is None or self._device is not end_event._device:
            raise ValueError("both events must have been recorded, on one device")
        self.synchronize()
        end_event.synchronize()
        handles = self._device.handle, self._handle, end_event._handle
        return float(_capi.output(c_double, library().mgEventElapsed, *handles))
