"""What a model that takes text is given and returns: a causal decoder, or one with an encoder."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from transformers import GenerationConfig, GenerationMixin

from ._models import accepts, core_of
from ._settings import Settings
from ._settings_cache import find_settings
from ._staging import Table
from ._steps import EMBEDDED

_T = TypeVar("_T")


class Walk(NamedTuple, Generic[_T]):
    """What a walk through audio needs to know."""

    first_time: _T
    stop_token: _T
    pad_token: _T
    # What follows a beam that has ended.
    after_beam: _T
    # Transformers raises the length that a text may have with each window, up to a limit.
    growth: _T
    max_length: _T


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
    # What stands in for the prompt's tokens, which are then all `EMBEDDED`.
    embeddings: torch.Tensor | None = None
    # A cache of Transformers that holds the start of the prompt, and is to get the rest.
    past: Any = None
    # The arguments of `TimestampRules`, if they apply.
    timestamps: tuple[int, ...] = ()
    # For a walk through audio: the frames of each row, and the windows to have room for.
    walk: Walk[int] | None = None
    frames: tuple[int, ...] = ()
    windows: int = 0

    @property
    def embedded(self) -> int:
        """The length of the part of the prompt that Transformers does not count as tokens."""
        return 0 if self.embeddings is None else self.prompt.shape[1]


def _tokens_for_embeddings(embeddings: torch.Tensor, tokens: Any) -> torch.Tensor:
    if tokens is not None:
        raise ValueError("input_ids with inputs_embeds is not supported; pass only one")
    if embeddings.dim() != 3:
        raise ValueError(
            f"expected inputs_embeds of shape [batch, length, width], got {list(embeddings.shape)}"
        )
    return torch.full(embeddings.shape[:2], EMBEDDED, device="cpu")


def _read_tokens(tokens: Any, mask: torch.Tensor | None) -> torch.Tensor:
    """Returns them on the host."""
    if tokens is None:
        raise TypeError("generate needs input_ids")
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
    on_host: torch.Tensor = tokens.cpu().long()
    if (least := int(on_host.numpy().min())) < 0:
        raise ValueError(f"input_ids holds the negative token {least}")
    return on_host


def start_tokens(settings: Settings, batch: int) -> torch.Tensor:
    """Returns the prompt of a decoder that follows an encoder."""
    first = settings.decoder_start_token_id or (settings.bos_token_id,)
    if None in first:
        raise ValueError("the model has no token to start from; pass decoder_start_token_id")
    if len(first) not in (1, batch):
        raise ValueError(f"decoder_start_token_id has {len(first)} tokens, for {batch} texts")
    return torch.tensor(first, device="cpu").expand(batch)[:, None]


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


@dataclasses.dataclass
class Task:
    """Turns the arguments of `generate` into a job, and the decoder's tokens into its result.

    It reads only the model's configs, device and type, so that a saved program can do without it.
    """

    model: Any

    input_name: ClassVar[str] = "input_ids"
    # The class whose `generate` this follows.
    stock: ClassVar[type] = GenerationMixin

    def example_job(self, batch: int, options: dict[str, Any]) -> Job:
        """Returns a job with these settings, whatever its prompt is."""
        prompt = torch.ones((batch, 1), dtype=torch.int64, device="cpu")
        return self.start(prompt, prompt, options)

    def example_source(self, batch: int) -> tuple[torch.Tensor, ...]:
        return ()

    def start(self, inputs: Any, mask: torch.Tensor | None, options: dict[str, Any]) -> Job:
        raise NotImplementedError

    def count_unpenalized(self, job: Job) -> Table:
        """Returns for each prompt how many of its first tokens the repetition penalty skips."""
        return np.zeros(job.prompt.shape[0], np.int64)

    def finish(self, job: Job, sequences: torch.Tensor, results: Mapping[str, Any]) -> Any:
        return sequences

    def _read_settings(self, options: dict[str, Any]) -> Settings:
        return find_settings(self.model, options)

    def _longest(self, settings: Settings, prompt: torch.Tensor) -> int:
        positions = getattr(self.model.config, "max_position_embeddings", None)
        return settings.longest(prompt.shape[1], positions)

    def _read_mask(self, given: torch.Tensor) -> torch.Tensor:
        given, config = given.cpu(), self.model.config
        mask = given.to(torch.bool)
        if mask is not given and not (mask == given).all():
            raise ValueError("expected attention_mask to hold only 0 and 1")
        if mask.numpy().any(1).all():
            return mask
        # With a finite mask, attention would be spread over our padding too.
        if config.is_encoder_decoder or config._attn_implementation == "eager":
            raise ValueError("a sequence is all padding; give it a token that is not masked")
        return mask


@dataclasses.dataclass
class CausalTask(Task):
    """Continues a prompt."""

    takes_mask: bool
    penalizes_padding: bool

    @classmethod
    def of(cls, model: Any) -> "CausalTask":
        return cls(model, accepts(model, "attention_mask"), _penalizes_padding(model))

    def start(self, inputs: Any, mask: torch.Tensor | None, options: dict[str, Any]) -> Job:
        embeddings = options.pop("inputs_embeds", None)
        pasts = [options.pop(name, None) for name in ("past_key_values", "cache")]
        past = next((cache for cache in pasts if cache is not None), None)
        if embeddings is not None:
            inputs = _tokens_for_embeddings(embeddings, inputs)
        prompt, settings = _read_tokens(inputs, mask), self._read_settings(options)
        if mask is None:
            # Transformers hides the padding token, unless that also ends a sequence.
            hides = self.takes_mask and settings.pad_token_id not in (None, *settings.eos_token_id)
            tokens = prompt.numpy()
            mask = torch.from_numpy(
                tokens != settings.padding if hides else np.ones(tokens.shape, np.bool_)
            )
        mask, longest = self._read_mask(mask), self._longest(settings, prompt)
        return Job(settings, prompt, mask, longest, embeddings=embeddings, past=past)

    def finish(self, job: Job, sequences: torch.Tensor, results: Mapping[str, Any]) -> Any:
        return sequences[:, job.embedded :].contiguous() if job.embedded else sequences

    def count_unpenalized(self, job: Job) -> Table:
        if self.penalizes_padding:
            return super().count_unpenalized(job)
        # After embeddings, Transformers skips as many new tokens as there was padding.
        return job.mask.numpy().argmax(1) + np.int64(job.embedded)


@dataclasses.dataclass
class TextToTextTask(Task):
    """Encodes a text, padded to a fixed length, and decodes from the start token."""

    input_length: int

    def example_source(self, batch: int) -> tuple[torch.Tensor, ...]:
        tokens = torch.zeros(
            (batch, self.input_length), dtype=torch.int64, device=self.model.device
        )
        return tokens, torch.ones_like(tokens, dtype=torch.bool)

    def start(self, inputs: Any, mask: torch.Tensor | None, options: dict[str, Any]) -> Job:
        inputs = _read_tokens(inputs, mask)
        settings, room = self._read_settings(options), self.input_length - inputs.shape[1]
        if room < 0:
            raise ValueError(
                f"the input has {inputs.shape[1]} tokens, but the limit is {self.input_length};"
                " shorten it, or call compile_generate with a larger max_input_length"
            )
        prompt = start_tokens(settings, len(inputs))
        mask = self._read_mask(torch.ones_like(inputs) if mask is None else mask)
        source = F.pad(inputs, (0, room)), F.pad(mask, (0, room))
        visible = torch.ones_like(prompt, dtype=torch.bool)
        return Job(settings, prompt, visible, self._longest(settings, prompt), source)
