"""A Parakeet with seeded weights, and the check of what it decodes."""

from typing import Any

import torch
import transformers
from agreement import in_float64, is_near_top, require_near_top
from torch import Tensor


def seeded_parakeet(size: str, audio: torch.Tensor) -> Any:
    """Returns a TDT model of 0.6 billion weights, which finds both blanks and tokens in `audio`."""
    device = audio.device
    tiny = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    encoder = {} if size == "full" else tiny | {"subsampling_conv_channels": 4}
    config = transformers.ParakeetTDTConfig(encoder_config=encoder | {"num_mel_bins": 128})
    torch.manual_seed(0)
    with torch.device(device):
        model = transformers.ParakeetForTDT(config).eval().requires_grad_(False)
    durations = list(range(config.vocab_size, config.vocab_size + len(config.durations)))
    model.generation_config.update(
        decoder_start_token_id=config.blank_token_id, suppress_tokens=durations
    )
    blank = torch.full((len(audio), 1), config.blank_token_id, device=device)
    logits = model.joint(model.decoder(blank), model.get_audio_features(audio).pooler_output)
    logits = logits.flatten(0, -2)
    lead = logits[:, : config.blank_token_id].amax(1) - logits[:, config.blank_token_id]
    model.joint.head.bias[config.blank_token_id] += lead.median()
    # Speech takes about two frames a step.
    model.joint.head.bias[durations[2]] += 100
    return model


def replay(model: Any, audio: Tensor, tokens: Tensor, frames: Tensor) -> tuple[Tensor, int]:
    """Returns eager's scores after each of the tokens, at its frame, and the number of frames."""
    # Not every version of Transformers has it.
    from transformers.models.parakeet.generation_parakeet import ParakeetRNNTDecoderCache

    encoded = model.get_audio_features(audio).pooler_output
    heard = encoded.take_along_dim(frames.clamp(max=encoded.shape[1] - 1)[..., None], 1)
    cache = ParakeetRNNTDecoderCache(model.config)
    predicted = [model.decoder(token, cache).clone() for token in tokens.split(1, 1)]
    return model.joint(torch.cat(predicted, 1), heard), encoded.shape[1]


def check_steps(model: Any, audio: Tensor, sequences: Tensor, durations: Tensor) -> float:
    """Requires each token and duration to be within rounding error of eager's best at its step.

    Eager is fed our own steps, so one close call excuses no later one. Returns the share of the
    steps whose token is eager's very best.
    """
    config, frames = model.config, durations.cumsum(1)
    wide, (wide_audio,) = in_float64(model, [audio])
    scores, length = replay(model, audio, sequences[:, :-1], frames[:, :-1])
    exact, _ = replay(wide, wide_audio, sequences[:, :-1], frames[:, :-1])

    stops = sequences.new_tensor(model.generation_config.eos_token_id or [])
    goes_on = (frames < length) & (torch.isin(sequences, stops).cumsum(1) == 0)
    assert not goes_on[:, -1].any(), "a recording is not decoded to its end"
    is_live, tokens, moves = goes_on[:, :-1], sequences[:, 1:], durations[:, 1:]
    is_padding = (tokens == model.generation_config.pad_token_id) & (moves == 0)
    assert (is_live | is_padding).all(), "a recording goes on after its end"

    scores, exact, tokens, moves = (table[is_live] for table in (scores, exact, tokens, moves))
    words, times = slice(config.vocab_size), slice(config.vocab_size, None)
    require_near_top(tokens, scores[:, words], exact[:, words])
    is_possible = is_near_top(scores[:, times], exact[:, times])
    # A blank moves on by at least one frame.
    is_blank = tokens == config.blank_token_id
    is_possible[:, 1] |= is_blank & is_possible[:, 0]
    is_possible[:, 0] &= ~is_blank
    assert is_possible.gather(1, moves[:, None]).all(), "eager would not choose these durations"
    return float((tokens == scores[:, words].argmax(1)).float().mean())
