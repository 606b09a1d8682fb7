"""Runs a model's encoder, prefill and steps for a request.

Prefill runs the prompt through the model a chunk at a time, long chunks first, so a prompt of any
length needs the same program. The last chunk runs on past the prompt, which is harmless: the
causal mask hides those positions of the caches until decoding has written them again. A short
chunk also scores the first new token, which saves a pass over the weights.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from ._bridge import Subprogram
from ._caches import CacheLayout
from ._chunks import Chunk
from ._primitives import pick, window, with_window
from ._request import Counts, Request, Sizes

# Keys and values move between rows so many positions at a time. Beams seldom differ in more.
_BLOCK = 32


class Steps(NamedTuple):
    """A `TracedModel`, as traced code calls it."""

    decode: Subprogram
    prefill: dict[Chunk, Subprogram]
    encode: Subprogram | None
    catch_up: Subprogram | None
    layout: CacheLayout


class Prefilled(NamedTuple):
    caches: list[torch.Tensor]
    # Whether a chunk has read the prompt's last token, and if so the logits for the next.
    is_scored: torch.Tensor
    logits: torch.Tensor


def _from_parents(state: torch.Tensor, parents: torch.Tensor) -> torch.Tensor:
    return pick(state, 0, parents.view(-1, *[1] * (state.dim() - 1)))


def _copy_block(cache: torch.Tensor, parents: torch.Tensor, start: torch.Tensor) -> torch.Tensor:
    block = window(cache, 2, start, min(_BLOCK, cache.shape[2]))
    return with_window(cache, 2, start, _from_parents(block, parents))


class Decoder:
    """One model's part in one request. Making it runs the encoder."""

    def __init__(self, steps: Steps, sizes: Sizes, request: Request[torch.Tensor]) -> None:
        self._steps, self._sizes, self._request = steps, sizes, request
        self._counts = Counts(*request.counts.unbind())
        self.has_prefill = bool(steps.prefill)
        self.prefill_scores = any(chunk.scores for chunk in steps.prefill)
        encoded = steps.encode(*request.source) if steps.encode else []
        self._context = [*encoded, *request.source[1:], request.embeddings]

    def _run(
        self,
        step: Subprogram,
        tokens: torch.Tensor,
        start: torch.Tensor,
        caches: Sequence[torch.Tensor],
        scored: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, list[torch.Tensor]]:
        mask = self._request.mask
        positions = window(self._request.positions, 1, start, tokens.shape[1])
        logits, *written = step(tokens, positions, mask, start, *caches, *self._context, scored)
        return logits.float(), written

    def step(
        self, tokens: torch.Tensor, start: torch.Tensor, caches: Sequence[torch.Tensor]
    ) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """Reads tokens from position `start` on. Returns the logits, and the new caches."""
        steps = self._steps
        step = steps.catch_up if steps.catch_up and tokens.shape[1] == 2 else steps.decode
        return self._run(step, tokens, start, caches)

    def take_over(
        self,
        caches: Sequence[torch.Tensor],
        parents: torch.Tensor,
        start: torch.Tensor,
        end: torch.Tensor,
    ) -> list[torch.Tensor]:
        """Gives each row its parent's caches, which differ only from `start` up to `end`."""
        pairs = list(zip(caches, self._steps.layout.slots, strict=True))
        tables = [cache for cache, slot in pairs if not slot.is_recurrent]
        while start < end:
            tables = [_copy_block(table, parents, start) for table in tables]
            start = start + _BLOCK
        return [
            _from_parents(cache, parents) if slot.is_recurrent else tables.pop(0)
            for cache, slot in pairs
        ]

    def _first_caches(self, kept: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        sizes, device = self._sizes, self._request.prompt.device
        if not kept:
            return self._steps.layout.full(sizes.rows, 0, device)
        # A mask would not hide a NaN that an earlier call has left.
        reused = self._counts.reused
        is_reused = torch.arange(sizes.length, device=device)[:, None] < reused
        return [
            cache.where(reused > 0 if slot.is_recurrent else is_reused, 0)
            for cache, slot in zip(kept, self._steps.layout.slots, strict=True)
        ]

    def prefill(self, kept: Sequence[torch.Tensor]) -> Prefilled:
        """The caches start from those that the caller has `kept`, or else empty."""
        sizes, prompt, caches = self._sizes, self._request.prompt, self._first_caches(kept)
        filled, last = self._counts.reused, self._counts.prefilled
        logits = prompt.new_zeros((sizes.rows, sizes.vocabulary), dtype=torch.float32)
        is_scored = prompt.new_zeros((), dtype=torch.bool)
        for chunk in sorted(self._steps.prefill, reverse=True):
            step, first = self._steps.prefill[chunk], filled
            while filled + sizes.leftover(chunk.length) < last:
                start = filled.clamp(max=sizes.length - chunk.length)
                tokens = window(prompt, 1, start, chunk.length)
                if chunk.scores:
                    scored = (last - start).clamp(max=chunk.length - 1)
                    logits, caches = self._run(step, tokens, start, caches, scored)
                else:
                    caches = self._run(step, tokens, start, caches)[1]
                filled = filled + chunk.length
            if chunk.scores:
                is_scored = is_scored | ((first <= last) & (filled > last))
        return Prefilled(caches, is_scored, logits)
