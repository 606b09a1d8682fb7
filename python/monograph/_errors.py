"""The front end's errors."""

from collections.abc import Sequence
from typing import Any


class CompileError(Exception):
    """A program cannot be compiled. The message says where, and what would work."""

    def __init__(self, *args: object, refused_nodes: Sequence[Any] = ()) -> None:
        super().__init__(*args)
        # The rest of their graph might compile without them.
        self.refused_nodes = refused_nodes

    def __reduce__(self) -> Any:
        # Nodes do not pickle.
        return type(self), self.args, {**vars(self), "refused_nodes": ()}


class VerificationError(AssertionError):
    """A program's results differ from those of PyTorch eager."""
