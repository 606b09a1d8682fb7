"""The choices that change the program. Every other setting is an argument of it."""

import dataclasses
from typing import NamedTuple

from ._settings import Settings
from ._tasks import Job

# Room for the scores of fewer steps than this would save little, and compile more programs.
_FEWEST_RECORDED = 64
# A step of up to eight tokens takes about as long as one of two.
_MOST_DRAFTS = 7


def round_up(count: int) -> int:
    """Returns the least power of two that is at least `count`."""
    return 1 << (count - 1).bit_length()


class Variant(NamedTuple):
    """The choices that also change the model's trace, or its rows."""

    num_beams: int = 1
    inputs_embeds: bool = False
    # How many tokens are drafted, and then checked in one step.
    drafts: int = 0
    # Whether the model is the one that drafts.
    assists: bool = False


@dataclasses.dataclass(frozen=True)
class Method:
    """Most fields have the name of the setting that asks for them."""

    variant: Variant = dataclasses.field(default_factory=Variant)
    # With None, a call samples if its temperature is above 0.
    do_sample: bool | None = False
    min_p: bool = False
    repetition_penalty: bool = False
    remove_invalid_values: bool = False
    no_repeat_ngram_size: int = 0
    # The room for bad words of several tokens: how many, and how long.
    bad_words_ids: tuple[int, ...] = ()
    forced_tokens: bool = False
    # Beam search follows so many tokens of each beam that one of them does not stop it.
    eos_token_id: int = 0
    # Only beams compare scores from one step to another.
    renormalize_logits: bool = False
    # The longest run of tokens that is looked up for a draft, or 0 if an assistant drafts.
    max_matching_ngram_size: int = 0
    # Whether the assistant ends a draft early when another guess is unlikely to pay.
    adapts_drafts: bool = False
    # The room for each of these, in steps.
    output_scores: int = 0
    output_logits: int = 0
    stop_strings: tuple[str, ...] = ()
    return_timestamps: tuple[int, ...] = ()
    # The room for audio, if the program walks through it.
    windows: int = 0
    # How many of these there are.
    logits_processor: int = 0
    stopping_criteria: int = 0

    def widened(self) -> "Method":
        """Returns a method that also serves the settings that cost little when they are off."""
        samples = None if self.variant.num_beams == 1 else False
        return dataclasses.replace(
            self, do_sample=samples, min_p=True, repetition_penalty=True, forced_tokens=True
        )


def _count_drafts(job: Job, length: int) -> int:
    """Drafts change no token, so a call that cannot have them decodes without."""
    settings = job.settings
    is_one_text = len(job.prompt) * settings.copies == 1 and not job.source
    needs_each_step = settings.return_dict_in_generate or settings.has_own_code
    if not is_one_text or needs_each_step or job.past is not None or job.embedded:
        return 0
    assisted = (
        0 if settings.assistant_model is None else settings.num_assistant_tokens or _MOST_DRAFTS
    )
    return min(settings.prompt_lookup_num_tokens or assisted, length - 2)


def _room_for_phrases(settings: Settings) -> tuple[int, ...]:
    phrases = settings.bad_phrases
    return (round_up(len(phrases)), round_up(max(map(len, phrases)))) if phrases else ()


def method_for(job: Job, length: int, can_draft: bool) -> Method:
    """`length` is the most tokens that a sequence may have in any call."""
    settings = job.settings
    drafts, has_beams = _count_drafts(job, length) if can_draft else 0, settings.num_beams > 1
    steps = min(round_up(max(job.longest - job.prompt.shape[1], _FEWEST_RECORDED)), length)
    recorded = steps if settings.return_dict_in_generate else 0
    looks_up = drafts and settings.prompt_lookup_num_tokens
    return Method(
        Variant(settings.num_beams, job.embeddings is not None, drafts),
        do_sample=bool(settings.do_sample),
        min_p=bool(settings.do_sample and settings.min_p),
        repetition_penalty=settings.repetition_penalty != 1,
        remove_invalid_values=bool(settings.remove_invalid_values),
        no_repeat_ngram_size=max(settings.no_repeat_ngram_size, 0),
        bad_words_ids=_room_for_phrases(settings),
        forced_tokens=bool(settings.forced_bos_token_id or settings.forced_eos_token_id),
        eos_token_id=max(len(settings.eos_token_id), 1) if has_beams else 0,
        renormalize_logits=has_beams and bool(settings.renormalize_logits),
        max_matching_ngram_size=settings.max_matching_ngram_size if looks_up else 0,
        adapts_drafts=bool(drafts and not looks_up and settings.num_assistant_tokens is None),
        output_scores=recorded if settings.output_scores else 0,
        output_logits=recorded if settings.output_logits else 0,
        stop_strings=settings.stop_strings,
        return_timestamps=job.timestamps,
        windows=job.windows,
        logits_processor=len(settings.logits_processor),
        stopping_criteria=len(settings.stopping_criteria),
    )
