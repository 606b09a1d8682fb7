"""Models whose state is not only keys and values."""

import pytest
import torch
import transformers
from hf_models import tokens
from torch_helpers import DEVICE

import monograph

_SHARED = {"vocab_size": 101, "hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.4}
_SHARED |= {"pad_token_id": 0, "eos_token_id": 2, "tie_word_embeddings": False}
_ATTENTION = {"intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
_LINEAR = {"key_head_dim": 8, "value_head_dim": 8, "num_key_heads": 2, "num_value_heads": 4}
SETTINGS = {
    "mamba": {"state_size": 4},
    "mamba2": {"state_size": 4, "num_heads": 4, "head_dim": 16, "n_groups": 1, "chunk_size": 4},
    "lfm2": _ATTENTION | {"layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": _ATTENTION
    | {"layer_types": ["linear_attention", "full_attention"], "head_dim": 32}
    | {f"linear_{name}": size for name, size in _LINEAR.items()},
    "falcon_h1": _ATTENTION
    | {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_state": 4, "mamba_chunk_size": 4},
}
QUICK = ("lfm2",)


def make(family):
    config = transformers.AutoConfig.for_model(family, **_SHARED | SETTINGS[family])
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config).to(DEVICE).eval()


@pytest.mark.parametrize(
    "family", [pytest.param(n, marks=[] if n in QUICK else pytest.mark.full) for n in SETTINGS]
)
def test_a_padded_batch(family):
    model = make(family)
    generate = monograph.hf.compile_generate(model, max_length=24, batch_size=2)
    prompts, mask = tokens(2, 9), torch.ones_like(tokens(2, 9))
    mask[1, :4] = 0
    for inputs in ({"input_ids": prompts, "attention_mask": mask}, {"input_ids": prompts[:1, :1]}):
        expected = model.generate(**inputs, max_new_tokens=12)
        assert generate(**inputs, max_new_tokens=12).tolist() == expected.tolist()
        assert expected[:, -10:].diff().any()
    with pytest.raises(ValueError, match="padding only on the left"):
        generate(prompts, mask.flip(1), max_new_tokens=1)


@pytest.mark.parametrize("is_saved", [False, pytest.param(True, marks=pytest.mark.full)])
@pytest.mark.parametrize(
    "family",
    ["lfm2", *(pytest.param(n, marks=pytest.mark.full) for n in ("mamba", "qwen3_5_text"))],
)
def test_a_chat_goes_on_from_its_state(family, is_saved, monkeypatch, tmp_path):
    model, reused, make_request = make(family), [], monograph.hf._generate.make_request
    generate = monograph.hf.compile_generate(model, max_length=24, batch_size=2)
    if is_saved:
        generate.save(tmp_path / "chat.mgx")
        generate = monograph.hf.load(tmp_path / "chat.mgx")

    def spy(task, job, text, *others):
        reused.append(text.counts.reused)
        return make_request(task, job, text, *others)

    def ask(prompt):
        mask = torch.ones_like(prompt)
        mask[1, :2] = 0
        options = {"attention_mask": mask, "max_new_tokens": 3, "eos_token_id": None}
        ours = generate(prompt, **options)
        assert ours.tolist() == model.generate(prompt, **options).tolist()
        return ours

    monkeypatch.setattr(monograph.hf._generate, "make_request", spy)
    text = ask(ask(torch.cat([ask(tokens(2, 5)), tokens(2, 2)], 1)))
    # An edit, and then a shorter text, have to be read from the start.
    text[0, -2] = 100 - text[0, -2]
    ask(ask(text)[:, :-1])
    assert reused == [0, 7, 12, 0, 0]
    with pytest.raises(ValueError, match="a recurrent state"):
        generate(text, past_key_values=transformers.DynamicCache(), max_new_tokens=1)


@pytest.mark.full
@pytest.mark.parametrize("family", ["mamba", "qwen3_5_text"])
def test_beams(family):
    model = make(family)
    vars(model.generation_config).update(num_beams=3, num_return_sequences=3, max_new_tokens=10)
    generate = monograph.hf.compile_generate(model, max_length=24, batch_size=2)
    assert generate(tokens(2, 5)).tolist() == model.generate(tokens(2, 5)).tolist()
