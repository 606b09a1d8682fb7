"""Chooses the next token from its scores, as Transformers' logits processors do."""

import enum
import math

import torch

from .._importer.ops import random
from .._importer.ops.reductions import arg_reduce
from .._ir.affine import Point
from .._ir.scalar import Scalar, check, where
from .._ir.stages import Tensor, for_each, reduce, tabulate


class Rule(enum.IntFlag):
    """What holds for a token. A table has a byte of these for each token of the vocabulary."""

    STOPS = 1
    SUPPRESSED = 2
    SUPPRESSED_AT_FIRST = 4
    # It may not fill a gap in the prompt, such as the one for Whisper's language.
    UNFIT_FOR_GAP = 8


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
    return tabulate(
        scores.shape, lambda i: where((rules[i[1]] & banned[()]).ne(0), -math.inf, scores[i])
    )


def greedy(scores: Tensor) -> Tensor:
    return arg_reduce("max", scores, 1)


def sample(scores: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor) -> Tensor:
    """Draws from the best `top_k` tokens, and of them the fewest that hold `top_p` of the mass."""
    scores = scores.map(lambda score: score / temperature[()])
    best = reduce("max", scores.shape[:1], scores.shape[1:], lambda i, k: scores[i + k])
    problem = "the scores hold a NaN or an infinity, or rule out every token"
    for_each(best.shape, lambda i: check(abs(best[i]) < math.inf, problem))
    return random.sample(scores, top_k, top_p)
