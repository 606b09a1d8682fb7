"""Calls a program with the arguments of one of Dynamo's graphs."""

from collections.abc import Collection, Hashable, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind

from .._importer import layout
from ..program import Program

# The positions of tensors among the arguments that are views of one storage.
Group = tuple[int, ...]


def signature(args: Sequence[Any]) -> Hashable:
    """Calls that have the same signature can share a program."""
    return tuple(
        (a.shape, a.stride(), a.dtype, a.device) if isinstance(a, torch.Tensor) else a for a in args
    )


def written_inputs(program: ExportedProgram) -> set[int]:
    names = program.graph_signature.user_inputs
    return {
        names.index(str(spec.target))
        for spec in program.graph_signature.output_specs
        if spec.kind == OutputKind.USER_INPUT_MUTATION
    }


def find_overlaps(tensors: Sequence[torch.Tensor], written: Collection[int]) -> set[Group]:
    """Returns the tensors of each storage in which one that is written meets another."""
    by_storage: dict[int, list[int]] = {}
    for number, tensor in enumerate(tensors):
        by_storage.setdefault(tensor.untyped_storage()._cdata, []).append(number)
    return {
        tuple(group)
        for group in by_storage.values()
        for first in group
        if first in written
        and any(n != first and layout.share_memory(tensors[first], tensors[n]) for n in group)
    }


def call(program: Program, tensors: Sequence[torch.Tensor], written: Collection[int] = ()) -> Any:
    # Dynamo passes Python numbers as tensors on the host.
    gpu = next((tensor.device for tensor in tensors if tensor.is_cuda), None)
    moved = [tensor.detach().to(gpu) for tensor in tensors]
    results = program(*moved)
    for number in written:
        if moved[number].device != tensors[number].device:
            tensors[number].detach().copy_(moved[number])
    return results


def as_expected(results: Sequence[Any], examples: Sequence[Any]) -> list[Any]:
    """Gives results what the code after the graph was traced with.

    That is the strides and the device of their examples, and shared memory where those have it.
    """
    expected = list(results)
    sharing: dict[object, list[int]] = {}
    for number, (result, example) in enumerate(zip(results, examples, strict=True)):
        if isinstance(result, torch.Tensor) and isinstance(example, torch.Tensor):
            sharing.setdefault(example.untyped_storage()._cdata, []).append(number)
        elif isinstance(result, torch.Tensor):
            expected[number] = result.item()
    for numbers in sharing.values():
        laid_out = _lay_out([results[n] for n in numbers], [examples[n] for n in numbers])
        for number, result in zip(numbers, laid_out, strict=True):
            expected[number] = result
    return expected


def _lay_out(results: list[torch.Tensor], examples: list[torch.Tensor]) -> list[torch.Tensor]:
    """Puts results into one piece of memory, where their examples lie in theirs."""
    first = examples[0]
    if len(results) == 1 and (results[0].stride(), results[0].device) == (
        first.stride(),
        first.device,
    ):
        return results
    starts = [layout.distance(first, example) or 0 for example in examples]
    size = max(start + layout.span(x) for start, x in zip(starts, examples, strict=True))
    memory = results[0].new_empty(size - min(starts), device=first.device)
    views = []
    for result, example, start in zip(results, examples, starts, strict=True):
        view = memory.view(example.dtype).as_strided(
            example.shape, example.stride(), start - min(starts)
        )
        once = tuple(slice(None if stride else 1) for stride in example.stride())
        view[once] = result[once]
        views.append(view)
    return views
