"""Applies a request's settings to each token: to its scores, its choice, and the stop test."""

import torch

from . import _choice
from ._choice import Rule
from ._hooks import HookCalls
from ._method import Method
from ._primitives import pick, with_marks, with_window
from ._request import Counts, Factors, Request
from ._timestamps import TimestampRules

_BEFORE_FORCING = (Rule.BAD | Rule.STOPS).value
_ALWAYS_BANNED = (Rule.SUPPRESSED | Rule.BAD).value


class Chooser:
    """`texts` and `place` are as in `_choice`."""

    def __init__(self, method: Method, hooks: HookCalls, request: Request[torch.Tensor]) -> None:
        self.method, self._hooks, self.request = method, hooks, request
        self.counts = Counts(*request.counts.unbind())
        self.factors = Factors(*request.factors.unbind())

    def seen(self, texts: torch.Tensor, place: torch.Tensor) -> torch.Tensor:
        """Marks the tokens that the repetition penalty applies to."""
        request = self.request
        return _choice.tokens_between(texts, request.unpenalized, place, len(request.rules))

    def see(self, seen: torch.Tensor, tokens: torch.Tensor, at: torch.Tensor) -> torch.Tensor:
        """Adds the tokens at one more position to those that are `seen`."""
        if not self.method.repetition_penalty:
            return seen
        return with_marks(seen, tokens.where(at >= self.request.unpenalized, -1)[:, None], True)

    def _banned_rules(self, place: torch.Tensor) -> torch.Tensor:
        counts = self.counts
        after_prompt = (
            (place == counts.suppressed_first) * Rule.SUPPRESSED_AT_FIRST.value
            | (place < counts.min_length) * Rule.STOPS.value
            | _ALWAYS_BANNED
        )
        return torch.where(place < counts.prompt_length, Rule.UNFIT_FOR_GAP.value, after_prompt)

    def _forced_rule(self, place: torch.Tensor) -> torch.Tensor:
        first = (place == self.counts.forced_first) * Rule.FORCED_FIRST.value
        return torch.where(place == self.counts.forced_last, Rule.FORCED_LAST.value, first)

    def _apply_rules(self, scores: torch.Tensor, place: torch.Tensor) -> torch.Tensor:
        method, rules, banned = self.method, self.request.rules, self._banned_rules(place)
        if method.forced_tokens or method.remove_invalid_values:
            scores = _choice.ban(scores, rules, banned & _BEFORE_FORCING)
            banned = banned & ~_BEFORE_FORCING
        if method.forced_tokens:
            scores = _choice.force(scores, rules, self._forced_rule(place))
        if method.remove_invalid_values:
            scores = scores.nan_to_num()
        return _choice.ban(scores, rules, banned)

    def adjust(
        self,
        scores: torch.Tensor,
        texts: torch.Tensor,
        place: torch.Tensor,
        seen: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Takes the logits. A loop that has the tokens `seen` at hand saves finding them."""
        method, start = self.method, self.counts.prompt_length
        if method.repetition_penalty:
            seen = self.seen(texts, place) if seen is None else seen
            scores = _choice.penalize(scores, seen, self.factors.repetition_penalty)
        if method.no_repeat_ngram_size:
            scores = _choice.ban_repeats(scores, texts, place, method.no_repeat_ngram_size)
        if self.request.phrases is not None:
            scores = _choice.ban_phrases(scores, texts, place, self.request.phrases)
        scores = self._apply_rules(scores, place)
        if method.return_timestamps:
            scores = TimestampRules(*method.return_timestamps).apply(scores, texts, place, start)
        # The user's processors see only the steps after the prompt.
        if self._hooks.process and place >= start:
            (scores,) = self._hooks.process(scores, texts, place)
        return scores

    def choose(self, scores: torch.Tensor) -> torch.Tensor:
        method, factors, top_k = self.method, self.factors, self.counts.top_k
        if factors.temperature > 0 if method.do_sample is None else method.do_sample:
            min_p = factors.min_p if method.min_p else None
            return _choice.sample(scores / factors.temperature, top_k, factors.top_p, min_p)
        return scores.argmax(1)

    def stops(self, tokens: torch.Tensor, texts: torch.Tensor, place: torch.Tensor) -> torch.Tensor:
        """Says which of the `tokens`, that `texts` have at `place`, end them."""
        stops = pick(self.request.rules, 0, tokens) & Rule.STOPS.value != 0
        for test in self._hooks.tests:
            stops = stops | test(texts, place)[0]
        return stops

    def empty_tables(self) -> dict[str, torch.Tensor]:
        """Returns the tables for the scores and logits of all new tokens, if they are asked for."""
        tables = {"scores": self.request.scores, "logits": self.request.logits}
        return {name: table for name, table in tables.items() if table is not None}

    def record(
        self, tables: dict[str, torch.Tensor], place: torch.Tensor, **values: torch.Tensor
    ) -> dict[str, torch.Tensor]:
        """Puts a step's `scores` and `logits` into the tables."""
        step = place - self.counts.prompt_length
        return {n: with_window(table, 0, step, values[n][None]) for n, table in tables.items()}
