"""Writes a model's encoder, prefill and steps into a program.

Prefill runs the prompt through the model a chunk at a time, long chunks first, so a prompt of any
length needs the same program. The last chunk runs on past the prompt, which is harmless: the
causal mask hides those positions of the caches until decoding has written them again. A short
chunk also scores the first new token, which saves a pass over the weights.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch.export import ExportedProgram

from .._importer.module import ModuleBuilder
from .._importer.types import element_type
from .._ir import regions
from .._ir.dtypes import DType
from .._ir.scalar import Scalar, where
from .._ir.stages import Tensor, full, scatter, tabulate
from ._chunks import Chunk
from ._request import Counts, Request, Sizes
from ._tracing import TracedModel

# Keys and values move between rows so many positions at a time. Beams seldom differ in more.
_BLOCK = 32


def scalar(element: Callable[[], Scalar]) -> Tensor:
    return tabulate((), lambda _: element())


def unpack(vector: Tensor) -> list[Tensor]:
    return [scalar(functools.partial(vector.__getitem__, n)) for n in range(vector.numel)]


def columns(table: Tensor, start: Tensor, count: int) -> Tensor:
    return tabulate((table.shape[0], count), lambda i: table[i[0], i[1] + start[()]])


def with_column(table: Tensor, place: Tensor, column: Tensor) -> Tensor:
    return scatter(table, column.shape, lambda i: (column[i], [i[0], place[()]]))


def _copy_block(cache: Tensor, parents: Tensor, start: Tensor) -> Tensor:
    rows, heads, length, width = map(int, cache.shape)
    shape = rows, heads, min(_BLOCK, length), width
    block = tabulate(shape, lambda i: cache[parents[i[0]], i[1], i[2] + start[()], i[3]])
    return scatter(cache, shape, lambda i: (block[i], [i[0], i[1], i[2] + start[()], i[3]]))


def _copy_rows(state: Tensor, parents: Tensor) -> Tensor:
    return tabulate(state.shape, lambda i: state[[parents[i[0]], *i[1:]]])


class Prefilled(NamedTuple):
    caches: list[Tensor]
    # Whether a chunk has read the prompt's last token, and if so the logits for the next.
    is_scored: Tensor
    logits: Tensor


class Decoder:
    """One model's part in one request. Making it runs the encoder."""

    def __init__(
        self, builder: ModuleBuilder, model: TracedModel, sizes: Sizes, request: Request[Tensor]
    ) -> None:
        self._builder, self._model, self._sizes, self._request = builder, model, sizes, request
        self._counts = Counts(*unpack(request.counts))
        self.has_prefill = bool(model.prefill)
        self.prefill_scores = any(chunk.scores for chunk in model.prefill)
        encoded = builder.call(model.encode, request.source).returned if model.encode else []
        self._context = [*encoded, *request.source[1:]]

    def _run(
        self,
        program: ExportedProgram,
        tokens: Tensor,
        start: Tensor,
        caches: Sequence[Tensor],
        scored: Tensor | None = None,
    ) -> list[Tensor]:
        request = self._request
        positions = columns(request.positions, start, int(tokens.shape[1]))
        inputs = [tokens, positions, request.mask, start, *caches, *self._context]
        return self._builder.call(program, [*inputs, request.embeddings, scored]).returned

    def step(self, tokens: Tensor, start: Tensor, caches: Sequence[Tensor]) -> list[Tensor]:
        """Reads tokens from position `start` on. Returns the logits, and then the new caches."""
        return self._run(self._model.decode, tokens, start, caches)

    def catch_up(self, tokens: Tensor, start: Tensor, caches: Sequence[Tensor]) -> list[Tensor]:
        """Is an assistant's `step` for two tokens."""
        assert self._model.catch_up
        return self._run(self._model.catch_up, tokens, start, caches)

    def take_over(
        self, parents: Tensor, first: Tensor, end: Tensor, *caches: Tensor
    ) -> list[Tensor]:
        """Gives each row its parent's caches, which differ only from `first` up to `end`."""

        def goes_on(start: Tensor, *_: Tensor) -> Tensor:
            return start.map(lambda n: n < end[()])

        def trip(start: Tensor, *tables: Tensor) -> list[Tensor]:
            copied = (_copy_block(table, parents, start) for table in tables)
            return [start.map(lambda n: n + _BLOCK), *copied]

        pairs = list(zip(caches, self._model.layout.slots, strict=True))
        tables = [cache for cache, slot in pairs if not slot.is_recurrent]
        _, *tables = regions.while_loop(goes_on, trip, [first, *tables])
        return [
            _copy_rows(cache, parents) if slot.is_recurrent else tables.pop(0)
            for cache, slot in pairs
        ]

    def _run_chunks(
        self, chunk: Chunk, filled: Tensor, before: Prefilled
    ) -> tuple[Tensor, Prefilled]:
        """Takes and returns a count of the tokens in the caches, and what has been found."""
        last, length = self._counts.prefilled, chunk.length

        def goes_on(filled: Tensor, *_: Tensor) -> Tensor:
            return filled.map(lambda n: n + self._sizes.leftover(length) < last[()])

        def run_chunk(filled: Tensor, logits: Tensor, *caches: Tensor) -> list[Tensor]:
            start = filled.map(lambda n: n.min(self._sizes.length - length))
            tokens = columns(self._request.prompt, start, length)
            scored = start.map(lambda n: (last[()] - n).min(length - 1)) if chunk.scores else None
            new, *written = self._run(self._model.prefill[chunk], tokens, start, caches, scored)
            logits = new.to(DType.F32) if chunk.scores else logits
            return [filled.map(lambda n: n + length), logits, *written]

        carries = [filled, before.logits, *before.caches]
        end, logits, *caches = regions.while_loop(goes_on, run_chunk, carries)
        is_scored = before.is_scored
        if chunk.scores:
            is_scored = is_scored.map(
                lambda was: was | ((filled[()] <= last[()]) & (end[()] > last[()]))
            )
        return end, Prefilled(caches, is_scored, logits)

    def _without_stale(self, cache: Tensor) -> Tensor:
        """A mask would not hide a NaN that an earlier call has left."""
        reused = self._counts.reused
        return tabulate(cache.shape, lambda i: where(i[2].value() < reused[()], cache[i], 0))

    def prefill(self, kept: Sequence[Tensor]) -> Prefilled:
        """The caches start from those that the caller has `kept`, or else empty."""
        caches = list(map(self._without_stale, kept)) or [
            full((self._sizes.rows, *slot.shape), 0, element_type(slot.dtype))
            for slot in self._model.layout.slots
        ]
        logits = full((self._sizes.rows, self._sizes.vocabulary), 0, DType.F32)
        filled, found = self._counts.reused, Prefilled(caches, full((), False, DType.BOOL), logits)
        for chunk in sorted(self._model.prefill, reverse=True):
            filled, found = self._run_chunks(chunk, filled, found)
        return found
