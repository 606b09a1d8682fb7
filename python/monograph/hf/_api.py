"""The two ways to get a generator: from a model, and from a file."""

import functools
import warnings
from typing import Any

from .._compile import build, compile
from .._errors import CompileError
from ..runtime._devices import DeviceLike
from ..runtime._loaded import Path
from ._compiler import Compiler
from ._generate import Generate
from ._models import require_generator
from ._parakeet import ParakeetTask
from ._saved import Saved
from ._tasks import CausalTask, Task, TextToTextTask
from ._transducer_compiler import TRANSDUCERS, TransducerCompiler
from ._whisper import WhisperTask

_THIRTY_SECONDS = 3000


def _task_for(model: Any, max_length: int, max_input_length: int | None) -> Task:
    if model.config.is_encoder_decoder and model.config.model_type == "whisper":
        return WhisperTask(model, max_input_length or 0)
    if model.config.model_type in TRANSDUCERS:
        return ParakeetTask.of(model, max_input_length or _THIRTY_SECONDS)
    if model.main_input_name != "input_ids":
        raise CompileError(
            f"{type(model).__name__} takes {model.main_input_name}, but generation is supported for"
            " Whisper, Parakeet and models that take input_ids"
        )
    if model.config.is_encoder_decoder:
        return TextToTextTask(model, max_input_length or max_length)
    return CausalTask.of(model)


def compile_generate(
    model: Any,
    max_length: int = 256,
    *,
    batch_size: int = 1,
    max_input_length: int | None = None,
    assistant_model: Any = None,
    target: str | None = None,
    cond: str = "auto",
    cudnn: bool | None = None,
) -> Generate:
    """Compiles a model's encoder, prefill, decode loop and stop test into one launch.

    Args:
        model: A Transformers causal language model, text-to-text model, Whisper or Parakeet.
        max_length: The most tokens in a sequence, with its prompt.
        batch_size: The most prompts in a call. A larger batch compiles another program, as does
            one that is many times smaller, and the first call that needs another method, such as
            sampling or beams, or that finds the model changed.
        max_input_length: The most tokens that a text encoder takes. By default `max_length`.
            For Parakeet it is the most frames, by default 3,000. For Whisper it is the frames that
            need no other program.
        assistant_model: A smaller decoder with the same vocabulary, which drafts tokens for calls
            with one prompt.
        target: As in `monograph.compile`.
        cond: As in `monograph.compile`.
        cudnn: As in `monograph.compile`.
    """
    if max_length < 2 or batch_size < 1:
        raise ValueError("expected max_length to be at least 2, and batch_size at least 1")
    require_generator(model)
    if assistant_model is not None and model.config.is_encoder_decoder:
        raise CompileError("assistant_model is not supported for a model with an encoder")
    task = _task_for(model, max_length, max_input_length)
    is_transducer = isinstance(task, ParakeetTask)
    make: Any = compile if is_transducer else build
    make = functools.partial(make, target=target, cond=cond, cudnn=cudnn)
    kind = TransducerCompiler if is_transducer else Compiler
    compiler = kind(task, max_length, batch_size, make)
    defaults = {} if assistant_model is None else {"assistant_model": assistant_model}
    try:
        job = task.example_job(batch_size, dict(defaults))
        compiler.require_feasible(job)
    except ValueError as refusal:
        # A call may still override the setting.
        warnings.warn(f"nothing is compiled yet, because {refusal}", stacklevel=2)
    else:
        compiler.find(job)
    return Generate(task, compiler, max_length, defaults)


def load(path: Path, *, device: DeviceLike = None) -> Generate:
    """Loads what `Generate.save` wrote. It needs no model, and traces and compiles nothing.

    The file holds machine code, so trust it as you would a shared library.
    """
    saved = Saved(path, device)
    return Generate(saved.task, saved, saved.max_length, saved.defaults)
