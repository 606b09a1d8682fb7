"""Reads the settings of `model.generate`, and refuses those that would not be honoured."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from transformers import GenerationConfig

_DEFAULT_NEW_TOKENS = 20
# These do not change the tokens, at least without beams.
_WITHOUT_EFFECT = {
    *("bos_token_id", "cache_config", "cache_implementation", "compile_config", "disable_compile"),
    *("early_stopping", "length_penalty", "max_cache_len", "prefill_chunk_size", "use_cache"),
    "transformers_version",
}


def _token_list(tokens: int | Sequence[int] | torch.Tensor | None) -> tuple[int, ...]:
    return () if tokens is None else tuple(torch.as_tensor(tokens).flatten().tolist())


@dataclasses.dataclass(frozen=True)
class Settings:
    """The settings that are supported, with the names and defaults that Transformers has."""

    max_new_tokens: int | None = None
    max_length: int | None = None
    min_new_tokens: int | None = None
    min_length: int = 0
    do_sample: bool = False
    temperature: float = 1.0
    top_k: int | None = 50
    top_p: float = 1.0
    repetition_penalty: float = 1.0
    eos_token_id: tuple[int, ...] = ()
    pad_token_id: int | None = None
    decoder_start_token_id: int | None = None
    suppress_tokens: tuple[int, ...] = ()
    begin_suppress_tokens: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        rules = {
            "max_new_tokens": (self.max_new_tokens is None or self.max_new_tokens > 0, "above 0"),
            "repetition_penalty": (self.repetition_penalty > 0, "above 0"),
            "temperature": (not self.do_sample or self.temperature > 0, "above 0"),
            "top_k": ((self.top_k or 0) >= 0, "at least 0"),
            "top_p": (0 <= self.top_p <= 1, "from 0 to 1"),
        }
        for name, (holds, expected) in rules.items():
            if not holds:
                raise ValueError(f"expected {name} to be {expected}, but got {getattr(self, name)}")

    @property
    def padding(self) -> int:
        """The token that follows the end of a sequence."""
        return (*self.eos_token_id, 0)[0] if self.pad_token_id is None else self.pad_token_id

    def shortest(self, prompt_length: int) -> int:
        return (
            self.min_length if self.min_new_tokens is None else prompt_length + self.min_new_tokens
        )

    def longest(self, prompt_length: int) -> int:
        if self.max_new_tokens is None and self.max_length is not None:
            return self.max_length
        return prompt_length + (self.max_new_tokens or _DEFAULT_NEW_TOKENS)


def _is_set(value: Any) -> bool:
    """The number 0 may name a token."""
    return bool(value) or type(value) in (int, float)


def read_settings(config: Any, options: Mapping[str, Any]) -> Settings:
    """Combines a model's generation config with the keyword arguments of a call."""
    blank: Any = GenerationConfig()
    supported = {field.name: field.default for field in dataclasses.fields(Settings)}
    known = [name for name in vars(blank) if not name.startswith("_")]
    if unknown := sorted(name for name in options.keys() - known if options[name] is not None):
        raise TypeError(
            f"generate takes no argument {unknown[0]!r}; it takes {', '.join(supported)}"
        )

    given = {name: options.get(name, getattr(config, name, None)) for name in known}
    neutral = blank._get_default_generation_params()
    for name, value in given.items():
        is_neutral = not _is_set(value) or value == neutral.get(name)
        if not is_neutral and name not in {*supported, *_WITHOUT_EFFECT}:
            raise ValueError(
                f"{name}={value!r} is not supported; pass {name}={neutral.get(name)!r}, or set that"
                " in model.generation_config"
            )
    chosen: dict[str, Any] = {
        name: _token_list(given[name]) if default == () else given[name]
        for name, default in supported.items()
        if given.get(name) is not None or (name == "top_k" and name in options)
    }
    return Settings(**chosen)
