"""Beam search.

Each prompt has a row for each of its beams, and a beam notes which row wrote each of its positions.
A row that takes over another's beam copies keys and values only from where the two went apart.
"""

from typing import NamedTuple

import torch
from torch.utils import _pytree as pytree

from ._chooser import Chooser
from ._decoder import Decoder
from ._outcome import Outcome
from ._settings import EARLY_STOPPING

# What Transformers adds to a score to rule it out. Unlike with an infinity, an order remains.
_RULED_OUT = -1e9


class _Beams(NamedTuple):
    """Some sequences for each prompt."""

    scores: torch.Tensor
    texts: torch.Tensor
    origins: torch.Tensor
    # It is 0 for a sequence that has not ended.
    lengths: torch.Tensor

    def best(self, count: int) -> "_Beams":
        scores, picks = self.scores.topk(count)
        places = picks[..., None].expand(-1, -1, self.texts.shape[2])
        texts, origins = self.texts.gather(1, places), self.origins.gather(1, places)
        return _Beams(scores, texts, origins, self.lengths.gather(1, picks))

    def joined(self, others: "_Beams") -> "_Beams":
        return _Beams(*(torch.cat(pair, 1) for pair in zip(self, others, strict=True)))


class _State(NamedTuple):
    goes_on: torch.Tensor
    # The position of the last token.
    at: torch.Tensor
    live: _Beams
    ended: _Beams
    # For each prompt, whether a live beam might yet beat one that has ended.
    can_improve: torch.Tensor
    # The scores and logits of each step, if they are asked for.
    tables: dict[str, torch.Tensor]
    caches: list[torch.Tensor]


