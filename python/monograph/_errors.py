"""The front end's errors."""

from collections.abc import Sequence
from typing import Any


class CompileError(Exception):
    """A program cannot be compiled. The message says where, and what would work."""


class RefusedOps(CompileError):
    """Some ops cannot be in a program, though the rest of their graph might be."""

    def __init__(self, message: str, nodes: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.nodes = nodes

    def __reduce__(self) -> Any:
        return CompileError, self.args


class VerificationError(AssertionError):
    """A program's results differ from those of PyTorch eager."""
