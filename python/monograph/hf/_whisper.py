"""What Whisper's own `generate` adds to the usual one."""

import dataclasses
import itertools
import math
import types
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from transformers import WhisperForConditionalGeneration

from ._method import round_up
from ._settings import DEFAULTS, Settings, merge_fields, read_settings, unsupported
from ._tasks import Job, Task, Walk
from ._windows import STRIDE

# In a prompt, a token for the model to choose.
GAP = -1
_NO_TOKEN = torch.iinfo(torch.int32).max
# Room for less audio than so many windows would save little, and compile more programs.
_FEWEST_WINDOWS = 8
_THRESHOLDS = ("compression_ratio_threshold", "logprob_threshold")
# The arguments that default to the generation config's field of that name.
_OVERRIDES = (
    "condition_on_prev_tokens",
    "force_unique_generate_call",
    "no_speech_threshold",
    "return_timestamps",
    *_THRESHOLDS,
)
_UNSUPPORTED = ("monitor_progress", "return_segments", "return_token_timestamps")
# Whisper's own `generate` gives these another meaning.
_UNSUPPORTED_FIELDS = ("assistant_model", "num_return_sequences", "return_dict_in_generate")
# These are about what is not supported: earlier text as a prompt, and the times of segments.
_IDLE = ("num_segment_frames", "prompt_condition_type", "time_precision", "time_precision_features")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _WhisperJob(Job):
    # The fields in force, with those that only Whisper has.
    config: types.SimpleNamespace


def _first_temperature(given: Any, fields: dict[str, Any]) -> float:
    """Whisper goes on to the next of several temperatures when a text fails a threshold."""
    first, *others = given if isinstance(given, list | tuple) else [given]
    for name in _THRESHOLDS:
        if others and fields.get(name) is not None:
            raise ValueError(f"{name} is not supported with several temperatures; pass only one")
    return max(first or 0.0, 0.0)


def _first_time(config: types.SimpleNamespace) -> int:
    """A model without timestamps gets a number that is no token."""
    return int(getattr(config, "no_timestamps_token_id", _NO_TOKEN)) + 1


def _timestamp_rules(config: types.SimpleNamespace, settings: Settings) -> tuple[int, ...]:
    if not config.return_timestamps:
        return ()
    if not hasattr(config, "no_timestamps_token_id") or len(settings.eos_token_id) != 1:
        raise ValueError("timestamps need a no_timestamps_token_id and one eos_token_id")
    latest = getattr(config, "max_initial_timestamp_index", None)
    return (
        _first_time(config),
        settings.eos_token_id[0] or settings.bos_token_id or 0,
        _NO_TOKEN if latest is None else _first_time(config) + latest,
        int(getattr(config, "_detect_timestamp_from_logprob", True)),
    )


def _count_frames(inputs: torch.Tensor, mask: torch.Tensor | None, is_long: bool) -> list[int]:
    """Transformers looks at the mask only in a batch of long audio."""
    if not is_long or len(inputs) == 1:
        return [inputs.shape[2]] * len(inputs)
    if mask is None or mask.shape != inputs.shape[::2]:
        raise ValueError(
            "a batch of long audio needs an attention_mask, with a place for each frame"
        )
    return (mask != 0).sum(1).tolist()


def _without_ending(tokens: list[int], config: types.SimpleNamespace) -> list[int]:
    """Whisper takes off as many tokens as are padding, wherever those are, and one stop token."""
    if tokens[-1] == config.pad_token_id:
        padding = tokens.count(tokens[-1]) - (config.pad_token_id == config.eos_token_id)
        tokens = tokens[: len(tokens) - padding]
    return tokens[:-1] if tokens[-1:] == [config.eos_token_id] else tokens


