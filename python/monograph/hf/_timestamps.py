"""The rules by which Whisper writes timestamps, which are the last tokens of its vocabulary."""

import math
from typing import NamedTuple

import torch


class TimestampRules(NamedTuple):
    """A segment has a time at each end, so within a text they come in pairs, and never go back."""

    first_time: int
    # Words lie below it.
    text_end: int
    # The last token that can start a text.
    latest_start: int
    weighs: int

    def apply(
        self, scores: torch.Tensor, texts: torch.Tensor, place: torch.Tensor, start: torch.Tensor
    ) -> torch.Tensor:
        """Adjusts the scores for `place`. The prompt ends at `start`."""
        places = torch.arange(texts.shape[1], device=texts.device)
        timed = (places >= start) & (places < place) & (texts >= self.first_time)
        after_time = (timed & (places == place - 1)).any(1, keepdim=True)
        opened = (timed & (places == place - 2)).any(1, keepdim=True) | (place < start + 2)
        # The next segment may start at the time when this one has closed.
        closed = after_time & ~opened
        latest = torch.where(timed, texts, 0).amax(1, keepdim=True)

        tokens = torch.arange(scores.shape[1], device=scores.device)
        is_time = tokens >= self.first_time
        banned = (
            # The token before the first time says that there are none.
            (tokens == self.first_time - 1)
            | (is_time & ((after_time & opened) | (tokens < latest + ~closed)))
            | (closed & (tokens < self.text_end))
            | ((place == start) & (~is_time | (tokens > self.latest_start)))
        )
        ruled = scores.masked_fill(banned, -math.inf)
        if self.weighs:
            # A time comes next if all of them together are likelier than any other token.
            others, times = ruled.tensor_split([self.first_time], 1)
            needs_time = times.logsumexp(1, keepdim=True) > others.amax(1, keepdim=True)
            ruled = ruled.masked_fill(needs_time & ~is_time, -math.inf)
        return torch.where(place < start, scores, ruled)
