"""What Parakeet, a transducer, is given and returns."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F

from ._settings import Settings, merge_fields, read_settings, unsupported
from ._tasks import Job, Task, start_tokens

# The settings that a transducer follows, and those that change nothing in a greedy search.
_FOLLOWED = {
    *("max_length", "max_new_tokens", "suppress_tokens"),
    *("bos_token_id", "decoder_start_token_id", "eos_token_id", "pad_token_id"),
    *("early_stopping", "length_penalty", "min_p", "temperature", "top_k", "top_p"),
    *("output_logits", "output_scores", "renormalize_logits", "return_dict_in_generate"),
    *("max_matching_ngram_size", "num_assistant_tokens", "tokenizer"),
}


@dataclasses.dataclass
class ParakeetTask(Task):
    """Encodes audio, padded to a fixed number of frames, and walks along what the encoder gives."""

    frames: int
    bins: int
    # The encoder's strided convolutions: how many there are, their stride, and their size.
    convolutions: int
    stride: int
    kernel: int
    symbols_per_frame: int

    input_name = "input_features"

    @classmethod
    def of(cls, model: Any, frames: int) -> "ParakeetTask":
        config = model.config.encoder_config
        count = int(math.log2(config.subsampling_factor))
        shape = config.subsampling_conv_stride, config.subsampling_conv_kernel_size
        return cls(model, frames, config.num_mel_bins, count, *shape, model.max_symbols_per_step)

    def example_job(self, batch: int, options: dict[str, Any]) -> Job:
        return self.start(torch.zeros((batch, self.frames, self.bins), device="cpu"), None, options)

    def _encoded_length(self, frames: int) -> int:
        for _ in range(self.convolutions):
            frames = (frames + (self.kernel - 1) // 2 * 2 - self.kernel) // self.stride + 1
        return frames

    def _read_settings(self, options: dict[str, Any]) -> Settings:
        fields = merge_fields(self.model, options)
        settings = read_settings(fields)
        for name, value in vars(settings).items():
            if name not in _FOLLOWED and value != getattr(Settings, name):
                raise unsupported(name, fields[name])
        # Its result is the same either way.
        return dataclasses.replace(settings, return_dict_in_generate=False)

    def start(self, inputs: Any, mask: torch.Tensor | None, options: dict[str, Any]) -> Job:
        if inputs is None:
            raise TypeError("generate needs input_features")
        if inputs.dim() != 3 or not inputs.numel() or inputs.shape[2] != self.bins:
            raise ValueError(
                f"expected input_features of shape [batch, frames, {self.bins}], but got"
                f" {list(inputs.shape)}"
            )
        (batch, frames, _), settings = inputs.shape, self._read_settings(options)
        if frames > self.frames:
            raise ValueError(
                f"the audio has {frames} frames, but the limit is {self.frames}; shorten it, or"
                " call compile_generate with a larger max_input_length"
            )
        mask = torch.ones((batch, frames), device="cpu") if mask is None else mask
        if mask.shape != inputs.shape[:2]:
            raise ValueError(
                f"expected attention_mask of shape {[batch, frames]}, but got {list(mask.shape)}"
            )
        encoded, prompt = self._encoded_length(frames), start_tokens(settings, batch)
        is_bounded = settings.max_new_tokens or settings.max_length
        longest = settings.longest(1, None) if is_bounded else self.symbols_per_frame * encoded
        source = (
            F.pad(inputs.to(self.model.dtype), (0, 0, 0, self.frames - frames)),
            F.pad(mask != 0, (0, self.frames - frames)),
        )
        return Job(settings, prompt, torch.ones_like(prompt, dtype=torch.bool), longest, source)

    def finish(self, job: Job, sequences: torch.Tensor, results: Mapping[str, Any]) -> Any:
        # Not every version of Transformers has it.
        from transformers.models.parakeet.generation_parakeet import ParakeetRNNTGenerateOutput

        kind: Any = ParakeetRNNTGenerateOutput
        rows, length = sequences.shape
        return kind(
            sequences=sequences, durations=results["durations"][:rows, :length].contiguous()
        )
