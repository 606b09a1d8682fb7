"""A call that continues an earlier one prefills only what is new."""

import copy
import types

import pytest
import torch
import transformers
from hf_models import make_small, tokens
from torch_helpers import DEVICE

import monograph

# Prefill takes this many tokens at a time, and fewer are not reused.
CHUNK = 64 if DEVICE == "cuda" else 16
LENGTH = 4 * CHUNK


@pytest.fixture(scope="module")
def model():
    return make_small("mistral", num_hidden_layers=2, sliding_window=CHUNK + 4, eos_token_id=None)


@pytest.fixture(scope="module")
def generate(model):
    return monograph.hf.compile_generate(model, max_length=LENGTH, batch_size=2)


@pytest.fixture
def ask(model, generate, monkeypatch):
    """Checks a call against Transformers, and returns its tokens and how many it reused."""
    reused, make_request = [], monograph.hf._generate.make_request

    def spy(task, job, text, *others):
        reused.append(text.counts.reused)
        return make_request(task, job, text, *others)

    def ask(prompt, mask=None):
        options = {"attention_mask": torch.ones_like(prompt) if mask is None else mask}
        ours = generate(prompt, **options, max_new_tokens=5)
        assert ours.tolist() == model.generate(prompt, **options, max_new_tokens=5).tolist()
        return ours, reused[-1]

    monkeypatch.setattr(monograph.hf._generate, "make_request", spy)
    generate.forget()
    return ask


def continued(text, count):
    return torch.cat([text, tokens(len(text), count)], 1)


def test_turns_of_a_chat(ask, generate):
    text, reused = ask(tokens(2, CHUNK + 3))
    assert reused == 0
    text, reused = ask(continued(text, 4))
    assert reused == CHUNK + 7
    text[1, CHUNK + 5] += 1
    assert ask(text)[1] == CHUNK + 5
    assert ask(text[:, : CHUNK + 2])[1] == CHUNK + 1
    # The last chunk is moved back over what is reused.
    text = ask(tokens(2, LENGTH - 14))[0]
    assert ask(continued(text, 4))[1] == LENGTH - 10
    mask = torch.ones_like(text)
    mask[0, 0] = 0
    assert ask(text, mask)[1] == 0
    generate.forget()
    assert ask(text, mask)[1] == 0


def test_changed_weights_are_noticed(ask, model):
    prompt, weight = tokens(1, 2 * CHUNK), model.model.layers[0].self_attn.v_proj.weight
    ask(prompt)
    weight[-1].neg_()
    assert ask(prompt)[1] == 0
    weight.data.neg_()
    assert ask(prompt)[1] == 0
    assert ask(prompt)[1] > 0
    model.model.layers[0].self_attn.v_proj.weight = torch.nn.Parameter(-weight, False)
    assert ask(prompt)[1] == 0


def test_a_streamer_gets_no_token_of_stale_caches(ask, model, generate):
    prompt, streamed = tokens(1, 2 * CHUNK), []
    ask(prompt)
    model.model.layers[0].self_attn.v_proj.weight.data.neg_()
    streamer = types.SimpleNamespace(put=streamed.append, end=lambda: None)
    generate(prompt, max_new_tokens=5, streamer=streamer)
    expected = model.generate(prompt, max_new_tokens=5)
    assert torch.cat([part.flatten() for part in streamed]).tolist() == expected[0].tolist()
    assert ask(prompt)[1] > 0


@pytest.mark.full
def test_stale_caches_use_up_no_random_numbers(model, generate):
    def draw():
        monograph.runtime.manual_seed(0)
        return generate(prompt, max_new_tokens=9, do_sample=True).tolist()

    prompt = tokens(1, 2 * CHUNK)
    draw()
    model.model.layers[0].self_attn.v_proj.weight.data.neg_()
    drawn = draw()
    generate.forget()
    assert drawn == draw()


def test_each_turn_follows_its_settings_and_keeps_its_result(model, generate, monkeypatch):
    prompt, suppressed, results = tokens(1, 2 * CHUNK), [], []
    monkeypatch.setattr(model.generation_config, "suppress_tokens", suppressed)
    for _ in range(3):
        ours = generate(prompt, max_new_tokens=2)
        results.append((ours, model.generate(prompt, max_new_tokens=2)))
        suppressed.append(int(ours[0, -2]))
    assert all(torch.equal(*pair) for pair in results)
    generate(prompt, max_new_tokens=2)
    monkeypatch.setattr(model.config, "top_k", 3, raising=False)
    with pytest.raises(ValueError, match="has top_k; move that"):
        generate(prompt, max_new_tokens=2)


@pytest.mark.full
def test_weights_that_are_set_by_hand_are_never_trusted(model):
    other = copy.deepcopy(model)
    generate, prompt = (
        monograph.hf.compile_generate(model, LENGTH, batch_size=2),
        tokens(1, 2 * CHUNK),
    )
    generate(prompt)
    generate.programs[0].set_weights(other.state_dict(), strict=False)
    for _ in range(2):
        weight = other.model.layers[0].self_attn.v_proj.weight
        weight.copy_(weight.roll(1, 0))
        assert generate(prompt).tolist() == other.generate(prompt).tolist()


def test_a_bad_call_leaves_nothing_behind(ask, model, generate):
    prompt, weight = tokens(1, 3 * CHUNK), model.model.embed_tokens.weight
    ask(prompt)
    with pytest.raises(monograph.DeviceFault):
        generate(prompt * 0 + 500, max_new_tokens=1)
    assert ask(prompt)[1] == 0
    weight[100] = torch.nan
    generate(prompt * 0 + 100, max_new_tokens=1)
    weight[100] = 0
    ask(prompt[:, :5])


def assert_same_caches(ours, theirs):
    assert ours.get_seq_length() == theirs.get_seq_length()
    for layer, expected in zip(ours.layers, theirs.layers, strict=True):
        torch.testing.assert_close(layer.keys, expected.keys, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(layer.values, expected.values, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("held", [0, 7, LENGTH - 12])
def test_a_cache_of_transformers_is_read_and_extended(model, generate, held):
    """The cache is of other tokens than the prompt's, which shows that it is what counts."""
    ours = transformers.DynamicCache(config=model.config)
    if held:
        model(tokens(1, held), past_key_values=ours)
    theirs, prompt = copy.deepcopy(ours), tokens(1, held + 6)
    expected = model.generate(prompt, past_key_values=theirs, max_new_tokens=5)
    assert generate(prompt, past_key_values=ours, max_new_tokens=5).tolist() == expected.tolist()
    assert_same_caches(ours, theirs)


def test_a_returned_cache_goes_on(model, generate):
    sequences, cache = generate(tokens(2, 6), return_dict_in_generate=True).values()
    prompt = continued(sequences, 3)
    options = {"attention_mask": torch.ones_like(prompt), "max_new_tokens": 6}
    expected = model.generate(prompt, **options)
    assert generate(prompt, past_key_values=cache, **options).tolist() == expected.tolist()
    with pytest.raises(ValueError, match="pass the whole text"):
        generate(prompt, past_key_values=cache)
    with pytest.raises(ValueError, match="a batch of 1"):
        generate(tokens(1, 60), past_key_values=cache, max_new_tokens=1)
    with pytest.raises(ValueError, match="to be a DynamicCache"):
        generate(prompt, past_key_values=transformers.StaticCache(model.config, 8))
