"""Each family of Hugging Face models agrees with eager."""

import pytest
import torch
import transformers
from hf_models import FAMILIES, make, make_whisper, sounds, tokens
from torch_helpers import DEVICE, compile_and_verify

import monograph

LENGTH = 80 if DEVICE == "cuda" else 40


def assert_same_tokens(generate, model, *args, **options):
    expected = model.generate(*args, **options)
    assert generate(*args, **options).tolist() == expected.tolist()
    if options["max_new_tokens"] > 10:
        assert expected[:, -10:].diff().any(), "one repeated token would hide a fault in the caches"


@pytest.mark.parametrize("family", ["gpt2", "llama", "qwen2", "mixtral", "mistral"])
def test_decoder(family):
    """Mistral's window is shorter than the prompts."""
    model = make(family)
    generate = monograph.hf.compile_generate(model, max_length=LENGTH, batch_size=2)
    # Prefill takes no chunk, part of one, and so many that the last is moved back.
    for length in (1, 7, LENGTH - 6):
        assert_same_tokens(generate, model, tokens(1, length), max_new_tokens=6, pad_token_id=0)
    prompts, mask = tokens(2, 9), torch.ones(2, 9, dtype=torch.int64, device=DEVICE)
    mask[1, :4] = 0
    assert_same_tokens(
        generate, model, prompts, attention_mask=mask, max_new_tokens=12, pad_token_id=0
    )
    assert len(generate.programs) == 1


def test_a_window_that_would_be_misplaced_is_refused():
    """GPT-Neo puts its window at the end of the cache."""
    sizes = {"vocab_size": 101, "hidden_size": 16, "num_heads": 2, "num_layers": 1}
    config = transformers.GPTNeoConfig(**sizes, attention_types=[[["local"], 1]], window_size=12)
    torch.manual_seed(0)
    model = transformers.GPTNeoForCausalLM(config).to(DEVICE).eval()
    with pytest.raises(monograph.CompileError, match="keep max_length within that"):
        monograph.hf.compile_generate(model, max_length=13)
    generate = monograph.hf.compile_generate(model, max_length=12)
    assert_same_tokens(generate, model, tokens(1, 3), max_new_tokens=9)


def test_a_window_that_only_the_cache_applies_is_refused():
    """Llama's mask knows of no window, but its cache takes one from the config."""
    model = make("llama", **FAMILIES["llama"][2], num_hidden_layers=1, sliding_window=8)
    with pytest.raises(monograph.CompileError, match="window of 8 tokens that only its cache"):
        monograph.hf.compile_generate(model, max_length=10)
    generate = monograph.hf.compile_generate(model, max_length=9)
    assert_same_tokens(generate, model, tokens(1, 2), max_new_tokens=7)


def test_attention_that_depends_on_the_padding_is_refused():
    config = transformers.BigBirdPegasusConfig(**FAMILIES["bart"][1])
    model = transformers.BigBirdPegasusForConditionalGeneration(config).to(DEVICE).eval()
    with pytest.raises(monograph.CompileError, match="attention_type='original_full'"):
        monograph.hf.compile_generate(model, max_length=16)


class Penalizing(transformers.GPT2LMHeadModel):
    def generate(self, *args, **options):
        return super().generate(*args, repetition_penalty=2.0, **options)


class Shifting(transformers.GPT2LMHeadModel):
    def prepare_inputs_for_generation(self, input_ids, **options):
        return super().prepare_inputs_for_generation(input_ids + 1, **options)


@pytest.mark.parametrize(
    ("kind", "problem"), [(Penalizing, "has its own generate"), (Shifting, "gives other scores")]
)
def test_a_model_that_generates_in_its_own_way_is_refused(kind, problem):
    config = transformers.GPT2Config(**FAMILIES["gpt2"][2], n_layer=1)
    with pytest.raises(monograph.CompileError, match=problem):
        monograph.hf.compile_generate(kind(config).to(DEVICE).eval(), max_length=16)


