"""Keeps Python's signal handlers from running inside a callback of the library.

A handler would raise as the callback is entered, where nothing can catch that. ctypes then drops
the exception, and returns a value that was never set.
"""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

from . import _devices
from ._capi import library

# Those whose handlers usually raise.
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)


@contextlib.contextmanager
def postponed_signals() -> Iterator[None]:
    """Ctrl-C still cancels the loops at once."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handlers: dict[int, Any] = {n: h for n in _SIGNALS if callable(h := signal.getsignal(n))}
    cancels = handlers.get(signal.SIGINT) is signal.default_int_handler
    received: list[tuple[int, Any]] = []
    for number in handlers:
        signal.signal(number, lambda *given: received.append(given))
    if cancels:
        library().mgCancelOnInterrupt()
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        _devices.cancel_on_interrupt()
        for number, frame in received:
            handlers[number](number, frame)
