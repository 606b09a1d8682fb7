"""Turns a call of `generate` into the arguments of a program, and runs it."""

import contextlib
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from transformers import DynamicCache, GenerationConfig

from ..program import Program
from ..runtime._loaded import Path
from ._catalog import Catalog, Compiled
from ._outputs import read_output
from ._request import Request, Text, make_request, tensors_of
from ._settings import Settings
from ._staging import fetch
from ._streaming import Streamer, stream
from ._tasks import Job, Task


def _can_repeat(settings: Settings, streamer: Streamer | None) -> bool:
    """Says whether nobody could tell that a call was made twice."""
    return streamer is None and not (settings.do_sample or settings.has_own_code)


def _with_defaults(options: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """A default gives way to a call's keyword, and also to a field of its config."""
    config = options.get("generation_config")
    return {n: v for n, v in defaults.items() if getattr(config, n, None) is None} | options


class Generate:
    """Stands in for `model.generate`. `compile_generate` and `load` make one."""

    def __init__(
        self, task: Task, catalog: Catalog, max_length: int, defaults: dict[str, Any]
    ) -> None:
        self._task, self._catalog = task, catalog
        self._max_length, self._defaults = max_length, defaults
        # A program has one arena, so calls take turns.
        self._lock = threading.Lock()
        self._checks: torch.Tensor | None = None

    @property
    def programs(self) -> Sequence[Program]:
        """The programs compiled so far."""
        return [compiled.program for compiled in self._catalog.compiled]

    @property
    def drafts_checked(self) -> int:
        """How many steps of the model checked drafted tokens in the last call."""
        return 0 if self._checks is None else int(self._checks)

    def forget(self) -> None:
        """Makes the next call prefill all of its prompt, whatever earlier calls have read."""
        with self._lock:
            for compiled in self._catalog.compiled:
                if compiled.memory:
                    compiled.memory.forget()

    def save(self, path: Path, **settings: Any) -> None:
        """Compiles and writes an artifact that `load`, `monograph-run` or a C program can run.

        It has the weights, and its defaults are the model's generation config and the `settings`.
        """
        with self._lock:
            self._catalog.save(path, self._defaults | settings)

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

    def _launch(
        self,
        compiled: Compiled,
        job: Job,
        request: Request[torch.Tensor],
        streamer: Streamer | None,
        end: int,
    ) -> dict[str, Any]:
        """Returns the program's results, with the length as a number.

        With them is a copy of its `output`, and for a memory the same `tokens` on the host.
        """
        program, device, memory = compiled.program, compiled.device, compiled.memory

        def run() -> dict[str, Any]:
            results: dict[str, Any] = dict(compiled.launch(*tensors_of(request)))
            # All that reads the results is queued while the device is busy, and waited for once.
            length = fetch(results["length"])
            if memory:
                results["tokens"] = fetch(request.output)
                memory.note_weights()
            output = request.output.clone() if streamer is None else request.output
            current = torch.cuda.current_stream(device) if device.type == "cuda" else None
            program.check()
            if current is not None:
                current.synchronize()
            return results | {"length": int(length), "output": output.to(device)}

        if streamer is None:
            return run()
        queue = torch.cuda.current_stream(device) if device.type == "cuda" else None

        def run_on_thread() -> dict[str, Any]:
            with contextlib.nullcontext() if queue is None else torch.cuda.stream(queue):
                return run()

        prompt = job.prompt.repeat_interleave(job.settings.copies, 0)
        streamer.put(prompt[:, job.embedded :].clamp(min=0))
        new_tokens = request.output[: len(prompt), prompt.shape[1] : end]
        return stream(run_on_thread, program.cancel, new_tokens, streamer)

    def _run(self, job: Job, end: int, streamer: Streamer | None) -> tuple[Any, int]:
        """Returns the output, and the length that decoding reached."""
        compiled = self._catalog.find(job)
        text, memory, past = Text.of(job, end, compiled.sizes), compiled.memory, job.past
        drafts = compiled.method.variant.drafts > 0
        can_share = memory is not None and not (drafts or compiled.sizes.is_recurrent)
        if past is not None and not can_share:
            raise ValueError(
                "past_key_values is not supported with beams, inputs_embeds, a recurrent state, or"
                " an artifact that drafts"
            )
        if memory and compiled.has_other_weights:
            memory.forget()
        if memory and past is None:
            text = memory.recall(text, may_presume=_can_repeat(job.settings, streamer))
        elif memory:
            text = memory.load(past, text)
        request = make_request(
            self._task, job, text, compiled.method, compiled.sizes, compiled.staging
        )
        request = request._replace(caches=memory.caches if memory else [])
        if streamer is not None:
            output = torch.tensor(text.tokens, device="cpu")
            request = request._replace(
                output=output.pin_memory() if request.output.is_cuda else output
            )

        results = self._launch(compiled, job, request, streamer, end)
        if memory and memory.was_misled():
            # It has nothing to recall this time.
            return self._run(job, end, streamer)
        request = request._replace(output=results["output"])
        length, self._checks = results["length"], results.get("checks")
        # The last token has not been read, and an assistant may lag by one more.
        read = length - 1 - drafts
        if memory and past is None and not compiled.has_other_weights:
            memory.remember(text, results["tokens"], read)
        if can_share and past is None and job.settings.return_dict_in_generate:
            past = DynamicCache()
        if memory and past is not None:
            memory.store(past, text.counts.sequences, read)
        return read_output(self._task, job, request, results, past), length

    def __call__(
        self,
        inputs: torch.Tensor | None = None,
        attention_mask: torch.Tensor | GenerationConfig | None = None,
        *,
        streamer: Streamer | None = None,
        **options: Any,
    ) -> Any:
        """Generates, and returns what `model.generate` would for the same arguments."""
        if isinstance(attention_mask, GenerationConfig):
            # That is what Transformers takes in this position.
            return self(inputs, generation_config=attention_mask, streamer=streamer, **options)
        if not isinstance(attention_mask, torch.Tensor | None):
            kind = type(attention_mask).__name__
            raise TypeError(f"expected attention_mask to be a tensor, but got a {kind}")
        inputs = options.pop(self._task.input_name, None) if inputs is None else inputs
        was_asked = any(
            options.get(name) or getattr(options.get("generation_config"), name, None)
            for name in ("max_new_tokens", "max_length")
        )
        job = self._task.start(inputs, attention_mask, _with_defaults(options, self._defaults))
        end = self._end(job, was_asked)
        if streamer is not None and job.settings.num_beams > 1:
            raise ValueError("beam search knows no token until it ends, so it takes no streamer")
        if streamer is not None and job.walk:
            raise ValueError("a streamer is not supported with timestamps or prompt_ids")
        with self._lock:
            output, length = self._run(job, end, streamer)
        if length == self._max_length < (job.walk.max_length if job.walk else job.longest):
            warnings.warn(f"generation reached the compiled max_length={length}", stacklevel=2)
        return output
