"""Generation with Hugging Face models of real shape and seeded weights."""

import torch

PROMPT_TOKENS, NEW_TOKENS = 32, 224
OPTIONS = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS, "pad_token_id": 0}
LLAMA_1B = {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}
MODELS = {
    "generate_gpt2": ("gpt2", {}, "float32"),
    "generate_llama": ("llama", LLAMA_1B, "bfloat16"),
}


def make(name, device):
    import transformers

    family, sizes, dtype = MODELS[name]
    config = transformers.AutoConfig.for_model(family, **sizes)
    torch.manual_seed(0)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=getattr(torch, dtype))
        return model.eval(), (torch.randint(1, config.vocab_size, (1, PROMPT_TOKENS)),)


def hf_eager(model, inputs):
    return lambda prompt: model.generate(prompt, **OPTIONS)


def hf_compiled(model, inputs):
    """With a static cache, Transformers compiles the decode step and replays it as a graph."""
    return lambda prompt: model.generate(prompt, cache_implementation="static", **OPTIONS)
