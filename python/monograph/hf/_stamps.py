"""Tells cheaply whether a model's weights have changed between two calls."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ._staging import Table, fetch

# How many of the first elements of each weight are compared.
_SAMPLED = 8

_get_version = operator.attrgetter("_version")


class Stamp(NamedTuple):
    addresses: list[int]
    versions: list[int]
    # A write through `.data` shows only here.
    sample: Table

    def matches(self, other: "Stamp") -> bool:
        is_alike = self.addresses == other.addresses and self.versions == other.versions
        return is_alike and self.sample.tobytes() == other.sample.tobytes()


class Stamper:
    def __init__(self, weights: Sequence[torch.Tensor], device: torch.device) -> None:
        self._weights = [w for w in weights if w.layout == torch.strided and w.device == device]
        self._versioned = [weight for weight in self._weights if not weight.is_inference()]
        self._addresses: list[int] = []
        self._starts: list[torch.Tensor] = []

    def versions(self) -> list[int]:
        """Is the part of a stamp that is quick to take, and shows most changes."""
        return list(map(_get_version, self._versioned))

    def stamp(self) -> Stamp:
        """The stamp is complete once the current stream has been waited for."""
        addresses = [weight.data_ptr() for weight in self._weights]
        if addresses != self._addresses:
            self._addresses = addresses
            self._starts = [
                weight.detach().flatten()[:_SAMPLED].view(torch.uint8)
                for weight in self._weights
                if type(weight) in (torch.Tensor, torch.nn.Parameter) and weight.is_contiguous()
            ]
        sample = torch.cat(self._starts) if self._starts else torch.empty(0)
        return Stamp(addresses, self.versions(), fetch(sample))
