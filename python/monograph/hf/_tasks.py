"""What each kind of model takes and returns: causal decoders, text encoders, and Whisper."""

import copy
import dataclasses
import types
from typing import Any

import torch
import torch.nn.functional as F

from .._errors import CompileError
from ._settings import Settings, read_settings

# In a prompt, a token for the model to choose.
GAP = -1


@dataclasses.dataclass(frozen=True)
class Job:
    """One call of `generate`. The prompt and its mask are on the host."""

    settings: Settings
    prompt: torch.Tensor
    mask: torch.Tensor
    # What the encoder takes, in the shapes that it was compiled for.
    source: tuple[torch.Tensor, ...] = ()
    gap_tokens: tuple[int, ...] = ()


def _require_tokens(tokens: Any, mask: torch.Tensor | None) -> None:
    if not isinstance(tokens, torch.Tensor):
        raise TypeError(f"expected input_ids to be a tensor, but got a {type(tokens).__name__}")
    if tokens.dim() != 2 or not tokens.numel() or tokens.dtype not in (torch.int32, torch.int64):
        raise ValueError(
            "expected input_ids to hold at least one integer, with a row for each sequence, but got"
            f" {tokens.dtype} of shape {list(tokens.shape)}"
        )
    if mask is not None and mask.shape != tokens.shape:
        raise ValueError(
            f"expected attention_mask of shape {list(tokens.shape)}, but got {list(mask.shape)}"
        )
    if tokens.min() < 0:
        raise ValueError(f"input_ids holds the negative token {int(tokens.min())}")


def _mask_of(tokens: torch.Tensor, mask: torch.Tensor | None, settings: Settings) -> torch.Tensor:
    """Without a mask, Transformers hides the padding token unless that also ends a sequence."""
    if mask is not None:
        return mask.to(torch.bool)
    if settings.pad_token_id in (None, *settings.eos_token_id):
        return torch.ones_like(tokens, dtype=torch.bool)
    return tokens != settings.padding


class CausalTask:
    """Continues a prompt."""

    input_name = "input_ids"

    def __init__(self, model: Any) -> None:
        self.model = model

    def example_source(self, batch: int) -> tuple[torch.Tensor, ...]:
        return ()

    def start(
        self, inputs: torch.Tensor, mask: torch.Tensor | None, options: dict[str, Any]
    ) -> Job:
        _require_tokens(inputs, mask)
        settings = read_settings(self.model.generation_config, options)
        return Job(settings, inputs.cpu().long(), _mask_of(inputs, mask, settings).cpu())

    def finish(self, job: Job, sequences: torch.Tensor) -> torch.Tensor:
        """Returns what `model.generate` makes of the decoder's tokens."""
        return sequences


class TextToTextTask(CausalTask):
    """Encodes a text, padded to a fixed length, and decodes from the start token."""

    def __init__(self, model: Any, max_input_length: int) -> None:
        super().__init__(model)
        self._length = max_input_length

    def example_source(self, batch: int) -> tuple[torch.Tensor, ...]:
        tokens = torch.zeros((batch, self._length), dtype=torch.int64, device=self.model.device)
        return tokens, torch.ones_like(tokens, dtype=torch.bool)

    def start(
        self, inputs: torch.Tensor, mask: torch.Tensor | None, options: dict[str, Any]
    ) -> Job:
        text = super().start(inputs, mask, options)
        room = self._length - inputs.shape[1]
        if room < 0:
            raise ValueError(
                f"the input has {inputs.shape[1]} tokens, but the limit is {self._length}; shorten"
                " it, or call compile_generate with a larger max_input_length"
            )
        first = text.settings.decoder_start_token_id
        first = self.model.generation_config.bos_token_id if first is None else first
        if first is None:
            raise ValueError("the model has no token to start from; pass decoder_start_token_id")
        prompt = torch.full((len(inputs), 1), first, device="cpu")
        source = F.pad(text.prompt, (0, room)), F.pad(text.mask, (0, room))
        return Job(text.settings, prompt, torch.ones_like(prompt, dtype=torch.bool), source)


class WhisperTask(CausalTask):
    """Transcribes one window of audio, without timestamps."""

    input_name = "input_features"

    def example_source(self, batch: int) -> tuple[torch.Tensor, ...]:
        config = self.model.config
        shape = (batch, config.num_mel_bins, 2 * config.max_source_positions)
        return (torch.zeros(shape, dtype=self.model.dtype, device=self.model.device),)

    def _prompt(self, batch: int, config: Any) -> torch.Tensor:
        """Has Transformers lay out the prompt, with a gap where it would detect the language."""
        gaps = torch.full((batch,), GAP)
        detector = types.SimpleNamespace(device="cpu", detect_language=lambda **_: gaps)
        lay_out = type(self.model)._retrieve_init_tokens
        prompt: torch.Tensor = lay_out(detector, None, batch, config, self.model.config, None, {})
        return prompt

    def start(
        self, inputs: torch.Tensor, mask: torch.Tensor | None, options: dict[str, Any]
    ) -> Job:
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
        config = copy.copy(self.model.generation_config)
        language, task = options.pop("language", None), options.pop("task", None)
        self.model._set_language_and_task(language, task, None, config)
        if options.pop("return_timestamps", getattr(config, "return_timestamps", False)):
            raise ValueError("timestamps are not supported; pass return_timestamps=False")
        config.return_timestamps = False
        prompt = self._prompt(len(inputs), config)

        # Whisper samples when it is given a temperature, and its max_length omits the prompt.
        settings = read_settings(config, options | {"do_sample": bool(options.get("temperature"))})
        if settings.max_length is not None:
            length = min(
                settings.max_length + prompt.shape[1], self.model.config.max_target_positions
            )
            settings = dataclasses.replace(settings, max_length=length)
        languages = tuple(config.lang_to_id.values()) if (prompt == GAP).any() else ()
        if languages and settings.do_sample:
            raise ValueError("sampling cannot detect the language; pass language=")
        source = F.pad(inputs.to(self.model.dtype), (0, frames - inputs.shape[2]))
        return Job(
            settings, prompt, torch.ones_like(prompt, dtype=torch.bool), (source,), languages
        )

    def finish(self, job: Job, sequences: torch.Tensor) -> torch.Tensor:
        """Whisper returns neither the prompt nor the stop token."""
        text = sequences[:, job.prompt.shape[1] :]
        stops = torch.tensor(job.settings.eos_token_id, dtype=text.dtype, device=text.device)
        has_ended = torch.isin(text, stops).cumsum(1) > 0
        return text.masked_fill(has_ended, job.settings.padding)[:, ~has_ended.all(0)]


def task_for(model: Any, max_input_length: int) -> CausalTask:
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
