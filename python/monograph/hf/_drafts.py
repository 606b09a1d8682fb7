"""Speculative decoding: guesses the next few tokens, and has the model check them in one step.

The model chooses a token after each guess just as it would have alone, and its choices are kept up
to the first that was not guessed. So a guess changes neither greedy tokens nor a distribution.
Wrong guesses stay in the caches, behind the causal mask, until they are written over.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from .._importer.module import ModuleBuilder
from .._ir.dtypes import DType
from .._ir.stages import Tensor, TensorType
from ._bridge import Splice, call_traced
from ._choice import greedy
from ._chooser import Chooser
from ._decoder import Decoder
from ._outcome import Outcome
from ._request import Counts


class _Draft(NamedTuple):
    # The tokens that are certain, and then the guesses.
    text: torch.Tensor
    # The next position that the assistant is to read, and its caches.
    at: torch.Tensor
    caches: list[torch.Tensor]


class _State(NamedTuple):
    goes_on: torch.Tensor
    # The position of the last token that is certain.
    at: torch.Tensor
    draft: _Draft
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


class _Speculation(torch.nn.Module):
    def __init__(
        self, decoders: Sequence[Decoder], chooser: Chooser, caches: Sequence[Sequence[Tensor]]
    ) -> None:
        super().__init__()
        self.count = chooser.method.variant.drafts
        self.longest_match = chooser.method.max_matching_ngram_size
        tokens = TensorType((self.count + 1,), DType.I64)

        def check(
            read: Tensor, places: Tensor, start: Tensor, texts: Tensor, *kept: Tensor
        ) -> list[Tensor]:
            logits, *written = decoders[0].step(read, start, kept)
            scores = chooser.adjust(logits.reshape(logits.shape[1:]), texts, places)
            return [chooser.choose(scores), *written]

        def guess(token: Tensor, at: Tensor, texts: Tensor, *kept: Tensor) -> list[Tensor]:
            logits, *written = decoders[1].step(token, at, kept)
            return [greedy(chooser.adjust(logits, texts, at.map(lambda n: n + 1))), *written]

        self.check = Splice(check, tokens, *caches[0])
        self.guess = Splice(guess, TensorType((1,), DType.I64), *caches[1])
        ends = TensorType(tokens.shape, DType.BOOL)
        self.stops = Splice(lambda *inputs: [chooser.stops(*inputs)], ends)

    def _draft(self, draft: _Draft, certain: torch.Tensor, end: torch.Tensor) -> _Draft:
        """Guesses the tokens after position `certain`, up to `end`."""
        if self.longest_match:
            return draft._replace(text=_look_up(draft.text, certain, self.longest_match))

        text, at, caches = draft
        while at < end:
            guess, *caches = self.guess(text[at[None, None]], at, text[None], *caches)
            is_new = (torch.arange(len(text), device=text.device) == at + 1) & (at >= certain)
            text, at = torch.where(is_new, guess, text), at + 1
        return _Draft(text, at, caches)

    def _trip(self, state: _State, max_length: torch.Tensor) -> _State:
        places = torch.arange(state.output.shape[1], device=state.at.device)
        # Near the end of the caches, the step reads some tokens again.
        start = state.at.clamp(max=len(places) - self.count - 2)
        draft = self._draft(state.draft, state.at, start + self.count)

        window = start + 1 + places[: self.count + 1]
        text, texts = draft.text, draft.text.expand(len(window), -1)
        chosen, *caches = self.check(text[window - 1][None], window, start, texts, *state.caches)
        texts = torch.where(places == window[:, None], chosen[:, None], texts)
        stops = self.stops(chosen, texts, window)[0] | (window + 1 >= max_length)
        is_last = (window > state.at) & (stops | (chosen != text[window]) | (window == window[-1]))
        last = is_last.int().argmax()[None]

        at, text = window[last][0], texts[last][0]
        draft = _Draft(text, draft.at.minimum(at), draft.caches)
        output = torch.where(places <= at, text, state.output)
        return _State(~stops[last][0], at, draft, output, state.checks + 1, caches)

    def forward(
        self,
        output: torch.Tensor,
        text: torch.Tensor,
        numbers: torch.Tensor,
        caches: list[torch.Tensor],
        draft_caches: list[torch.Tensor],
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, list[torch.Tensor]]:
        counts = Counts(*numbers.unbind())
        at, end = counts.prefilled, counts.max_length
        state = _State(at + 1 < end, at, _Draft(text, at, draft_caches), output, at * 0, caches)
        while state.goes_on:
            state = self._trip(state, end)
        return state.at + 1, state.checks, state.output, [*state.caches, *state.draft.caches]


def speculate(
    builder: ModuleBuilder,
    device: torch.device,
    decoders: Sequence[Decoder],
    chooser: Chooser,
    caches: Sequence[Sequence[Tensor]],
) -> Outcome:
    """Takes the decoder and the caches of the model, and then those of its assistant if any."""
    request, own, drafts = chooser.request, list(caches[0]), list(caches[1] if caches[1:] else [])
    speculation = _Speculation(decoders, chooser, (own, drafts))
    inputs = request.output, request.prompt.reshape([request.prompt.numel]), request.counts
    length, checks, output, kept = call_traced(builder, device, speculation, *inputs, own, drafts)
    return Outcome(
        request._replace(output=output, caches=kept), {"length": length, "checks": checks}
    )
