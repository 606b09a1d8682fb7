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


_BY_CONDITION: list[tuple[str, _IsIdle]] = [
    # These are about speed or memory.
    ("cache_config compile_config continuous_batching_config disable_compile", _always),
    ("low_memory max_cache_len transformers_version use_cache", _always),
    ("cache_implementation", lambda kind, _: kind not in ("quantized", "paged")),
    # With it, Transformers cuts an encoder's mask to the length of the decoder's prompt.
    ("prefill_chunk_size", lambda _, fields: not fields["is_encoder_decoder"]),
    # These matter only together with `num_beams`.
    ("diversity_penalty early_stopping length_penalty num_beam_groups", _always),
    # These matter only together with `return_dict_in_generate`.
    ("output_attentions output_hidden_states output_logits output_scores", _always),
    # These matter only where tokens are drafted.
    ("assistant_confidence_threshold assistant_ensemble_weight assistant_lookbehind", _always),
    ("max_matching_ngram_size num_assistant_tokens num_assistant_tokens_schedule", _always),
    ("speculation_type target_lookbehind", _always),
    # Drafts that are checked exactly change no token.
    ("prompt_lookup_num_tokens", lambda _, fields: not fields.get("assistant_ensemble_weight")),
    # It adds the same number to all scores.
    ("renormalize_logits", _always),
    ("min_p", _unless_sampling(lambda share: share > 0)),
    ("typical_p", _unless_sampling(lambda mass: mass < 1)),
    ("epsilon_cutoff eta_cutoff", _unless_sampling(lambda cutoff: 0 < cutoff < 1)),
    ("top_h", _unless_sampling(lambda _: True)),
    ("penalty_alpha", _without_contrastive_search),
    ("encoder_repetition_penalty guidance_scale num_beams num_return_sequences", _if_one),
    ("bad_words_ids encoder_no_repeat_ngram_size no_repeat_ngram_size sequence_bias", _if_empty),
    ("is_assistant return_dict_in_generate stop_strings token_healing use_mtp", _if_empty),
    ("assistant_early_exit constraints dola_layers exponential_decay_length_penalty", _never),
    ("force_words_ids forced_bos_token_id forced_eos_token_id max_time", _never),
    ("watermarking_config", _never),
]
IDLE_WHEN = {name: condition for names, condition in _BY_CONDITION for name in names.split()}


def is_idle(name: str, fields: Mapping[str, Any]) -> bool:
    return fields[name] is None or IDLE_WHEN.get(name, _never)(fields[name], fields)
