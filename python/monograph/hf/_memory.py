"""Keeps a model's caches from one call to the next, so that a chat reads only what is new."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from ._request import Sizes, Text
from ._staging import Table
from ._stamps import Stamp, Stamper


def _require_plain(past: Any, caches: Sequence[torch.Tensor], rows: int) -> None:
    kinds = {type(layer) for layer in getattr(past, "layers", ())}
    if type(past) is not DynamicCache or kinds - {DynamicLayer, DynamicSlidingWindowLayer}:
        raise ValueError(
            f"expected past_key_values to be a DynamicCache, but got a {type(past).__name__}"
        )
    if past.get_seq_length():
        layers: list[Any] = past.layers
        shapes = [(*layer.keys.shape[:2], layer.keys.shape[3]) for layer in layers]
        if shapes != [(rows, keys.shape[1], keys.shape[3]) for keys in caches[::2]]:
            raise ValueError(f"past_key_values is not of this model and a batch of {rows}")


class Memory:
    """The caches that the programs of one trace write, and the text that they hold."""

    def __init__(self, sizes: Sizes, device: torch.device, model: Any) -> None:
        """`model` has the weights that the caches depend on. With None they are fixed."""
        with torch.inference_mode(False):
            self.caches = [
                torch.empty((sizes.rows, *slot.shape), dtype=slot.dtype, device=device)
                for slot in sizes.kept
            ]
        self._sizes, self._model = sizes, model
        self._stamper: Stamper | None = None
        self._stamp: Stamp | None = None
        # The stamp that `recall` has taken for granted.
        self._presumed: Stamp | None = None
        self._text: Text | None = None
        self._length = 0

    def forget(self) -> None:
        """Also forgets which tensors the model has."""
        self._text = self._stamper = None

    def _get_stamper(self) -> Stamper:
        if self._stamper is None:
            model = self._model
            weights = [] if model is None else [*model.parameters(), *model.buffers()]
            self._stamper = Stamper(weights, self.caches[0].device)
        return self._stamper

    def _has_weights_of(self, stamp: Stamp) -> bool:
        now = self._get_stamper().stamp()
        if self._model is not None and self.caches[0].is_cuda:
            torch.cuda.current_stream(self.caches[0].device).synchronize()
        return stamp.matches(now)

    def _count_reusable(self, held: Text, text: Text) -> int:
        shared = text.count_shared(held, min(self._length, text.counts.prompt_length - 1))
        if self._sizes.is_recurrent:
            # Such a state cannot go back to an earlier token.
            return shared if shared == self._length else 0
        # Less than a chunk would not pay for looking at the weights.
        return shared if shared >= min(self._sizes.chunks) else 0

    def recall(self, text: Text, may_presume: bool) -> Text:
        """Returns the text with a count of the tokens that need no prefill, for the next call.

        A close look at the weights would keep the device waiting. If it `may_presume`, that is
        left until after the call, which must be made again if it `was_misled`.
        """
        held, stamp = self._text, self._stamp
        self._text = self._presumed = None
        if held is None or stamp is None:
            return text
        reused = self._count_reusable(held, text)
        if not reused or stamp.versions != self._get_stamper().versions():
            return text
        if may_presume:
            self._presumed = stamp
        elif not self._has_weights_of(stamp):
            return text
        prefilled = max(text.counts.prefilled, reused)
        return text._replace(counts=text.counts._replace(reused=reused, prefilled=prefilled))

    def note_weights(self) -> None:
        """Takes no time if the device is still busy with the call."""
        self._stamp = self._get_stamper().stamp()

    def was_misled(self) -> bool:
        """Says whether the call that has ended reused what other weights had given."""
        return bool(self._presumed and self._stamp and not self._presumed.matches(self._stamp))

    def remember(self, text: Text, output: Table, length: int) -> None:
        """Notes that a call has left the first `length` tokens of its output in the caches."""
        self._text, self._length = text._replace(tokens=output.copy()), length

    def load(self, past: Any, text: Text) -> Text:
        """Like `recall`, but takes the start of the text from a cache of Transformers."""
        self._text = self._presumed = None
        counts, sizes = text.counts, self._sizes
        _require_plain(past, self.caches, counts.sequences)
        held = past.get_seq_length()
        if held >= counts.prompt_length:
            raise ValueError(
                f"past_key_values holds {held} tokens, but the prompt has {counts.prompt_length};"
                " pass the whole text, with at least one token that the cache lacks"
            )
        given = (tensor for layer in past.layers for tensor in (layer.keys, layer.values))
        for cache, tensor in zip(self.caches, given if held else (), strict=False):
            # A layer with a sliding window has dropped its first positions.
            if (dropped := held - tensor.shape[2]) or len(tensor) < len(cache):
                cache.zero_()
            cache[: len(tensor), :, dropped:held] = tensor.detach()
        # A chunk that is moved back from the end of the caches would write over what was given.
        overwrites = any(
            held + chunk > sizes.length and held + sizes.leftover(chunk) < counts.prefilled
            for chunk in sizes.chunks
        )
        counts = counts._replace(reused=held, prefilled=held if overwrites else counts.prefilled)
        return text._replace(counts=counts)

    def store(self, past: Any, rows: int, length: int) -> None:
        """Extends a cache of Transformers to the first `length` positions."""
        added = slice(past.get_seq_length(), length)
        for layer, (keys, values) in enumerate(
            zip(self.caches[::2], self.caches[1::2], strict=True)
        ):
            past.update(keys[:rows, :, added], values[:rows, :, added], layer)
