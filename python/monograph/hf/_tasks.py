"""What a model that takes text is given and returns: a causal decoder, or one with an encoder."""

import dataclasses
from typing import Any

import torch
import torch.nn.functional as F
from transformers import GenerationConfig, GenerationMixin

from ._models import accepts, core_of
from ._settings import Settings, merge_fields, read_settings


@dataclasses.dataclass(frozen=True)
class Job:
    """One call of `generate`. The prompt and its mask are on the host."""

    settings: Settings
    prompt: torch.Tensor
    mask: torch.Tensor
    # The most tokens that the settings allow a sequence.
    longest: int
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


def _penalizes_padding(model: Any) -> bool:
    """Asks Transformers, whose later versions have the repetition penalty skip left padding."""
    tokens: Any = torch.tensor([[0, 1]], device="cpu")
    penalize = GenerationMixin._get_logits_processor(
        core_of(model),
        GenerationConfig(repetition_penalty=2.0),
        input_ids_seq_length=2,
        model_kwargs={"attention_mask": tokens != 0},
    )
    return bool(penalize(tokens, torch.ones(1, 2, device="cpu"))[0, 0] != 1)


class Task:
    """Turns the arguments of `generate` into a job, and the decoder's tokens into its result."""

    input_name = "input_ids"
    # The class whose `generate` this follows.
    stock: type = GenerationMixin

    def __init__(self, model: Any) -> None:
        self.model = model

    def default_settings(self) -> Settings:
        return self._read_settings({})

    def example_source(self, batch: int) -> tuple[torch.Tensor, ...]:
        return ()

    def start(
        self, inputs: torch.Tensor, mask: torch.Tensor | None, options: dict[str, Any]
    ) -> Job:
        raise NotImplementedError

    def count_unpenalized(self, job: Job) -> torch.Tensor:
        """Returns for each prompt how many of its first tokens the repetition penalty skips."""
        return job.prompt.new_zeros(len(job.prompt))

    def finish(self, job: Job, sequences: torch.Tensor) -> torch.Tensor:
        return sequences

    def _read_settings(self, options: dict[str, Any]) -> Settings:
        return read_settings(merge_fields(self.model, options))

    def _longest(self, settings: Settings, prompt: torch.Tensor) -> int:
        positions = getattr(self.model.config, "max_position_embeddings", None)
        return settings.longest(prompt.shape[1], positions)

    def _read_mask(self, given: torch.Tensor) -> torch.Tensor:
        given, config = given.cpu(), self.model.config
        mask = given.to(torch.bool)
        if not (mask == given).all():
            raise ValueError("expected attention_mask to hold only 0 and 1")
        # With a finite mask, attention would then be spread over our padding too.
        is_finite = config.is_encoder_decoder or config._attn_implementation == "eager"
        if is_finite and not mask.any(1).all():
            raise ValueError("a sequence is all padding; give it a token that is not masked")
        return mask


class CausalTask(Task):
    """Continues a prompt."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._takes_mask = accepts(model, "attention_mask")
        self._penalizes_padding = _penalizes_padding(model)

    def start(
        self, inputs: torch.Tensor, mask: torch.Tensor | None, options: dict[str, Any]
    ) -> Job:
        _require_tokens(inputs, mask)
        settings, prompt = self._read_settings(options), inputs.cpu().long()
        if mask is None:
            # Transformers hides the padding token, unless that also ends a sequence.
            hides = self._takes_mask and settings.pad_token_id not in (None, *settings.eos_token_id)
            mask = prompt != settings.padding if hides else torch.ones_like(prompt)
        return Job(settings, prompt, self._read_mask(mask), self._longest(settings, prompt))

    def count_unpenalized(self, job: Job) -> torch.Tensor:
        return (
            super().count_unpenalized(job) if self._penalizes_padding else job.mask.int().argmax(1)
        )


class TextToTextTask(Task):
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
        _require_tokens(inputs, mask)
        settings, room = self._read_settings(options), self._length - inputs.shape[1]
        if room < 0:
            raise ValueError(
                f"the input has {inputs.shape[1]} tokens, but the limit is {self._length}; shorten"
                " it, or call compile_generate with a larger max_input_length"
            )
        first = settings.decoder_start_token_id or (settings.bos_token_id,)
        if None in first:
            raise ValueError("the model has no token to start from; pass decoder_start_token_id")
        if len(first) not in (1, len(inputs)):
            raise ValueError(
                f"decoder_start_token_id has {len(first)} tokens, for {len(inputs)} texts"
            )
        prompt = torch.tensor(first, device="cpu").expand(len(inputs))[:, None]
        mask = self._read_mask(torch.ones_like(inputs) if mask is None else mask)
        source = F.pad(inputs.cpu().long(), (0, room)), F.pad(mask, (0, room))
        visible = torch.ones_like(prompt, dtype=torch.bool)
        return Job(settings, prompt, visible, self._longest(settings, prompt), source)
