"""Refuses a trace that takes a number from Python's or NumPy's generators, or from a clock."""

import contextlib
import datetime
import os
import pickle
import random
import sys
import time
import types
from collections.abc import Iterator, Set
from typing import Any

import numpy as np

from .._errors import CompileError
from .._ir.text import Location
from .bytecode import Author, author_of
from .reads import Reach

_GENERATOR_MODULES = {"random", "_random", "secrets", "numpy.random"}
# Most libraries can reach these on the way to a log or a file, so only the user's use counts.
_OTHER_MODULES = {"time", "datetime", "uuid", "os", "posix"}
_CLOCKS = {
    getattr(time, name + unit)
    for name in ("time", "monotonic", "perf_counter", "process_time", "clock_gettime")
    for unit in ("", "_ns")
} | {time.localtime, time.gmtime, time.strftime, time.ctime}
_NUMPY_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator)


def _owner_of(value: Any) -> Any:
    """Returns the object of a built-in or NumPy method, and anything else as it is."""
    is_method = type(value) in (types.BuiltinMethodType, type(np.random.rand))
    return value.__self__ if is_method else value


def _module_of(value: Any) -> str:
    """Returns the name of the module that defines a value or its class."""
    owner = _owner_of(value)
    if type(owner) is types.ModuleType:
        return owner.__name__
    is_definition = issubclass(type(owner), type | types.FunctionType)
    return str((owner if is_definition else type(owner)).__module__)


def _numpy_state(generator: Any) -> bytes:
    if hasattr(generator, "get_state"):
        return pickle.dumps(generator.get_state(legacy=False))
    return pickle.dumps(getattr(generator, "bit_generator", generator).state)


def _caller(frame: types.FrameType | None, files: Set[str]) -> Location | None:
    """Returns the line on whose behalf a generator runs, if it is in one of `files`."""
    while frame and frame.f_globals.get("__name__") in (*_GENERATOR_MODULES, "uuid"):
        frame = frame.f_back
    if frame is None or frame.f_code.co_filename not in files:
        return None
    return Location(frame.f_code.co_filename, frame.f_lineno)


def _refusal(where: Location | None, source: str) -> CompileError:
    return CompileError(
        f"{where or Location()}: a call draws a random number from {source}, but every call of the"
        " program would get the same one; draw it with PyTorch, as in torch.rand(()), or pass it in"
        " a tensor"
    )


@contextlib.contextmanager
def refuse_draws(reach: Reach, function: Location | None) -> Iterator[list[Location]]:
    """Raises if the code traced inside draws. Collects the lines at which it reads a clock.

    Watching slows a trace down, so it is done only if a generator or a clock is within reach.
    """
    generators = [g for g in map(_owner_of, reach.values) if issubclass(type(g), _NUMPY_GENERATORS)]
    draws: list[Location] = []
    clock_reads: list[Location] = []
    if not (
        generators
        or ("random" in reach.reads.attributes and any(value is np for value in reach.values))
        or _GENERATOR_MODULES.intersection(map(_module_of, reach.values))
        or _OTHER_MODULES.intersection(map(_module_of, reach.own_values))
        or any(value is np.random.default_rng for value in reach.values)
    ):
        yield clock_reads
        return

    # PyTorch and its helpers draw numbers of their own while they trace.
    files = {f.__code__.co_filename for f in reach.values if type(f) is types.FunctionType}
    files = {file for file in files if author_of(file) is not Author.PLATFORM}

    def notice(frame: types.FrameType, event: str, callee: Any) -> None:
        if event != "c_call":
            return
        owner = getattr(callee, "__self__", None)
        is_draw = callee is os.urandom or (
            isinstance(owner, random.Random) and callee.__name__ in ("random", "getrandbits")
        )
        is_date = owner in (datetime.datetime, datetime.date) if type(owner) is type else False
        is_clock = (owner is time and callee in _CLOCKS) or (
            is_date and callee.__name__ in ("now", "utcnow", "today")
        )
        if (is_draw or is_clock) and (line := _caller(frame, files)):
            (draws if is_draw else clock_reads).append(line)

    # The profiler is not told of calls into NumPy's generators.
    generators.append(np.random)
    states, profiler = list(map(_numpy_state, generators)), sys.getprofile()
    sys.setprofile(notice)
    try:
        yield clock_reads
    finally:
        sys.setprofile(profiler)
    if draws:
        raise _refusal(draws[0], "Python")
    if list(map(_numpy_state, generators)) != states:
        raise _refusal(function, "NumPy")
