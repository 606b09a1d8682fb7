"""Reads the settings of `model.generate`, and refuses those that would not be honoured."""

import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from transformers import GenerationConfig, GenerationMixin

from ._fields import is_idle

FIELDS = tuple(name for name in vars(GenerationConfig()) if not name.startswith("_"))
DEFAULTS: dict[str, Any] = GenerationConfig._get_default_generation_params()
# Transformers counts its default `max_length` from the end of the prompt.
_DEFAULT_NEW_TOKENS: int = DEFAULTS["max_length"]
_BLANK = {name: DEFAULTS.get(name) for name in FIELDS} | {"max_length": None}

# The arguments of `generate` that are not fields. The first kind changes nothing by itself.
_IDLE_ARGUMENTS = {"assistant_tokenizer", "synced_gpus", "tokenizer", "trust_remote_code"}
_ARGUMENTS = {*inspect.signature(GenerationMixin.generate).parameters, *_IDLE_ARGUMENTS}


def _token_list(tokens: int | Sequence[int] | torch.Tensor) -> tuple[int, ...]:
    return tuple(torch.as_tensor(tokens).flatten().tolist())


@dataclasses.dataclass(frozen=True)
class Settings:
    """The fields that are supported. Each default is what Transformers makes of None."""

    max_new_tokens: int | None = None
    max_length: int | None = None
    min_new_tokens: int | None = None
    min_length: int = 0
    do_sample: bool = False
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    repetition_penalty: float = 1.0
    remove_invalid_values: bool = False
    bos_token_id: int | None = None
    eos_token_id: tuple[int, ...] = ()
    pad_token_id: int | None = None
    # One token, or one for each sequence.
    decoder_start_token_id: tuple[int, ...] = ()
    suppress_tokens: tuple[int, ...] = ()
    begin_suppress_tokens: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        is_greedy = not self.do_sample
        rules = {
            "max_new_tokens": (self.max_new_tokens is None or self.max_new_tokens > 0, "above 0"),
            "repetition_penalty": (self.repetition_penalty > 0, "above 0"),
            "temperature": (is_greedy or self.temperature > 0, "above 0"),
            "top_k": (is_greedy or self.top_k >= 0, "at least 0"),
            "top_p": (is_greedy or self.top_p >= 0, "at least 0"),
        }
        for name, (holds, expected) in rules.items():
            if not holds:
                raise ValueError(f"expected {name} to be {expected}, but got {getattr(self, name)}")

    @property
    def padding(self) -> int:
        """The token that follows the end of a sequence."""
        return (*self.eos_token_id, 0)[0] if self.pad_token_id is None else int(self.pad_token_id)

    def shortest(self, prompt_length: int) -> int:
        return (
            self.min_length if self.min_new_tokens is None else prompt_length + self.min_new_tokens
        )

    def longest(self, prompt_length: int, positions: int | None) -> int:
        """The model's number of `positions` bounds only the default."""
        if self.max_new_tokens is not None:
            return prompt_length + self.max_new_tokens
        if self.max_length is not None:
            return self.max_length
        default = prompt_length + _DEFAULT_NEW_TOKENS
        return min(default, positions or default)


_SUPPORTED = {field.name: field.default for field in dataclasses.fields(Settings)}


def unsupported(name: str, value: Any) -> ValueError:
    advice = f"pass {name}={DEFAULTS.get(name)!r}, or set that in model.generation_config"
    return ValueError(
        f"{name}={value!r} is not supported; {advice if name in FIELDS else 'leave it out'}"
    )


def _refuse_misplaced_fields(config: Any) -> None:
    """Transformers takes no setting from the model's own config, and says so."""
    present = (name for name in DEFAULTS.keys() & vars(config) if name != "use_cache")
    if any(present) and (misplaced := config._get_generation_parameters()):
        raise ValueError(
            f"model.config has {', '.join(misplaced)}; move that to model.generation_config"
        )


def merge_fields(model: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields in force: a call's keywords, its config, the model's, and the defaults.

    With them is `is_encoder_decoder`, on which the effect of some depends.
    """
    options = dict(options)
    given = options.pop("generation_config", None)
    if given is None:
        _refuse_misplaced_fields(model.config)
    fields = dict(_BLANK)
    for config in (model.generation_config, *([] if given is None else [given])):
        fields |= {n: v for n, v in vars(config).items() if v is not None or n not in fields}

    for name, value in options.items():
        is_empty = value is None or (isinstance(value, list) and not value)
        if name in fields:
            fields[name] = value
        elif name not in _ARGUMENTS and value is not None:
            raise TypeError(
                f"generate takes no argument {name!r}; it takes {', '.join(_SUPPORTED)}"
            )
        elif not is_empty and name not in _IDLE_ARGUMENTS:
            raise unsupported(name, value)
    return fields | {"is_encoder_decoder": model.config.is_encoder_decoder}


def read_settings(fields: Mapping[str, Any]) -> Settings:
    for name in FIELDS:
        if name not in _SUPPORTED and not is_idle(name, fields):
            raise unsupported(name, fields[name])
    chosen: dict[str, Any] = {
        name: _token_list(fields[name]) if default == () else fields[name]
        for name, default in _SUPPORTED.items()
        if fields[name] is not None
    }
    return Settings(**chosen)
