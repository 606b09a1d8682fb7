"""`compile_generate`: turns a call of `generate` into the arguments of a program, and runs it."""

import contextlib
import dataclasses
import functools
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from .._compile import build
from .._errors import CompileError
from .._progress import Progress
from ..program import Program
from . import _loop
from ._choice import Rule
from ._loop import Counts, Factors, Method, Request
from ._models import require_compilable, require_generator
from ._settings import Settings
from ._steps import positions_of
from ._streaming import UNWRITTEN, Streamer, stream
from ._tasks import CausalTask, Job, Task, TextToTextTask
from ._whisper import WhisperTask


@functools.lru_cache(maxsize=8)
def _rule_table(
    vocabulary: int, device: torch.device, *tokens_by_rule: tuple[int, ...]
) -> torch.Tensor:
    """Takes the tokens that stop, are suppressed, are suppressed at first, and fit a gap."""
    table = torch.full((vocabulary,), Rule.UNFIT_FOR_GAP.value, dtype=torch.uint8, device="cpu")
    for rule, tokens in zip(Rule, tokens_by_rule, strict=True):
        table[[token for token in set(tokens) if 0 <= token < vocabulary]] ^= rule.value
    return table.to(device)


def _method(settings: Settings) -> Method:
    return Method(
        samples=bool(settings.do_sample),
        penalizes=settings.repetition_penalty != 1,
        makes_finite=bool(settings.remove_invalid_values),
    )


def _task_for(model: Any, max_input_length: int) -> Task:
    if model.config.is_encoder_decoder and model.config.model_type == "whisper":
        return WhisperTask(model)
    if model.main_input_name != "input_ids":
        raise CompileError(
            f"{type(model).__name__} takes {model.main_input_name}, but generation is supported for"
            " Whisper and for models that take input_ids"
        )
    if model.config.is_encoder_decoder:
        return TextToTextTask(model, max_input_length)
    return CausalTask(model)


def _with_rows(tensor: torch.Tensor, batch: int) -> torch.Tensor:
    """Fills a batch up with copies of its first row."""
    return torch.cat([tensor, tensor[:1].expand(batch - len(tensor), *tensor.shape[1:])])


