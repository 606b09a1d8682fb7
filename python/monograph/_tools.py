"""The commands that pip puts on PATH. Each hands its process over to a native tool."""

import os
import signal
import sys
from typing import NoReturn

from ._paths import find_tool


def _become(name: str, file: str | None = None) -> NoReturn:
    # Python ignores these, and the tool would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(find_tool(file or name), [name, *sys.argv[1:]])


def compile() -> NoReturn:
    _become("monograph-compile")


def opt() -> NoReturn:
    """The compiler acts as `monograph-opt` under that name, which saves a copy of MLIR."""
    _become("monograph-opt", file="monograph-compile")


def plan() -> NoReturn:
    _become("monograph-plan")


def run() -> NoReturn:
    _become("monograph-run")
