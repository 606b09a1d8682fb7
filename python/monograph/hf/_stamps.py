"""Tells cheaply whether a model's weights have changed between two calls."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

# How many of the first elements of each weight are compared.
_SAMPLED = 8


class Stamp(NamedTuple):
    addresses: list[int]
    versions: list[int]
    # A write through `.data` shows only here.
    sample: torch.Tensor

    def matches(self, other: "Stamp") -> bool:
        is_alike = self.addresses == other.addresses and self.versions == other.versions
        return is_alike and torch.equal(self.sample, other.sample)


class Stamper:
    def __init__(self, weights: Sequence[torch.Tensor], device: torch.device) -> None:
        self._weights = [w for w in weights if w.layout == torch.strided and w.device == device]
        self._versioned = [weight for weight in self._weights if not weight.is_inference()]
        self._addresses: list[int] = []
        self._starts: list[torch.Tensor] = []

    def stamp(self) -> Stamp:
        addresses = [weight.data_ptr() for weight in self._weights]
        if addresses != self._addresses:
            self._addresses = addresses
            self._starts = [
                weight.detach().flatten()[:_SAMPLED].view(torch.uint8)
                for weight in self._weights
                if type(weight) in (torch.Tensor, torch.nn.Parameter) and weight.is_contiguous()
            ]
        sample = torch.cat(self._starts) if self._starts else torch.empty(0)
        return Stamp(addresses, [weight._version for weight in self._versioned], sample)
