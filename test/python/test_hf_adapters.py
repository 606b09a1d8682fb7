"""Generation follows a model whose adapters or weights change, or refuses it."""

import pytest
import torch
from hf_models import FAMILIES, make, tokens

import monograph

peft = pytest.importorskip("peft")

PROMPTS = tokens(2, 6)
MASK = torch.ones_like(PROMPTS)
MASK[1, :3] = 0


def base():
    return make("gpt2", **FAMILIES["gpt2"][2], n_layer=1)


def lora():
    options = {"lora_alpha": 64, "init_lora_weights": False, "fan_in_fan_out": True}
    return peft.LoraConfig(r=4, target_modules=["c_attn"], task_type="CAUSAL_LM", **options)


def test_switching_merging_and_disabling_adapters():
    model = peft.get_peft_model(base(), lora(), adapter_name="a")
    model.add_adapter("b", lora())
    generate = monograph.hf.compile_generate(model.eval(), max_length=16, batch_size=2)

    def agreed():
        options = {"input_ids": PROMPTS, "attention_mask": MASK, "max_new_tokens": 8}
        ours = generate(**options).tolist()
        assert ours == model.generate(**options).tolist()
        return ours

    (program,), with_a = generate.programs, agreed()
    model.generation_config.min_new_tokens = 1
    agreed()
    assert generate.programs == [program]
    model.set_adapter("b")
    with_b = agreed()
    with model.disable_adapter():
        assert with_a != with_b != agreed()
    model.merge_adapter()
    agreed()


def test_a_forward_pass_notices_its_adapter():
    config = peft.LoraConfig(r=2, target_modules=["0"], init_lora_weights=False)
    model = peft.get_peft_model(torch.nn.Sequential(torch.nn.Linear(6, 3)), config)
    model, x = model.to(PROMPTS.device).eval(), MASK.float()
    program = monograph.compile(model, (x,))
    with model.disable_adapter(), pytest.raises(monograph.StaleProgramError, match="disable"):
        program(x)
    torch.testing.assert_close(program(x), model(x))
    model.merge_adapter()
    with pytest.raises(monograph.StaleProgramError, match="merged_adapters"):
        program(x)


@pytest.mark.parametrize("kind", ["PromptTuningConfig", "PrefixTuningConfig"])
def test_a_tuned_prompt_is_refused(kind):
    config = getattr(peft, kind)(num_virtual_tokens=4, task_type="CAUSAL_LM")
    with pytest.raises(monograph.CompileError, match="tuned prompt"):
        monograph.hf.compile_generate(peft.get_peft_model(base(), config).eval(), max_length=16)
