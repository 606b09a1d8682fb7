"""One forward pass of a Hugging Face model, at the sizes that people run."""

from typing import Any

import torch
from hf_shapes import BERT, LLAMA_1B, RESNET_50, VIT, WHISPER
from torch import Tensor, nn

# The model, and the shape of its input at the full size and the tiny one.
PASSES = {
    "bert_1x128": (BERT, (1, 128), (1, 8)),
    "bert_32x512": (BERT, (32, 512), (3, 12)),
    "vit_32": (VIT, (32, 3, 224, 224), (2, 3, 32, 32)),
    "resnet50_1": (RESNET_50, (1, 3, 224, 224), (1, 3, 32, 32)),
    "resnet50_64": (RESNET_50, (64, 3, 224, 224), (2, 3, 32, 32)),
    "whisper_encoder": (WHISPER, (1, 80, 3000), (1, 80, 16)),
    "prefill_2048": (LLAMA_1B, (1, 2048), (1, 12)),
}


class Forward(nn.Module):
    """Returns a model's last hidden state."""

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__()
        self.model, self.options = model, options

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x, **self.options)[0]


def make(name: str, size: str = "full", device: str = "cpu") -> tuple[Forward, tuple[Tensor]]:
    shape, full, tiny = PASSES[name]
    model, sizes = shape.build("AutoModel", size, device), full if size == "full" else tiny
    x = torch.randint(1, 99, sizes) if len(sizes) == 2 else torch.randn(sizes).bfloat16()
    options = {"use_cache": False} if shape is LLAMA_1B else {}
    return Forward(model.encoder if shape is WHISPER else model, **options).eval(), (x.to(device),)
