"""What Whisper's own `generate` adds to the usual one, for one window of audio."""

import dataclasses
import itertools
import types
from typing import Any

import torch
import torch.nn.functional as F
from transformers import WhisperForConditionalGeneration

from ._settings import DEFAULTS, merge_fields, read_settings, unsupported
from ._tasks import Job, Task

# In a prompt, a token for the model to choose.
GAP = -1
# The encoder has a position, and the decoder a timestamp, for each two frames.
_STRIDE = 2
_THRESHOLDS = ("compression_ratio_threshold", "logprob_threshold")
# The arguments that default to the generation config's field of that name.
_OVERRIDES = (
    "force_unique_generate_call",
    "no_speech_threshold",
    "return_timestamps",
    *_THRESHOLDS,
)
_UNSUPPORTED = ("monitor_progress", "prompt_ids", "return_segments", "return_token_timestamps")
# Whisper's own `generate` gives these another meaning.
_UNSUPPORTED_FIELDS = ("assistant_model", "num_return_sequences", "return_dict_in_generate")
# These are about later windows or the times of segments.
_IDLE = (
    *("condition_on_prev_tokens", "num_segment_frames", "prompt_condition_type"),
    *("time_precision", "time_precision_features"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _WhisperJob(Job):
    # The fields in force, with those that only Whisper has.
    config: types.SimpleNamespace
    frames: int


def _first_temperature(given: Any, fields: dict[str, Any]) -> float:
    """Whisper goes on to the next of several temperatures when a text fails a threshold."""
    first, *others = given if isinstance(given, list | tuple) else [given]
    for name in _THRESHOLDS:
        if others and fields.get(name) is not None:
            raise ValueError(f"{name} is not supported with several temperatures; pass only one")
    return max(first or 0.0, 0.0)


def _without_ending(tokens: list[int], config: types.SimpleNamespace) -> list[int]:
    """Whisper takes off as many tokens as are padding, wherever those are, and one stop token."""
    if tokens[-1] == config.pad_token_id:
        padding = tokens.count(tokens[-1]) - (config.pad_token_id == config.eos_token_id)
        tokens = tokens[: len(tokens) - padding]
    return tokens[:-1] if tokens[-1:] == [config.eos_token_id] else tokens


def _whole_segments(tokens: list[int], job: _WhisperJob) -> list[int]:
    """Two timestamps in a row end a segment. Whisper decodes again what follows the last one."""
    first_time = getattr(job.config, "no_timestamps_token_id", float("inf")) + 1
    is_time = [token >= first_time for token in tokens]
    ends = [place for place, pair in enumerate(itertools.pairwise(is_time)) if all(pair)]
    if not ends or is_time[-2:] == [False, True]:
        return tokens
    if (tokens[ends[-1]] - first_time) * _STRIDE < job.frames:
        raise ValueError(
            "the model wrote timestamps, and model.generate would go on to decode the audio after"
            " them, which is not supported; add the timestamps to suppress_tokens"
        )
    return tokens[: ends[-1] + 2]


class WhisperTask(Task):
    """Transcribes one window of audio, without timestamps."""

    input_name = "input_features"
    stock = WhisperForConditionalGeneration

    def example_job(self, batch: int, options: dict[str, Any]) -> Job:
        return self.start(self.example_source(batch)[0], None, options)

    def example_source(self, batch: int) -> tuple[torch.Tensor, ...]:
        config = self.model.config
        shape = (batch, config.num_mel_bins, _STRIDE * config.max_source_positions)
        return (torch.zeros(shape, dtype=self.model.dtype, device=self.model.device),)

    def _read_fields(self, options: dict[str, Any]) -> types.SimpleNamespace:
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
        if fields.setdefault("return_timestamps", False):
            raise ValueError("timestamps are not supported; pass return_timestamps=False")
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

    def start(self, inputs: Any, mask: torch.Tensor | None, options: dict[str, Any]) -> Job:
        if inputs is None:
            raise TypeError("generate needs input_features")
        bins, frames = self.example_source(0)[0].shape[1:]
        if (
            inputs.dim() != 3
            or not len(inputs)
            or inputs.shape[1] != bins
            or inputs.shape[2] > frames
        ):
            raise ValueError(
                f"expected input_features of shape [batch, {bins}, {frames}], but got"
                f" {list(inputs.shape)}; cut longer audio into windows"
            )
        config = self._read_fields(options)
        settings, prompt = read_settings(vars(config)), self._prompt(len(inputs), config)
        languages = tuple(config.lang_to_id.values()) if (prompt == GAP).any() else ()
        if languages and settings.do_sample:
            raise ValueError("sampling cannot detect the language; pass language=")

        longest, positions = self._longest(settings, prompt), self.model.config.max_target_positions
        if settings.max_new_tokens is None:
            # Here `max_length` omits the prompt.
            omitted = min(prompt.shape[1], positions // 2 - 1)
            longest = min((settings.max_length or DEFAULTS["max_length"]) + omitted, positions)
        source = F.pad(inputs.to(self.model.dtype), (0, frames - inputs.shape[2]))
        visible = torch.ones_like(prompt, dtype=torch.bool)
        return _WhisperJob(
            settings,
            prompt,
            visible,
            longest,
            (source,),
            languages,
            config=config,
            frames=inputs.shape[2],
        )

    def finish(self, job: Job, sequences: torch.Tensor) -> torch.Tensor:
        """Whisper returns neither the prompt nor the stop token."""
        assert isinstance(job, _WhisperJob)
        if getattr(job.config, "force_unique_generate_call", False):
            return sequences
        rows = sequences[:, job.prompt.shape[1] :].tolist()
        texts = [_whole_segments(_without_ending(row, job.config), job) for row in rows]
        width, padding = max(map(len, texts)), job.config.pad_token_id or 0
        return sequences.new_tensor([text + [padding] * (width - len(text)) for text in texts])
