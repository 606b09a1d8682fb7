"""Lets traced code call a program that has been exported before, and writes traced code's ops.

So a search can be written in PyTorch around a model's step, which is traced only once.
"""

import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from .._entry import Entry
from .._importer.export import export
from .._importer.module import ModuleBuilder
from .._importer.registry import lowers
from .._importer.types import TORCH_TYPES
from .._ir.stages import Tensor

_library = torch.library.Library("monograph", "FRAGMENT")
_library.define("subprogram(int number, Tensor[] inputs) -> Tensor[]")
_numbers = itertools.count()
_subprograms: weakref.WeakValueDictionary[int, "Subprogram"] = weakref.WeakValueDictionary()


class Subprogram:
    """An exported program, as a function for traced code. A call's ops go to the `builder`."""

    def __init__(self, builder: ModuleBuilder, program: ExportedProgram) -> None:
        def write(inputs: Sequence[Tensor]) -> list[Tensor]:
            # An argument that was None in the trace has no name, and is not passed.
            given, names = iter(inputs), program.graph_signature.user_inputs
            return builder.call(program, [next(given) if n else None for n in names]).returned

        self.write, self._number = write, next(_numbers)
        self.results = [(result.shape, result.dtype) for result in result_examples(program)]
        _subprograms[self._number] = self

    def __call__(self, *inputs: torch.Tensor | None) -> list[torch.Tensor]:
        """Takes and returns the leaves of the program's arguments and results."""
        tensors = [tensor for tensor in inputs if tensor is not None]
        return list(torch.ops.monograph.subprogram.default(self._number, tensors))


def result_examples(program: ExportedProgram) -> list[torch.Tensor]:
    """Returns tensors that have the types of a program's results, and no elements."""
    outputs = pytree.tree_leaves(program.graph.output_node().args)
    # The new values of mutated buffers come first.
    return [node.meta["val"] for node in outputs[-len(program.graph_signature.user_outputs) :]]


def _trace_call(number: int, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    results = _subprograms[number].results
    return [inputs[0].new_empty(shape, dtype=dtype) for shape, dtype in results]


torch.library.register_fake("monograph::subprogram", _trace_call, lib=_library)


@lowers("monograph::subprogram")
def _write_call(out: object, number: int, inputs: Sequence[Tensor]) -> list[Tensor]:
    return _subprograms[number].write(inputs)


def call_traced(
    builder: ModuleBuilder, device: torch.device, module: torch.nn.Module, *arguments: Any
) -> Any:
    """Traces a call of a module that changes none of its arguments, and writes its ops."""

    def example(kind: Tensor) -> torch.Tensor:
        return torch.empty(list(map(int, kind.shape)), dtype=TORCH_TYPES[kind.dtype], device=device)

    examples = pytree.tree_map_only(Tensor, example, arguments)
    program = export(module.eval(), Entry(examples))[0]
    results = builder.call(program, pytree.tree_leaves(arguments)).returned
    return pytree.tree_unflatten(results, program.call_spec.out_spec)
