"""Hugging Face models of real shape and seeded weights."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

_TINY_LAYERS = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
_TINY_TEXT = _TINY_LAYERS | {"vocab_size": 99, "bos_token_id": 1, "eos_token_id": 2}
_TINY_DECODER = _TINY_TEXT | {"num_key_value_heads": 2}
_TINY = {
    "bert": _TINY_TEXT,
    "gpt2": _TINY_TEXT,
    "llama": _TINY_DECODER,
    "mixtral": _TINY_DECODER | {"num_local_experts": 6},
    "vit": _TINY_LAYERS | {"image_size": 32},
    "resnet": {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]},
    "whisper": {
        "d_model": 24,
        "encoder_layers": 1,
        "encoder_ffn_dim": 32,
        "max_source_positions": 8,
    },
}


_GROUP = 128


def _fill_quantized(model: nn.Module, bits: int, device: str) -> None:
    """Draws and quantizes one layer at a time, so that the wide model never exists."""
    from torchao import quantization as ao

    if bits == 8:
        config = ao.Int8WeightOnlyConfig(set_inductor_config=False)
    else:
        group = ao.PerGroup(min(_GROUP, model.config.hidden_size))
        config = ao.IntxWeightOnlyConfig(getattr(torch, f"int{bits}"), group)
    # The head needs the most room, so it goes first.
    for module in reversed(list(model.modules())):
        model._init_weights(module.to_empty(device=device, recurse=False))
        if isinstance(module, nn.Linear):
            ao.quantize_(module, config)
        if module is model.get_output_embeddings():
            torch.cuda.empty_cache()
    torch.cuda.empty_cache()


@dataclass(frozen=True)
class Shape:
    family: str
    sizes: dict[str, Any] = field(default_factory=dict)
    dtype: torch.dtype = torch.bfloat16

    def build(self, auto_class: str, size: str, device: str, bits: int | None = None) -> nn.Module:
        """With `bits`, the linear layers are quantized to so many."""
        import transformers

        sizes = self.sizes if size == "full" else self.sizes | _TINY[self.family]
        config = transformers.AutoConfig.for_model(self.family, **sizes)
        torch.manual_seed(0)
        with torch.device("meta" if bits else device):
            model = getattr(transformers, auto_class).from_config(config, dtype=self.dtype)
        if bits:
            _fill_quantized(model, bits, device)
        return model.eval().requires_grad_(False)


BERT, VIT, RESNET_50 = Shape("bert"), Shape("vit"), Shape("resnet")
GPT2 = Shape("gpt2", dtype=torch.float32)
WHISPER = Shape(
    "whisper",
    {
        "d_model": 768,
        "encoder_layers": 12,
        "encoder_attention_heads": 12,
        "encoder_ffn_dim": 3072,
        "decoder_layers": 1,
        "decoder_attention_heads": 12,
    },
)
LLAMA_1B = Shape(
    "llama",
    {
        "vocab_size": 128256,
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "tie_word_embeddings": True,
        "max_position_embeddings": 32768,
    },
)
LLAMA_8B = Shape(
    "llama",
    LLAMA_1B.sizes
    | {
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 32,
        "tie_word_embeddings": False,
    },
)
EXPERTS = Shape(
    "mixtral",
    {
        "vocab_size": 32000,
        "hidden_size": 2048,
        "intermediate_size": 1024,
        "num_hidden_layers": 8,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "num_local_experts": 32,
        "num_experts_per_tok": 4,
    },
)
