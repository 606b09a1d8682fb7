"""Greedy search for a batch of transducers (Graves, 2012), also with durations (Xu et al., 2023).

Each row stands at a frame of its audio. A trip joins that frame with what the predictor makes of
the row's tokens so far, and writes a token or a blank. The predictor runs only after a new token.
"""

import math
from typing import Any, NamedTuple

import torch

from ._choice import Rule
from ._request import Counts


class _Prediction(NamedTuple):
    output: torch.Tensor
    # The state of the LSTM.
    hidden: torch.Tensor
    cell: torch.Tensor


class _State(NamedTuple):
    # Where the next token goes.
    place: torch.Tensor
    tokens: torch.Tensor
    durations: torch.Tensor
    # The rest is for each row.
    is_live: torch.Tensor
    last_token: torch.Tensor
    frame: torch.Tensor
    symbols_at_frame: torch.Tensor
    prediction: _Prediction


class Transducer(torch.nn.Module):
    """Its methods are the entries of a program, as `_saved` names them."""

    def __init__(self, model: Any, description: str) -> None:
        super().__init__()
        self.model: Any = model
        self.description = description

    def _predict(self, old: _Prediction, token: torch.Tensor, is_new: torch.Tensor) -> _Prediction:
        if not is_new.any():
            return old
        decoder = self.model.decoder
        embedded = decoder.embedding(token[:, None])
        output, state = decoder.lstm(embedded, (old.hidden, old.cell))
        new = decoder.decoder_projector(output[:, 0]), *state
        pairs = zip(new, old, strict=True)
        return _Prediction(*(torch.where(is_new[:, None], *pair) for pair in pairs))

    def _move(self, logits: torch.Tensor, symbols: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Returns how many frames each row moves on, and its count of tokens at the frame then."""
        config = self.model.config
        is_blank = logits[:, : config.vocab_size].argmax(1) == config.blank_token_id
        if logits.shape[1] > config.vocab_size:
            return logits[:, config.vocab_size :].argmax(1).maximum(is_blank), symbols
        moves = is_blank | (symbols + 1 >= self.model.max_symbols_per_step)
        return moves.long(), (symbols + 1) * ~moves

    def request(self, *tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        """Takes the tensors of a `Request`."""
        output, prompt, _, _, _, rules, numbers, _, features, mask = tensors
        model, counts = self.model, Counts(*numbers.unbind())
        encoded = model.get_audio_features(features, mask, output_attention_mask=True)
        frames, ends = encoded.pooler_output, encoded.attention_mask.sum(1)
        rows = torch.arange(len(output), device=output.device)

        lstm, zeros = model.decoder.lstm, torch.zeros_like(rows)
        empty = frames.new_zeros((lstm.num_layers, len(rows), lstm.hidden_size))
        tables, is_live = (output, torch.zeros_like(output)), rows < counts.sequences
        state = _State(
            counts.prompt_length,
            *tables,
            is_live,
            prompt[:, 0],
            zeros,
            zeros,
            _Prediction(empty[0], empty, empty),
        )
        while state.is_live.any() & (state.place < counts.max_length):
            is_new = (state.last_token != model.config.blank_token_id) | (state.place == 1)
            prediction = self._predict(state.prediction, state.last_token, is_new)
            logits = model.joint(
                prediction.output, frames[rows, state.frame.clamp(max=frames.shape[1] - 1)]
            )
            token = logits.masked_fill(rules & Rule.SUPPRESSED.value != 0, -math.inf).argmax(1)
            duration, symbols = self._move(logits, state.symbols_at_frame)
            frame, stops = state.frame + duration, rules[token] & Rule.STOPS.value != 0
            is_live, place = state.is_live, state.place[None]
            state = _State(
                state.place + 1,
                state.tokens.index_copy(1, place, token.where(is_live, counts.pad_token)[:, None]),
                state.durations.index_copy(1, place, (duration * is_live)[:, None]),
                is_live & (frame < ends) & ~stops,
                token.where(is_live, model.config.blank_token_id),
                frame,
                symbols,
                prediction,
            )
        output.copy_(state.tokens)
        return {"length": state.place, "durations": state.durations}

    def about(self) -> str:
        return self.description