class Generate:
    """Stands in for `model.generate`. `compile_generate` makes one."""

    def __init__(
        self,
        model: Any,
        max_length: int,
        max_input_length: int,
        batch_size: int,
        target: str | None,
        cond: str,
        cudnn: bool | None = None,
    ) -> None:
        self._model, self._max_length = model, max_length
        self._task = _task_for(model, max_input_length)
        self._batch_size = batch_size
        self._build = functools.partial(build, target=target, cond=cond, cudnn=cudnn)
        self._traces: dict[int, _loop.TracedModel] = {}
        self._programs: dict[tuple[int, Method], Program] = {}
        # A program has one arena, so calls take turns.
        self._lock = threading.Lock()

        require_compilable(model, max_length, self._task.stock)
        try:
            settings = self._task.default_settings()
        except ValueError as refusal:
            # A call may still override the setting.
            warnings.warn(f"nothing is compiled yet, because {refusal}", stacklevel=3)
        else:
            prompt = torch.zeros((batch_size, 1), dtype=torch.int64, device="cpu")
            self._prepare(Job(settings, prompt, prompt == 0, longest=2), end=2)

    @property
    def programs(self) -> Sequence[Program]:
        """The programs compiled so far."""
        return list(self._programs.values())

    def _request(self, job: Job, end: int, batch: int) -> Request[torch.Tensor]:
        settings, device = job.settings, self._model.device
        rows, length = job.prompt.shape
        room, vocabulary = self._max_length - length, self._traces[batch].vocabulary
        positions = positions_of(job.mask)
        tables = (
            F.pad(job.prompt, (0, room), value=UNWRITTEN),
            F.pad(job.prompt, (0, room)),
            F.pad(job.mask, (0, room), value=True),
            torch.cat([positions, positions[:, -1:] + torch.arange(1, room + 1, device="cpu")], 1),
            self._task.count_unpenalized(job),
        )
        counts = Counts(
            sequences=rows,
            prefilled=length - 1 if self._traces[batch].prefill else 0,
            prompt_length=length,
            min_length=settings.shortest(length),
            max_length=end,
            pad_token=settings.padding,
            top_k=settings.top_k if 0 < settings.top_k < vocabulary else vocabulary,
        )
        factors = Factors(settings.repetition_penalty, settings.temperature, settings.top_p)
        special = settings.eos_token_id, settings.suppress_tokens, settings.begin_suppress_tokens
        output, prompt, mask, positions, unpenalized = (
            _with_rows(table, batch).to(device) for table in tables
        )
        return Request(
            output,
            prompt,
            mask,
            positions,
            unpenalized,
            _rule_table(vocabulary, device, *special, job.gap_tokens),
            torch.tensor(counts, dtype=torch.int64, device=device),
            torch.tensor(factors, dtype=torch.float32, device=device),
        )

    def _forget_if_model_changed(self) -> None:
        for batch, traced in list(self._traces.items()):
            if traced.survey.sentinel.is_quiet():
                continue
            survey, differences = traced.survey.repeat()
            if differences:
                self._traces.clear()
                self._programs.clear()
                return
            self._traces[batch] = dataclasses.replace(traced, survey=survey)

    def _prepare(self, job: Job, end: int) -> tuple[Program, Request[torch.Tensor]]:
        """Returns the smallest program that fits the job, compiled if need be, and its request."""
        rows, method = len(job.prompt), _method(job.settings)
        self._forget_if_model_changed()
        fitting = (size for size in (self._batch_size, *self._traces) if size >= rows)
        batch, rounded = min(fitting, default=rows), 1 << (rows - 1).bit_length()
        # Rows that only fill a batch up cost as much as any.
        batch = rounded if batch > 4 * rounded else batch
        if (batch, method) not in self._programs:
            with Progress("tracing the model") as progress:
                source = self._task.example_source(batch)
                if batch not in self._traces:
                    require_compilable(self._model, self._max_length, self._task.stock)
                    self._traces[batch] = _loop.trace(self._model, batch, self._max_length, source)
                example = self._request(job, end, batch)
                traced = self._traces[batch]
                module = _loop.import_generation(self._model, traced, method, example, source)
                progress.phase = "generating kernels"
                self._programs[batch, method] = self._build(module)
        return self._programs[batch, method], self._request(job, end, batch)

    def _end(self, job: Job, was_asked: bool) -> int:
        """Returns the most tokens that a sequence may have."""
        length, end = job.prompt.shape[1], job.longest
        if length >= self._max_length or (was_asked and end > self._max_length):
            raise ValueError(
                f"a prompt of {length} tokens and {max(end - length, 1)} new ones do not fit in"
                f" max_length={self._max_length}; shorten the prompt, lower max_new_tokens, or call"
                " compile_generate with a larger max_length"
            )
        if end <= length:
            raise ValueError(
                f"the prompt has {length} tokens, but max_length is {end}; pass max_new_tokens"
            )
        return min(end, self._max_length)

    def __call__(
        self,
        inputs: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        *,
        streamer: Streamer | None = None,
        **options: Any,
    ) -> torch.Tensor:
        """Generates, and returns what `model.generate` would for the same arguments."""
        inputs = options.pop(self._task.input_name, None) if inputs is None else inputs
        if inputs is None:
            raise TypeError(f"generate needs {self._task.input_name}")
        was_asked = any(
            options.get(name) or getattr(options.get("generation_config"), name, None)
            for name in ("max_new_tokens", "max_length")
        )
        job = self._task.start(inputs, attention_mask, options)
        end, device = self._end(job, was_asked), self._model.device
        rows, length = job.prompt.shape

        with self._lock:
            program, request = self._prepare(job, end)
            source = [_with_rows(tensor.to(device), len(request.prompt)) for tensor in job.source]
            if streamer is not None and device.type == "cuda":
                request = request._replace(output=request.output.cpu().pin_memory())
            queue = torch.cuda.current_stream(device) if device.type == "cuda" else None

            def run() -> int:
                with contextlib.nullcontext() if queue is None else torch.cuda.stream(queue):
                    written = program(*request, *source)
                    program.check()
                    return int(written)

            if streamer is None:
                total = run()
            else:
                streamer.put(job.prompt.clamp(min=0))
                total = stream(run, program.cancel, request.output[:rows, length:end], streamer)
        if total == end < job.longest:
            warnings.warn(f"generation reached the compiled max_length={end}", stacklevel=2)
        return self._task.finish(job, request.output[:rows, :total].to(device).contiguous())


def compile_generate(
    model: Any,
    max_length: int = 256,
    *,
    batch_size: int = 1,
    max_input_length: int | None = None,
    target: str | None = None,
    cond: str = "auto",
    cudnn: bool | None = None,
) -> Generate:
    """Compiles a model's encoder, prefill, decode loop and stop test into one launch.

    Args:
        model: A Transformers causal language model, text-to-text model or Whisper, in eval mode.
        max_length: The most tokens in a sequence, with its prompt.
        batch_size: The most sequences in a call. A larger batch compiles another program, as does
            one that is many times smaller, and the first call that turns sampling or the
            repetition penalty on or off, or that finds the model changed.
        max_input_length: The most tokens that a text encoder takes. By default `max_length`.
        target: As in `monograph.compile`.
        cond: As in `monograph.compile`.
        cudnn: As in `monograph.compile`.
    """
    if max_length < 2 or batch_size < 1:
        raise ValueError("expected max_length to be at least 2, and batch_size at least 1")
    require_generator(model)
    source_length = max_input_length or max_length
    return Generate(model, max_length, source_length, batch_size, target, cond, cudnn)
