"""Compiles a program for each batch and method that a generator is asked for."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._errors import CompileError
from .._importer.module import ImportedModule
from .._progress import Progress
from ..program import Program
from ..runtime._loaded import Path
from ._artifact import add_artifact_entries
from ._caches import CacheLayout
from ._catalog import Compiled
from ._hooks import Hooks, require_traceable
from ._memory import Memory
from ._method import Method, Variant, method_for, round_up
from ._models import require_compilable, require_generator
from ._odds import step_cost
from ._program import ProgramWriter
from ._rehearsal import rehearse, rehearse_embeddings
from ._request import Request, Sizes, Text, make_request
from ._steps import find_cache_layout
from ._tasks import Job, Task
from ._tracing import TracedModel, trace

# The rows, the variant, and the assistant or None.
_Shape = tuple[int, Variant, Any]


class Compiler:
    """The catalog of a generator that has its model at hand."""

    def __init__(
        self, task: Task, length: int, batch_size: int, build: Callable[[ImportedModule], Program]
    ) -> None:
        self._task, self._model = task, task.model
        self._length, self._batch_size, self._build = length, batch_size, build
        self._layouts: dict[Any, CacheLayout] = {}
        self._traces: dict[tuple[Any, int, Variant], TracedModel] = {}
        self._memories: dict[_Shape, Memory] = {}
        self._programs: dict[tuple[_Shape, Method], tuple[Compiled, Hooks]] = {}
        self._layout(self._model)

    @property
    def compiled(self) -> Sequence[Compiled]:
        return [compiled for compiled, _ in self._programs.values()]

    def _layout(self, model: Any) -> CacheLayout:
        """Refuses a model that the steps would not follow."""
        if model not in self._layouts:
            require_compilable(model, self._length, self._task.stock)
            source = self._task.example_source(1)
            layout = find_cache_layout(model, self._length, source)
            rehearse(model, layout, source)
            self._layouts[model] = layout
        return self._layouts[model]

    def _trace(self, model: Any, rows: int, variant: Variant) -> TracedModel:
        if (key := (model, rows, variant)) not in self._traces:
            require_compilable(model, self._length, self._task.stock)
            layout, source = self._layout(model), self._task.example_source(rows)
            if variant.inputs_embeds:
                rehearse_embeddings(model, layout)
            self._traces[key] = trace(model, layout, rows, variant, source)
        return self._traces[key]

    def _trace_assistant(self, assistant: Any, vocabulary: int) -> TracedModel:
        require_generator(assistant)
        if assistant.config.is_encoder_decoder or self._layout(assistant).is_recurrent:
            raise CompileError("the assistant must be a decoder that keeps only keys and values")
        if assistant.device != self._model.device:
            raise CompileError(f"move the assistant to the model's device, {self._model.device}")
        traced = self._trace(assistant, 1, Variant(assists=True))
        if traced.vocabulary != vocabulary:
            raise CompileError(
                f"the assistant has {traced.vocabulary} tokens, but the model has {vocabulary};"
                " they must have the same vocabulary"
            )
        return traced

    def _forget_if_model_changed(self) -> None:
        for key, traced in list(self._traces.items()):
            if traced.survey.sentinel.is_quiet():
                continue
            for memory in self._memories.values():
                memory.forget()
            survey, differences = traced.survey.repeat()
            if differences:
                for table in (self._layouts, self._traces, self._memories, self._programs):
                    table.clear()
                return
            self._traces[key] = dataclasses.replace(traced, survey=survey)

    def _choose_rows(self, job: Job, variant: Variant) -> int:
        """Returns the rows of the smallest program that fits the job, or would."""
        if variant.drafts:
            return 1
        needed = len(job.prompt) * job.settings.copies // variant.num_beams
        if job.settings.has_own_code:
            # It sees all rows, so any that only filled the batch up could change its answer.
            return variant.num_beams * needed
        traced = (
            rows for model, rows, other in self._traces if (model, other) == (self._model, variant)
        )
        sizes = (self._batch_size, *(rows // variant.num_beams for rows in traced))
        batch, rounded = min((n for n in sizes if n >= needed), default=needed), round_up(needed)
        # Rows that only fill a batch up cost as much as any.
        return variant.num_beams * (rounded if batch > 4 * rounded else batch)

    def require_feasible(self, job: Job) -> None:
        """Refuses settings that cannot go together, or with this model."""
        settings = job.settings
        if job.embedded and settings.has_own_code:
            raise ValueError("inputs_embeds cannot go with logits_processor or stopping_criteria")
        if job.embeddings is not None:
            given = job.embeddings.shape[2]
            width = getattr(self._model.get_input_embeddings(), "embedding_dim", given)
            if given != width:
                raise ValueError(f"expected inputs_embeds of width {width}, but got {given}")
        require_traceable(settings)

    def _plan(self, job: Job) -> tuple[_Shape, Method]:
        self._forget_if_model_changed()
        layout = self._layout(self._model)
        self.require_feasible(job)
        method = method_for(job, self._length, can_draft=not layout.is_recurrent)
        is_assisted = method.variant.drafts and not method.max_matching_ngram_size
        assistant = job.settings.assistant_model if is_assisted else None
        return (self._choose_rows(job, method.variant), method.variant, assistant), method

    def _start_program(self, job: Job, shape: _Shape, method: Method) -> ProgramWriter:
        rows, variant, assistant = shape
        traces = [traced := self._trace(self._model, rows, variant)]
        if assistant is not None:
            traces.append(self._trace_assistant(assistant, traced.vocabulary))
        can_continue = not (traced.encode or variant.inputs_embeds) and variant.num_beams == 1
        kept = tuple(slot for each in traces for slot in each.layout.slots) if can_continue else ()
        chunks = tuple(chunk.length for chunk in traced.prefill)
        leftovers = tuple(chunk.leftover for chunk in traced.prefill)
        is_recurrent = traced.layout.is_recurrent
        sizes = Sizes(rows, self._length, traced.vocabulary, chunks, kept, is_recurrent, leftovers)
        cost = step_cost(assistant) / step_cost(self._model) if method.adapts_drafts else None
        hooks = Hooks(job.settings, self._model.device)
        return ProgramWriter(self._model, traces, method, hooks, sizes, cost)

    def _memory(self, shape: _Shape, sizes: Sizes) -> Memory | None:
        if sizes.kept and shape not in self._memories:
            # Whatever an assistant's caches hold, the tokens are the same.
            self._memories[shape] = Memory(sizes, self._model.device, self._model)
        return self._memories.get(shape)

    def _example(self, job: Job, shape: _Shape, writer: ProgramWriter) -> Request[torch.Tensor]:
        text, memory = Text.of(job, self._length, writer.sizes), self._memory(shape, writer.sizes)
        request = make_request(self._task, job, text, writer.method, writer.sizes)
        return request._replace(caches=memory.caches if memory else [])

    def find(self, job: Job) -> Compiled:
        key = shape, method = self._plan(job)
        if (found := self._programs.get(key)) and found[1].serve(job.settings):
            return found[0]
        with Progress("tracing the model") as progress:
            writer = self._start_program(job, shape, method)
            writer.add_request_entry("main", self._example(job, shape, writer))
            progress.phase = "generating kernels"
            program, memory = self._build(writer.builder.finish()), self._memories.get(shape)
        compiled = Compiled(program, "main", method, writer.sizes, self._model.device, memory)
        self._programs[key] = compiled, writer.hooks
        return compiled

    def save(self, path: Path, options: dict[str, Any]) -> None:
        job = self._task.example_job(self._batch_size, dict(options))
        shape, method = self._plan(job)
        with Progress("tracing the model") as progress:
            writer = self._start_program(job, shape, method.widened())
            add_artifact_entries(
                writer, self._task, job, options, self._example(job, shape, writer)
            )
            progress.phase = "generating kernels"
            self._build(writer.builder.finish()).save(path)
