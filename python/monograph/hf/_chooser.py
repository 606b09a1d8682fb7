"""Writes what a request's settings do to each token: its scores, its choice, and the stop test."""

from .._importer.module import ModuleBuilder
from .._ir import regions
from .._ir.affine import Point, Position
from .._ir.dtypes import DType
from .._ir.scalar import Scalar, convert, where
from .._ir.stages import Tensor, scatter, tabulate
from . import _choice
from ._bridge import call_traced
from ._choice import Rule
from ._decoder import unpack
from ._hooks import Hooks
from ._method import Method
from ._request import Counts, Factors, Request
from ._timestamps import TimestampRules

_BEFORE_FORCING = Rule.BAD | Rule.STOPS


def _rule_if(condition: Scalar, rule: Rule) -> Scalar:
    return where(condition, convert(rule.value, DType.U8), 0)


class Chooser:
    """`texts` and `place` are as in `_choice`."""

    def __init__(
        self, builder: ModuleBuilder, method: Method, hooks: Hooks, request: Request[Tensor]
    ) -> None:
        self._builder, self._hooks = builder, hooks
        self.method, self.request = method, request
        self.counts = Counts(*unpack(request.counts))
        self.factors = Factors(*unpack(request.factors))

    def seen(self, texts: Tensor, place: Tensor) -> Tensor:
        """Marks the tokens that the repetition penalty applies to."""
        vocabulary = int(self.request.rules.numel)
        return _choice.tokens_between(texts, self.request.unpenalized, place, vocabulary)

    def see(self, seen: Tensor, tokens: Tensor, at: Tensor) -> Tensor:
        """Adds the tokens at one more position to those that are `seen`."""

        def mark(i: Point) -> tuple[bool, list[Position]]:
            return True, [i[0], where(at[()] >= self.request.unpenalized[i], tokens[i], -1)]

        return scatter(seen, tokens.shape, mark) if self.method.repetition_penalty else seen

    def _banned_rules(self, place: Scalar) -> Scalar:
        counts = self.counts
        after_prompt = (
            _rule_if(place.eq(counts.suppressed_first[()]), Rule.SUPPRESSED_AT_FIRST)
            | _rule_if(place < counts.min_length[()], Rule.STOPS)
            | (Rule.SUPPRESSED | Rule.BAD).value
        )
        return where(place < counts.prompt_length[()], Rule.UNFIT_FOR_GAP.value, after_prompt)

    def _forced_rule(self, place: Scalar) -> Scalar:
        first = _rule_if(place.eq(self.counts.forced_first[()]), Rule.FORCED_FIRST)
        return where(place.eq(self.counts.forced_last[()]), Rule.FORCED_LAST.value, first)

    def _apply_rules(self, scores: Tensor, place: Tensor) -> Tensor:
        method, rules = self.method, self.request.rules
        banned = place.map(self._banned_rules)
        if method.forced_tokens or method.remove_invalid_values:
            scores = _choice.ban(scores, rules, banned.map(lambda r: r & _BEFORE_FORCING.value))
            banned = banned.map(lambda r: r & (~_BEFORE_FORCING).value)
        if method.forced_tokens:
            scores = _choice.force(scores, rules, place.map(self._forced_rule))
        if method.remove_invalid_values:
            scores = _choice.make_finite(scores)
        return _choice.ban(scores, rules, banned)

    def _apply_processors(self, scores: Tensor, texts: Tensor, place: Tensor) -> Tensor:
        """The user's processors see only the steps after the prompt."""
        if not self.method.logits_processor:
            return scores
        is_new = place.map(lambda at: at >= self.counts.prompt_length[()])
        return regions.cond(
            is_new,
            lambda: [self._hooks.process(self._builder, scores, texts, place)],
            lambda: [scores],
        )[0]

    def adjust(
        self, logits: Tensor, texts: Tensor, place: Tensor, seen: Tensor | None = None
    ) -> Tensor:
        """Returns the scores. A loop that has the tokens `seen` at hand saves finding them."""
        method, scores = self.method, logits.to(DType.F32)
        if method.repetition_penalty:
            seen = seen or self.seen(texts, place)
            scores = _choice.penalize(scores, seen, self.factors.repetition_penalty)
        if method.no_repeat_ngram_size:
            scores = _choice.ban_repeats(scores, texts, place, method.no_repeat_ngram_size)
        if self.request.phrases:
            scores = _choice.ban_phrases(scores, texts, place, self.request.phrases)
        scores = self._apply_rules(scores, place)
        if method.return_timestamps:
            rules, start = TimestampRules(*method.return_timestamps), self.counts.prompt_length
            device = self._hooks.device
            scores = call_traced(self._builder, device, rules, scores, texts, place, start)
        return self._apply_processors(scores, texts, place)

    def choose(self, scores: Tensor) -> Tensor:
        factors, top_k = self.factors, self.counts.top_k

        def sample() -> Tensor:
            min_p = factors.min_p if self.method.min_p else None
            return _choice.sample(scores, factors.temperature, top_k, factors.top_p, min_p)

        if self.method.do_sample is None:
            samples = factors.temperature.map(lambda temperature: temperature > 0)
            return regions.cond(samples, lambda: [sample()], lambda: [_choice.greedy(scores)])[0]
        return sample() if self.method.do_sample else _choice.greedy(scores)

    def stops(self, tokens: Tensor, texts: Tensor, place: Tensor) -> Tensor:
        """Says which of the `tokens`, that `texts` have at `place`, end them."""
        tests = self._hooks.test(self._builder, texts, place)

        def element(i: Point) -> Scalar:
            result = (self.request.rules[tokens[i]] & Rule.STOPS.value).ne(0)
            for test in tests:
                result |= test[i]
            return result

        return tabulate(tokens.shape, element)

    def record(self, table: Tensor, values: Tensor, place: Tensor) -> Tensor:
        """Puts a step's scores or logits into the table of those of all new tokens."""

        def update(i: Point) -> tuple[Scalar, list[Position]]:
            return values[i], [place[()] - self.counts.prompt_length[()], *i]

        return scatter(table, values.shape, update)
