"""Speculative decoding: guesses the next few tokens, and has the model check them in one step.

The model chooses a token after each guess just as it would have alone, and its choices are kept up
to the first that was not guessed. So a guess changes neither greedy tokens nor a distribution.
Wrong guesses stay in the caches, behind the causal mask, until they are written over.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from ._chooser import Chooser
from ._decoder import Decoder
from ._odds import Odds, grade
from ._outcome import Outcome


class _Draft(NamedTuple):
    # The tokens that are certain, and then the guesses.
    text: torch.Tensor
    # The grade of the guess at each position, and the chance that all of this round's are right.
    grades: torch.Tensor
    chance: torch.Tensor
    # The next position that the assistant is to read, and its caches.
    at: torch.Tensor
    caches: list[torch.Tensor]


class _State(NamedTuple):
    goes_on: torch.Tensor
    # The position of the last token that is certain.
    at: torch.Tensor
    draft: _Draft
    odds: Odds
    output: torch.Tensor
    checks: torch.Tensor
    caches: list[torch.Tensor]


def _look_up(text: torch.Tensor, at: torch.Tensor, longest: int) -> torch.Tensor:
    """Continues a text as it went on after the longest and latest earlier match of its end."""
    places = torch.arange(len(text), device=text.device)
    matches, matched = places < at, torch.zeros_like(places)
    for back in range(longest):
        earlier, last = text[(places - back).clamp(min=0)], text[(at - back).clamp(min=0)[None]]
        matches = matches & (places >= back) & (earlier == last)
        matched = matched + matches
    found = (matched * len(text) + places * (places < at)).argmax()
    # A guess that reaches the end of the text goes round again.
    sources = found + 1 + (places - at - 1) % (at - found).clamp(min=1)
    return torch.where(places > at, text[sources.clamp(max=at)], text)


class Speculation:
    def __init__(
        self, decoders: Sequence[Decoder], chooser: Chooser, guess_cost: float | None
    ) -> None:
        """Takes the decoder of the model, and then that of its assistant if any."""
        self.model, self.assistant = decoders[0], decoders[-1]
        self.chooser, self.guess_cost = chooser, guess_cost
        self.count = chooser.method.variant.drafts
        self.longest_match = chooser.method.max_matching_ngram_size

    def _guess(self, draft: _Draft, odds: Odds, count: int) -> _Draft:
        """Has the assistant read so many tokens, and guess the next."""
        places = torch.arange(len(draft.text), device=draft.at.device)
        read = draft.text[draft.at + places[None, :count]]
        logits, caches = self.assistant.step(read, draft.at, draft.caches)
        at = draft.at + count
        scores = self.chooser.adjust(logits, draft.text[None], at)
        guess = scores[0].argmax()
        draft = draft._replace(
            text=torch.where(places == at, guess, draft.text), at=at, caches=caches
        )
        if self.guess_cost is None:
            return draft
        graded = grade(scores[0], guess)
        grades = torch.where(places == at, graded, draft.grades)
        return draft._replace(grades=grades, chance=draft.chance * odds.chance(graded))

    def _draft(self, state: _State, end: torch.Tensor) -> _Draft:
        """Guesses the tokens after those that are certain, up to position `end` at most."""
        draft, odds = state.draft, state.odds
        if self.longest_match:
            return draft._replace(text=_look_up(draft.text, state.at, self.longest_match), at=end)

        draft = draft._replace(chance=torch.ones_like(draft.chance))
        least = 0.0 if self.guess_cost is None else odds.least_chance(self.guess_cost)
        # It has not read its last guess, so it lags by one token if that was right.
        if draft.at < state.at:
            draft = self._guess(draft, odds, 2)
        while (draft.at < end) & ((draft.at == state.at) | (draft.chance > least)):
            draft = self._guess(draft, odds, 1)
        return draft

    def _trip(self, state: _State, max_length: torch.Tensor) -> _State:
        places = torch.arange(state.output.shape[1], device=state.at.device)
        # Near the end of the caches, the step reads some tokens again.
        start = state.at.clamp(max=len(places) - self.count - 2)
        draft = self._draft(state, (start + self.count).minimum(max_length - 2))

        window = start + 1 + places[: self.count + 1]
        text, texts = draft.text, draft.text.expand(len(window), -1)
        logits, caches = self.model.step(text[window - 1][None], start, state.caches)
        chosen = self.chooser.choose(self.chooser.adjust(logits.flatten(0, 1), texts, window))
        texts = torch.where(places == window[:, None], chosen[:, None], texts)
        stops = self.chooser.stops(chosen, texts, window) | (window + 1 >= max_length)
        is_new, is_hit = window > state.at, (window <= draft.at) & (chosen == text[window])
        last = (is_new & (stops | ~is_hit)).int().argmax()[None]

        at, text, odds = window[last][0], texts[last][0], state.odds
        if self.guess_cost is not None:
            is_tried = is_new & (window <= at.minimum(draft.at))
            time = 1 + (draft.at - state.at) * self.guess_cost
            odds = odds.updated(draft.grades[window], is_tried, is_hit, time)
        draft = draft._replace(text=text, at=draft.at.minimum(at))
        output = torch.where(places <= at, text, state.output)
        return _State(~stops[last][0], at, draft, odds, output, state.checks + 1, caches)

    def run(self, caches: list[torch.Tensor], draft_caches: list[torch.Tensor]) -> Outcome:
        counts, request = self.chooser.counts, self.chooser.request
        at, end, text = counts.prefilled, counts.max_length, request.prompt.flatten()
        odds = Odds.at_first(at.device)
        draft = _Draft(text, torch.zeros_like(text), torch.ones_like(odds.spent), at, draft_caches)
        state = _State(at + 1 < end, at, draft, odds, request.output, at * 0, caches)
        while state.goes_on:
            state = self._trip(state, end)
        written = {"output": state.output, "caches": [*state.caches, *state.draft.caches]}
        return Outcome(written, {"length": state.at + 1, "checks": state.checks})
