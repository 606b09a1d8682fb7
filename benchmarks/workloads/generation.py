"""Generation with Hugging Face models."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from hf_shapes import EXPERTS, GPT2, LLAMA_1B, LLAMA_8B, Shape
from torch import Tensor, nn


@dataclass(frozen=True)
class Request:
    shape: Shape = LLAMA_1B
    batch: int = 1
    prompt: int = 32
    new: int = 128
    max_length: int = 256
    # The prompt's tokens are below this, or are any if it is None.
    token_limit: int | None = 99
    sampling: dict[str, Any] = field(default_factory=dict)
    # How many bits torchao leaves the weights of linear layers, if it quantizes them.
    bits: int | None = None


SHORT = {
    "generate_gpt2": Request(GPT2, new=224, token_limit=None),
    "generate_llama": Request(new=224, token_limit=None),
}
LONG = {
    "first_token_of_2000": Request(prompt=2000, new=1, max_length=2304),
    "after_2000": Request(prompt=2000, max_length=2304),
    "room_for_256": Request(),
    "room_for_4099": Request(max_length=4099),
    "room_for_16k": Request(max_length=16384),
    "batch_32": Request(batch=32, prompt=128),
    "top_p": Request(sampling={"do_sample": True, "top_p": 0.9, "top_k": 0}),
    "experts": Request(EXPERTS),
    "llama_8b": Request(LLAMA_8B),
}
SMALL_WEIGHTS = {
    "llama_8b_int8": Request(LLAMA_8B, bits=8),
    "llama_8b_int4": Request(LLAMA_8B, bits=4),
    "llama_8b_batch8": Request(LLAMA_8B, batch=8),
    "llama_8b_int8_batch8": Request(LLAMA_8B, batch=8, bits=8),
    "llama_8b_int4_batch8": Request(LLAMA_8B, batch=8, bits=4),
}
REQUESTS = SHORT | LONG | SMALL_WEIGHTS


def unquantized(name: str) -> str | None:
    """Returns the request that is the same as a quantized one, but for that."""
    if name not in REQUESTS or not REQUESTS[name].bits:
        return None
    wide = replace(REQUESTS[name], bits=None)
    return next(other for other, request in REQUESTS.items() if request == wide)


@dataclass(frozen=True)
class Generation:
    model: nn.Module
    max_length: int
    options: dict[str, Any]


def make(name: str, size: str = "full", device: str = "cpu") -> tuple[Generation, tuple[Tensor]]:
    request = REQUESTS[name]
    if size == "tiny":
        batch, new = min(request.batch, 3), min(request.new, 40)
        request = replace(request, batch=batch, prompt=6, new=new, max_length=48)
    model = request.shape.build("AutoModelForCausalLM", size, device, request.bits)
    limit = request.token_limit or model.config.vocab_size
    prompt = torch.randint(1, limit, (request.batch, request.prompt), device=device)
    options = {"max_new_tokens": request.new, "min_new_tokens": request.new, "pad_token_id": 0}
    return Generation(model, request.max_length, options | request.sampling), (prompt,)


def afresh(generate: Any, prompt: Tensor, **options: Any) -> Tensor:
    """Every call has the same prompt, and must not be spared its prefill for that."""
    generate.forget()
    return generate(prompt, **options)


def hf_eager(task: Generation, inputs: tuple[Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda prompt: task.model.generate(prompt, **task.options)


def hf_compiled(task: Generation, inputs: tuple[Tensor]) -> Callable[[Tensor], Tensor]:
    """With a static cache, Transformers compiles the decode step and replays it as a graph."""

    def generate(prompt: Tensor) -> Tensor:
        return task.model.generate(prompt, cache_implementation="static", **task.options)

    # A second call may compile or record again, and must not be one that is timed.
    generate(*inputs)
    return generate