def _whole_segments(tokens: list[int], job: _WhisperJob) -> list[int]:
    """Two timestamps in a row end a segment. Whisper decodes again what follows the last one."""
    first_time = _first_time(job.config)
    is_time = [token >= first_time for token in tokens]
    ends = [place for place, pair in enumerate(itertools.pairwise(is_time)) if all(pair)]
    if not ends or is_time[-2:] == [False, True]:
        return tokens
    if (tokens[ends[-1]] - first_time) * STRIDE < job.frames[0]:
        raise ValueError(
            "the model wrote timestamps, and model.generate would go on to decode the audio after"
            " them; pass return_timestamps=True, or add the timestamps to suppress_tokens"
        )
    return tokens[: ends[-1] + 2]


@dataclasses.dataclass
class WhisperTask(Task):
    """Transcribes one window of audio, or with timestamps or a prompt walks through any number."""

    # A walk has room for at least so many.
    least_frames: int

    input_name = "input_features"
    stock = WhisperForConditionalGeneration

    def example_job(self, batch: int, options: dict[str, Any]) -> Job:
        return self.start(self.example_source(batch)[0], None, options)

    def example_source(self, batch: int) -> tuple[torch.Tensor, ...]:
        shape = (batch, self.model.config.num_mel_bins, self._window)
        return (torch.zeros(shape, dtype=self.model.dtype, device=self.model.device),)

    def _read_fields(self, options: dict[str, Any], is_long: bool) -> types.SimpleNamespace:
        for name in _UNSUPPORTED:
            if (value := options.pop(name, None)) is not None and value is not False:
                raise unsupported(name, value)
        for name in _IDLE:
            options.pop(name, None)
        spoken = [options.pop(name, None) for name in ("language", "task", "is_multilingual")]
        overrides = {n: value for n in _OVERRIDES if (value := options.pop(n, None)) is not None}
        given_temperature = options.pop("temperature", None)

        # Whisper hands its config on to the usual `generate`, which fills in each None again.
        lists = {
            n: options[n] for n in ("suppress_tokens", "begin_suppress_tokens") if n in options
        }
        given = {name: value for name, value in options.items() if value is not None}
        fields = merge_fields(self.model, given | lists) | overrides
        if is_long and fields.get("return_timestamps") is False:
            raise ValueError("audio of more than one window needs return_timestamps=True")
        fields["return_timestamps"] = is_long or bool(fields.get("return_timestamps"))
        if fields.get("no_speech_threshold") is not None:
            raise unsupported("no_speech_threshold", fields["no_speech_threshold"])
        for name in _UNSUPPORTED_FIELDS:
            if fields[name] not in (None, DEFAULTS.get(name), False, []):
                raise unsupported(name, fields[name])
        # Only this argument makes it sample, and then never with beams.
        temperature = _first_temperature(given_temperature, fields)
        fields |= {"do_sample": temperature > 0, "temperature": temperature or 1.0}
        if temperature:
            fields["num_beams"] = 1
        config = types.SimpleNamespace(**fields)
        stock: Any = self.stock
        stock._set_language_and_task(*spoken, config)
        return config

    def _prompt(self, batch: int, config: Any) -> torch.Tensor:
        """Has Transformers lay out the prompt, with a gap where it would detect the language."""
        gaps = torch.full((batch,), GAP, device="cpu")
        detector = types.SimpleNamespace(device="cpu", detect_language=lambda **_: gaps)
        lay_out: Any = WhisperForConditionalGeneration._retrieve_init_tokens
        prompt: torch.Tensor = lay_out(detector, None, batch, config, self.model.config, None, {})
        return prompt

    def _walk(self, job: _WhisperJob) -> _WhisperJob:
        settings, config, (audio,) = job.settings, job.config, job.source
        for name in ("condition_on_prev_tokens", "forced_eos_token_id"):
            if getattr(config, name, None):
                raise ValueError(f"{name} is not supported with timestamps or prompt_ids")
        if len(settings.eos_token_id) != 1 or settings.pad_token_id is None:
            raise ValueError("timestamps and prompt_ids need one eos_token_id and a pad_token_id")
        grows = settings.max_new_tokens is None
        walk = Walk(
            _first_time(config),
            *(settings.eos_token_id[0], settings.padding, settings.after_beam),
            growth=self._uncounted(job.prompt) if grows else 0,
            max_length=self.model.config.max_target_positions if grows else job.longest,
        )
        windows = math.ceil(max(audio.shape[2], self.least_frames) / self._window)
        return dataclasses.replace(job, walk=walk, windows=round_up(max(windows, _FEWEST_WINDOWS)))

    @property
    def _window(self) -> int:
        return int(STRIDE * self.model.config.max_source_positions)

    def _uncounted(self, prompt: torch.Tensor) -> int:
        """Here `max_length` omits the prompt, or most of it."""
        return int(min(prompt.shape[1], self.model.config.max_target_positions // 2 - 1))

    def _longest(self, settings: Settings, prompt: torch.Tensor) -> int:
        if settings.max_new_tokens is not None:
            return super()._longest(settings, prompt)
        longest = (settings.max_length or DEFAULTS["max_length"]) + self._uncounted(prompt)
        return int(min(longest, self.model.config.max_target_positions))

    def start(self, inputs: Any, mask: torch.Tensor | None, options: dict[str, Any]) -> Job:
        if inputs is None:
            raise TypeError("generate needs input_features")
        bins = self.model.config.num_mel_bins
        if inputs.dim() != 3 or not inputs.numel() or inputs.shape[1] != bins:
            raise ValueError(
                f"expected input_features of shape [batch, {bins}, frames], but got"
                f" {list(inputs.shape)}"
            )
        is_long, context = inputs.shape[2] > self._window, options.pop("prompt_ids", None)
        config = self._read_fields(options, is_long)
        settings, prompt = read_settings(vars(config)), self._prompt(len(inputs), config)
        languages = tuple(config.lang_to_id.values()) if (prompt == GAP).any() else ()
        is_one_call = getattr(config, "force_unique_generate_call", False)
        if languages and (settings.do_sample or (is_one_call and context is not None)):
            raise ValueError("with these settings the language cannot be detected; pass language=")
        if is_long and is_one_call:
            raise ValueError("force_unique_generate_call takes only one window of audio")
        if context is not None:
            context = torch.as_tensor(context).cpu()
            if context.dim() != 1 or (context < 0).any():
                raise ValueError("expected prompt_ids to be one row of tokens")
            prompt = torch.cat([context.long().expand(len(prompt), -1), prompt], 1)

        job = _WhisperJob(
            settings,
            prompt,
            torch.ones_like(prompt, dtype=torch.bool),
            self._longest(settings, prompt),
            (F.pad(inputs.to(self.model.dtype), (0, max(self._window - inputs.shape[2], 0))),),
            languages,
            timestamps=_timestamp_rules(config, settings),
            frames=tuple(_count_frames(inputs, mask, is_long)),
            config=config,
        )
        walks = (config.return_timestamps or context is not None) and not is_one_call
        return self._walk(job) if walks else job

    def finish(self, job: Job, sequences: torch.Tensor, results: Mapping[str, Any]) -> Any:
        """Whisper returns neither the prompt nor the stop token."""
        assert isinstance(job, _WhisperJob)
        if getattr(job.config, "force_unique_generate_call", False):
            return sequences
        if job.walk:
            best = slice(0, len(sequences), job.settings.num_beams)
            rows, counts = (results[name][best].tolist() for name in ("transcript", "written"))
            texts = [row[:count] for row, count in zip(rows, counts, strict=True)]
        else:
            rows = sequences[:, job.prompt.shape[1] :].tolist()
            texts = [_whole_segments(_without_ending(row, job.config), job) for row in rows]
        width, padding = max(map(len, texts)), job.config.pad_token_id or 0
        return sequences.new_tensor([text + [padding] * (width - len(text)) for text in texts])
