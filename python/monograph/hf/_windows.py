"""Whisper's walk through long audio, one window at a time.

The text of a window is kept up to the end of its last whole segment, and the next window starts at
that time. If the language is to be detected, a first trip decodes only that.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch

from ._method import Method
from ._outcome import Outcome
from ._request import Counts, Request
from ._tasks import Walk

# The encoder has a position, and the decoder a timestamp, for each two frames.
STRIDE = 2
# A transcript has room for so many full texts for each window's worth of audio.
_SPARE_ROOM = 4


class _State(NamedTuple):
    # It has gaps until the language is known.
    prompt: torch.Tensor
    max_length: torch.Tensor
    # The longest that a window's text has been.
    reached: torch.Tensor
    # For each row: the frame where its next window starts, and its tokens so far.
    seek: torch.Tensor
    transcript: torch.Tensor
    written: torch.Tensor


def _at(table: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    return table.gather(1, places.clamp(0, table.shape[1] - 1))


class Walker:
    def __init__(
        self,
        decode: Callable[[Request[torch.Tensor]], Outcome],
        request: Request[torch.Tensor],
        method: Method,
    ) -> None:
        """`decode` takes a request with one window of the audio."""
        self.decode, self.request = decode, request
        self.width = request.source[0].shape[2] // method.windows
        self.beams = method.variant.num_beams

    def _decode_window(
        self, state: _State, audio: torch.Tensor, frames: torch.Tensor, counts: Counts[torch.Tensor]
    ) -> list[torch.Tensor]:
        """Returns each row's best text, and its length."""
        rows, is_left = torch.arange(len(audio), device=audio.device), state.seek < frames
        # A row that has ended follows another, so as not to make the window take longer.
        rows = torch.where(is_left, rows, is_left.int().argmax())
        times = state.seek[rows, None] + torch.arange(self.width, device=audio.device)
        places = times.clamp(max=audio.shape[2] - 1)[:, None].expand(-1, audio.shape[1], -1)
        prompt, detects = state.prompt[rows], (state.prompt < 0).any()
        is_silent = (times >= frames[rows, None]) & ~detects
        window = audio[rows].gather(2, places).masked_fill(is_silent[:, None], 0)

        # The language follows the token before its gap, with no other context.
        gap = (prompt[0] < 0).int().argmax()
        from_gap = gap - 1 + torch.arange(prompt.shape[1], device=audio.device).expand_as(prompt)
        counts = counts._replace(
            prompt_length=torch.where(detects, 2, counts.prompt_length),
            max_length=torch.where(detects, 3, state.max_length),
        )
        prompt = torch.where(detects, _at(prompt, from_gap), prompt)
        request = self.request._replace(output=prompt, prompt=prompt, source=[window])
        written, results = self.decode(request._replace(counts=torch.stack(counts)))
        found = written["output"], results.get("lengths", results["length"]).expand(len(prompt))
        return [each[:: self.beams].repeat_interleave(self.beams, 0) for each in found]

    def _cut(
        self, text: torch.Tensor, count: torch.Tensor, walk: Walk[torch.Tensor]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns how many of the first `count` tokens are kept, and how many frames they cover."""
        places = torch.arange(text.shape[1], device=text.device)
        # As many tokens go as are padding, wherever those are, and then one stop token.
        padding = ((text == walk.pad_token) & (places < count)).sum(1, keepdim=True)
        padding = padding - (walk.pad_token == walk.stop_token).long()
        count = count - padding * (_at(text, count - 1) == walk.pad_token)
        count = count - ((count > 0) & (_at(text, count - 1) == walk.stop_token)).long()

        is_time = (text >= walk.first_time) & (places < count)
        in_pair = is_time[:, :-1] & is_time[:, 1:]
        last_pair = torch.where(in_pair, places[:-1], -1).amax(1, keepdim=True)
        is_whole = (last_pair < 0) | (_at(is_time, count - 1) & ~_at(is_time, count - 2))
        covered = (_at(text, last_pair) - walk.first_time) * STRIDE
        return torch.where(is_whole, count, last_pair + 2), torch.where(
            is_whole, self.width, covered
        )

    def run(self) -> Outcome:
        request = self.request
        (audio,), frames, prompt = request.source, request.frames, request.prompt
        assert frames is not None and request.walk is not None
        counts, walk = Counts(*request.counts.unbind()), Walk(*request.walk.unbind())
        (rows, length), start = prompt.shape, counts.prompt_length
        room = _SPARE_ROOM * length * (audio.shape[2] // self.width)
        places = torch.arange(room, device=prompt.device).expand(rows, -1)

        zeros = torch.zeros_like(frames)
        state = _State(prompt, counts.max_length, start, zeros, torch.zeros_like(places), zeros)
        while (state.seek < frames).any():
            texts, lengths = self._decode_window(state, audio, frames, counts)
            detects, reached = (state.prompt < 0).any(), lengths.amax()
            is_text = places[:, :length] < lengths[:, None]
            text = _at(torch.where(is_text, texts, walk.after_beam), places[:, :length] + start)
            kept, covered = self._cut(text, (reached - start).expand(rows, 1), walk)

            moves = (state.seek < frames) & ~detects
            written = state.written + kept[:, 0] * moves
            torch._assert_async((written <= room).all(), "the text is too long for its audio")
            is_stuck = moves & (covered[:, 0] == 0)
            torch._assert_async(~is_stuck.any(), "the timestamps of a window do not move on")
            offsets = places - state.written[:, None]
            grown = (state.max_length + walk.growth * ~detects).minimum(
                walk.max_length.clamp(max=length)
            )
            state = _State(
                torch.where(state.prompt < 0, texts[:, 1:2], state.prompt),
                grown,
                state.reached.maximum(reached),
                state.seek + covered[:, 0] * moves,
                torch.where(offsets < 0, state.transcript, _at(text, offsets)),
                written,
            )
        transcript = {"transcript": state.transcript, "written": state.written}
        return Outcome({}, {"length": state.reached, **transcript})
