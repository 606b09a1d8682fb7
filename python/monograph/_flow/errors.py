"""Why a trace stops, and on whose line."""

import sys
import traceback
import types
from collections.abc import Iterable, Iterator
from typing import Any

from .._origin.bytecode import Author, author_of


def is_traced(code: types.CodeType) -> bool:
    """Says whether some code is being compiled, be it the user's or a library's."""
    # Generated code, such as a dataclass's, has no file.
    is_generated = code.co_filename == "<string>" and code.co_name.startswith("__")
    return author_of(code.co_filename) is not Author.PLATFORM and not is_generated


def traced_frames() -> Iterator[types.FrameType]:
    """Yields the frames of the traced call that are under way, from the innermost."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_qualname == "_Driver.trace":
            return
        if is_traced(frame.f_code):
            yield frame


def is_in_users_code() -> bool:
    frame = next(traced_frames(), None)
    return frame is not None and author_of(frame.f_code.co_filename) is Author.USER


def variables_on_stack() -> list[tuple[str, Any]]:
    return [item for frame in traced_frames() for item in frame.f_locals.items()]


def _describe(frames: Iterable[tuple[types.FrameType, int]]) -> str:
    """Names the innermost line, and the user's own if that is in a library."""
    lines = [(frame.f_code.co_filename, line) for frame, line in frames]
    own = [line for line in lines if author_of(line[0]) is Author.USER]
    shown = dict.fromkeys(own[:1] + lines[:1])
    return ": in ".join(f"{file}:{line}" for file, line in shown)


def here() -> str:
    return _describe((frame, frame.f_lineno) for frame in traced_frames())


def frames_of(error: BaseException) -> list[tuple[types.FrameType, int]]:
    """Returns the traced frames that an exception has left, from the innermost."""
    return [pair for pair in traceback.walk_tb(error.__traceback__) if is_traced(pair[0].f_code)][
        ::-1
    ]


def origin_of(error: BaseException) -> str:
    return _describe([*frames_of(error), *((f, f.f_lineno) for f in traced_frames())])


class Interruption(BaseException):
    """Unwinds the traced code, whose `except Exception` must not take it for its own error."""


class Restart(Interruption):
    """More functions have been rewritten, so the call is traced again."""


class Refusal(Interruption):
    """Code that cannot be compiled to do what it does in eager."""

    def __init__(self, problem: str, place: str | None = None) -> None:
        self.problem, self.place = problem, place or here()
        super().__init__(f"{self.place}: {problem}" if self.place else problem)


class Mismatch(Refusal):
    """Two paths leave values in one place that no single variable of a program could hold."""


def side_effect(name: str, place: str) -> Refusal:
    return Refusal(
        f"'{name}' changes in a branch or loop that depends on a tensor, which is a side effect on"
        " Python state; keep that state in a tensor, or change it outside",
        place,
    )
