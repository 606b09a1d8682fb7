"""The settings of `generate`, streaming, and bad input."""

import copy

import pytest
import torch
import transformers
from hf_models import FAMILIES, make, tokens

import monograph

PROMPTS = tokens(2, 5)


@pytest.fixture(scope="module")
def model():
    return make("gpt2", **FAMILIES["gpt2"][2], n_layer=1, n_positions=64)


@pytest.fixture(scope="module")
def generate(model):
    return monograph.hf.compile_generate(model, max_length=32, batch_size=2)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_length": 11},
        {"max_new_tokens": 27},
        {"max_new_tokens": 20, "repetition_penalty": 1.7},
        {"max_new_tokens": 20, "repetition_penalty": 0.6},
        {"max_new_tokens": 9, "suppress_tokens": list(range(0, 101, 2))},
        {"max_new_tokens": 9, "begin_suppress_tokens": list(range(4, 101))},
    ],
    ids=str,
)
def test_greedy_settings(model, generate, options):
    assert generate(PROMPTS, **options).tolist() == model.generate(PROMPTS, **options).tolist()


@pytest.mark.parametrize("shortest", [None, 8])
def test_several_stop_tokens(model, generate, shortest):
    free = model.generate(PROMPTS, max_new_tokens=20)
    stops = [int(free[0, 7]), int(free[1, 10])]
    options = {"max_new_tokens": 20, "eos_token_id": stops, "min_new_tokens": shortest}
    expected = model.generate(PROMPTS, **options)
    assert expected.tolist() != free.tolist()
    assert generate(input_ids=PROMPTS, **options).tolist() == expected.tolist()


def test_the_caches_and_the_output_are_updated_in_place(generate):
    """Streaming depends on that too."""
    report = generate.programs[0].report()
    assert report["nodes"]["while"] + report["nodes"]["resident"] == 2
    assert all(copy["bytes"] <= 16 for copy in report["copies"])


def test_a_padding_token_outside_the_vocabulary(model, generate):
    assert generate(PROMPTS[:1], pad_token_id=999).tolist() == model.generate(PROMPTS[:1]).tolist()


def test_padding_is_hidden_without_a_mask(model, generate):
    prompts = PROMPTS.clone()
    prompts[0, :2] = 0
    assert generate(prompts).tolist() == model.generate(prompts).tolist()


def test_a_config_may_follow_the_prompt(model, generate):
    config = transformers.GenerationConfig(max_new_tokens=3)
    assert generate(PROMPTS, config).tolist() == model.generate(PROMPTS, config).tolist()


@pytest.fixture(scope="module")
def generate_many(model):
    sampling = copy.deepcopy(model)
    sampling.generation_config.do_sample = True
    return monograph.hf.compile_generate(sampling, max_length=4, batch_size=200)


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.5, "top_k": 0},
        {"top_k": 4},
        {"temperature": 0.7, "top_k": 10, "top_p": 0.6},
        {"top_k": 0, "top_p": 0.5, "min_p": 0.8},
    ],
    ids=str,
)
def test_sampling_has_the_distribution_of_transformers(model, generate_many, options):
    prompt = PROMPTS[:1, :1]
    options = options | {"do_sample": True, "max_new_tokens": 1}
    scores = model.generate(prompt, **options, output_scores=True, return_dict_in_generate=True)
    expected = scores.scores[0][0].softmax(-1)
    monograph.runtime.manual_seed(0)
    draws = torch.cat([generate_many(prompt.repeat(200, 1), **options)[:, 1] for _ in range(10)])
    shares = draws.bincount(minlength=len(expected)) / len(draws)
    assert (shares[expected == 0] == 0).all()
    deviation = (expected * (1 - expected) / len(draws)).sqrt()
    assert ((shares - expected).abs() <= 4 * deviation + 2 / len(draws)).all()
    assert len(generate_many.programs) == 1 + ("min_p" in options)


def test_a_seed_repeats_the_samples(generate_many):
    def draw(seed):
        monograph.runtime.manual_seed(seed)
        return generate_many(PROMPTS[:, :1].repeat(20, 1), max_new_tokens=3).tolist()

    assert draw(1) == draw(1) != draw(2)


class Recorder:
    def __init__(self):
        self.calls = []

    def put(self, value):
        self.calls.append(value.tolist())

    def end(self):
        self.calls.append("end")


def test_a_streamer_gets_what_transformers_would_give_it(model, generate):
    options = {"max_new_tokens": 20, "eos_token_id": int(model.generate(PROMPTS[:1])[0, 12])}
    ours, theirs = Recorder(), Recorder()
    result = generate(PROMPTS[:1], streamer=ours, **options)
    assert result.tolist() == model.generate(PROMPTS[:1], streamer=theirs, **options).tolist()
    assert ours.calls == theirs.calls


