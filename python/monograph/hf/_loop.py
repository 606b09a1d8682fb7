"""Greedy search and sampling, which take one token in each trip."""

from typing import NamedTuple

import torch

from .._ir.dtypes import DType
from .._ir.stages import Tensor, TensorType
from ._bridge import CallTraced, Splice
from ._chooser import Chooser
from ._decoder import Decoder, Prefilled, columns, with_column
from ._outcome import Outcome
from ._request import Counts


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


class _Search(torch.nn.Module):
    def __init__(self, decoder: Decoder, chooser: Chooser, prefilled: Prefilled) -> None:
        super().__init__()
        request, scores = chooser.request, prefilled.logits
        self.prefill_scores, self.vocabulary = decoder.prefill_scores, int(scores.shape[1])

        def step(tokens: Tensor, at: Tensor, *caches: Tensor) -> list[Tensor]:
            logits, *written = decoder.step(tokens, at, caches)
            return [logits.to(DType.F32), *written]

        def each(dtype: DType) -> TensorType:
            return TensorType(scores.shape[:1], dtype)

        self.step = Splice(step, scores, *prefilled.caches)
        marks, table = TensorType(scores.shape, DType.BOOL), request.scores or request.logits
        self.see = Splice(lambda *inputs: [chooser.see(*inputs)], marks)
        self.adjust = Splice(lambda *inputs: [chooser.adjust(*inputs)], scores)
        self.record = Splice(lambda *inputs: [chooser.record(*inputs)], table or scores)
        # Indexing in PyTorch would check the position in each trip.
        self.column = Splice(
            lambda table, at: [columns(table, at, 1).reshape(scores.shape[:1])], each(DType.I64)
        )
        self.with_column = Splice(lambda *inputs: [with_column(*inputs)], request.output)
        self.choose = Splice(lambda scores: [chooser.choose(scores)], each(DType.I64))
        self.stops = Splice(lambda *inputs: [chooser.stops(*inputs)], each(DType.BOOL))

    def _extend(
        self,
        state: _State,
        logits: torch.Tensor,
        prompt: torch.Tensor,
        counts: Counts[torch.Tensor],
    ) -> _State:
        """Writes the tokens that follow those at `state.at`."""
        place = state.at + 1
        (seen,) = self.see(state.seen, state.tokens, state.at)
        (scores,) = self.adjust(logits, state.output, place, seen)
        values = {"logits": logits, "scores": scores}
        tables = {n: self.record(table, values[n], place)[0] for n, table in state.tables.items()}

        given, is_in_prompt = self.column(prompt, place)[0], place < counts.prompt_length
        tokens = torch.where(is_in_prompt & (given >= 0), given, self.choose(scores)[0])
        tokens = torch.where(state.is_live | (counts.pads == 0), tokens, counts.pad_token)
        (output,) = self.with_column(state.output, place, tokens)
        # The padding token need not be in the model's vocabulary.
        is_readable = is_in_prompt | ((tokens >= 0) & (tokens < self.vocabulary))
        readable = tokens.where(is_readable, 0)
        ends = state.is_live & ~is_in_prompt & self.stops(tokens, output, place)[0]
        return _State(place, readable, state.is_live ^ ends, output, seen, tables)

    def forward(
        self,
        prompt: torch.Tensor,
        numbers: torch.Tensor,
        output: torch.Tensor,
        seen: torch.Tensor,
        tables: dict[str, torch.Tensor],
        prefilled: list[torch.Tensor],
    ) -> tuple[torch.Tensor, torch.Tensor, dict[str, torch.Tensor], list[torch.Tensor]]:
        counts, (is_scored, logits, *caches) = Counts(*numbers.unbind()), prefilled
        is_live = torch.arange(len(prompt), device=prompt.device) < counts.sequences
        (tokens,) = self.column(prompt, counts.prefilled)
        state = _State(counts.prefilled, tokens, is_live, output, seen, tables)
        if self.prefill_scores and is_scored:
            state = self._extend(state, logits, prompt, counts)
        while state.is_live.any() & (state.at + 1 < counts.max_length):
            logits, *caches = self.step(state.tokens[:, None], state.at, *caches)
            state = self._extend(state, logits, prompt, counts)
        return state.at + 1, state.output, state.tables, caches


def search_tokens(
    call_traced: CallTraced,
    decoder: Decoder,
    chooser: Chooser,
    prefilled: Prefilled,
) -> Outcome:
    request, search = chooser.request, _Search(decoder, chooser, prefilled)
    tables = {name: table for name in ("scores", "logits") if (table := getattr(request, name))}
    seen = chooser.seen(request.prompt, chooser.counts.prefilled)
    inputs = request.prompt, request.counts, request.output, seen, tables
    found = [prefilled.is_scored, prefilled.logits, *prefilled.caches]
    length, output, tables, caches = call_traced(search, *inputs, found)
    return Outcome(request._replace(output=output, caches=caches, **tables), {"length": length})
