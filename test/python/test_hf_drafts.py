"""Speculative decoding saves steps, and changes neither greedy tokens nor a distribution."""

import copy

import pytest
import torch
from hf_models import make_small, tokens

import monograph
from monograph.hf._odds import Odds, grade

LENGTH = 48


@pytest.fixture(scope="module")
def model():
    model = make_small("llama", num_hidden_layers=2, eos_token_id=None)
    last = model.model.layers[1]
    for projection in (last.self_attn.o_proj, last.mlp.down_proj):
        projection.weight.mul_(0.1)
    return model


@pytest.fixture(scope="module")
def assistant(model):
    """It is the model without its last layer, and so is often right."""
    assistant = make_small("llama")
    assistant.load_state_dict(copy.deepcopy(model.state_dict()), strict=False)
    return assistant


@pytest.fixture(scope="module")
def generate(model, assistant):
    return monograph.hf.compile_generate(model, LENGTH, assistant_model=assistant)


@pytest.mark.parametrize(("length", "new"), [(1, 1), (3, 2), (7, 30), (20, 28), (45, 3)])
def test_an_assistant_changes_no_token(model, generate, length, new):
    expected = model.generate(tokens(1, length), max_new_tokens=new)
    assert generate(tokens(1, length), max_new_tokens=new).tolist() == expected.tolist()
    if new > 20:
        assert new / 5 < generate.drafts_checked < 0.7 * new
    assert len(generate.programs) == 1


@pytest.mark.full
def test_a_draft_is_as_long_as_asked_or_as_pays():
    """The later layers do nothing, so the assistant is always right."""
    large = make_small("llama", num_hidden_layers=4, eos_token_id=None)
    for layer in large.model.layers[1:]:
        layer.self_attn.o_proj.weight.zero_()
        layer.mlp.down_proj.weight.zero_()
    assistant = make_small("llama")
    assistant.load_state_dict(copy.deepcopy(large.state_dict()), strict=False)
    generate = monograph.hf.compile_generate(large, LENGTH, assistant_model=assistant)
    expected = large.generate(tokens(1, 3), max_new_tokens=42).tolist()
    assert generate(tokens(1, 3), max_new_tokens=42).tolist() == expected
    assert generate.drafts_checked <= 7
    assert generate(tokens(1, 3), max_new_tokens=42, num_assistant_tokens=2).tolist() == expected
    assert generate.drafts_checked == 14


def test_guesses_are_judged_by_those_of_their_grade():
    scores = torch.tensor([[0.0, 5, 4.99], [0, 5, 1], [-torch.inf, 5, -torch.inf]])
    close, clear, only = (grade(row, torch.tensor(1)) for row in scores)
    assert close < clear < only
    odds, grades = Odds.at_first(scores.device), torch.stack([clear, close])
    for _ in range(20):
        odds = odds.updated(grades, grades >= 0, grades == clear, torch.tensor(1.4))
    assert odds.chance(close) < odds.least_chance(0.2) < odds.chance(clear)
    assert odds.chance(only) == pytest.approx(0.5, abs=0.05)


def test_stopping_streaming_and_going_on(model, generate):
    class Collect(list):
        put = list.append

        def end(self):
            pass

    prompt = tokens(1, 18)
    for stop in model.generate(prompt, max_new_tokens=6)[0, 18:].tolist():
        options, streamed = {"eos_token_id": stop, "max_new_tokens": 12}, Collect()
        text = generate(prompt, **options, streamer=streamed)
        assert text.tolist() == model.generate(prompt, **options).tolist()
        assert torch.cat([part.flatten() for part in streamed]).tolist() == text[0].tolist()
        longer = torch.cat([text, tokens(1, 2)], 1)
        assert generate(longer).tolist() == model.generate(longer).tolist()


def test_drafts_from_the_prompt(model, generate):
    """With a reward for repeating itself, the model soon goes round in circles."""
    options = {"repetition_penalty": 0.2, "no_repeat_ngram_size": 12, "max_new_tokens": 43}
    expected = model.generate(tokens(1, 5), **options)
    ours = generate(tokens(1, 5), **options, prompt_lookup_num_tokens=3)
    assert ours.tolist() == expected.tolist() and generate.drafts_checked < 40


def test_sampling_keeps_its_distribution(model, generate):
    """Compares how often each text of three tokens is drawn, where each token has two choices."""
    prompt, draws = tokens(1, 4), 600
    options = {"do_sample": True, "top_k": 2, "temperature": 0.05, "max_new_tokens": 3}
    monograph.runtime.manual_seed(0)
    drawn = torch.cat([generate(prompt, **options) for _ in range(draws)])
    texts, counts = drawn.unique(dim=0, return_counts=True)
    scores = model(texts).logits[:, 3:-1] / options["temperature"]
    scores[scores < scores.topk(2)[0][..., 1:]] = -torch.inf
    expected = scores.softmax(2).gather(2, texts[:, 4:, None]).prod(1)[:, 0]
    deviation = (expected * (1 - expected) / draws).sqrt()
    assert len(texts) > 4 and ((counts / draws - expected).abs() < 4 * deviation + 2 / draws).all()


@pytest.mark.full
def test_a_batch_decodes_without_drafts(model, generate):
    assert generate(tokens(2, 4)).tolist() == model.generate(tokens(2, 4)).tolist()
    assert generate.drafts_checked == 0


def test_an_assistant_with_another_vocabulary(generate):
    with pytest.raises(monograph.CompileError, match="same vocabulary"):
        generate(tokens(1, 3), assistant_model=make_small("gpt2", vocab_size=99))
