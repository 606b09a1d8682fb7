"""Adjusts the scores of the next token, as Transformers' logits processors do, and chooses it.

`texts` has the tokens so far, with a row for each row of scores. `place` is where the next token
goes: one number, or one for each row.
"""

import enum
import math

import torch

from ._primitives import draw, gumbel_like, pick, with_marks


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


def tokens_between(
    texts: torch.Tensor, start: torch.Tensor, end: torch.Tensor, vocabulary: int
) -> torch.Tensor:
    """Marks the tokens that each row has from `start` on and before `end`."""
    places = torch.arange(texts.shape[1], device=texts.device)
    is_inside = (places >= start.view(-1, 1)) & (places < end.view(-1, 1))
    none = texts.new_zeros((len(texts), vocabulary), dtype=torch.bool)
    return with_marks(none, texts.where(is_inside, -1), True)


def penalize(scores: torch.Tensor, seen: torch.Tensor, penalty: torch.Tensor) -> torch.Tensor:
    return torch.where(seen, torch.where(scores < 0, scores * penalty, scores / penalty), scores)


def _has_any(rules: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    return rules & wanted.to(rules.dtype).view(-1, 1) != 0


def ban(scores: torch.Tensor, rules: torch.Tensor, banned: torch.Tensor) -> torch.Tensor:
    """Rules out the tokens that have any of the `banned` rules."""
    return scores.masked_fill(_has_any(rules, banned), -math.inf)


def force(scores: torch.Tensor, rules: torch.Tensor, forced: torch.Tensor) -> torch.Tensor:
    """Where `forced` is a rule, leaves only the tokens that have it."""
    only = torch.zeros_like(scores).where(_has_any(rules, forced), -math.inf)
    return torch.where(forced.view(-1, 1) == 0, scores, only)


def ban_repeats(
    scores: torch.Tensor, texts: torch.Tensor, place: torch.Tensor, size: int
) -> torch.Tensor:
    """Rules out the tokens that would end a run of `size` that the text already has."""
    starts, end = torch.arange(texts.shape[1], device=texts.device)[None], place.view(-1, 1)
    repeats = starts + size <= end
    for offset in range(size - 1):
        wanted = pick(texts, 1, end + (offset + 1 - size))
        repeats = repeats & (pick(texts, 1, starts + offset) == wanted)
    return with_marks(scores, pick(texts, 1, starts + (size - 1)).where(repeats, -1), -math.inf)


def ban_phrases(
    scores: torch.Tensor, texts: torch.Tensor, place: torch.Tensor, phrases: torch.Tensor
) -> torch.Tensor:
    """Rules out the tokens that would end a row of `phrases`, padded on the left with -1."""
    starts, ends = phrases[:, :-1], phrases[:, -1]
    places = place.view(-1, 1) + torch.arange(-starts.shape[1], 0, device=texts.device)
    recent = pick(texts, 1, places).where(places >= 0, -1)
    is_begun = ((starts < 0) | (starts == recent[:, None])).all(2)
    return with_marks(scores, ends.where(is_begun, -1), -math.inf)


def sample(
    scores: torch.Tensor, top_k: torch.Tensor, top_p: torch.Tensor, min_p: torch.Tensor | None
) -> torch.Tensor:
    """Draws from the best `top_k` tokens, and of them the fewest that hold `top_p` of the mass.

    Of those it leaves out any that is less likely than `min_p` times the best.
    """
    best, noise = scores.amax(1, keepdim=True), gumbel_like(scores)
    problem = "the scores hold a NaN or an infinity, or rule out every token"
    # Traced, it tests each element, where `all` would take another kernel.
    torch._assert_async(best.abs() < math.inf, problem)
    if min_p is not None:
        # Lowering the scores themselves would change the mass that `top_p` is a share of.
        noise = noise.masked_fill(scores < best + min_p.log(), -math.inf)
    return draw(scores, noise, top_k, top_p)
