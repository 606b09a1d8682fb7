"""Beam search gives the sequences and scores of Transformers."""

import itertools

import pytest
import torch
from hf_models import FAMILIES, make, make_small, make_whisper, sounds, tokens

import monograph

PROMPTS = tokens(2, 6)
MASK = torch.ones_like(PROMPTS)
MASK[1, :2] = 0
STOPS = [list(range(first, 101, 10)) for first in (3, 4, 5)]


@pytest.fixture(scope="module")
def model():
    model = make_small("llama", num_hidden_layers=2)
    model.lm_head.weight.mul_(20)
    vars(model.generation_config).update(num_beams=3, max_new_tokens=14, eos_token_id=STOPS[0])
    return model


@pytest.fixture(scope="module")
def generate(model):
    """With blocks this short, beams often differ in several."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(monograph.hf._decoder, "_BLOCK", 2)
        return monograph.hf.compile_generate(model, max_length=24, batch_size=2)


@pytest.mark.parametrize("early_stopping", [False, True, "never"])
def test_beams_that_end_at_different_places(model, generate, early_stopping):
    lengths = set()
    for stops, penalty in itertools.product(STOPS, (1.0, 0.0, 2.5, -1.0)):
        options = {"eos_token_id": stops, "length_penalty": penalty}
        options |= {"early_stopping": early_stopping, "num_return_sequences": 3}
        expected = model.generate(PROMPTS, attention_mask=MASK, **options)
        assert generate(PROMPTS, MASK, **options).tolist() == expected.tolist(), options
        lengths.add(expected.shape[1])
    assert len(lengths) > 1 and len(generate.programs) == 1


def test_fewer_prompts_and_one_token(model, generate):
    for options in ({"pad_token_id": 9}, {"max_new_tokens": 1, "num_return_sequences": 2}):
        expected = model.generate(PROMPTS[:1], **options)
        assert generate(PROMPTS[:1], **options).tolist() == expected.tolist()


def test_no_cache_is_copied(generate):
    copies = generate.programs[0].report()["copies"]
    assert max(copy["bytes"] for copy in copies) <= 2 * 3 * 24 * torch.int64.itemsize


def test_scores_and_indices(model, generate):
    options = {"return_dict_in_generate": True, "output_scores": True, "attention_mask": MASK}
    options |= {"repetition_penalty": 1.4, "renormalize_logits": True, "num_return_sequences": 2}
    ours, theirs = generate(PROMPTS, **options), model.generate(PROMPTS, **options)
    assert type(ours) is type(theirs)
    for name in ("sequences", "sequences_scores", "beam_indices", "scores"):
        torch.testing.assert_close(ours[name], theirs[name], atol=1e-3, rtol=1e-4)


@pytest.mark.full
def test_the_settings_of_a_summarizer():
    model = make("bart")
    settings = {"num_beams": 4, "forced_bos_token_id": 1, "no_repeat_ngram_size": 3}
    settings |= {"length_penalty": 2.0, "early_stopping": True, "min_length": 6, "max_length": 18}
    vars(model.generation_config).update(settings)
    generate = monograph.hf.compile_generate(model, max_length=24, batch_size=2)
    expected = model.generate(PROMPTS, attention_mask=MASK.flip(1))
    assert generate(PROMPTS, MASK.flip(1)).tolist() == expected.tolist()


@pytest.mark.full
def test_whisper_detects_the_language_first():
    model = make_whisper(**FAMILIES["whisper"][2], encoder_layers=1, decoder_layers=1)
    vars(model.generation_config).update(num_beams=2, max_new_tokens=10)
    generate = monograph.hf.compile_generate(model, max_length=16, batch_size=2)
    audio = sounds(model, 2)
    assert generate(audio).tolist() == model.generate(audio).tolist()
