"""Exports a model's steps, once for all the programs that call them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from .._entry import Entry
from .._importer.export import definition, export
from .._importer.tracing import tracing_lock
from .._origin.survey import Survey
from .._origin.watched import trace_watched
from . import _steps
from ._bridge import result_examples
from ._caches import CacheLayout
from ._chunks import Chunk, choose_chunks
from ._method import Variant
from ._models import core_of, scores_any_position


@dataclasses.dataclass(frozen=True)
class TracedModel:
    decode: ExportedProgram
    # A decoder has a step for each length of chunk, and a model with an encoder has that.
    prefill: dict[Chunk, ExportedProgram]
    encode: ExportedProgram | None
    # An assistant has a step of two tokens, for when its last guess was right.
    catch_up: ExportedProgram | None
    layout: CacheLayout
    vocabulary: int
    survey: Survey

    @property
    def programs(self) -> list[ExportedProgram]:
        steps = self.decode, *self.prefill.values(), self.encode, self.catch_up
        return [step for step in steps if step]


def _chunks_for(model: Any, layout: CacheLayout, rows: int, variant: Variant) -> list[Chunk]:
    # The last chunk runs on past the prompt, which a recurrent state could not forget.
    if layout.is_recurrent:
        return []
    chunks = choose_chunks(model.device, model.dtype, rows, layout.length)
    is_plain = variant.num_beams == 1 and not (variant.drafts or variant.assists)
    can_score = is_plain and scores_any_position(model)
    return [chunk._replace(scores=chunk.scores and can_score) for chunk in chunks]


def trace(
    model: Any, layout: CacheLayout, rows: int, variant: Variant, source: Sequence[torch.Tensor]
) -> TracedModel:
    """`source` has examples of what the model's encoder takes."""
    length, caches = layout.length, layout.full(rows, 0, model.device)
    chunks = [] if source else _chunks_for(model, layout, rows, variant)
    table = torch.zeros((rows, length), dtype=torch.int64, device=model.device)
    embeddings = None
    if variant.inputs_embeds:
        with torch.no_grad(), _steps.left_compressed(model):
            embeddings = model.get_input_embeddings()(table)

    def export_step(
        count: int,
        encoded: Sequence[torch.Tensor] = (),
        scores_each: bool = False,
        scores_one: bool = False,
    ) -> ExportedProgram:
        tokens = table.new_zeros((rows, count))
        inputs = (tokens, tokens, table == 0, table.new_zeros(()), caches, list(encoded))
        step = _steps.Step(model, layout, scores_each).eval()
        scored = table.new_zeros(()) if scores_one else None
        program = export(step, Entry((*inputs, list(source[1:]), embeddings, scored)))[0]
        # They would keep a second set of caches alive.
        program.example_inputs = None
        return program

    def export_all() -> list[ExportedProgram]:
        """Returns the decoding step, and then the encoder or else the prefill's and any other."""
        with tracing_lock, _steps.traceable_experts(model), _steps.fixed_rotations(model, length):
            if not source:
                decode = export_step(1 + variant.drafts, scores_each=variant.drafts > 0)
                steps = [export_step(chunk.length, scores_one=chunk.scores) for chunk in chunks]
                return [decode, *steps, *([export_step(2)] if variant.assists else [])]
            encode = export(_steps.Encode(model).eval(), Entry(source))[0]
            encoded = [table.new_empty(t.shape, dtype=t.dtype) for t in result_examples(encode)]
            return [export_step(1, encoded), encode]

    # Each call reads the settings anew, and `generate` may be replaced by our own.
    owners, names = (model, core_of(model)), ("generation_config", "generate")
    settings = [(id(owner), name) for owner in owners for name in names]
    location = definition(model.forward)
    (decode, *others), survey = trace_watched(export_all, model, location, ignored=settings)
    catch_up = others.pop() if variant.assists else None
    prefill, encode = ({}, others[0]) if source else (dict(zip(chunks, others, strict=True)), None)
    vocabulary = result_examples(decode)[0].shape[-1]
    return TracedModel(decode, prefill, encode, catch_up, layout, vocabulary, survey)
