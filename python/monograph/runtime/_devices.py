"""Devices. A bare index names a GPU if the machine has any, and otherwise a CPU device."""

import operator
import os
import re
import signal
import sys
import threading
from ctypes import c_bool, c_int
from dataclasses import dataclass
from typing import Any

from . import _capi, _start
from ._capi import library

# An index, a name such as "cpu" or "cuda:1", a torch.device, or None for the current device.
DeviceLike = Any

_DLPACK_TYPES = {"cpu": _capi.DL_CPU, "cuda": _capi.DL_CUDA}


def _release_torch_cache(_: int) -> None:
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


_RELEASE_TORCH_CACHE = _capi.immortal(_capi.CacheReleaser(_release_torch_cache))


class Device:
    """One device. Naming it does not open it, which on a GPU takes time and memory."""

    def __init__(self, kind: str, index: int) -> None:
        self.kind = kind
        self.index = index
        self.dlpack = _capi.DLDevice(_DLPACK_TYPES[kind], index)
        self._handle = 0
        self._lock = threading.Lock()
        self._random_state = _capi.RandomState()

    def __str__(self) -> str:
        return "cpu" if (self.kind, self.index) == ("cpu", 0) else f"{self.kind}:{self.index}"

    @property
    def handle(self) -> int:
        # Even an open device waits for the start, as a queued call may have opened it.
        _start.start()
        if not self._handle:
            with self._lock:
                if not self._handle:
                    handle = _capi.create(library().mgDeviceGet, self.dlpack)
                    library().mgDeviceSetRandomState(handle, self._random_state)
                    if self.kind == "cuda":
                        library().mgMemorySetCacheReleaser(handle, _RELEASE_TORCH_CACHE)
                    self._handle = handle
        return self._handle

    def set_random_state(self, state: _capi.RandomState) -> None:
        with self._lock:
            self._random_state = state
            if self._handle:
                library().mgDeviceSetRandomState(self._handle, state)


class _Current(threading.local):
    index = 0


_devices: dict[tuple[str, int], Device] = {}
_current = _Current()


def _renew_locks() -> None:
    for found in _devices.values():
        found._lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_locks)


def count(kind: str) -> int:
    number: int = _capi.output(c_int, library().mgDeviceCount, _DLPACK_TYPES[kind])
    return number


def default_kind() -> str:
    return "cuda" if count("cuda") else "cpu"


def find(kind: str, index: int | None = None) -> Device:
    """Returns a device, the current one by default, without checking that it exists."""
    if index is None:
        index = _current.index if _current.index and kind == default_kind() else 0
    return _devices.get((kind, index)) or _devices.setdefault((kind, index), Device(kind, index))


def resolve(device: DeviceLike = None) -> Device:
    """Returns the device that a caller means. It must exist."""
    if device is None:
        found = find(default_kind())
    elif hasattr(device, "__index__"):
        found = find(default_kind(), operator.index(device))
    elif match := re.fullmatch(r"(cpu|cuda)(?::(\d+))?", str(device)):
        found = find(match[1], int(match[2]) if match[2] else None)
    else:
        raise ValueError(f"expected an index, 'cpu', 'cuda' or 'cuda:<index>', got {device!r}")
    available = count(found.kind)
    if not 0 <= found.index < available:
        raise RuntimeError(
            f"there is no device {found}: this machine has {available or 'no'} "
            f"usable {'GPU' if found.kind == 'cuda' else 'CPU device'}{'s' * (available > 1)}"
            + ("" if available else _explain_absence(found))
        )
    return found


def _explain_absence(device: Device) -> str:
    try:
        handle = _capi.create(library().mgDeviceGet, device.dlpack)
        _capi.output_json(library().mgDeviceDescribe, handle)
    except RuntimeError as reason:
        return f" ({reason})"
    return ""


def cancel_on_interrupt() -> None:
    """Makes Ctrl-C end running loops, unless the application handles it itself."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        library().mgCancelOnInterrupt()


def init() -> None:
    """Starts the runtime and opens the current device. Any use of a device does that too."""
    get_device_properties()


def is_initialized() -> bool:
    return _start.has_started()


def is_available(kind: str | None = None) -> bool:
    """Whether there is a device of this kind, "cpu" or "cuda". There is always a CPU."""
    return device_count(kind) > 0


def device_count(kind: str | None = None) -> int:
    """Counts the GPUs, or the CPU devices if there are none, or the devices of `kind`."""
    if kind is not None and kind not in _DLPACK_TYPES:
        raise ValueError(f"expected 'cpu' or 'cuda', got {kind!r}")
    return count(kind or default_kind())


def current_device() -> int:
    _start.start()
    return resolve().index


def set_device(device: DeviceLike) -> None:
    """Sets this thread's current device. A negative index or None does nothing."""
    if device is None or (isinstance(device, int) and device < 0):
        return
    _start.start()
    found = resolve(device)
    if found.kind != default_kind():
        raise ValueError(f"the current device must be a GPU on this machine, not {found}")
    _current.index = found.index


class device:
    """Makes a device current, as `set_device` does, until the block ends."""

    def __init__(self, device: DeviceLike) -> None:
        self._device = device
        self._outer: list[int] = []

    def __enter__(self) -> None:
        previous = _current.index
        set_device(self._device)
        self._outer.append(previous)

    def __exit__(self, *_: object) -> None:
        _current.index = self._outer.pop()


def synchronize(device: DeviceLike = None) -> None:
    """Waits for all work on a device, and raises the DeviceFault of a call if one is kept."""
    cancel_on_interrupt()
    _capi.finish_releases()
    library().mgDeviceSynchronize(resolve(device).handle)


@dataclass(frozen=True)
class DeviceProperties:
    name: str
    major: int
    minor: int
    multi_processor_count: int
    total_memory: int
    supports_bf16: bool


def get_device_properties(device: DeviceLike = None) -> DeviceProperties:
    return DeviceProperties(**_capi.output_json(library().mgDeviceDescribe, resolve(device).handle))


def get_device_capability(device: DeviceLike = None) -> tuple[int, int]:
    """Returns a GPU's compute capability, or (0, 0) for the CPU."""
    properties = get_device_properties(device)
    return properties.major, properties.minor


def is_bf16_supported(device: DeviceLike = None) -> bool:
    return get_device_properties(device).supports_bf16


def has_cudnn(device: DeviceLike = None) -> bool:
    """Says whether the device is a GPU, and a cuDNN that is recent enough can be opened."""
    return bool(_capi.output(c_bool, library().mgDeviceHasCudnn, resolve(device).handle))