def _choose(condition: torch.Tensor, first: _State, second: _State) -> _State:
    def pick(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a if a is b else torch.where(condition, a, b)

    chosen: _State = pytree.tree_map(pick, first, second)
    return chosen


def _fill_gaps(state: _State, scores: torch.Tensor) -> _State:
    """Within a prompt, all beams take its next token, or where it has a gap the best one."""
    texts = state.live.texts
    is_gap = (torch.arange(texts.shape[2], device=texts.device) == state.at) & (texts < 0)
    filled = torch.where(is_gap, scores.argmax(1).view(len(texts), -1, 1), texts)
    return state._replace(live=state.live._replace(texts=filled))


class BeamSearch:
    def __init__(self, decoder: Decoder, chooser: Chooser) -> None:
        self.decoder, self.chooser, self.counts = decoder, chooser, chooser.counts
        self.width = chooser.method.variant.num_beams
        self.spare_width = self.width * (1 + chooser.method.eos_token_id)

    def _extend(self, live: _Beams, scores: torch.Tensor, place: torch.Tensor) -> _Beams:
        """Returns the best sequences that are one token longer, in order."""
        prompts, _, length = live.texts.shape
        vocabulary = scores.shape[1]
        totals = scores.view(prompts, self.width, vocabulary) + live.scores[..., None]
        totals, picks = totals.flatten(1).topk(self.spare_width)
        parents = (picks // vocabulary)[..., None].expand(-1, -1, length)
        tokens = picks % vocabulary
        is_new = torch.arange(length, device=place.device) == place
        texts = torch.where(is_new, tokens[..., None], live.texts.gather(1, parents))
        stops = self.chooser.stops(tokens.flatten(), texts.flatten(0, 1), place)
        ends = stops.view_as(tokens) | (place + 1 >= self.counts.max_length)
        return _Beams(totals, texts, live.origins.gather(1, parents), ends * (place + 1))

    def _set_aside(
        self, ended: _Beams, longer: _Beams, divisor: torch.Tensor, is_closed: torch.Tensor
    ) -> _Beams:
        """Only a sequence that would have been a beam can end. The others are spares."""
        is_beam = torch.arange(self.spare_width, device=divisor.device) < self.width
        lengths = longer.lengths * is_beam
        scores = longer.scores / divisor + is_closed * _RULED_OUT + (lengths == 0) * _RULED_OUT
        return ended.joined(_Beams(scores, longer.texts, longer.origins, lengths)).best(self.width)

    def _select(self, state: _State, scores: torch.Tensor) -> _State:
        """Puts a token at `state.at`. A score that ends is divided by a power of its length."""
        counts, power = self.counts, self.chooser.factors.length_penalty
        stops_when_full = counts.early_stopping == EARLY_STOPPING.index(True)
        written = state.at + 1 - counts.prompt_length
        longer = self._extend(state.live, scores, state.at)
        was_full = (state.ended.lengths > 0).all(1, keepdim=True)
        is_closed = ~state.can_improve | (was_full & stops_when_full)
        ended = self._set_aside(state.ended, longer, written**power, is_closed)
        going = longer.scores + (longer.lengths > 0) * _RULED_OUT
        live = longer._replace(scores=going).best(self.width)

        may_grow = (counts.early_stopping == EARLY_STOPPING.index("never")) & (power > 0)
        best_length = torch.where(may_grow, counts.max_length - counts.prompt_length, written)
        to_beat = torch.where(ended.lengths > 0, ended.scores.amin(1, keepdim=True), _RULED_OUT)
        beats = live.scores[:, :1] / best_length**power > to_beat
        can_improve = state.can_improve & beats.any(1, keepdim=True)
        is_done = ((ended.lengths > 0).all() & stops_when_full) | (longer.lengths > 0).all()
        goes_on = can_improve.any() & ~is_done
        return state._replace(goes_on=goes_on, live=live, ended=ended, can_improve=can_improve)

    def _read(self, state: _State, own_rows: torch.Tensor) -> tuple[_State, torch.Tensor]:
        """Runs the model on each beam's last token, and returns the scores for the next."""
        texts, at = state.live.texts.flatten(0, 1), state.at
        is_read = torch.arange(texts.shape[1], device=at.device) == at
        origins = torch.where(is_read, own_rows, state.live.origins)
        tokens = texts.index_select(1, at[None])
        logits, caches = self.decoder.step(tokens, at, state.caches)
        scores = self.chooser.adjust(logits.log_softmax(1), texts, at + 1)
        if self.chooser.method.renormalize_logits:
            scores = scores.log_softmax(1)
        tables = self.chooser.record(state.tables, at + 1, scores=scores, logits=logits)
        live = state.live._replace(origins=origins)
        return state._replace(at=at + 1, live=live, tables=tables, caches=caches), scores

    def _move_caches(self, before: _State, after: _State) -> _State:
        origins, end = after.live.origins.flatten(0, 1), after.at
        differs = (origins != before.live.origins.flatten(0, 1)).any(0)
        first = torch.where(differs, torch.arange(len(differs), device=end.device), end).amin()
        # A beam's parent is the row that read its last token but one.
        parents = origins.index_select(1, end[None] - 1)[:, 0]
        return after._replace(caches=self.decoder.take_over(after.caches, parents, first, end))

    def run(self, caches: list[torch.Tensor]) -> Outcome:
        """The output gets the best sequences of each prompt, in order."""
        counts, prompt = self.counts, self.chooser.request.prompt
        (rows, length), tables = prompt.shape, self.chooser.empty_tables()
        own_row = torch.arange(rows, device=prompt.device).view(-1, self.width)
        own_rows = own_row[..., None].repeat(1, 1, length)

        # The beams of a prompt start alike, so only the first counts.
        texts, zeros = prompt.view_as(own_rows), torch.zeros_like(own_row)
        is_copy, first_rows = own_row % self.width > 0, own_rows - own_rows % self.width
        live = _Beams(is_copy * _RULED_OUT, texts, first_rows, zeros)
        ended, is_open = live._replace(scores=zeros + _RULED_OUT), zeros[:, :1] == 0
        state = _State(is_open.any(), counts.prefilled, live, ended, is_open, tables, caches)
        while state.goes_on:
            read, scores = self._read(state, own_rows)
            selected = self._select(read, scores)
            if not self.decoder.has_prefill:
                is_in_prompt = read.at < counts.prompt_length
                selected = _choose(is_in_prompt, _fill_gaps(read, scores), selected)
            state = self._move_caches(read, selected)
        scores, texts, origins, lengths = [field.flatten(0, 1) for field in state.ended]
        results = {"length": state.at + 1, "lengths": lengths, "scores": scores, "origins": origins}
        return Outcome({"output": texts, **state.tables}, results)
