"""All that a program does: the encoder, prefill, and the search that the method asks for."""

from collections.abc import Sequence

import torch

from ._beams import BeamSearch
from ._chooser import Chooser
from ._decoder import Decoder, Steps
from ._drafts import Speculation
from ._hooks import HookCalls
from ._loop import search_tokens
from ._method import Method
from ._outcome import Outcome
from ._request import Request, Sizes
from ._windows import Walker


class Generation(torch.nn.Module):
    def __init__(
        self,
        models: Sequence[Steps],
        method: Method,
        hooks: HookCalls,
        sizes: Sizes,
        guess_cost: float | None,
    ) -> None:
        """After the model's steps may come those of the assistant that drafts for it."""
        super().__init__()
        self.models, self.method, self.hooks = models, method, hooks
        self.sizes, self.guess_cost = sizes, guess_cost

    def _decode(self, request: Request[torch.Tensor]) -> Outcome:
        variant, chooser = self.method.variant, Chooser(self.method, self.hooks, request)
        decoders = [Decoder(steps, self.sizes, request) for steps in self.models]
        own = len(self.models[0].layout.slots)
        prefilled = decoders[0].prefill(request.caches[:own])
        if variant.num_beams > 1:
            return BeamSearch(decoders[0], chooser).run(prefilled.caches)
        if variant.drafts:
            draft_caches = decoders[1].prefill(request.caches[own:]).caches if decoders[1:] else []
            speculation = Speculation(decoders, chooser, self.guess_cost)
            return speculation.run(prefilled.caches, draft_caches)
        return search_tokens(decoders[0], chooser, prefilled)

    def forward(self, request: Request[torch.Tensor]) -> Outcome:
        if request.walk is None:
            return self._decode(request)
        return Walker(self._decode, request, self.method).run()
