"""Finds the user's line in the traceback that JAX gives an op."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jax.extend.mlir import ir

from ..._ir.text import Location

_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_NOT_THE_USERS = (Path(__file__).parents[2], Path(os.__file__).parent)


@functools.cache
def _is_library(file: str) -> bool:
    path = Path(file)
    return bool(_LIBRARY_FOLDERS & set(path.parts)) or any(map(path.is_relative_to, _NOT_THE_USERS))


def _frames(location: Any) -> Iterator[Location]:
    """Yields the innermost first."""
    match location:
        case ir.FileLineColLoc():
            yield Location(location.filename, location.start_line)
        case ir.NameLoc():
            yield from _frames(location.child_loc)
        case ir.CallSiteLoc():
            yield from _frames(location.callee)
            yield from _frames(location.caller)
        case ir.FusedLoc():
            for part in location.locations:
                yield from _frames(part)


def find_user_line(location: Any) -> Location | None:
    """Returns the innermost frame that is not in an installed package."""
    for frame in _frames(location):
        if Path(frame.file).is_relative_to(Path(__file__).parents[1]):
            return None  # The frames from here on are those that asked for the compile.
        if not _is_library(frame.file):
            return frame
    return None
