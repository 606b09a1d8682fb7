"""Runs a model's steps eagerly before they are traced, and refuses a model that they misread."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import DynamicCache, GenerationMixin

from .._errors import CompileError
from ._models import core_of, overridden_methods
from ._settings import DEFAULTS, FIELDS
from ._steps import Encode, Step, left_compressed, positions_of

_PROMPT_LENGTH, _NEW_TOKENS = 3, 2
# A value in a cache that shows in the scores, however many positions share the attention.
_CONSPICUOUS = 1e4


def _are_close(model: Any, scores: torch.Tensor, expected: torch.Tensor) -> bool:
    tolerance = 0.1 if model.dtype.itemsize < 4 else 0.003
    scores, expected = scores.float(), expected.float()
    return bool((scores - expected).std() <= tolerance * expected.std())


def _filled(caches: Sequence[torch.Tensor], batch: int, value: float) -> list[torch.Tensor]:
    return [cache.new_full((batch, *cache.shape[1:]), value) for cache in caches]


def _generate_plainly(model: Any, tokens: torch.Tensor, mask: torch.Tensor, count: int) -> Any:
    fields = {name: DEFAULTS.get(name) for name in FIELDS if name != "transformers_version"}
    fields |= {"max_length": None, "max_new_tokens": count, "decoder_start_token_id": 0}
    fields |= {"output_logits": True, "return_dict_in_generate": True}
    return model.generate(input_ids=tokens, attention_mask=mask.long(), **fields)


def _follows_generate(model: Any, caches: Sequence[torch.Tensor]) -> bool:
    """Has `model.generate` continue a padded batch, and feeds the same tokens to the steps."""
    length, has_encoder = caches[0].shape[2], model.config.is_encoder_decoder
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
    state, start = _filled(caches, 2, 1), 0
    for fed, wanted in zip([prompt, *chosen], expected.logits, strict=False):
        positions = positions_of(visible)[:, start : start + fed.shape[1]]
        scores, *state = Step(model)(
            fed, positions, visible, fed.new_tensor(start), state, *context
        )
        if not _are_close(model, scores, wanted):
            return False
        start += fed.shape[1]
    return True


def _require_same_scores(model: Any, caches: Sequence[torch.Tensor]) -> None:
    """Catches a wrapper or a model that feeds its forward pass in a way of its own.

    It also catches one that takes the end of its cache for the present position.
    """
    is_stock = core_of(model) is model and not overridden_methods(model, GenerationMixin)
    if is_stock and model._can_compile_fullgraph:
        return
    refusal = CompileError(
        f"{type(model).__name__}.generate gives other scores than its forward pass does with a"
        f" cache of {caches[0].shape[2]} fixed positions; if it has a sliding window, keep"
        " max_length within that. A model that adds inputs of its own, such as a tuned prompt, is"
        " not supported"
    )
    try:
        follows = _follows_generate(model, caches)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        raise refusal from error
    if not follows:
        raise refusal


def _require_masked_windows(
    model: Any, caches: Sequence[torch.Tensor], source: Sequence[torch.Tensor]
) -> None:
    """Catches a model that leaves it to its cache to forget what lies outside a sliding window."""
    layers = DynamicCache(config=model.config.get_text_config(decoder=True)).layers
    windows = [getattr(layer, "sliding_window", None) for layer in layers]
    length, source = caches[0].shape[2], [tensor[:1] for tensor in source]
    # The last token is never read.
    for window in sorted({window for window in windows if window and window < length - 1}):
        state = _filled(caches, 1, 0)
        place = torch.full((1, 1), window, device=model.device)
        inputs = torch.zeros_like(place), place, place.new_ones((1, length)).bool(), place[0, 0]
        context = Encode(model)(*source) if source else [], source[1:]
        expected = Step(model)(*inputs, state, *context)[0]
        for values, size in zip(state[1::2], windows, strict=False):
            if size == window:
                values[:, :, 0] = _CONSPICUOUS
        if not _are_close(model, Step(model)(*inputs, state, *context)[0], expected):
            raise CompileError(
                f"{type(model).__name__} has a sliding window of {window} tokens that only its"
                " cache applies; keep max_length within that"
            )


@torch.no_grad()
def rehearse(model: Any, caches: Sequence[torch.Tensor], source: Sequence[torch.Tensor]) -> None:
    """`caches` and `source` are examples of what the steps and the encoder take."""
    with left_compressed(model):
        if model.main_input_name == "input_ids":
            _require_same_scores(model, caches)
        _require_masked_windows(model, caches, source)
