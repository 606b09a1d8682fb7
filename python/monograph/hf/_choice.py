"""Adjusts the scores of the next token, as Transformers' logits processors do, and chooses it.

`texts` has the tokens so far, with a row for each row of scores. `place` is where the next token
goes: one number, or one for each row.
"""

import enum
import math

import torch

from .._importer.ops.reductions import arg_reduce
from .._ir.affine import Point, Position
from .._ir.dtypes import DType
from .._ir.scalar import Scalar, check, where
from .._ir.stages import Tensor, TensorType, for_each, full, reduce, scatter, tabulate
from .._ir.text import emit


class Rule(enum.IntFlag):
    """What holds for a token. A table has a byte of these for each token of the vocabulary."""

    STOPS = 1
    SUPPRESSED = 2
    SUPPRESSED_AT_FIRST = 4
    # It may not fill a gap in the prompt, such as the one for Whisper's language.
    UNFIT_FOR_GAP = 8
    # Unlike a suppressed token, it can still be forced.
    BAD = 16
    FORCED_FIRST = 32
    FORCED_LAST = 64


def tokens_between(texts: Tensor, start: Tensor, end: Tensor, vocabulary: int) -> Tensor:
    """Marks the tokens that each row has from `start` on and before `end`."""

    def mark(i: Point) -> tuple[bool, list[Position]]:
        at = i[1].value()
        is_inside = (at >= start.broadcast(i[:1])) & (at < end.broadcast(i[:1]))
        return True, [i[0], where(is_inside, texts[i], -1)]

    return scatter(full((texts.shape[0], vocabulary), False, DType.BOOL), texts.shape, mark)


def penalize(scores: Tensor, seen: Tensor, penalty: Tensor) -> Tensor:
    def element(i: Point) -> Scalar:
        score = scores[i]
        return where(seen[i], where(score < 0, score * penalty[()], score / penalty[()]), score)

    return tabulate(scores.shape, element)


def make_finite(scores: Tensor) -> Tensor:
    largest = torch.finfo(torch.float32).max
    return scores.map(lambda score: where(score.is_nan(), 0, score.max(-largest).min(largest)))


def ban(scores: Tensor, rules: Tensor, banned: Tensor) -> Tensor:
    """Rules out the tokens that have any of the `banned` rules."""

    def element(i: Point) -> Scalar:
        return where((rules[i[1]] & banned.broadcast(i[:1])).ne(0), -math.inf, scores[i])

    return tabulate(scores.shape, element)


def force(scores: Tensor, rules: Tensor, forced: Tensor) -> Tensor:
    """Where `forced` is a rule, leaves only the tokens that have it."""

    def element(i: Point) -> Scalar:
        rule, score = forced.broadcast(i[:1]), scores[i]
        return where(rule.eq(0), score, where((rules[i[1]] & rule).ne(0), score.like(0), -math.inf))

    return tabulate(scores.shape, element)


def ban_repeats(scores: Tensor, texts: Tensor, place: Tensor, size: int) -> Tensor:
    """Rules out the tokens that would end a run of `size` that the text already has."""

    def rule_out(i: Point) -> tuple[float, list[Position]]:
        (row, start), end = i, place.broadcast(i[:1])
        repeats = start.value() + size <= end
        for offset in range(size - 1):
            repeats &= texts[row, start + offset].eq(texts[row, end + (offset + 1 - size)])
        return -math.inf, [row, where(repeats, texts[row, start + (size - 1)], -1)]

    return scatter(scores, texts.shape, rule_out)


def ban_phrases(scores: Tensor, texts: Tensor, place: Tensor, phrases: Tensor) -> Tensor:
    """Rules out the tokens that would end a row of `phrases`, padded on the left with -1."""
    count, last = phrases.shape[0], int(phrases.shape[1]) - 1

    def agrees(i: Point, k: Point) -> Scalar:
        wanted, at = phrases[i[1], k[0]], place.broadcast(i[:1]) - last + k[0].value()
        return (wanted < 0) | ((at >= 0) & wanted.eq(texts[i[0], at]))

    begun = reduce("and", (texts.shape[0], count), [last], agrees)
    return scatter(
        scores, begun.shape, lambda i: (-math.inf, [i[0], where(begun[i], phrases[i[1], last], -1)])
    )


def greedy(scores: Tensor) -> Tensor:
    return arg_reduce("max", scores, 1)


def sample(
    scores: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor, min_p: Tensor | None
) -> Tensor:
    """Draws from the best `top_k` tokens, and of them the fewest that hold `top_p` of the mass.

    Of those it leaves out any that is less likely than `min_p` times the best.
    """
    scores = scores.map(lambda score: score / temperature[()])
    best = reduce("max", scores.shape[:1], scores.shape[1:], lambda i, k: scores[i + k])
    problem = "the scores hold a NaN or an infinity, or rule out every token"
    for_each(best.shape, lambda i: check(abs(best[i]) < math.inf, problem))
    drawn = noise = scores.named(emit(f"mg.random gumbel : {scores.type}"))
    if min_p is not None:
        # Lowering the scores themselves would change the mass that `top_p` is a share of.
        least = tabulate(best.shape, lambda i: best[i] + min_p[()].math("log"))
        noise = tabulate(drawn.shape, lambda i: where(scores[i] < least[i[0]], -math.inf, drawn[i]))
    tokens = TensorType(best.shape, DType.I64)
    operands = f"{scores.name}, {noise.name} top_k {top_k.name} top_p {top_p.name}"
    return tokens.named(emit(f"mg.sample {operands} : {scores.type} -> {tokens.type}"))
