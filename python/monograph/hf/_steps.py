"""The parts of generation that run the model, as modules that PyTorch can export.

They use only the interface that all of Transformers' models share. Every layer gets a static
cache of the full length, also one with a sliding window: the model's own mask applies the window.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers.cache_utils import (
    Cache,
    DynamicCache,
    DynamicLayer,
    DynamicSlidingWindowLayer,
    EncoderDecoderCache,
    StaticLayer,
)
from transformers.modeling_outputs import BaseModelOutput

from .._errors import CompileError
from .._importer.export import definition
from .._quantized.substitution import kept_compressed
from ._models import accepts


def _cache_name(model: Any) -> str:
    """Transformers renamed the argument, and the result, during its fifth version."""
    return "cache" if accepts(model, "cache") else "past_key_values"


def _flatten(cache: Any) -> list[torch.Tensor]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def _static_cache(tensors: Sequence[torch.Tensor], filled: torch.Tensor | int) -> Any:
    """Makes a cache from each layer's keys and values, of which `filled` positions are in use."""
    layers = []
    for keys, values in zip(tensors[::2], tensors[1::2], strict=True):
        layer: Any = StaticLayer(keys.shape[2])
        layer.lazy_initialization(keys, values)
        layer.keys, layer.values = keys.clone(), values.clone()
        layer.cumulative_length = filled.clone() if isinstance(filled, torch.Tensor) else filled
        layers.append(layer)
    return Cache(layers=list(layers))


def positions_of(mask: torch.Tensor) -> torch.Tensor:
    """Numbers the tokens of each row that are not masked."""
    return (mask.cumsum(1) - 1).masked_fill(~mask, 0)


def _first_step(model: Any, batch: int, source: Sequence[torch.Tensor]) -> tuple[Any, Any]:
    """Runs the model on token 0, and returns its output and the cache that it made."""
    tokens = torch.zeros((batch, 1), dtype=torch.int64, device=model.device)
    named: dict[str, Any] = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    if source:
        named = dict(zip((model.main_input_name, "attention_mask"), source, strict=False))
        named["decoder_input_ids"] = tokens
        # The cache that T5 makes for itself has as many layers as its encoder.
        named[_cache_name(model)] = EncoderDecoderCache(DynamicCache(), DynamicCache())
    output = model(**named, use_cache=True, return_dict=True)
    return output, output.get(_cache_name(model))


def left_compressed(model: Any) -> contextlib.AbstractContextManager[object]:
    """Keeps an eager run from decompressing the model."""
    return kept_compressed(dict(model.named_modules(prefix="self")), definition(model.forward))


def empty_caches(
    model: Any, batch: int, length: int, source: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    """Returns examples of the keys and values of each layer's self-attention."""
    with torch.no_grad(), left_compressed(model):
        _, cache = _first_step(model, 1, [tensor[:1] for tensor in source])
    cache = getattr(cache, "self_attention_cache", cache)
    kinds = {type(layer) for layer in getattr(cache, "layers", ())}
    if not kinds or kinds - {DynamicLayer, DynamicSlidingWindowLayer}:
        raise CompileError(
            f"{type(model).__name__} keeps state other than the keys and values of attention;"
            " compile its forward pass with monograph.compile instead"
        )
    return [t.new_empty((batch, t.shape[1], length, t.shape[3])) for t in _flatten(cache)]


@contextlib.contextmanager
def traceable_experts(model: Any) -> Iterator[None]:
    """Has a mixture of experts use grouped products, whose shapes do not depend on the data."""
    chosen = getattr(model.config, "_experts_implementation", None)
    model.config._experts_implementation = "grouped_mm"
    try:
        yield
    finally:
        model.config._experts_implementation = chosen


@contextlib.contextmanager
def fixed_rotations(model: Any, length: int) -> Iterator[None]:
    """Keeps rotary embeddings from rescaling themselves, which they do only past some length."""
    with contextlib.ExitStack() as stack:
        for part in model.modules():
            kinds = getattr(part, "rope_type", "")
            if "dynamic" not in str(kinds) and "longrope" not in str(kinds):
                continue
            limit = part.config.max_position_embeddings
            if "longrope" in str(kinds):
                limit = part.config.rope_parameters.get("original_max_position_embeddings", 0)
            if length > limit:
                raise CompileError(
                    f"the model rescales its rotary embedding after {limit} positions; keep"
                    " max_length within that"
                )
            fixed = "default" if isinstance(kinds, str) else dict.fromkeys(kinds, "default")
            stack.callback(setattr, part, "rope_type", kinds)
            part.rope_type = fixed
        yield


class Encode(torch.nn.Module):
    """Returns the encoder's output, then the keys and values of each layer's cross-attention."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, *source: torch.Tensor) -> list[torch.Tensor]:
        output, cache = _first_step(self.model, len(source[0]), source)
        return [output.encoder_last_hidden_state, *_flatten(cache.cross_attention_cache)]


class Step(torch.nn.Module):
    """Runs the decoder on tokens that go into the caches from position `filled` on.

    Returns the scores for the token after them, and then the new caches.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model: Any = model

    def forward(
        self,
        tokens: torch.Tensor,
        positions: torch.Tensor,
        mask: torch.Tensor,
        filled: torch.Tensor,
        caches: list[torch.Tensor],
        encoded: list[torch.Tensor],
        source_mask: list[torch.Tensor],
    ) -> list[torch.Tensor]:
        cache = _static_cache(caches, filled)
        arguments: dict[str, Any]
        if encoded:
            hidden: Any = encoded[0]
            cross = _static_cache(encoded[1:], hidden.shape[1])
            arguments = {
                "decoder_input_ids": tokens,
                "encoder_outputs": BaseModelOutput(last_hidden_state=hidden),
                "attention_mask": source_mask[0] if source_mask else None,
                _cache_name(self.model): EncoderDecoderCache(cache, cross),
            }
        else:
            arguments = {
                "input_ids": tokens,
                "attention_mask": mask,
                _cache_name(self.model): cache,
            }
            if accepts(self.model, "position_ids"):
                arguments["position_ids"] = positions
        output = self.model(**arguments, use_cache=True, return_dict=True)
        return [output.logits[:, -1], *_flatten(cache)]
