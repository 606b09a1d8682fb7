"""Tensors that are made from one of a model's, and the means to tell that it has since changed."""

import dataclasses
import gc
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

_get_version = operator.attrgetter("_version")


def is_wrapper(value: object) -> bool:
    """Says whether a value is a tensor that keeps its data in other tensors."""
    return bool(is_traceable_wrapper_subclass(value))


class Stamp:
    """The versions and addresses of some tensors, and the attributes of those that are wrappers."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._wrappers = [tensor for tensor in tensors if is_wrapper(tensor)]
        self._attributes = self._read_attributes()
        self._plain = [
            value
            for value in (*tensors, *self._attributes)
            if isinstance(value, torch.Tensor) and not is_wrapper(value)
        ]
        # A write to a wrapper counts only in its own version, and not in those of its parts.
        self._versioned = [t for t in (*self._wrappers, *self._plain) if not t.is_inference()]
        self._numbers = self._read_numbers()

    def _read_attributes(self) -> list[object]:
        return gc.get_referents(*map(vars, self._wrappers))

    def _read_numbers(self) -> list[int]:
        with torch._C.DisableTorchFunctionSubclass():
            return [*map(_get_version, self._versioned), *map(torch.Tensor.data_ptr, self._plain)]

    def is_current(self) -> bool:
        attributes = self._read_attributes()
        return (
            len(attributes) == len(self._attributes)
            and all(map(operator.is_, attributes, self._attributes))
            and self._read_numbers() == self._numbers
        )


# Gives tensors by name, and all else that a program which reads them takes for granted.
Recipe = Callable[[torch.Tensor], tuple[Mapping[str, torch.Tensor], Hashable]]


@dataclasses.dataclass(frozen=True)
class Derived:
    source: torch.Tensor
    stamp: Stamp
    recipe: Recipe
    parts: Mapping[str, torch.Tensor]
    form: Hashable

    @classmethod
    def make(cls, source: torch.Tensor, recipe: Recipe) -> "Derived":
        with torch.no_grad():
            return cls(source, Stamp([source]), recipe, *recipe(source))

    def has_form_of(self, other: "Derived") -> bool:
        def describe(derived: Derived) -> object:
            types = {name: (part.dtype, part.shape) for name, part in derived.parts.items()}
            return derived.form, types

        return describe(self) == describe(other)
