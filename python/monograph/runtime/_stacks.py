"""Where things happened, for messages and the memory history."""

import ctypes
import os
import sys
import tracemalloc
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import NamedTuple

_PACKAGE = str(Path(__file__).parent.parent) + os.sep
_MOST_FRAMES = 64
_MOST_SHOWN = 4


class Frame(NamedTuple):
    """A native frame has no line."""

    filename: str
    line: int
    name: str


# The innermost frame comes first.
Stack = tuple[Frame, ...]

_is_debugging = False
_started_tracing = False


def set_debug(enabled: bool) -> None:
    """Makes DeadInputError also say where a tensor was created, and adds native frames to stacks.

    It slows Python down, and must be on before the tensor is made. The environment variable
    MONOGRAPH_DEBUG=1 turns it on at import.
    """
    global _is_debugging, _started_tracing
    _is_debugging = enabled
    if enabled and not tracemalloc.is_tracing():
        tracemalloc.start(_MOST_FRAMES)
        _started_tracing = True
    elif not enabled and _started_tracing:
        tracemalloc.stop()
        _started_tracing = False


def is_debugging() -> bool:
    return _is_debugging


def _capture_native() -> list[Frame]:
    libc = ctypes.CDLL(None)
    addresses = (ctypes.c_void_p * _MOST_FRAMES)()
    count = libc.backtrace(addresses, _MOST_FRAMES)
    libc.backtrace_symbols.restype = ctypes.POINTER(ctypes.c_char_p)
    symbols = libc.backtrace_symbols(addresses, count)
    lines = [symbol.decode(errors="replace") for symbol in symbols[:count]]
    libc.free(symbols)
    # Each is "file(symbol+offset) [address]".
    parts = (line.partition("(") for line in lines)
    return [Frame(file, 0, rest.partition(")")[0]) for file, _, rest in parts]


def _leave_out_own(frames: Iterable[Frame]) -> Stack:
    return tuple(frame for frame in frames if not frame.filename.startswith(_PACKAGE))


def capture() -> Stack:
    """Returns the caller's stack, without this package's frames."""
    frames: list[Frame] = []
    frame: FrameType | None = sys._getframe()
    while frame and len(frames) < _MOST_FRAMES:
        frames.append(Frame(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name))
        frame = frame.f_back
    return _leave_out_own(frames + (_capture_native() if _is_debugging else []))


def find_creation(value: object) -> Stack:
    """Returns where an object was created, if debugging was on then."""
    trace = tracemalloc.get_object_traceback(value) if _is_debugging else None
    return _leave_out_own(Frame(f.filename, f.lineno, "") for f in reversed(trace or ()))


def format_stack(stack: Stack, indent: str) -> str:
    lines = (
        f"{indent}{frame.filename}{f':{frame.line}' if frame.line else ''}"
        f"{f' in {frame.name}' if frame.name else ''}"
        for frame in (stack if _is_debugging else stack[:_MOST_SHOWN])
    )
    return "\n".join(lines)


if os.environ.get("MONOGRAPH_DEBUG", "") not in ("", "0"):
    set_debug(True)
