"""Puts a program together: the encoder, prefill, and the loop that the method asks for."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .._importer.export import definition
from .._importer.module import ModuleBuilder, Results
from .._ir.stages import Tensor
from ._beams import search_beams
from ._bridge import call_traced
from ._chooser import Chooser
from ._decoder import Decoder
from ._drafts import speculate
from ._hooks import Hooks
from ._loop import search_tokens
from ._method import Method
from ._outcome import Outcome
from ._request import Request, Sizes, by_name
from ._tracing import TracedModel
from ._windows import walk_audio


def result_names(method: Method) -> list[str]:
    if method.windows:
        return ["length", "transcript", "written"]
    if method.variant.num_beams > 1:
        return ["length", "lengths", "scores", "origins"]
    return ["length", "checks"] if method.variant.drafts else ["length"]


@dataclasses.dataclass
class ProgramWriter:
    """`traces` has that of the model, and then that of the assistant that drafts for it, if any."""

    model: Any
    traces: Sequence[TracedModel]
    method: Method
    hooks: Hooks
    sizes: Sizes
    # The time of a guess, in steps of the model, if the length of a draft is to depend on it.
    guess_cost: float | None = None

    def __post_init__(self) -> None:
        programs = [program for traced in self.traces for program in traced.programs]
        self.builder = ModuleBuilder(programs, self.model, self.traces[0].survey)
        self._call = functools.partial(call_traced, self.builder, self.model.device)

    def generate(self, request: Request[Tensor]) -> Outcome:
        """Writes all of a generation."""
        if request.walk is None:
            return self._decode(request)
        sizes = self.method.windows, self.method.variant.num_beams
        return walk_audio(self._call, self._decode, request, *sizes)

    def _decode(self, request: Request[Tensor]) -> Outcome:
        builder, variant = self.builder, self.method.variant
        chooser = Chooser(builder, self.method, self.hooks, request)
        decoders = [Decoder(builder, traced, self.sizes, request) for traced in self.traces]
        own = len(self.traces[0].layout.slots)
        kept = request.caches[:own], request.caches[own:]
        prefills = [decoder.prefill(part) for decoder, part in zip(decoders, kept, strict=False)]
        caches = [prefilled.caches for prefilled in prefills]
        if variant.num_beams > 1:
            return search_beams(self._call, decoders[0], chooser, caches[0])
        if variant.drafts:
            return speculate(self._call, decoders, chooser, caches, self.guess_cost)
        return search_tokens(self._call, decoders[0], chooser, prefills[0])

    def add_entry(
        self,
        name: str,
        inputs: dict[str, Any],
        body: Callable[..., Results],
        results: Any,
        ranges: Mapping[Any, Any] | None = None,
    ) -> None:
        """Adds an entry that takes `inputs` in order, and returns something like `results`."""
        structure = pytree.tree_structure((tuple(inputs), {})), pytree.tree_structure(results)
        location = definition(self.model.forward)
        self.builder.add_function(name, inputs, body, structure, location, ranges)

    def add_request_entry(self, name: str, example: Request[torch.Tensor]) -> None:
        """Adds an entry that takes the tensors of a request, and returns the results by name."""
        inputs, names = by_name(example), result_names(self.method)

        def body(*arguments: Tensor) -> Results:
            remaining = iter(arguments)
            request = pytree.tree_map_only(torch.Tensor, lambda _: next(remaining), example)
            outcome = self.generate(request)
            after = by_name(outcome.request)
            pairs = enumerate(zip(inputs, arguments, strict=True))
            written = {n: after[key] for n, (key, before) in pairs if after[key] is not before}
            return Results([outcome.results[key] for key in names], written)

        self.add_entry(name, inputs, body, dict.fromkeys(names, 0))
