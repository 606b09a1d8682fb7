"""The C API of include/monograph-c/Runtime.h, through ctypes. It is loaded on first use."""

import contextlib
import ctypes
import functools
import itertools
import json
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    byref,
    c_bool,
    c_char_p,
    c_int,
    c_int64,
    c_size_t,
    c_uint8,
    c_uint16,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any, TypeVar

from .._paths import find_library
from ._errors import DeadInputError, DeviceFault, OutOfMemoryError

T = TypeVar("T")

DL_CPU = 1
DL_CUDA = 2


class DLDevice(Structure):
    _fields_ = (("type", c_int), ("index", c_int))


class DLDataType(Structure):
    _fields_ = (("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16))


class DLTensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", DLDevice),
        ("ndim", c_int),
        ("dtype", DLDataType),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class DLManagedTensorVersioned(Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", DLTensor),
    )


class RandomState(Structure):
    _fields_ = (("seed", c_uint64), ("draws", c_uint64))


Allocate = CFUNCTYPE(c_void_p, c_void_p, c_size_t)
Release = CFUNCTYPE(None, c_void_p, c_void_p)
MakeTag = CFUNCTYPE(c_uint64)
Observer = CFUNCTYPE(None, c_void_p, c_size_t, c_size_t, c_size_t)
CacheReleaser = CFUNCTYPE(None, c_void_p)


class PoolSource(Structure):
    _fields_ = (
        ("context", c_void_p),
        ("memory", c_void_p),
        ("memory_bytes", c_size_t),
        ("allocate", Allocate),
        ("release", Release),
    )


class Loan(Structure):
    _fields_ = (("context", c_void_p), ("release", Release))


class PoolBinding(Structure):
    _fields_ = (("name", c_char_p), ("pool", c_void_p))


class Weight(Structure):
    _fields_ = (("name", c_char_p), ("tensor", DLTensor))


class LoadOptions(Structure):
    _fields_ = (("device", c_void_p), ("check", c_bool), ("check_seed", c_uint64))


class Call(Structure):
    _fields_ = (
        ("instance", c_void_p),
        ("entry", c_size_t),
        ("inputs", c_void_p),
        ("input_count", c_size_t),
        ("results", c_void_p),
        ("result_count", c_size_t),
    )


class OutsideCall(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("config", c_char_p),
        ("group", c_char_p),
        ("inputs", POINTER(DLTensor)),
        ("input_count", c_size_t),
        ("results", POINTER(DLTensor)),
        ("result_count", c_size_t),
        ("stream", c_void_p),
        ("graph", c_uint64),
        ("temporaries", POINTER(Loan)),
    )


RunOutside = CFUNCTYPE(c_void_p, c_void_p, POINTER(OutsideCall))


class OutsideOp(Structure):
    _fields_ = (("name", c_char_p), ("context", c_void_p), ("run", RunOutside))


_P = c_void_p

# The parameters of the functions that return a status.
_FALLIBLE: dict[str, tuple[Any, ...]] = {
    "mgArtifactDescribe": (_P, _P),
    "mgArtifactFromBytes": (_P, c_size_t, _P),
    "mgArtifactOpen": (c_char_p, _P),
    "mgArtifactReport": (_P, _P),
    "mgArtifactSave": (_P, c_char_p, _P, c_size_t),
    "mgBufferAllocate": (_P, c_size_t, _P, _P),
    "mgBufferExport": (_P, _P, _P),
    "mgCancelOnInterrupt": (),
    "mgDeviceCount": (c_int, _P),
    "mgDeviceDescribe": (_P, _P),
    "mgDeviceGet": (DLDevice, _P),
    "mgDeviceGetRandomState": (_P, _P),
    "mgDeviceHasCudnn": (_P, _P),
    "mgDeviceSetRandomState": (_P, RandomState),
    "mgDeviceSynchronize": (_P,),
    "mgEventCreate": (_P, c_bool, _P),
    "mgEventElapsed": (_P, _P, _P, _P),
    "mgEventQuery": (_P, _P, _P),
    "mgEventRecord": (_P, _P, _P),
    "mgEventSynchronize": (_P, _P),
    "mgGraphCreate": (_P, c_size_t, _P),
    "mgGraphLaunch": (_P, _P),
    "mgInstanceCancel": (_P,),
    "mgInstanceCheck": (_P,),
    "mgInstanceCreate": (_P, _P, c_size_t, _P),
    "mgInstanceGetPool": (_P, c_char_p, _P),
    "mgInstanceGetState": (_P, c_char_p, _P),
    "mgInstanceResetState": (_P,),
    "mgInstanceSetState": (_P, c_char_p, _P),
    "mgInstanceSetTripLimit": (_P, c_int64),
    "mgLaunch": (_P, _P),
    "mgLaunchAndMeasure": (_P, _P),
    "mgProgramResultShape": (_P, c_size_t, _P, c_size_t, c_size_t, _P),
    "mgMemoryEmptyCache": (_P,),
    "mgMemoryRecordHistory": (_P, c_size_t, MakeTag),
    "mgMemoryResetPeaks": (_P,),
    "mgMemorySetCacheReleaser": (_P, CacheReleaser),
    "mgMemorySetObserver": (_P, Observer),
    "mgMemorySnapshot": (_P, _P),
    "mgMemoryStatistics": (_P, _P),
    "mgPoolCreate": (_P, c_char_p, _P, _P),
    "mgPoolGetDefault": (_P, _P),
    "mgProfile": (_P, _P, _P),
    "mgProgramLoadWeights": (_P, c_char_p),
    "mgProgramLoadWithOps": (_P, _P, _P, c_size_t, _P),
    "mgProgramSave": (_P, c_char_p),
    "mgProgramSetWeights": (_P, _P, _P, c_size_t),
    "mgStreamCreate": (_P, _P),
    "mgStreamQuery": (_P, _P, _P),
    "mgStreamSynchronize": (_P, _P),
    "mgStreamWait": (_P, _P, _P),
}

# The result and the parameters of the others.
_INFALLIBLE: dict[str, tuple[Any, ...]] = {
    "mgArtifactRelease": (None, _P),
    "mgBufferData": (_P, _P),
    "mgBufferRelease": (None, _P),
    "mgEventRelease": (None, _P, _P),
    "mgGraphRelease": (None, _P),
    "mgInstanceRelease": (None, _P),
    "mgLastError": (c_char_p,),
    "mgPoolId": (c_uint64, _P),
    "mgPoolRelease": (None, _P),
    "mgPoolUseCount": (c_size_t, _P),
    "mgProgramRelease": (None, _P),
    "mgReplayBegin": (None,),
    "mgReplayEnd": (None,),
}

_EXCEPTIONS: dict[int, type[Exception]] = {
    1: ValueError,
    2: ValueError,
    3: OSError,
    5: OutOfMemoryError,
    6: DeviceFault,
    7: DeadInputError,
}


class _Failures(threading.local):
    """Carries an exception from a callback, past the library, to the caller."""

    def __init__(self) -> None:
        self._first: tuple[str, BaseException] | None = None

    def note(self, error: BaseException) -> c_char_p:
        """Returns a message for the library, which lasts until this thread's next."""
        text = f"{type(error).__name__}: {error}".splitlines()[0]
        self._first = self._first or (text, error)
        self._message = c_char_p(text.encode(errors="replace"))
        return self._message

    def raise_cause(self, message: str) -> None:
        """Raises the exception that has led to one of the library's errors, if any has."""
        first, self._first = self._first, None
        if first and first[0] in message:
            first[1].add_note(message.partition(f": {first[0]}")[0])
            raise first[1]


failures = _Failures()


def make_exception(status: int, message: str) -> Exception:
    return _EXCEPTIONS.get(status, RuntimeError)(message)


def raise_on_error(status: Any, function: Any, arguments: Any) -> Any:
    if status:
        message = library().mgLastError().decode(errors="replace")
        failures.raise_cause(message)
        raise make_exception(status, message)


@functools.cache
def library() -> ctypes.CDLL:
    """Returns the library, whose functions raise their errors."""
    loaded = ctypes.CDLL(str(find_library()))
    for name, parameters in _FALLIBLE.items():
        function = getattr(loaded, name)
        function.argtypes, function.errcheck = parameters, raise_on_error
    for name, signature in _INFALLIBLE.items():
        function = getattr(loaded, name)
        function.restype, *function.argtypes = signature
    return loaded


def output(kind: type[Any], function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function whose last parameter receives a value of `kind`, and returns that."""
    received = kind()
    function(*arguments, byref(received))
    return received.value


def output_json(function: Callable[..., Any], *arguments: Any) -> Any:
    return json.loads(output(c_char_p, function, *arguments))


def create(function: Callable[..., Any], *arguments: Any) -> int:
    """Calls a function that creates an object, and returns its handle."""
    handle: int = output(c_void_p, function, *arguments)
    return handle


def is_torch_capturing() -> bool:
    """Whether PyTorch's current stream is being captured. It does not start CUDA."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return bool(cuda and cuda.is_initialized() and cuda.is_current_stream_capturing())


# A release may wait for the device, so one that falls inside a capture is put off.
_postponed: deque[tuple[Callable[..., Any], tuple[Any, ...], object]] = deque()


def finish_releases() -> None:
    """Makes the releases that were put off, unless a capture is still under way."""
    while _postponed and not is_torch_capturing():
        with contextlib.suppress(IndexError):  # Another thread took it.
            release, arguments, _keeping = _postponed.popleft()
            release(*arguments)


def _release(release: Callable[..., Any], arguments: tuple[Any, ...], keeping: object) -> None:
    if is_torch_capturing():
        _postponed.append((release, arguments, keeping))
    else:
        release(*arguments)
        finish_releases()


def release_with(
    owner: object, release: Callable[..., Any], *arguments: Any, keeping: object = None
) -> None:
    """Calls `release` when `owner` is gone, and keeps `keeping` alive until it has returned.

    Nothing is released at exit, where that could wait for a loop.
    """
    weakref.finalize(owner, _release, release, arguments, keeping).atexit = False


def immortal(value: T) -> T:
    """Keeps a callback even through the interpreter's exit, as the library may still call it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


# What keeps alive the memory that the library has borrowed, by the loan's context and the address.
loans: dict[tuple[int, int | None], Any] = immortal({})
loan_contexts = itertools.count(1)


def _end_loan(context: int, address: int | None, loans: dict[Any, Any] = loans) -> None:
    del loans[context, address]


END_LOAN = immortal(Release(_end_loan))
