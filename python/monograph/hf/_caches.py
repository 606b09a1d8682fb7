"""Puts flat lists of tensors of fixed shapes into the caches that Transformers' models take.

Every layer of attention gets the full length, also one with a sliding window: the model's own mask
applies the window.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from transformers import cache_utils
from transformers.cache_utils import Cache, StaticLayer

_ATTENDING = {"DynamicLayer", "DynamicSlidingWindowLayer"}
_HYBRID = {"LinearAttentionAndFullAttentionLayer", "LinearAttentionAndSlidingWindowAttentionLayer"}
_RECURRENT = {"LinearAttentionLayer", *_HYBRID}
KNOWN_LAYERS = {*_ATTENDING, *_RECURRENT, "DummyLayer"}


class Slot(NamedTuple):
    """One tensor of a cache. Its shape leaves out the batch."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    # It sums up all tokens so far, where keys and values have a place for each.
    is_recurrent: bool = False


@dataclasses.dataclass(frozen=True)
class _Layer:
    attends: bool
    # The layer's recurrent states, and which of them have a convolution's or a scan's tensor.
    states: int = 0
    convolutions: tuple[int, ...] = ()
    scans: tuple[int, ...] = ()

    @classmethod
    def of(cls, layer: Any) -> "_Layer":
        kind = type(layer).__name__
        attends = kind in _ATTENDING | _HYBRID and layer.keys is not None
        if kind not in _RECURRENT:
            return cls(attends)
        convolutions, scans = (
            tuple(number for number, state in states.items() if state is not None)
            for states in (layer.conv_states, layer.recurrent_states)
        )
        return cls(attends, layer.number_of_states, convolutions, scans)

    def keys_and_values(self, layer: Any) -> list[torch.Tensor]:
        return [layer.keys, layer.values] if self.attends else []

    def recurrent_tensors(self, layer: Any) -> list[torch.Tensor]:
        return [
            *(layer.conv_states[number] for number in self.convolutions),
            *(layer.recurrent_states[number] for number in self.scans),
        ]

    def make(self, length: int) -> Any:
        if self.states and self.attends:
            return cache_utils.LinearAttentionAndStaticFullAttentionLayer(length, self.states)
        if self.states:
            return cache_utils.LinearAttentionLayer(self.states)
        return StaticLayer(length) if self.attends else cache_utils.DummyLayer()

    def fill(self, layer: Any, tensors: Iterator[torch.Tensor], filled: Any) -> None:
        def count() -> Any:
            return filled.clone() if isinstance(filled, torch.Tensor) else filled

        if self.attends:
            keys, values = next(tensors), next(tensors)
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys.clone(), values.clone()
            layer.cumulative_length = count()
        for number in self.convolutions:
            state = next(tensors)
            layer.lazy_initialization(conv_states=state, state_idx=number)
            layer.conv_states[number] = state.clone()
        for number in self.scans:
            state = next(tensors)
            layer.lazy_initialization(recurrent_states=state, state_idx=number)
            layer.recurrent_states[number] = state.clone()
        if self.states:
            # A state of zeros is that of an empty text, so the first token needs no other step.
            layer.has_previous_state = dict.fromkeys(layer.has_previous_state, True)
            layer.cumulative_length_linear = count()


@dataclasses.dataclass(frozen=True)
class CacheLayout:
    """What a model keeps of a text of up to `length` tokens."""

    length: int
    layers: tuple[_Layer, ...]
    slots: tuple[Slot, ...]

    @classmethod
    def of(cls, cache: Any, length: int) -> "CacheLayout":
        """Takes a cache that the model has made and written."""
        layers, slots = tuple(map(_Layer.of, cache.layers)), []
        for kind, layer in zip(layers, cache.layers, strict=True):
            for tensor in kind.keys_and_values(layer):
                slots.append(Slot((tensor.shape[1], length, tensor.shape[3]), tensor.dtype))
            for tensor in kind.recurrent_tensors(layer):
                slots.append(Slot(tuple(tensor.shape[1:]), tensor.dtype, is_recurrent=True))
        return cls(length, layers, tuple(slots))

    @classmethod
    def of_attention(cls, layers: int, length: int) -> "CacheLayout":
        """Returns enough of a layout to wrap and unwrap keys and values."""
        return cls(length, (_Layer(attends=True),) * layers, ())

    @property
    def attends(self) -> bool:
        return any(layer.attends for layer in self.layers)

    @property
    def is_recurrent(self) -> bool:
        return any(layer.states for layer in self.layers)

    def full(self, batch: int, value: float, device: torch.device) -> list[torch.Tensor]:
        """Returns keys and values that hold `value`, and the recurrent states of an empty text."""
        return [
            torch.full((batch, *shape), 0 if is_recurrent else value, dtype=dtype, device=device)
            for shape, dtype, is_recurrent in self.slots
        ]

    def wrap(self, tensors: Sequence[torch.Tensor], filled: torch.Tensor | int) -> Cache:
        """Makes a cache of copies of the tensors, of which `filled` positions are in use."""
        layers, remaining = [kind.make(self.length) for kind in self.layers], iter(tensors)
        for kind, layer in zip(self.layers, layers, strict=True):
            kind.fill(layer, remaining, filled)
        return Cache(layers=layers)

    def unwrap(self, cache: Any) -> list[torch.Tensor]:
        return [
            tensor
            for kind, layer in zip(self.layers, cache.layers, strict=True)
            for tensor in (*kind.keys_and_values(layer), *kind.recurrent_tensors(layer))
        ]
