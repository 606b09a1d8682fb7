"""Compiles one launch of a Triton kernel, for a program to embed."""

import dataclasses
import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._higher_order_ops.triton_kernel_wrap import get_mutated_tensors, kernel_side_table

from .._ir.dtypes import DType
from .._ir.outside import Address, EmbeddedKernel, KernelArgument
from .._ir.text import Unsupported

_THREADS_PER_WARP = 32
_ADVICE = "; launch it from a torch.library.custom_op"
# The bits of a parameter in PTX.
_PARAMETER = re.compile(r"\.param\s+\.[bsuf](\d+)\b")
# What a launch may need besides a grid, by the name in Triton's metadata.
_NEEDS = {
    "global_scratch_size": "scratch memory",
    "profile_scratch_size": "a profiler",
    "launch_cooperative_grid": "a cooperative launch",
}


@dataclasses.dataclass(frozen=True)
class Launch:
    kernel: Any
    grid: Any
    # All of the kernel's parameters, in their order.
    arguments: dict[str, Any]
    # Settings such as `num_warps`.
    options: dict[str, Any]

    @classmethod
    def of(cls, kernel: Any, grid: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "Launch":
        signature: inspect.Signature = kernel.signature
        own = {name: value for name, value in kwargs.items() if name in signature.parameters}
        bound = signature.bind(*args, **own)
        bound.apply_defaults()
        options = {name: value for name, value in kwargs.items() if name not in own}
        arguments = dict(bound.arguments)
        return cls(kernel, grid(arguments) if callable(grid) else grid, arguments, options)

    @property
    def name(self) -> str:
        return f"triton::{self.kernel.__name__}"

    @property
    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: x for name, x in self.arguments.items() if isinstance(x, torch.Tensor)}

    def find_written(self) -> set[str]:
        """Where PyTorch's analysis of the kernel fails, it names every tensor."""
        kernel = kernel_side_table.add_kernel(self.kernel)
        constants = kernel_side_table.add_constant_args({})
        return self.tensors.keys() & get_mutated_tensors(kernel, constants, self.arguments, {})

    def require_plain(self) -> None:
        for value in (*self.grid, *self.arguments.values()):
            if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
                raise Unsupported("takes a number that varies; pass it in a tensor")
        for parameter, value in zip(self.kernel.params, self.arguments.values(), strict=True):
            if not (parameter.is_constexpr or isinstance(value, torch.Tensor | int | float | None)):
                raise Unsupported(f"takes a {type(value).__name__}{_ADVICE}")

    def compile(self, operands: Mapping[str, int]) -> EmbeddedKernel:
        """`operands` has the number of each tensor among those of the op."""
        given = self.arguments | {name: _Pointer(x.dtype) for name, x in self.tensors.items()}
        compiled = self.kernel.run(*given.values(), grid=self.grid, warmup=True, **self.options)
        metadata, ptx = compiled.metadata, compiled.asm["ptx"]
        needs = [what for key, what in _NEEDS.items() if getattr(metadata, key, None)]
        if needs or metadata.num_ctas != 1:
            raise Unsupported(f"needs {needs[0] if needs else 'a cluster'}{_ADVICE}")
        widths = iter(map(int, _PARAMETER.findall(_parameter_list(ptx, metadata.name))))
        arguments = [
            _argument(kind, next(widths), self.arguments[name], operands.get(name))
            for name, kind in compiled.src.signature.items()
            if kind != "constexpr"
        ]
        # Triton adds the addresses of its scratch memories.
        arguments += [(0, DType.I64) for _ in widths]
        threads = metadata.num_warps * _THREADS_PER_WARP
        grid = [*map(int, self.grid), 1, 1][:3]
        return EmbeddedKernel(ptx, metadata.name, grid, threads, metadata.shared, arguments)


@dataclasses.dataclass(frozen=True)
class _Pointer:
    """What Triton needs to know of a tensor. A program's are all aligned."""

    dtype: torch.dtype

    def data_ptr(self) -> int:
        return 0


def _parameter_list(ptx: str, symbol: str) -> str:
    return ptx.partition(f".entry {symbol}(")[2].partition(")")[0]


def _argument(kind: str, bits: int, value: Any, operand: int | None) -> KernelArgument:
    if operand is not None:
        return Address(operand)
    if kind[0] in "iu":
        return value, DType.integer(bits)
    if kind in ("fp32", "fp64"):
        return value, DType(f"float{bits}")
    raise Unsupported(f"takes a number of type {kind}{_ADVICE}")
