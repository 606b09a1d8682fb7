"""Compiles JAX programs. Importing this package imports JAX, and never PyTorch."""

from ._compile import compile, to_mlir
from ._jit import Jitted, jit
from ._program import JaxProgram

__all__ = ["JaxProgram", "Jitted", "compile", "jit", "to_mlir"]
