"""Greedy search and sampling, which take one token in each trip."""

from typing import NamedTuple

import torch

from ._chooser import Chooser
from ._decoder import Decoder, Prefilled
from ._outcome import Outcome
from ._primitives import window, with_window


class _State(NamedTuple):
    # The position of the last tokens, and those tokens as the model is to read them.
    at: torch.Tensor
    tokens: torch.Tensor
    is_live: torch.Tensor
    output: torch.Tensor
    # The tokens before them that the repetition penalty applies to.
    seen: torch.Tensor
    # The scores and logits of each step, if they are asked for.
    tables: dict[str, torch.Tensor]


def _column(table: torch.Tensor, at: torch.Tensor) -> torch.Tensor:
    return window(table, 1, at, 1).flatten()


def _extend(chooser: Chooser, state: _State, logits: torch.Tensor) -> _State:
    """Writes the tokens that follow those at `state.at`."""
    counts, place = chooser.counts, state.at + 1
    seen = chooser.see(state.seen, state.tokens, state.at)
    scores = chooser.adjust(logits, state.output, place, seen)
    tables = chooser.record(state.tables, place, scores=scores, logits=logits)

    given, is_in_prompt = _column(chooser.request.prompt, place), place < counts.prompt_length
    tokens = torch.where(is_in_prompt & (given >= 0), given, chooser.choose(scores))
    tokens = torch.where(state.is_live | (counts.pads == 0), tokens, counts.pad_token)
    output = with_window(state.output, 1, place, tokens[:, None])
    # The padding token need not be in the model's vocabulary.
    is_readable = is_in_prompt | ((tokens >= 0) & (tokens < logits.shape[1]))
    ends = state.is_live & ~is_in_prompt & chooser.stops(tokens, output, place)
    return _State(place, tokens.where(is_readable, 0), state.is_live ^ ends, output, seen, tables)


def search_tokens(decoder: Decoder, chooser: Chooser, prefilled: Prefilled) -> Outcome:
    request, counts, caches = chooser.request, chooser.counts, prefilled.caches
    prompt, at = request.prompt, counts.prefilled
    is_live = torch.arange(len(prompt), device=prompt.device) < counts.sequences
    seen, tables = chooser.seen(prompt, at), chooser.empty_tables()
    state = _State(at, _column(prompt, at), is_live, request.output, seen, tables)
    if decoder.prefill_scores and prefilled.is_scored:
        state = _extend(chooser, state, prefilled.logits)
    while state.is_live.any() & (state.at + 1 < counts.max_length):
        logits, caches = decoder.step(state.tokens[:, None], state.at, caches)
        state = _extend(chooser, state, logits)
    written = {"output": state.output, "caches": caches, **state.tables}
    return Outcome(written, {"length": state.at + 1})
