"""Says when a field of `GenerationConfig` that has no code of ours leaves the result as it is.

To support a field, take it out of here and add it to `Settings`. One that is in neither, as a later
Transformers may have, is refused whenever it is set.
"""

from collections.abc import Callable, Mapping
from typing import Any

# Takes a field's value, which is not None, and the values of all fields.
_IsIdle = Callable[[Any, Mapping[str, Any]], bool]


def _always(value: Any, fields: Mapping[str, Any]) -> bool:
    return True


def _if_empty(value: Any, fields: Mapping[str, Any]) -> bool:
    return not value


def _if_one(value: Any, fields: Mapping[str, Any]) -> bool:
    return bool(value == 1)


def _never(value: Any, fields: Mapping[str, Any]) -> bool:
    return False


def _unless_sampling(cuts: Callable[[Any], bool]) -> _IsIdle:
    return lambda value, fields: not (fields["do_sample"] and cuts(value))


def _without_contrastive_search(alpha: float, fields: Mapping[str, Any]) -> bool:
    return alpha <= 0 or bool(fields["do_sample"]) or (fields["top_k"] or 0) <= 1


def _without_groups_of_beams(value: Any, fields: Mapping[str, Any]) -> bool:
    return (fields["num_beams"] or 1) == 1 or (fields["num_beam_groups"] or 1) == 1


def _unless_returned(value: Any, fields: Mapping[str, Any]) -> bool:
    return not (value and fields["return_dict_in_generate"])


def _without_drafts(value: Any, fields: Mapping[str, Any]) -> bool:
    return not fields["prompt_lookup_num_tokens"] and fields["assistant_model"] is None


_BY_CONDITION: list[tuple[str, _IsIdle]] = [
    # These are about speed or memory.
    ("cache_config compile_config continuous_batching_config disable_compile", _always),
    ("low_memory max_cache_len transformers_version use_cache", _always),
    ("cache_implementation", lambda kind, _: kind not in ("quantized", "paged")),
    # With it, Transformers cuts an encoder's mask to the length of the decoder's prompt.
    ("prefill_chunk_size", lambda _, fields: not fields["is_encoder_decoder"]),
    ("diversity_penalty num_beam_groups", _without_groups_of_beams),
    ("output_attentions output_hidden_states", _unless_returned),
    # These only change how many tokens are drafted.
    ("assistant_confidence_threshold assistant_lookbehind num_assistant_tokens_schedule", _always),
    ("speculation_type target_lookbehind", _always),
    ("assistant_ensemble_weight", _without_drafts),
    ("typical_p", _unless_sampling(lambda mass: mass < 1)),
    ("epsilon_cutoff eta_cutoff", _unless_sampling(lambda cutoff: 0 < cutoff < 1)),
    ("top_h", _unless_sampling(lambda _: True)),
    ("penalty_alpha", _without_contrastive_search),
    ("encoder_repetition_penalty guidance_scale", _if_one),
    ("encoder_no_repeat_ngram_size is_assistant sequence_bias token_healing use_mtp", _if_empty),
    ("assistant_early_exit constraints dola_layers exponential_decay_length_penalty", _never),
    ("force_words_ids max_time watermarking_config", _never),
]
IDLE_WHEN = {name: condition for names, condition in _BY_CONDITION for name in names.split()}


def is_idle(name: str, fields: Mapping[str, Any]) -> bool:
    return fields[name] is None or IDLE_WHEN.get(name, _never)(fields[name], fields)
