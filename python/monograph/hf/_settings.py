"""Reads the settings of `model.generate`, and refuses those that would not be honoured."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from transformers import GenerationConfig, GenerationMixin

from ._fields import is_idle

FIELDS = tuple(name for name in vars(GenerationConfig()) if not name.startswith("_"))
DEFAULTS: dict[str, Any] = GenerationConfig._get_default_generation_params()
# Transformers counts its default `max_length` from the end of the prompt.
_DEFAULT_NEW_TOKENS: int = DEFAULTS["max_length"]

# The arguments of `generate` that are not fields. The second kind changes nothing by itself.
_OBJECTS = ("assistant_model", "logits_processor", "stopping_criteria", "tokenizer")
_IDLE_ARGUMENTS = {"assistant_tokenizer", "synced_gpus", "trust_remote_code"}
_ARGUMENTS = {*inspect.signature(GenerationMixin.generate).parameters, *_IDLE_ARGUMENTS}

# Transformers' number of drafted tokens is only a bound, as its drafts end when they are unsure.
_OWN_DEFAULTS = ("max_length", "num_assistant_tokens")
_BLANK = {name: DEFAULTS.get(name) for name in FIELDS} | dict.fromkeys((*_OWN_DEFAULTS, *_OBJECTS))

# The program takes `early_stopping` as its place in this.
EARLY_STOPPING = (False, True, "never")


def _whole(number: Any) -> int:
    if int(number) != number:
        raise ValueError(f"{number!r} is not whole")
    return int(number)


def _token_list(tokens: int | Sequence[int] | torch.Tensor) -> tuple[int, ...]:
    if type(tokens) is int:
        return (tokens,)
    listed = sorted(tokens) if isinstance(tokens, set) else tokens
    return tuple(map(_whole, torch.as_tensor(listed).flatten().tolist()))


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
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    remove_invalid_values: bool = False
    bos_token_id: int | None = None
    eos_token_id: tuple[int, ...] = ()
    pad_token_id: int | None = None
    # One token, or one for each sequence.
    decoder_start_token_id: tuple[int, ...] = ()
    suppress_tokens: tuple[int, ...] = ()
    begin_suppress_tokens: tuple[int, ...] = ()
    forced_bos_token_id: tuple[int, ...] = ()
    forced_eos_token_id: tuple[int, ...] = ()
    bad_words_ids: tuple[tuple[int, ...], ...] = ()
    no_repeat_ngram_size: int = 0
    renormalize_logits: bool = False
    stop_strings: tuple[str, ...] = ()
    tokenizer: Any = None
    logits_processor: tuple[Any, ...] = ()
    stopping_criteria: tuple[Any, ...] = ()
    num_beams: int = 1
    length_penalty: float = 1.0
    early_stopping: bool | str = False
    num_return_sequences: int = 1
    assistant_model: Any = None
    num_assistant_tokens: int | None = None
    prompt_lookup_num_tokens: int = 0
    max_matching_ngram_size: int = 2
    return_dict_in_generate: bool = False
    output_scores: bool = False
    output_logits: bool = False

    def __post_init__(self) -> None:
        is_greedy = not self.do_sample
        beams = "above 0" if is_greedy else "1 when sampling"
        rules = {
            "max_new_tokens": (self.max_new_tokens is None or self.max_new_tokens > 0, "above 0"),
            "repetition_penalty": (self.repetition_penalty > 0, "above 0"),
            "temperature": (is_greedy or self.temperature > 0, "above 0"),
            "top_k": (is_greedy or self.top_k >= 0, "at least 0"),
            "top_p": (is_greedy or self.top_p >= 0, "at least 0"),
            "min_p": (is_greedy or 0 <= self.min_p <= 1, "from 0 to 1"),
            "bad_words_ids": (
                all(word and min(word) >= 0 for word in self.bad_words_ids),
                "lists of tokens",
            ),
            "num_beams": (self.num_beams == 1 or (is_greedy and self.num_beams > 1), beams),
            "early_stopping": (self.early_stopping in EARLY_STOPPING, "True, False or 'never'"),
            "num_return_sequences": (
                0 < self.num_return_sequences <= (self.num_beams if is_greedy else math.inf),
                "at least 1, and at most num_beams unless sampling",
            ),
            "num_assistant_tokens": (
                self.num_assistant_tokens is None or self.num_assistant_tokens > 0,
                "above 0",
            ),
            "prompt_lookup_num_tokens": (self.prompt_lookup_num_tokens >= 0, "at least 0"),
            "max_matching_ngram_size": (self.max_matching_ngram_size > 0, "above 0"),
        }
        for name, (holds, expected) in rules.items():
            if not holds:
                raise ValueError(f"expected {name} to be {expected}, but got {getattr(self, name)}")
        for name in ("forced_bos_token_id", "forced_eos_token_id"):
            if (forced := getattr(self, name)) and set(forced) <= set(self.suppress_tokens):
                raise ValueError(f"suppress_tokens has {name}, which leaves no token to choose")

    @property
    def padding(self) -> int:
        """The token that follows the end of a sequence."""
        return (*self.eos_token_id, 0)[0] if self.pad_token_id is None else int(self.pad_token_id)

    @property
    def after_beam(self) -> int:
        """The token that follows the end of a beam. Here Transformers takes a 0 for no padding."""
        return (self.padding or self.eos_token_id[0]) if self.eos_token_id else -1

    @property
    def pads(self) -> bool:
        """Transformers pads a sequence that has ended only if some token can end one."""
        own = (hasattr(criterion, "eos_token_id") for criterion in self.stopping_criteria)
        return bool(self.eos_token_id) or any(own)

    @property
    def has_own_code(self) -> bool:
        return bool(self.logits_processor or self.stopping_criteria)

    @property
    def copies(self) -> int:
        """The rows that each prompt takes."""
        return max(self.num_beams, self.num_return_sequences)

    @property
    def bad_phrases(self) -> tuple[tuple[int, ...], ...]:
        return tuple(word for word in self.bad_words_ids if len(word) > 1)

    @property
    def bad_tokens(self) -> tuple[int, ...]:
        """A stop token is never a bad word by itself."""
        singles = (word[0] for word in self.bad_words_ids if len(word) == 1)
        return tuple(token for token in singles if token not in self.eos_token_id)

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


_SUPPORTED: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(Settings)}
# For a field's type, what a call must give, and how that is read.
_READERS: dict[Any, tuple[str, Callable[[Any], Any]]] = {
    int: ("an integer", _whole),
    int | None: ("an integer", _whole),
    float: ("a number", float),
    tuple[int, ...]: ("a token id or a list of them", _token_list),
    tuple[tuple[int, ...], ...]: (
        "lists of tokens",
        lambda words: tuple(tuple(map(_whole, word)) for word in words),
    ),
    tuple[str, ...]: (
        "a string or a list of them",
        lambda strings: (strings,) if isinstance(strings, str) else tuple(strings),
    ),
    tuple[Any, ...]: ("a list", tuple),
}


def _read_field(name: str, value: Any) -> Any:
    if _SUPPORTED[name] not in _READERS:
        return value
    expected, read = _READERS[_SUPPORTED[name]]
    try:
        return read(value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        raise TypeError(f"expected {name} to be {expected}, but got {value!r}") from None


def unsupported(name: str, value: Any) -> ValueError:
    advice = f"pass {name}={DEFAULTS.get(name)!r}, or set that in model.generation_config"
    return ValueError(
        f"{name}={value!r} is not supported; {advice if name in FIELDS else 'leave it out'}"
    )


def refuse_misplaced_fields(config: Any) -> None:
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
        refuse_misplaced_fields(model.config)
    elif not isinstance(given, GenerationConfig):
        raise TypeError(
            f"expected generation_config to be a GenerationConfig, but got a {type(given).__name__}"
        )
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
    return Settings(**{n: _read_field(n, fields[n]) for n in _SUPPORTED if fields[n] is not None})
