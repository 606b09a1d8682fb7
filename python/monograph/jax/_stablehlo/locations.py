"""Finds the user's line in the traceback that JAX gives an op."""

import functools
import os
import traceback
from collections.abc import Iterable, Iterator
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
    return _first_of_the_users(_frames(location))


def find_user_line_of_uses(op: Any) -> Location | None:
    """A constant has no location of its own in JAX, but the ops that use it do."""
    lines = (find_user_line(use.owner.location) for value in op.results for use in value.uses)
    return next(filter(None, lines), None)


def find_user_line_of_error(error: BaseException) -> Location | None:
    """When an op cannot be lowered, JAX gives the traceback that traced it as the cause."""
    steps = traceback.walk_tb(error.__cause__.__traceback__ if error.__cause__ else None)
    frames = [Location(frame.f_code.co_filename, line) for frame, line in steps]
    return _first_of_the_users(reversed(frames))


def _first_of_the_users(frames: Iterable[Location]) -> Location | None:
    for frame in frames:
        if Path(frame.file).is_relative_to(Path(__file__).parents[1]):
            return None  # The frames from here on are those that asked for the compile.
        if not _is_library(frame.file):
            return frame
    return None
