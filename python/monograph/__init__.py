"""Compiles tensor programs with data-dependent control flow into one CUDA graph.

Importing this package imports no PyTorch and touches no GPU.
"""

import importlib
from typing import TYPE_CHECKING, Any

from . import runtime
from ._compile import compile, to_mlir
from ._entry import Entry
from ._errors import CompileError, VerificationError
from .program import DeadInputError, DeviceFault, Program, load
from .runtime._errors import StaleProgramError

if TYPE_CHECKING:
    from . import hf, lowering
    from ._pool import pool
    from ._verify import verify

__all__ = [
    "CompileError",
    "DeadInputError",
    "DeviceFault",
    "Entry",
    "Program",
    "StaleProgramError",
    "VerificationError",
    "compile",
    "hf",
    "load",
    "lowering",
    "pool",
    "runtime",
    "to_mlir",
    "verify",
]


def __getattr__(name: str) -> Any:
    """Imports the parts that need PyTorch on first use."""
    if name in ("hf", "lowering"):
        return importlib.import_module(f".{name}", __name__)
    if name in ("pool", "verify"):
        globals()[name] = getattr(importlib.import_module(f"._{name}", __name__), name)
        return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
