"""Lets PyTorch code and the code that writes a program's ops call each other.

So a search can be written in PyTorch around a model's step, which is traced only once.
"""

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .._entry import Entry
from .._importer.export import export
from .._importer.module import ModuleBuilder
from .._importer.registry import lowers
from .._importer.types import TORCH_TYPES
from .._ir.stages import Tensor, TensorType

# `call_traced`, given its builder and its device.
CallTraced = Callable[..., Any]

_library = torch.library.Library("monograph", "FRAGMENT")
_library.define("splice(int number, Tensor[] inputs) -> Tensor[]")
_numbers = itertools.count()
_splices: weakref.WeakValueDictionary[int, "Splice"] = weakref.WeakValueDictionary()


def example_of(kind: TensorType, device: torch.device) -> torch.Tensor:
    return torch.empty(list(map(int, kind.shape)), dtype=TORCH_TYPES[kind.dtype], device=device)


class Splice:
    """A function of tensors for traced code, whose ops `write` writes.

    It returns a list, of the types of `results`.
    """

    def __init__(self, write: Callable[..., Sequence[Tensor]], *results: TensorType) -> None:
        self.write, self.results, self._number = write, results, next(_numbers)
        _splices[self._number] = self

    def __call__(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        return list(torch.ops.monograph.splice.default(self._number, list(inputs)))


def _result_examples(number: int, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [example_of(kind, inputs[0].device) for kind in _splices[number].results]


torch.library.register_fake("monograph::splice", _result_examples, lib=_library)


@lowers("monograph::splice")
def _write_splice(out: object, number: int, inputs: Sequence[Tensor]) -> list[Tensor]:
    return list(_splices[number].write(*inputs))


def call_traced(
    builder: ModuleBuilder, device: torch.device, module: torch.nn.Module, *arguments: Any
) -> Any:
    """Traces a call of a module that changes none of its arguments, and writes its ops."""
    examples = pytree.tree_map_only(Tensor, lambda kind: example_of(kind, device), arguments)
    program = export(module.eval(), Entry(examples))[0]
    results = builder.call(program, pytree.tree_leaves(arguments)).returned
    return pytree.tree_unflatten(results, program.call_spec.out_spec)