@pytest.mark.parametrize("kind", ["dynamic", "longrope"])
def test_rotations_that_depend_on_the_length(kind):
    rope = {"rope_type": kind, "rope_theta": 100.0, "factor": 2.0}
    if kind == "longrope":
        factors = {"short_factor": [1.5] * 4, "long_factor": [4.0] * 4}
        rope |= factors | {"original_max_position_embeddings": 16}
    limit = 16 if kind == "dynamic" else 32
    model = make("mistral", rope_parameters=rope, max_position_embeddings=limit)
    with pytest.raises(monograph.CompileError, match="after 16 positions"):
        monograph.hf.compile_generate(model, max_length=17)
    model.generate(tokens(1, 20), max_new_tokens=1)
    generate = monograph.hf.compile_generate(model, max_length=16)
    assert_same_tokens(generate, model, tokens(1, 6), max_new_tokens=10)


def test_a_checkpoint_replaces_tied_weights(tmp_path):
    model, other = (make("mistral", tie_word_embeddings=True) for _ in range(2))
    for weight in other.parameters():
        weight.copy_(weight.flip(0))
    other.save_pretrained(tmp_path)
    generate = monograph.hf.compile_generate(model, max_length=16)
    generate.programs[0].set_weights(tmp_path / "model.safetensors")
    assert_same_tokens(generate, other, tokens(1, 6), max_new_tokens=10)


def test_t5():
    model = make("t5")
    # Without this, it repeats its last token.
    model.generation_config.repetition_penalty = 3.0
    generate = monograph.hf.compile_generate(model, 24, max_input_length=12, batch_size=2)
    assert_same_tokens(generate, model, tokens(1, 12), max_new_tokens=20)
    padded = tokens(2, 7)
    padded[1, 4:] = 0
    assert_same_tokens(generate, model, padded, attention_mask=padded != 0, max_new_tokens=20)
    with pytest.raises(ValueError, match=r"has 13 tokens, but the limit is 12.*max_input_length"):
        generate(tokens(1, 13))


def test_an_encoder_that_computes_with_its_mask():
    sizes = FAMILIES["t5"][2] | {"num_layers": 1, "local_radius": 2, "global_block_size": 4}
    config = transformers.LongT5Config(
        **sizes, encoder_attention_type="transient-global", decoder_start_token_id=0
    )
    torch.manual_seed(0)
    model = transformers.LongT5ForConditionalGeneration(config).to(DEVICE).eval()
    options = {"max_new_tokens": 3, "return_dict_in_generate": True, "output_logits": True}
    vars(model.generation_config).update(options)
    generate = monograph.hf.compile_generate(model, max_length=16)
    ours, theirs = generate(tokens(1, 10)), model.generate(tokens(1, 10))
    torch.testing.assert_close(ours.logits, theirs.logits, atol=1e-3, rtol=1e-3)


def test_whisper():
    model = make_whisper()
    audio = sounds(model, 2)
    generate = monograph.hf.compile_generate(model, max_length=24, batch_size=2)
    assert_same_tokens(generate, model, audio, max_new_tokens=16)
    options = {"language": "german", "task": "translate", "max_new_tokens": 16}
    assert_same_tokens(generate, model, audio, **options)
    stop = int(model.generate(audio, **options)[1, 3])
    options.update(eos_token_id=stop, pad_token_id=stop)
    assert generate(audio, **options).tolist() == model.generate(audio, **options).tolist()

    with pytest.raises(ValueError, match="pass language="):
        generate(audio, temperature=0.5)


def test_bert():
    mask = torch.tensor([[1] * 9, [1] * 5 + [0] * 4])
    compile_and_verify(make("bert"), (tokens(2, 9),), {"attention_mask": mask})


@pytest.mark.parametrize("family", ["vit", "resnet"])
def test_vision(family):
    model = make(family)
    size = 224 if DEVICE == "cuda" else 32
    compile_and_verify(model, (torch.randn(2, 3, size, size),))


def test_forward_pass_of_a_decoder():
    model = make("gpt2", n_layer=1)
    with pytest.raises(monograph.CompileError, match="pass use_cache=False"):
        monograph.compile(model, (tokens(1, 5),))
    compile_and_verify(model, (tokens(1, 5),), {"use_cache": False})
