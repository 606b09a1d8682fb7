"""The parts of generation that run the model, as modules that PyTorch can export.

They use only the interface that all of Transformers' models share.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from transformers.cache_utils import DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from .._errors import CompileError
from .._importer.export import definition
from .._quantized.substitution import kept_compressed
from ._caches import KNOWN_LAYERS, CacheLayout
from ._models import accepts

# In a prompt, the place of an embedding that the caller gives. No vocabulary is this large.
EMBEDDED = torch.iinfo(torch.int32).max


def _cache_name(model: Any) -> str:
    """Transformers renamed the argument, and the result, during its fifth version."""
    names = (name for name in ("cache", "cache_params") if accepts(model, name))
    return next(names, "past_key_values")


def positions_of(mask: torch.Tensor) -> torch.Tensor:
    """Numbers the tokens of each row that are not masked."""
    return (mask.cumsum(1) - 1).masked_fill(~mask, 0)


def _first_step(model: Any, batch: int, source: Sequence[torch.Tensor]) -> tuple[Any, Any]:
    """Runs the model on token 0, and returns its output and the cache that it made."""
    tokens = torch.zeros((batch, 1), dtype=torch.int64, device=model.device)
    named: dict[str, Any] = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    if source:
        named = {model.main_input_name: source[0], "decoder_input_ids": tokens}
        if source[1:]:
            # Some encoders, such as LongT5's, do arithmetic on the mask.
            named["attention_mask"] = source[1].long()
        # The cache that T5 makes for itself has as many layers as its encoder.
        named[_cache_name(model)] = EncoderDecoderCache(DynamicCache(), DynamicCache())
    output = model(**named, use_cache=True, return_dict=True)
    return output, output.get(_cache_name(model))


def left_compressed(model: Any) -> contextlib.AbstractContextManager[object]:
    """Keeps an eager run from decompressing the model."""
    return kept_compressed(dict(model.named_modules(prefix="self")), definition(model.forward))


class _ComplexWatch(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.saw_complex = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.saw_complex |= isinstance(result, torch.Tensor) and result.is_complex()
        return result


def find_cache_layout(model: Any, length: int, source: Sequence[torch.Tensor]) -> CacheLayout:
    """Runs one step eagerly to see what the decoder keeps, and refuses what cannot compile."""
    with torch.no_grad(), left_compressed(model), _ComplexWatch() as watch:
        _, cache = _first_step(model, 1, [tensor[:1] for tensor in source])
    name = type(model).__name__
    if watch.saw_complex:
        raise CompileError(f"{name} computes with complex numbers, which are not supported")
    cache = getattr(cache, "self_attention_cache", cache)
    kinds = {type(layer).__name__ for layer in getattr(cache, "layers", ())}
    if not kinds or kinds - KNOWN_LAYERS:
        holder = f"a {min(kinds - KNOWN_LAYERS)}" if kinds else "no cache of Transformers' own"
        raise CompileError(
            f"{name} keeps its state in {holder}, which is not supported; compile its forward pass"
            " with monograph.compile instead"
        )
    return CacheLayout.of(cache, length)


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
        layers = cache.cross_attention_cache.layers
        cross = [tensor for layer in layers for tensor in (layer.keys, layer.values)]
        return [output.encoder_last_hidden_state, *cross]


class Step(torch.nn.Module):
    """Runs the decoder on tokens that go into the caches from position `filled` on.

    Returns the scores for the token after them, or after each of them, or after the one that
    `scored` numbers, and then the new caches.
    """

    def __init__(self, model: Any, layout: CacheLayout, scores_each: bool = False) -> None:
        super().__init__()
        self.model: Any = model
        self.layout, self.scores_each = layout, scores_each

    def _embed(self, tokens: torch.Tensor, filled: torch.Tensor, given: torch.Tensor) -> Any:
        is_given = tokens == EMBEDDED
        places = filled + torch.arange(tokens.shape[1], device=tokens.device)
        looked_up = self.model.get_input_embeddings()(tokens.masked_fill(is_given, 0))
        return torch.where(is_given[..., None], given.index_select(1, places), looked_up)

    def _skip_padding(
        self, is_text: torch.Tensor, old: list[torch.Tensor], new: list[torch.Tensor]
    ) -> list[torch.Tensor]:
        """No mask could later hide a token that a recurrent state has taken in."""
        return [
            torch.where(is_text.view(-1, *[1] * len(slot.shape)), after, before)
            if slot.is_recurrent
            else after
            for slot, before, after in zip(self.layout.slots, old, new, strict=True)
        ]

    def forward(
        self,
        tokens: torch.Tensor,
        positions: torch.Tensor,
        mask: torch.Tensor,
        filled: torch.Tensor,
        caches: list[torch.Tensor],
        encoded: list[torch.Tensor],
        source_mask: list[torch.Tensor],
        embeddings: torch.Tensor | None = None,
        scored: torch.Tensor | None = None,
    ) -> list[torch.Tensor]:
        cache = self.layout.wrap(caches, filled)
        arguments: dict[str, Any]
        if encoded:
            hidden: Any = encoded[0]
            cross = CacheLayout.of_attention(len(encoded) // 2, encoded[1].shape[2])
            arguments = {
                "decoder_input_ids": tokens,
                "encoder_outputs": BaseModelOutput(last_hidden_state=hidden),
                "attention_mask": source_mask[0] if source_mask else None,
                _cache_name(self.model): EncoderDecoderCache(
                    cache, cross.wrap(encoded[1:], hidden.shape[1])
                ),
            }
        else:
            arguments = {
                "attention_mask": mask if self.layout.attends else None,
                _cache_name(self.model): cache,
            }
            if embeddings is None:
                arguments["input_ids"] = tokens
            else:
                arguments["inputs_embeds"] = self._embed(tokens, filled, embeddings)
            if accepts(self.model, "position_ids"):
                arguments["position_ids"] = positions
        if scored is not None:
            arguments["logits_to_keep"] = scored[None]
        logits = self.model(**arguments, use_cache=True, return_dict=True).logits
        written = self.layout.unwrap(cache)
        if self.layout.is_recurrent:
            written = self._skip_padding(mask.index_select(1, filled[None]), caches, written)
        # A wrapper may not pass the argument on.
        if scored is not None and logits.shape[1] > 1:
            logits = logits.index_select(1, scored[None])
        return [logits if self.scores_each else logits[:, -1], *written]
