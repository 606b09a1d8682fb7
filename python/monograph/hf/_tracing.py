"""Exports a model's steps, once for all the programs that call them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from .._entry import Entry
from .._importer.export import definition, export
from .._importer.tracing import tracing_lock
from .._origin.survey import Survey
from .._origin.watched import trace_watched
from . import _steps
from ._caches import CacheLayout
from ._method import Variant
from ._models import core_of


@dataclasses.dataclass(frozen=True)
class TracedModel:
    decode: ExportedProgram
    # A decoder has a step for each length of chunk, and a model with an encoder has that.
    prefill: dict[int, ExportedProgram]
    encode: ExportedProgram | None
    layout: CacheLayout
    vocabulary: int
    survey: Survey

    @property
    def programs(self) -> list[ExportedProgram]:
        return [step for step in (self.decode, *self.prefill.values(), self.encode) if step]


def _result_examples(program: ExportedProgram, device: torch.device) -> list[torch.Tensor]:
    outputs = pytree.tree_leaves(program.graph.output_node().args)
    # The new values of mutated buffers come first.
    fakes = (node.meta["val"] for node in outputs[-len(program.graph_signature.user_outputs) :])
    return [torch.empty(fake.shape, dtype=fake.dtype, device=device) for fake in fakes]


def _choose_chunks(device: torch.device, batch: int, length: int) -> list[int]:
    """A GPU runs a short chunk in about the time of one token, but a CPU pays for each."""
    if device.type != "cuda":
        return [min(length, 16)]
    chunks = [min(length, 64)]
    # Each is another trace, so it must be much longer than the last.
    for tokens in (384, 2048):
        if (chunk := min(length, tokens // batch)) > 4 * chunks[-1]:
            chunks.append(chunk)
    return chunks


def trace(
    model: Any, layout: CacheLayout, rows: int, variant: Variant, source: Sequence[torch.Tensor]
) -> TracedModel:
    """`source` has examples of what the model's encoder takes."""
    length, caches = layout.length, layout.full(rows, 0, model.device)
    # The last chunk runs on past the prompt, which a recurrent state could not forget.
    chunks = [] if source or layout.is_recurrent else _choose_chunks(model.device, rows, length)
    table = torch.zeros((rows, length), dtype=torch.int64, device=model.device)
    embeddings = None
    if variant.inputs_embeds:
        with torch.no_grad(), _steps.left_compressed(model):
            embeddings = model.get_input_embeddings()(table)

    def export_step(count: int, encoded: list[torch.Tensor], decodes: bool) -> ExportedProgram:
        tokens = table.new_zeros((rows, count))
        inputs = (tokens, tokens, table == 0, table.new_zeros(()), caches, encoded)
        step = _steps.Step(model, layout, scores_each=decodes and variant.drafts > 0).eval()
        program = export(step, Entry((*inputs, list(source[1:]), embeddings)))[0]
        # They would keep a second set of caches alive.
        program.example_inputs = None
        return program

    def export_all() -> list[ExportedProgram]:
        """Returns the decoding step, and then the encoder or else the prefill steps."""
        with tracing_lock, _steps.traceable_experts(model), _steps.fixed_rotations(model, length):
            if not source:
                decode = export_step(1 + variant.drafts, [], decodes=True)
                return [decode, *(export_step(count, [], decodes=False) for count in chunks)]
            encode = export(_steps.Encode(model).eval(), Entry(source))[0]
            return [export_step(1, _result_examples(encode, model.device), decodes=True), encode]

    # Each call reads the settings anew, and `generate` may be replaced by our own.
    owners, names = (model, core_of(model)), ("generation_config", "generate")
    settings = [(id(owner), name) for owner in owners for name in names]
    location = definition(model.forward)
    (decode, *others), survey = trace_watched(export_all, model, location, ignored=settings)
    prefill, encode = ({}, others[0]) if source else (dict(zip(chunks, others, strict=True)), None)
    vocabulary = _result_examples(decode, torch.device("meta"))[0].shape[-1]
    return TracedModel(decode, prefill, encode, layout, vocabulary, survey)
