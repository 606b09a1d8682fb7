"""Hugging Face models with seeded weights: small ones, or on a GPU at their real width."""

import re

import torch
import transformers
from torch_helpers import DEVICE, HAS_GPU

_TOKENS = {"vocab_size": 101, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
_ENCODER = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
_DECODER = _ENCODER | _TOKENS | {"num_key_value_heads": 2}
_LAYERS = {"num_hidden_layers": 2}
_WINDOW = {"sliding_window": 5}
_CAUSAL, _FORWARD = "AutoModelForCausalLM", "AutoModel"


def _width(hidden, inner, heads, kv_heads, vocabulary):
    names = "hidden_size intermediate_size num_attention_heads num_key_value_heads vocab_size"
    return dict(zip(names.split(), (hidden, inner, heads, kv_heads, vocabulary), strict=True))


def _both_sides(**sizes):
    return {f"{side}_{name}": n for name, n in sizes.items() for side in ("encoder", "decoder")}


# The class, the settings for any size, those for the small size, and those for the real width.
FAMILIES = {
    "gpt2": (_CAUSAL, {"n_layer": 2}, _TOKENS | {"n_embd": 32, "n_head": 4}, {}),
    "llama": (_CAUSAL, _LAYERS, _DECODER, _width(2048, 8192, 32, 8, 128256)),
    "qwen2": (_CAUSAL, _LAYERS, _DECODER, _width(896, 4864, 14, 2, 151936)),
    "mistral": (_CAUSAL, _LAYERS | _WINDOW, _DECODER, _DECODER),
    "mixtral": (
        _CAUSAL,
        {},
        _DECODER | _LAYERS | {"num_local_experts": 4},
        {"num_hidden_layers": 1},
    ),
    "t5": (
        "AutoModelForSeq2SeqLM",
        {"num_layers": 2, "decoder_start_token_id": 0, "tie_word_embeddings": False},
        {"vocab_size": 101, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_heads": 4},
        {},
    ),
    "bart": (
        "AutoModelForSeq2SeqLM",
        _both_sides(layers=1, attention_heads=4, ffn_dim=48) | _TOKENS | {"d_model": 32},
        {},
        {},
    ),
    "whisper": (
        "AutoModelForSpeechSeq2Seq",
        _both_sides(layers=2) | _TOKENS | {"decoder_start_token_id": 90},
        _both_sides(attention_heads=4, ffn_dim=48)
        | {"d_model": 32, "num_mel_bins": 8, "max_source_positions": 10},
        {},
    ),
    "bert": (_FORWARD, _LAYERS, _ENCODER | {"vocab_size": 101}, {}),
    "vit": (_FORWARD, _LAYERS, _ENCODER | {"image_size": 32, "patch_size": 8}, {}),
    "resnet": (_FORWARD, {}, {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]}, {}),
}


def make(family, **overrides):
    kind, shared, small, real = FAMILIES[family]
    config = transformers.AutoConfig.for_model(
        family, **(shared | (real if HAS_GPU else small) | overrides)
    )
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model = getattr(transformers, kind).from_config(config).eval().requires_grad_(False)
    if model.can_generate():
        # With the usual initial weights, a model repeats one token whatever its caches hold.
        for name, weight in model.named_parameters():
            if weight.dim() > 1 and not re.search("embed|wte|shared|lm_head", name):
                weight.normal_(std=1.5 / weight[0].numel() ** 0.5)
    return model


def make_small(family, **overrides):
    """Makes a model of one layer, which is small also on a GPU."""
    (layers,) = (name for name in FAMILIES[family][1] if "layer" in name)
    return make(family, **FAMILIES[family][2] | {layers: 1} | overrides)


def make_whisper(**overrides):
    """Makes a multilingual Whisper, whose special tokens start at 90."""
    model = make(
        "whisper", suppress_tokens=list(range(90, 101)), begin_suppress_tokens=[2, 5], **overrides
    )
    config = model.generation_config
    config.lang_to_id = {"<|en|>": 91, "<|de|>": 92, "<|fr|>": 93}
    config.task_to_id = {"translate": 94, "transcribe": 95}
    config.is_multilingual, config.no_timestamps_token_id = True, 100
    config._from_model_config = False
    return model


def sounds(model, batch):
    shape = (batch, model.config.num_mel_bins, 2 * model.config.max_source_positions)
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(DEVICE)


def tokens(batch, length):
    generator = torch.Generator().manual_seed(length)
    return torch.randint(3, 90, (batch, length), generator=generator).to(DEVICE)
