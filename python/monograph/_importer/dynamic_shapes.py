"""Reads `dynamic_shapes`, which says what may vary in an entry's examples."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.export import ShapesCollection, dynamic_shapes
from torch.utils import _pytree as pytree

from .._entry import Entry
from .bounds import LEAST_TRACED

# The `Dim` of each dimension of a tensor that has one.
Dims = dict[int, Any]


def tensors_of(entry: Entry) -> list[torch.Tensor]:
    leaves = pytree.tree_leaves((tuple(entry.args), dict(entry.kwargs)))
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def with_tensors(entry: Entry, tensors: Sequence[torch.Tensor], dims: Sequence[Dims]) -> Entry:
    """Returns an entry like this one, whose examples are distinct objects."""
    collection, remaining = ShapesCollection(), iter(tensors)
    for tensor, own in zip(tensors, dims, strict=True):
        if own:
            collection[tensor] = own
    args, kwargs = pytree.tree_map_only(
        torch.Tensor, lambda _: next(remaining), (tuple(entry.args), dict(entry.kwargs))
    )
    shapes = collection if any(dims) else None
    return dataclasses.replace(entry, args=args, kwargs=kwargs, dynamic_shapes=shapes)


def dims_of(entry: Entry, function: Callable[..., Any]) -> list[Dims]:
    """Returns what varies in each of `tensors_of(entry)`."""
    shapes, tensors = entry.dynamic_shapes, tensors_of(entry)
    if shapes is None:
        return [{} for _ in tensors]
    if hasattr(shapes, "dynamic_shapes"):
        shapes = shapes.dynamic_shapes(function, tuple(entry.args), dict(entry.kwargs))
    # One example may be given for two arguments.
    tensors = [tensor.detach() for tensor in tensors]
    distinct = with_tensors(entry, tensors, [{}] * len(tensors))
    arguments = dynamic_shapes._combine_args(function, distinct.args, distinct.kwargs)
    dynamic_shapes._check_dynamic_shapes(arguments, shapes)
    found: dict[int, Dims] = {}

    def note(path: Any, leaf: Any, shape: Any) -> None:
        if shape is not None and not isinstance(leaf, torch.Tensor):
            raise ValueError(f"{pytree.keystr(path)} is a dynamic integer; pass it as a tensor")
        items = shape.items() if isinstance(shape, Mapping) else enumerate(shape or ())
        found[id(leaf)] = {dim % leaf.dim(): own for dim, own in items if own is not None}

    if not isinstance(shapes, Mapping):
        arguments = type(shapes)(arguments.values())
    dynamic_shapes._tree_map_with_path(note, arguments, shapes, tree_name="inputs")
    return [found.get(id(tensor), {}) for tensor in tensors]


def resized(example: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    return example.detach() if tuple(shape) == example.shape else example.new_zeros(shape)


def enlarged(example: torch.Tensor, dims: Dims) -> torch.Tensor:
    """PyTorch would fix a size of 0 or 1, though its `Dim` says that it varies."""

    def can_grow(dim: Any) -> bool:
        is_named = type(dim) is torch.export.Dim
        is_wanted = is_named or getattr(getattr(dim, "type", None), "name", "") == "DYNAMIC"
        return is_wanted and (dim.max is None or dim.max >= LEAST_TRACED)

    shape = [
        max(size, LEAST_TRACED) if can_grow(dims.get(dim)) else size
        for dim, size in enumerate(example.shape)
    ]
    return resized(example, shape)
