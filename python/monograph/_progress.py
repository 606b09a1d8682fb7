"""Says what a long compile is doing."""

import sys
import threading
import time

_SECONDS_BETWEEN_LINES = 10.0


class Progress:
    """Prints the current `phase` to standard error every few seconds, so short work is silent."""

    def __init__(self, phase: str) -> None:
        self.phase = phase
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._report, daemon=True)

    def __enter__(self) -> "Progress":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _report(self) -> None:
        start = time.monotonic()
        while not self._done.wait(_SECONDS_BETWEEN_LINES):
            print(f"monograph: {self.phase} ({time.monotonic() - start:.0f} s)", file=sys.stderr)
