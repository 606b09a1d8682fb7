"""The runtime's lazy start, and the calls that wait for it."""

import os
import threading
import traceback
from collections import deque
from collections.abc import Callable

from ._errors import DeferredCallError

_lock = threading.RLock()
_queue: deque[tuple[Callable[[], object], list[str]]] = deque()
_is_starting = False
_has_started = False


def _forget_other_threads() -> None:
    global _lock, _is_starting
    _lock, _is_starting = threading.RLock(), False


os.register_at_fork(after_in_child=_forget_other_threads)


def has_started() -> bool:
    return _has_started


def start() -> None:
    """Runs the queued calls in order, all of them, and then reports any that failed."""
    global _is_starting, _has_started
    if _has_started:
        return
    failures: list[tuple[Exception, list[str]]] = []
    with _lock:
        # Other threads wait at the lock, so this is a queued call that uses the runtime.
        if _is_starting:
            return
        _is_starting = True
        try:
            while _queue:
                call, stack = _queue.popleft()
                try:
                    call()
                except Exception as error:
                    failures.append((error, stack))
            _has_started = True
        finally:
            _is_starting = False
    if failures:
        raise DeferredCallError(
            "\n".join(
                f"a call that was queued until the runtime started has failed: {error}\n"
                f"It was made at:\n{''.join(stack)}"
                for error, stack in failures
            )
        ) from failures[0][0]


def lazy_call(call: Callable[[], object]) -> None:
    """Makes a call when the runtime starts, or now if it has started."""
    with _lock:
        if not _has_started and not _is_starting:
            _queue.append((call, traceback.format_stack()[:-1]))
            return
    call()
