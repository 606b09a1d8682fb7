"""Whisper on long audio, and Parakeet."""

import pytest
import torch
import transformers
from hf_models import FAMILIES, make_whisper, sounds
from hf_transducer import check_steps, seeded_parakeet
from torch_helpers import DEVICE

import monograph


@pytest.fixture(scope="module")
def whisper():
    """Its window has 20 frames, and its timestamps are the tokens from 101 on."""
    model = make_whisper(
        **FAMILIES["whisper"][2], vocab_size=112, decoder_layers=1, encoder_layers=1
    )
    model.proj_out.weight.mul_(20)
    settings = {"max_initial_timestamp_index": 3, "return_timestamps": True, "max_new_tokens": 12}
    vars(model.generation_config).update(settings, eos_token_id=89, pad_token_id=89)
    return model


@pytest.fixture(scope="module")
def transcribe(whisper):
    return monograph.hf.compile_generate(whisper, max_length=32, batch_size=3)


def long_audio(model):
    audio = sounds(model, 12).view(3, 8, 80)
    return audio, torch.arange(80, device=DEVICE) < torch.tensor([[80], [13], [47]], device=DEVICE)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"language": "de", "eos_token_id": 88, "pad_token_id": 0},
        {"prompt_ids": [96, 7, 8]},
        {"max_new_tokens": 1},
        pytest.param({"num_beams": 3}, marks=pytest.mark.full),
    ],
    ids=str,
)
def test_a_batch_of_long_audio(whisper, transcribe, options):
    audio, mask = long_audio(whisper)
    if "prompt_ids" in options:
        options = {"prompt_ids": torch.tensor(options["prompt_ids"], device=DEVICE)}
    expected = whisper.generate(audio, attention_mask=mask, **options)
    assert transcribe(audio, mask, **options).tolist() == expected.tolist()
    assert expected.shape[1] > options.get("max_new_tokens", 12)


def test_one_recording(whisper, transcribe, monkeypatch):
    """Without `max_new_tokens`, each window may have a longer text than the last."""
    monkeypatch.setattr(whisper.generation_config, "max_new_tokens", None)
    for frames in (20, 21, 55):
        audio = long_audio(whisper)[0][:1, :, :frames]
        expected = whisper.generate(audio, max_length=4)
        assert transcribe(audio, max_length=4).tolist() == expected.tolist()


def test_what_long_audio_cannot_go_with(whisper, transcribe):
    audio, mask = long_audio(whisper)
    with pytest.raises(ValueError, match="needs an attention_mask"):
        transcribe(audio)
    with pytest.raises(ValueError, match="needs return_timestamps=True"):
        transcribe(audio, mask, return_timestamps=False)
    with pytest.raises(ValueError, match="streamer is not supported"):
        transcribe(audio, mask, streamer=transformers.TextStreamer(None))


@pytest.mark.full
def test_a_saved_whisper_takes_long_audio(whisper, transcribe, tmp_path):
    transcribe.save(tmp_path / "whisper.mgx")
    loaded, (audio, mask) = monograph.hf.load(tmp_path / "whisper.mgx"), long_audio(whisper)
    assert loaded(audio, mask).tolist() == whisper.generate(audio, attention_mask=mask).tolist()
    with pytest.raises(ValueError, match="max_input_length"):
        loaded(audio[:1].repeat(1, 1, 3))


def make_parakeet(kind):
    encoder = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    encoder |= {"num_hidden_layers": 1, "num_mel_bins": 8, "subsampling_conv_channels": 4}
    sizes = {"vocab_size": 12, "blank_token_id": 11, "decoder_hidden_size": 16}
    config = getattr(transformers, f"Parakeet{kind}Config")(
        encoder_config=encoder, max_symbols_per_step=3, **sizes
    )
    torch.manual_seed(0)
    model = getattr(transformers, f"ParakeetFor{kind}")(config).eval().requires_grad_(False)
    for weight in model.parameters():
        if weight.dim() > 1:
            weight.normal_(std=1.5 / weight[0].numel() ** 0.5)
    model.joint.head.bias[11] = 2
    settings = {"decoder_start_token_id": 11, "suppress_tokens": [3, *range(12, 17)]}
    vars(model.generation_config).update(settings, eos_token_id=3)
    return model.to(DEVICE)


@pytest.mark.parametrize("kind", ["TDT", pytest.param("RNNT", marks=pytest.mark.full)])
def test_parakeet(kind):
    model, audio = make_parakeet(kind), torch.randn(3, 150, 8).to(DEVICE)
    generate = monograph.hf.compile_generate(model, 64, batch_size=3, max_input_length=200)
    mask = torch.arange(150, device=DEVICE) < torch.tensor([[150], [41], [97]], device=DEVICE)
    for inputs in (
        {"input_features": audio, "attention_mask": mask},
        {"input_features": audio[:1, :77], "eos_token_id": None},
        {"input_features": audio[:2], "max_new_tokens": 4},
    ):
        ours, theirs = generate(**inputs), model.generate(**inputs)
        assert ours.sequences.tolist() == theirs.sequences.tolist()
        moved = theirs.durations.cumsum(1) - theirs.durations
        frames = (
            mask.sum(1, True) if "attention_mask" in inputs else inputs["input_features"].shape[1]
        )
        assert ours.durations.tolist() == (theirs.durations * (8 * moved < frames)).tolist()
    whole = model.generate(audio).sequences[:, 1:]
    assert (whole == 11).any() and len(whole.unique()) > 2
    with pytest.raises(ValueError, match="num_beams=2 is not supported"):
        generate(audio, num_beams=2)
    with pytest.raises(ValueError, match="larger max_input_length"):
        generate(audio.repeat(1, 2, 1))


@pytest.mark.full
def test_a_saved_parakeet(tmp_path):
    model, audio = make_parakeet("TDT"), torch.randn(1, 90, 8).to(DEVICE)
    monograph.hf.compile_generate(model, 64, max_input_length=96).save(tmp_path / "parakeet.mgx")
    ours = monograph.hf.load(tmp_path / "parakeet.mgx")(audio)
    assert ours.sequences.tolist() == model.generate(audio).sequences.tolist()


@pytest.mark.parametrize(
    ("field", "problem"), [("sequences", "choose the token"), ("durations", "these durations")]
)
def test_the_benchmark_finds_one_wrong_step(field, problem):
    audio = torch.randn(2, 64, 128, generator=torch.Generator().manual_seed(0)).to(DEVICE)
    model = seeded_parakeet("tiny", audio)
    output = model.generate(audio)
    assert check_steps(model, audio, output.sequences, output.durations) == 1
    output[field][1, -1] += 1 if field == "durations" else -1
    with pytest.raises(AssertionError, match=problem):
        check_steps(model, audio, output.sequences, output.durations)