def test_generation_goes_on_after_a_streamer_fails(model, generate):
    class Failing(Recorder):
        def put(self, value):
            if value.dim() == 1:
                raise KeyError("the reader has gone")

    with pytest.raises(KeyError):
        generate(PROMPTS, streamer=Failing())
    assert generate(PROMPTS).tolist() == model.generate(PROMPTS).tolist()


@pytest.mark.parametrize(
    ("inputs", "options", "error", "message"),
    [
        (tokens(1, 32), {}, ValueError, "32 tokens and .* larger max_length"),
        (PROMPTS, {"max_new_tokens": 28}, ValueError, "5 tokens and 28 new ones do not fit"),
        (PROMPTS, {"max_length": 5}, ValueError, "pass max_new_tokens"),
        (PROMPTS, {"max_new_tokens": 0}, ValueError, "max_new_tokens to be above 0"),
        (PROMPTS, {"guidance_scale": 2}, ValueError, "=2 is not supported; pass guidance_scale="),
        (PROMPTS, {"num_beams": 2, "do_sample": True}, ValueError, "num_beams to be 1 when"),
        (PROMPTS, {"num_beams": 2, "streamer": Recorder()}, ValueError, "takes no streamer"),
        (PROMPTS, {"num_return_sequences": 2}, ValueError, "at most num_beams unless sampling"),
        (PROMPTS, {"forced_eos_token_id": 101}, ValueError, "not in the vocabulary"),
        (PROMPTS, {"forced_eos_token_id": 7, "suppress_tokens": [7]}, ValueError, "leaves no"),
        (PROMPTS, {"stop_strings": "."}, ValueError, "pass tokenizer="),
        (PROMPTS, {"bad_words_ids": [[]]}, ValueError, "lists of tokens"),
        (PROMPTS, {"bad_words_ids": [3, 4]}, TypeError, "bad_words_ids to be lists of tokens"),
        (PROMPTS, {"max_new_tokens": 2.5}, TypeError, "max_new_tokens to be an integer"),
        (PROMPTS, {"eos_token_id": "</s>"}, TypeError, "eos_token_id to be a token id"),
        (PROMPTS, {"logits_processor": print}, TypeError, "logits_processor to be a list"),
        (PROMPTS, {"generation_config": {}}, TypeError, "to be a GenerationConfig"),
        (PROMPTS, {"attention_mask": [[1] * 5] * 2}, TypeError, "attention_mask to be a tensor"),
        (PROMPTS, {"temprature": 1}, TypeError, "no argument 'temprature'"),
        (PROMPTS, {"attention_mask": PROMPTS[:1]}, ValueError, r"mask of shape \[2, 5\]"),
        (PROMPTS[0], {}, ValueError, "a row for each sequence"),
        (-PROMPTS, {}, ValueError, "negative token"),
        ([[1, 2]], {}, TypeError, "to be a tensor"),
        (None, {}, TypeError, "needs input_ids"),
        (PROMPTS * 0 + 500, {}, monograph.DeviceFault, "index 500 is out of range"),
    ],
)
def test_bad_calls(generate, inputs, options, error, message):
    with pytest.raises(error, match=message):
        generate(inputs, **options)


def test_a_generation_config(model, generate):
    config = transformers.GenerationConfig(max_new_tokens=4, suppress_tokens=[5], pad_token_id=0)
    options = {"generation_config": config, "logits_processor": None}
    assert torch.equal(generate(PROMPTS, **options), model.generate(PROMPTS, **options))


def test_tokens_in_a_set(model, generate):
    options = {"max_new_tokens": 4, "suppress_tokens": set(range(3, 60))}
    assert torch.equal(generate(PROMPTS, **options), model.generate(PROMPTS, **options))


def test_a_default_length_that_is_cut_short(generate):
    with pytest.warns(UserWarning, match="reached the compiled max_length=32"):
        assert generate(tokens(1, 30), eos_token_id=[]).shape == (1, 32)


def test_bad_models(model):
    with pytest.raises(monograph.CompileError, match=r"call model.eval\(\)"):
        monograph.hf.compile_generate(copy.deepcopy(model).train(), 16)
    with pytest.raises(ValueError, match="has 64 positions"):
        monograph.hf.compile_generate(model, 65)
    with pytest.raises(TypeError, match="AutoModelForCausalLM"):
        monograph.hf.compile_generate(model.transformer, 16)
    config = transformers.RwkvConfig(vocab_size=11, hidden_size=8, num_hidden_layers=2)
    with pytest.raises(monograph.CompileError, match="RwkvForCausalLM"):
        monograph.hf.compile_generate(transformers.RwkvForCausalLM(config).eval(), 16)
    sizes = {"intermediate_size_mlp": 8, "head_dim": 8, "num_local_experts": 2}
    config = transformers.Llama4TextConfig(**FAMILIES["llama"][2], **sizes, num_hidden_layers=1)
    with pytest.raises(monograph.CompileError, match="computes with complex numbers"):
        monograph.hf.compile_generate(transformers.Llama4ForCausalLM(config).eval(), 16)
