"""Chooses the next token from its scores, as Transformers' logits processors do."""

import enum
import math

import torch

from .._importer.ops.random import categorical
from .._importer.ops.reductions import arg_reduce
from .._importer.ops.scans import scan
from .._importer.ops.sorting import first_sorted
from .._ir.affine import Point
from .._ir.dtypes import DType
from .._ir.scalar import Scalar, where
from .._ir.stages import Tensor, tabulate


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
    batch, vocabulary = scores.shape
    ranked, tokens = first_sorted(scores, vocabulary, 1, descending=True)

    def weight(i: Point) -> Scalar:
        score, best, last_kept = ranked[i], ranked[i[0], 0], ranked[i[0], top_k[()] - 1]
        return where(score < last_kept, 0, ((score - best) / temperature[()]).math("exp"))

    weights = tabulate(scores.shape, weight)
    mass = scan("add", weights, 1)

    def nucleus(i: Point) -> Scalar:
        is_needed = mass[i[0], i[1] - 1] < mass[i[0], vocabulary - 1] * top_p[()]
        return where(i[1].eq(0) | is_needed | (top_p[()] >= 1), weights[i], 0)

    rank = categorical(tabulate(scores.shape, nucleus))
    return tabulate([batch], lambda i: tokens[i[0], rank[i]].to(DType.I64))
