"""Traces the user's logits processors and stopping criteria, and the test for stop strings."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.export import ExportedProgram
from transformers import StopStringCriteria

from .._entry import Entry
from .._importer.export import definition, export
from .._importer.module import ModuleBuilder
from .._origin.survey import Survey
from .._origin.watched import trace_watched
from ._bridge import Subprogram
from ._method import Method
from ._request import Sizes
from ._settings import Settings
from ._steps import EMBEDDED

# In Transformers, an object of such a class takes the place of what these settings ask for.
_RIVALS = {
    "EosTokenCriteria": ("eos_token_id",),
    "ForcedBOSTokenLogitsProcessor": ("forced_bos_token_id",),
    "ForcedEOSTokenLogitsProcessor": ("forced_eos_token_id",),
    "InfNanRemoveLogitsProcessor": ("remove_invalid_values",),
    "MinLengthLogitsProcessor": ("min_length", "min_new_tokens"),
    "MinNewTokensLengthLogitsProcessor": ("min_new_tokens",),
    "NoBadWordsLogitsProcessor": ("bad_words_ids",),
    "NoRepeatNGramLogitsProcessor": ("no_repeat_ngram_size",),
    "RepetitionPenaltyLogitsProcessor": ("repetition_penalty",),
    "StopStringCriteria": ("stop_strings",),
    "SuppressTokensAtBeginLogitsProcessor": ("begin_suppress_tokens",),
    "SuppressTokensLogitsProcessor": ("suppress_tokens",),
}


def require_traceable(settings: Settings) -> None:
    """Refuses the objects of Transformers' own that the loop would not treat as it does."""
    if settings.stop_strings and settings.tokenizer is None:
        raise ValueError("stop_strings needs the model's tokenizer; pass tokenizer=")
    for hook in (*settings.logits_processor, *settings.stopping_criteria):
        kind = type(hook).__name__
        if kind in ("MaxLengthCriteria", "MaxTimeCriteria"):
            raise ValueError(f"{kind} is not supported; pass max_new_tokens")
        for name in _RIVALS.get(kind, ()):
            if getattr(settings, name) != getattr(Settings, name):
                raise ValueError(f"the call has both {kind} and {name}; leave one out")


def _first(texts: torch.Tensor, count: torch.Tensor) -> torch.Tensor:
    length = count.clamp(1, texts.shape[1]).item()
    torch._check(length >= 1)
    torch._check(length <= texts.shape[1])
    return texts[:, :length]


class _Process(torch.nn.Module):
    def __init__(self, processors: Sequence[Any]) -> None:
        super().__init__()
        self.processors = processors

    def forward(self, scores: torch.Tensor, texts: torch.Tensor, place: torch.Tensor) -> Any:
        # A processor may write what it is given.
        so_far, scores = _first(texts, place), scores.clone()
        for processor in self.processors:
            scores = processor(so_far, scores)
        return scores.float()


class _Test(torch.nn.Module):
    def __init__(self, criteria: Sequence[Any]) -> None:
        super().__init__()
        self.criteria = criteria

    def forward(self, texts: torch.Tensor, place: torch.Tensor) -> torch.Tensor:
        so_far, stops = _first(texts, place + 1), texts.new_zeros(len(texts), dtype=torch.bool)
        for criterion in self.criteria:
            answer = criterion(so_far, None)
            # Older criteria answer for the whole batch, with a plain truth value.
            if not isinstance(answer, torch.Tensor):
                answer = texts.new_full((), torch.sym_ite(answer, 1, 0)) != 0
            stops = stops | answer
        return stops


class _FindStrings(torch.nn.Module):
    """Shows Transformers' test only the last tokens, so that all shapes are fixed."""

    def __init__(self, settings: Settings, device: torch.device) -> None:
        super().__init__()
        self.test: Any = StopStringCriteria(settings.tokenizer, list(settings.stop_strings))
        self.test.embedding_vec = self.test.embedding_vec.to(device)
        self.test.target_lens = self.test.target_lens.to(device)

    def forward(self, texts: torch.Tensor, place: torch.Tensor) -> Any:
        reach = torch.arange(1 - self.test.maximum_token_len, 1, device=texts.device)
        places = (place[..., None] + reach).expand(len(texts), -1)
        # A token beyond the vocabulary is part of no string.
        last = texts.gather(1, places.clamp(0, texts.shape[1] - 1))
        return self.test(last.masked_fill((places < 0) | (last < 0), EMBEDDED), None)


class HookCalls(NamedTuple):
    # Takes the scores, the texts and the place, and returns new scores.
    process: Subprogram | None
    # Each takes the texts and the place, and says which texts end there.
    tests: list[Subprogram]


@dataclasses.dataclass
class Hooks:
    """The code that a call brings along. A program serves only these very objects, unchanged."""

    settings: Settings
    device: torch.device
    _surveys: list[Survey] = dataclasses.field(default_factory=list)

    @staticmethod
    def _objects(settings: Settings) -> list[int]:
        tokenizer = [settings.tokenizer] if settings.stop_strings else []
        return list(map(id, (*settings.logits_processor, *settings.stopping_criteria, *tokenizer)))

    def serve(self, settings: Settings) -> bool:
        return self._objects(settings) == self._objects(self.settings) and all(
            survey.sentinel.is_quiet() or not survey.repeat()[1] for survey in self._surveys
        )

    def _export(
        self, module: torch.nn.Module, first: Any, *examples: torch.Tensor
    ) -> ExportedProgram:
        """`first` is the first of the user's objects that the module calls."""
        entry, location = Entry(examples), definition(type(first).__call__)
        (program,), survey = trace_watched(lambda: export(module.eval(), entry), module, location)
        self._surveys.append(survey)
        return program

    def trace(self, builder: ModuleBuilder, method: Method, sizes: Sizes) -> HookCalls:
        settings, drafts = self.settings, method.variant.drafts

        def example(*shape: int, dtype: torch.dtype = torch.int64) -> torch.Tensor:
            return torch.empty(shape, dtype=dtype, device=self.device)

        process, tests = None, []
        if processors := settings.logits_processor:
            scores = example(sizes.rows, sizes.vocabulary, dtype=torch.float32)
            examples = scores, example(sizes.rows, sizes.length), example()
            program = self._export(_Process(processors), processors[0], *examples)
            process = Subprogram(builder, program)
        # The tests also see the spares of beams, and a text for each drafted token.
        texts = example(sizes.rows * (1 + method.eos_token_id + drafts), sizes.length)
        place = example(len(texts)) if drafts else example()
        if settings.stop_strings:
            tests += export(_FindStrings(settings, self.device).eval(), Entry((texts, place)))
        if criteria := settings.stopping_criteria:
            tests.append(self._export(_Test(criteria), criteria[0], texts, place))
        return HookCalls(process, [Subprogram(builder, test) for test in tests])
