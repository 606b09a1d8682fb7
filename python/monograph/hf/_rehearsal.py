"""Runs a model's steps eagerly before they are traced, and refuses a model that they misread."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from transformers import DynamicCache, GenerationMixin

from .._errors import CompileError
from ._caches import CacheLayout
from ._models import core_of, has_our_generate, overridden_methods
from ._settings import DEFAULTS, FIELDS
from ._steps import Encode, Step, left_compressed, positions_of

_PROMPT_LENGTH, _NEW_TOKENS = 3, 2
# A value in a cache that shows in the scores, however many positions share the attention.
_CONSPICUOUS = 1e4


def _are_close(model: Any, scores: torch.Tensor, expected: torch.Tensor) -> bool:
    tolerance = 0.1 if model.dtype.itemsize < 4 else 0.003
    scores, expected = scores.float(), expected.float()
    return bool((scores - expected).std() <= tolerance * expected.std())


def _generate_plainly(model: Any, tokens: torch.Tensor, mask: torch.Tensor, count: int) -> Any:
    fields = {name: DEFAULTS.get(name) for name in FIELDS if name != "transformers_version"}
    fields |= {"max_length": None, "max_new_tokens": count, "decoder_start_token_id": 0}
    fields |= {"output_logits": True, "return_dict_in_generate": True}
    generate = partial(type(model).generate, model) if has_our_generate(model) else model.generate
    return generate(input_ids=tokens, attention_mask=mask.long(), **fields)


def _follows_generate(model: Any, layout: CacheLayout) -> bool:
    """Has `model.generate` continue a padded batch, and feeds the same tokens to the steps."""
    length, has_encoder = layout.length, model.config.is_encoder_decoder
    width = max(1, min(_PROMPT_LENGTH, length - _NEW_TOKENS))
    tokens = torch.arange(1, 2 * width + 1, device=model.device).view(2, width)
    mask = torch.ones_like(tokens, dtype=torch.bool)
    mask[1, -1 if has_encoder else 0] = width == 1
    expected = _generate_plainly(model, tokens, mask, min(_NEW_TOKENS, length - width))

    prompt = torch.zeros_like(tokens[:, :1]) if has_encoder else tokens
    chosen = [scores.argmax(1, keepdim=True) for scores in expected.logits]
    if not torch.equal(expected.sequences, torch.cat([prompt, *chosen], 1)):
        return False
    visible = mask.new_ones((2, length))
    if not has_encoder:
        visible[:, :width] = mask
    context = (Encode(model)(tokens, mask), [mask]) if has_encoder else ([], [])
    # What lies past the present position must not matter.
    state, start = layout.full(2, 1, model.device), 0
    for fed, wanted in zip([prompt, *chosen], expected.logits, strict=False):
        for part in fed.split(1, 1) if layout.is_recurrent else [fed]:
            positions = positions_of(visible)[:, start : start + part.shape[1]]
            scores, *state = Step(model, layout)(
                part, positions, visible, part.new_tensor(start), state, *context
            )
            start += part.shape[1]
        if not _are_close(model, scores, wanted):
            return False
    return True


def _require_same_scores(model: Any, layout: CacheLayout) -> None:
    """Catches a wrapper or a model that feeds its forward pass in a way of its own.

    It also catches one that takes the end of its cache for the present position.
    """
    is_stock = core_of(model) is model and not overridden_methods(model, GenerationMixin)
    if is_stock and model._can_compile_fullgraph and not layout.is_recurrent:
        return
    refusal = CompileError(
        f"{type(model).__name__}.generate gives other scores than its forward pass does with a"
        f" cache of {layout.length} fixed positions; if it has a sliding window, keep"
        " max_length within that. A model that adds inputs of its own, such as a tuned prompt, is"
        " not supported"
    )
    try:
        follows = _follows_generate(model, layout)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        raise refusal from error
    if not follows:
        raise refusal


def _require_masked_windows(
    model: Any, layout: CacheLayout, source: Sequence[torch.Tensor]
) -> None:
    """Catches a model that leaves it to its cache to forget what lies outside a sliding window."""
    layers = DynamicCache(config=model.config.get_text_config(decoder=True)).layers
    windows = [getattr(layer, "sliding_window", None) for layer in layers]
    length, source = layout.length, [tensor[:1] for tensor in source]
    # The last token is never read.
    for window in sorted({window for window in windows if window and window < length - 1}):
        state = layout.full(1, 0, model.device)
        place = torch.full((1, 1), window, device=model.device)
        inputs = torch.zeros_like(place), place, place.new_ones((1, length)).bool(), place[0, 0]
        context = Encode(model)(*source) if source else [], source[1:]
        expected = Step(model, layout)(*inputs, state, *context)[0]
        cache: Any = layout.wrap(state, window)
        for layer, size in zip(cache.layers, windows, strict=False):
            if size == window and layer.values is not None:
                layer.values[:, :, 0] = _CONSPICUOUS
        state = layout.unwrap(cache)
        if not _are_close(model, Step(model, layout)(*inputs, state, *context)[0], expected):
            raise CompileError(
                f"{type(model).__name__} has a sliding window of {window} tokens that only its"
                " cache applies; keep max_length within that"
            )


@torch.no_grad()
def rehearse_embeddings(model: Any, layout: CacheLayout) -> None:
    """Catches a model that does more with a token than to look up its embedding."""
    token = torch.ones((1, 1), dtype=torch.int64, device=model.device)
    mask, state = token.new_ones((1, layout.length)).bool(), layout.full(1, 0, model.device)
    inputs: tuple[Any, ...] = token, token * 0, mask, token.new_zeros(()), state, [], []
    with left_compressed(model):
        step, unused = Step(model, layout), model.get_input_embeddings()(token)
        if not _are_close(model, step(*inputs, embeddings=unused)[0], step(*inputs)[0]):
            raise CompileError(
                f"{type(model).__name__} scores a token and its embedding differently, so"
                " inputs_embeds is not supported"
            )


@torch.no_grad()
def rehearse(model: Any, layout: CacheLayout, source: Sequence[torch.Tensor]) -> None:
    """`source` has examples of what the encoder takes."""
    with left_compressed(model):
        if model.main_input_name == "input_ids":
            _require_same_scores(model, layout)
        _require_masked_windows(model, layout, source)
