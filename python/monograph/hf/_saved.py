"""What a saved generator says of itself, and the catalog that is read back from that."""

import dataclasses
import json
import types
from collections.abc import Sequence
from typing import Any

import torch
from transformers import GenerationConfig

from ..program import load
from ..runtime._devices import DeviceLike
from ..runtime._loaded import Path
from ._caches import Slot
from ._catalog import Compiled
from ._memory import Memory
from ._method import Method, Variant, method_for
from ._parakeet import ParakeetTask
from ._request import Sizes
from ._tasks import CausalTask, Job, Task, TextToTextTask
from ._whisper import WhisperTask

# The entry that takes a request, and the one that returns the description.
REQUEST, ABOUT = "request", "about"
# It changes whenever the description or the request does.
_VERSION = 1
_TASKS = {kind.__name__: kind for kind in (CausalTask, ParakeetTask, TextToTextTask, WhisperTask)}
# All that a task reads of the model's config.
_CONFIG = (
    *("_attn_implementation", "forced_decoder_ids", "is_encoder_decoder"),
    *("max_position_embeddings", "max_source_positions", "max_target_positions", "num_mel_bins"),
)
# These become part of the program, and cannot be written down.
_OBJECTS = ("assistant_model", "logits_processor", "stopping_criteria", "tokenizer")


def _plain(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    if isinstance(value, torch.Tensor):
        return value.tolist()
    if hasattr(value, "to_dict"):
        return value.to_dict()
    raise TypeError(f"a setting that is a {type(value).__name__} cannot be saved")


def describe(task: Task, options: dict[str, Any], method: Method, sizes: Sizes) -> str:
    """Returns the JSON from which `Saved` does without the model."""
    model, defaults = task.model, {n: v for n, v in options.items() if n not in _OBJECTS}
    fields = dict(vars(model.generation_config))
    given = defaults.pop("generation_config", None)
    fields |= {n: v for n, v in vars(given or GenerationConfig()).items() if v is not None}
    about = {
        "version": _VERSION,
        "task": type(task).__name__,
        "traits": {name: value for name, value in vars(task).items() if name != "model"},
        "dtype": model.dtype,
        "config": {name: getattr(model.config, name, None) for name in _CONFIG},
        "generation_config": {n: v for n, v in fields.items() if v is not None},
        "settings": defaults,
        "method": dataclasses.asdict(method),
        "sizes": dataclasses.asdict(sizes),
    }
    return json.dumps(about, default=_plain)


def _read_method(fields: dict[str, Any]) -> Method:
    variant = Variant(*fields.pop("variant"))
    lists: dict[str, Any] = {
        name: tuple(value) for name, value in fields.items() if isinstance(value, list)
    }
    return Method(variant, **fields | lists)


def _read_sizes(fields: dict[str, Any]) -> Sizes:
    kept = tuple(
        Slot(tuple(shape), getattr(torch, dtype), is_recurrent)
        for shape, dtype, is_recurrent in fields["kept"]
    )
    chunks = tuple(fields["chunks"])
    # The program of a file that does not say leaves half a chunk to any shorter ones.
    halves = [0 if chunk == chunks[0] else chunk // 2 for chunk in chunks]
    leftovers = tuple(fields.get("leftovers", halves))
    return dataclasses.replace(Sizes(**fields), kept=kept, chunks=chunks, leftovers=leftovers)


def _read_task(about: dict[str, Any], device: torch.device) -> Task:
    generation_config = GenerationConfig()
    vars(generation_config).update(about["generation_config"])
    model = types.SimpleNamespace(
        config=types.SimpleNamespace(**about["config"]),
        generation_config=generation_config,
        dtype=getattr(torch, about["dtype"]),
        device=device,
    )
    task: Task = _TASKS[about["task"]](model, **about["traits"])
    return task


def _find_lack(saved: Method, needed: Method) -> str | None:
    """Returns a setting that the saved method cannot follow."""
    has, needs = (vars(method) | method.variant._asdict() for method in (saved, needed.widened()))
    # Drafts change no token, and the user's own code is in the program for good.
    idle = ("variant", "drafts", "adapts_drafts", "max_matching_ngram_size", "do_sample")
    for name in ("num_beams", *(name for name in needs if name not in idle)):
        if name in _OBJECTS:
            lacks = needs[name] > 0
        elif name in ("output_scores", "output_logits"):
            lacks = needs[name] > has[name]
        elif name == "windows":
            lacks = needs[name] > has[name] or bool(needs[name]) != bool(has[name])
        else:
            lacks = needs[name] != has[name]
        if lacks:
            return "prompt_ids or max_input_length" if name == "windows" else name
    return None


class Saved:
    """The catalog of a generator that was loaded from a file. It has one program."""

    def __init__(self, path: Path, device: DeviceLike) -> None:
        program = load(path, device=device)
        if ABOUT not in (entry["name"] for entry in program.describe()["entries"]):
            raise ValueError(f"{path} is not a saved generator; load it with monograph.load")
        about = json.loads(program.entry(ABOUT)())
        if about["version"] != _VERSION:
            raise ValueError(f"{path} is from another version of Monograph; save it again")
        place, sizes = torch.device(program.device), _read_sizes(about["sizes"])
        memory = Memory(sizes, place, None) if sizes.kept else None
        method = _read_method(about["method"])
        self._only = Compiled(program, REQUEST, method, sizes, place, memory)
        self.task, self.max_length = _read_task(about, place), sizes.length
        self.defaults: dict[str, Any] = about["settings"]

    @property
    def compiled(self) -> Sequence[Compiled]:
        return [self._only]

    def find(self, job: Job) -> Compiled:
        if job.embedded:
            raise ValueError("a saved generator takes no inputs_embeds; pass input_ids")
        method, sizes = self._only.method, self._only.sizes
        rows = len(job.prompt) * job.settings.copies
        if name := _find_lack(method, method_for(job, sizes.length, can_draft=False)):
            raise ValueError(
                f"the artifact was not compiled for this call's {name}; give that setting to save"
            )
        if rows > sizes.rows:
            raise ValueError(
                f"the call has {rows} sequences, but the artifact has room for {sizes.rows}; save"
                " one with a larger batch_size"
            )
        if rows < sizes.rows and (method.logits_processor or method.stopping_criteria):
            raise ValueError(
                f"the call has {rows} sequences, but the artifact's logits_processor and"
                f" stopping_criteria take {sizes.rows}; save one with a smaller batch_size"
            )
        return self._only

    def save(self, path: Path, options: dict[str, Any]) -> None:
        if options != self.defaults:
            raise ValueError("a loaded generator cannot be saved with other settings")
        self._only.program.save(path)
