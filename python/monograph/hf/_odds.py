"""Learns during a call when one more guess of an assistant is worth its time.

A guess is graded by its lead over the assistant's second choice, and is taken to be right as often
as the earlier ones of its grade. So no scale of scores, or temperature, is assumed.
"""

from typing import Any, NamedTuple

import torch

# The leads that part the grades are the powers of two from this one on.
_GRADES, _LEAST_POWER = 9, -4
# Before any check, three guesses in four are taken to be right.
_FIRST_HITS, _FIRST_TRIES = 3, 4
# A grade starts from the average of all, which counts as so many tries.
_AVERAGE_WEIGHT = 3
# A layer's kernels take about as long to start as so many weights take to read.
_LAYER_OVERHEAD = 15_000_000


def step_cost(model: Any) -> int:
    """Estimates the time of a step, in weights read. Of the embeddings it reads only a row."""
    table, head = model.get_input_embeddings(), model.get_output_embeddings()
    unread = set(map(id, table.parameters())) - set(map(id, head.parameters() if head else ()))
    layers: int = getattr(model.config.get_text_config(decoder=True), "num_hidden_layers", 1)
    weights: int = sum(weight.numel() for weight in model.parameters() if id(weight) not in unread)
    return weights + layers * _LAYER_OVERHEAD


def grade(scores: torch.Tensor, best: torch.Tensor) -> torch.Tensor:
    """Takes a score for each token, and the token that has the highest."""
    is_best = torch.arange(len(scores), device=scores.device) == best
    lead = scores.amax() - scores.masked_fill(is_best, -torch.inf).amax()
    powers = torch.arange(_GRADES - 1, device=scores.device) + _LEAST_POWER
    return (lead >= powers.float().exp2()).sum()


class Odds(NamedTuple):
    # For each grade, the guesses that were checked, and those that were right.
    tries: torch.Tensor
    hits: torch.Tensor
    # The tokens gained and the time spent, in steps of the model.
    gained: torch.Tensor
    spent: torch.Tensor

    @classmethod
    def at_first(cls, device: torch.device) -> "Odds":
        none = torch.zeros(_GRADES, dtype=torch.float32, device=device)
        return cls(none, none, none.new_ones(()), none.new_ones(()))

    def _average(self) -> torch.Tensor:
        return (self.hits.sum() + _FIRST_HITS) / (self.tries.sum() + _FIRST_TRIES)

    def chance(self, grade: torch.Tensor) -> torch.Tensor:
        chances = (self.hits + _AVERAGE_WEIGHT * self._average()) / (self.tries + _AVERAGE_WEIGHT)
        return (chances * (torch.arange(_GRADES, device=grade.device) == grade)).sum()

    def least_chance(self, cost: float) -> torch.Tensor:
        """Another guess beats the pace so far if all before it are right more often than this."""
        return cost * self.gained / self.spent / self._average()

    def updated(
        self, grades: torch.Tensor, is_tried: torch.Tensor, is_hit: torch.Tensor, time: torch.Tensor
    ) -> "Odds":
        """Takes what a check has found at each of its positions, and the time of the round."""
        tried = (torch.arange(_GRADES, device=grades.device)[:, None] == grades) & is_tried
        tries, hits = self.tries + tried.sum(1), self.hits + (tried & is_hit).sum(1)
        return Odds(tries, hits, self.gained + 1 + (is_tried & is_hit).sum(), self.spent + time)
