"""The front end's errors."""


class CompileError(Exception):
    """A program cannot be compiled. The message says where, and what would work."""


class VerificationError(AssertionError):
    """A program's results differ from those of PyTorch eager."""
