"""Remembers which objects a result or a carry may be in eager, where it is one tensor for us."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from .errors import Refusal, is_in_users_code, variables_on_stack
from .heap import VARIABLE, Heap
from .numbers import number_type


@dataclasses.dataclass(frozen=True)
class _Merged:
    name: str
    # The tensors that it may be, with itself, by `id`.
    candidates: dict[int, torch.Tensor]
    may_be_number: bool


class Identities:
    def __init__(self) -> None:
        self._merged: dict[int, _Merged] = {}

    def add(self, tensor: torch.Tensor, name: str, values: Sequence[Any]) -> None:
        earlier = [self._merged[id(value)] for value in values if id(value) in self._merged]
        candidates = {id(x): x for x in (tensor, *values) if isinstance(x, torch.Tensor)}
        for merged in earlier:
            candidates |= merged.candidates
        may_be_number = any(map(number_type, values)) or any(m.may_be_number for m in earlier)
        self._merged[id(tensor)] = _Merged(name, candidates, may_be_number)

    def require_distinct(self, first: Any, second: Any) -> None:
        """Refuses an `is` of two objects that are the same on some path."""
        merged = [self._merged.get(id(value)) for value in (first, second)]
        one, other = (
            own.candidates.keys() if own else {id(value)}
            for own, value in zip(merged, (first, second), strict=True)
        )
        if one & other:
            name = next(own.name for own in merged if own)
            raise Refusal(f"which tensor {name} is depends on data; keep a flag in place of `is`")

    def require_tensor(self, value: Any) -> None:
        """Refuses the user's question for the type of what is a number on some path."""
        merged = self._merged.get(id(value))
        if merged and merged.may_be_number and is_in_users_code():
            raise Refusal(
                f"{merged.name} is a number on one path and a tensor on another, so its type"
                " depends on data; start it as a tensor, and keep a flag if need be"
            )

    def check_update(self, tensor: Any) -> None:
        """On a number `+=` makes a new one, but on a tensor it changes all that hold it."""
        merged = self._merged.get(id(tensor))
        if merged is None or not merged.may_be_number:
            return
        variables = variables_on_stack()
        tables = Heap(variables).saved.values()
        members = [value for table in tables for key, value in table.items() if key != VARIABLE]
        names = {name for name, value in variables if value is tensor}
        if len(names) + sum(member is tensor for member in members) > 1:
            raise Refusal(
                f"{merged.name} is a number on one path and a tensor on another, and is changed in"
                " place while another variable holds it; write `a = a + b`"
            )
