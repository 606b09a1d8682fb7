"""Writes a generation into the entries of a program."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .._importer.export import definition
from .._importer.module import ModuleBuilder, Results
from .._ir.stages import Tensor
from ._bridge import Subprogram, call_traced
from ._decoder import Steps
from ._generation import Generation
from ._hooks import Hooks
from ._method import Method
from ._outcome import Outcome
from ._request import Request, Sizes, by_name
from ._tracing import TracedModel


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
        models = list(map(self._steps_of, self.traces))
        hooks = self.hooks.trace(self.builder, self.method, self.sizes)
        self._generation = Generation(models, self.method, hooks, self.sizes, self.guess_cost)

    def _steps_of(self, traced: TracedModel) -> Steps:
        call = functools.partial(Subprogram, self.builder)
        prefill = {chunk: call(step) for chunk, step in traced.prefill.items()}
        encode, catch_up = (call(p) if p else None for p in (traced.encode, traced.catch_up))
        return Steps(call(traced.decode), prefill, encode, catch_up, traced.layout)

    def generate(self, request: Request[Tensor]) -> Outcome:
        """Writes all of a generation."""
        outcome: Outcome = call_traced(self.builder, self.model.device, self._generation, request)
        return outcome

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
            after = by_name(request._replace(**outcome.written))
            pairs = enumerate(zip(inputs, arguments, strict=True))
            written = {n: after[key] for n, (key, before) in pairs if after[key] is not before}
            return Results([outcome.results[key] for key in names], written)

        self.add_entry(name, inputs, body, dict.fromkeys(names, 0))
