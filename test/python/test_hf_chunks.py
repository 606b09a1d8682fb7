"""Prefill in chunks of several lengths, of which the short ones score the first new token."""

import pytest
import torch
from hf_models import make_small, tokens

import monograph
from monograph.hf import _tracing
from monograph.hf._chunks import Chunk, choose_chunks
from monograph.runtime._calls import Repeater

LENGTH = 48


@pytest.fixture(scope="module")
def model():
    return make_small("llama", eos_token_id=None)


@pytest.fixture(scope="module")
def generate(model):
    """It has the three kinds of chunk that a GPU has, on any device."""
    chunks = [Chunk(2, 0, True), Chunk(8, 4, True), Chunk(20, 16, False)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_tracing, "choose_chunks", lambda *_: chunks)
        return monograph.hf.compile_generate(model, LENGTH, batch_size=2)


@pytest.mark.parametrize("held", [0, 6, 37])
def test_each_length_of_new_text(model, generate, held):
    text = tokens(2, LENGTH)
    mask = torch.ones_like(text)
    mask[1, :3] = 0
    for length in range(max(held + 1, 4), LENGTH):
        generate.forget()
        if held:
            generate(text[:, :held], attention_mask=mask[:, :held], max_new_tokens=1)
        options = {"attention_mask": mask[:, :length], "max_new_tokens": min(3, LENGTH - length)}
        expected = model.generate(text[:, :length], **options)
        assert generate(text[:, :length], **options).tolist() == expected.tolist()


def test_the_first_token_may_be_the_last(model, generate):
    prompt = tokens(1, 7)
    stop = model.generate(prompt, max_new_tokens=1)[0, -1].item()
    generate.forget()
    assert generate(prompt, eos_token_id=stop).tolist() == [[*prompt[0].tolist(), stop]]


def test_a_seed_draws_the_same_with_and_without_prefill(generate):
    def draw():
        monograph.runtime.manual_seed(0)
        return generate(tokens(1, 7), do_sample=True, max_new_tokens=6).tolist()

    generate.forget()
    assert draw() == draw()


def test_a_result_outlives_the_next_call(generate):
    first = generate(tokens(2, LENGTH - 1), max_new_tokens=1)
    kept = first.tolist()
    generate(tokens(2, 5), max_new_tokens=1)
    assert first.tolist() == kept


def test_calls_give_the_graph_the_same_addresses(generate, monkeypatch):
    addresses, call = [], Repeater.__call__

    def spy(function, *inputs):
        results = call(function, *inputs)
        addresses.append([(t.data_ptr(), t) for t in (*inputs, *results.values())])
        return results

    monkeypatch.setattr(Repeater, "__call__", spy)
    generate(tokens(2, 5), max_new_tokens=1)
    generate(tokens(1, 9), max_new_tokens=2)
    first, second = ([address for address, _ in each] for each in addresses)
    assert first == second


def test_the_chunks_of_a_gpu():
    def choose(dtype, rows, room):
        return choose_chunks(torch.device("cuda"), dtype, rows, room)

    assert choose(torch.bfloat16, 1, 256) == [(64, 0, True)]
    assert choose(torch.bfloat16, 1, 4096) == [(32, 0, True), (384, 32, True), (2048, 1152, False)]
    assert choose(torch.float32, 1, 1024) == [(32, 0, True), (384, 192, True)]
    assert choose(torch.bfloat16, 32, 4096) == [(64, 0, False)]
