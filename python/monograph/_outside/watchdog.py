"""Ends the calls on a GPU that wait for a rank which no longer answers.

PyTorch does not watch collectives that were captured, and NCCL's kernels would spin for ever. So
the graph counts the times that the ranks have agreed, which they do on every trip and at the end
of a call, and a thread looks at that count now and then while calls are under way.
"""

import collections
import contextlib
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence

import torch

from .collectives import Ranks

_LOOKS_PER_TIMEOUT = 20


class Watchdog:
    def __init__(self, groups: Sequence[Ranks], device: torch.device) -> None:
        self._groups, self._device = groups, device
        backends = (ranks.group._get_backend(device) for ranks in groups)
        self.timeout: float = max(b.options._timeout.total_seconds() for b in backends)
        self._agreements = torch.zeros((), dtype=torch.int64, device=device)
        self._agreements_seen = self._agreements.cpu().pin_memory()
        self._stream = torch.cuda.Stream(device)
        self._lock = threading.Lock()
        # The launches that have not returned, and the ends of those that have.
        self._launching = 0
        self._ends: collections.deque[torch.cuda.Event] = collections.deque()
        self._cancellations: list[weakref.WeakMethod[Callable[[], None]]] = []
        self._finished, self._idle_looks = 0, 0
        self._progress: tuple[int, int] | None = None
        self.has_fired = False
        # This loads the kernel, which is better not done in a capture.
        self.count_agreement()
        torch.cuda.current_stream(device).synchronize()
        interval = self.timeout / _LOOKS_PER_TIMEOUT
        threading.Thread(
            target=_keep_watch, args=(weakref.ref(self), interval), daemon=True
        ).start()

    def count_agreement(self) -> None:
        self._agreements.add_(1)

    def on_timeout(self, cancel: Callable[[], None]) -> None:
        """`cancel` is a method, whose object is held weakly."""
        self._cancellations = [*filter(lambda held: held(), self._cancellations)]
        self._cancellations.append(weakref.WeakMethod(cancel))

    @contextlib.contextmanager
    def watching(self, stream: torch.cuda.Stream) -> Iterator[None]:
        """Watches the call that is launched inside, on that stream."""
        with self._lock:
            self._launching += 1
        try:
            yield
        finally:
            with self._lock, torch.cuda.stream(stream):
                self._launching -= 1
                if not torch.cuda.is_current_stream_capturing():
                    self._drop_finished()
                    self._ends.append(stream.record_event())

    def _drop_finished(self) -> None:
        while self._ends and self._ends[0].query():
            self._ends.popleft()
            self._finished += 1

    def _measure_progress(self) -> tuple[int, int] | None:
        """Returns None if no call is under way. It never waits, so the count is one look old."""
        with self._lock, torch.cuda.stream(self._stream):
            self._drop_finished()
            if not (self._launching or self._ends):
                return None
            progress = self._finished, int(self._agreements_seen)
            self._agreements_seen.copy_(self._agreements, non_blocking=True)
            return progress

    def look(self) -> None:
        before, self._progress = self._progress, self._measure_progress()
        self._idle_looks = self._idle_looks + 1 if before and before == self._progress else 0
        # It takes up to two more looks to notice that the count has stopped.
        if self._idle_looks == _LOOKS_PER_TIMEOUT - 2:
            self._fire()

    def _fire(self) -> None:
        self.has_fired = True
        for cancel in filter(None, (held() for held in self._cancellations)):
            cancel()
        for ranks in self._groups:
            ranks.has_failed = True
            # It makes the kernels return at once, but itself only once the graph is gone.
            threading.Thread(target=ranks.group.abort, daemon=True).start()


def _keep_watch(held: weakref.ref[Watchdog], interval: float) -> None:
    while (watchdog := held()) and not watchdog.has_fired:
        watchdog.look()
        del watchdog
        time.sleep(interval)
