"""Times chat, beams, drafts and loading against plain generation, and Parakeet against eager.

python benchmarks/workloads/decoding.py [chat] [beams] [drafts] [loading] [parakeet]
"""

import argparse
import copy
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from hf_shapes import LLAMA_1B, LLAMA_8B
from hf_transducer import check_steps, seeded_parakeet

import monograph

DRAFT_LAYERS, WANTED_AGREEMENT = 4, 0.75


def milliseconds(call: Callable[[], object], repeats: int = 7) -> float:
    """Returns the median time of a call that waits for its results. The first may compile."""
    call()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def new_tokens(count: int) -> dict[str, int]:
    return {"max_new_tokens": count, "min_new_tokens": count, "pad_token_id": 0}


def random_prompt(model: Any, length: int) -> torch.Tensor:
    return torch.randint(3, model.config.vocab_size, (1, length), device=model.device)


def chat(size: str, device: str) -> dict[str, float]:
    """The first token after 2,000 tokens of history and 20 new ones."""
    model = LLAMA_1B.build("AutoModelForCausalLM", size, device)
    length = 2000 if size == "full" else 80
    generate = monograph.hf.compile_generate(model, length + 304)
    history = random_prompt(model, length)
    turns = itertools.cycle([torch.cat([history, random_prompt(model, 20)], 1) for _ in range(2)])

    def answer() -> None:
        generate(next(turns), **new_tokens(1))

    def answer_afresh() -> None:
        generate.forget()
        answer()

    fresh, continued = milliseconds(answer_afresh), milliseconds(answer)
    return {"fresh_ms": fresh, "continued_ms": continued, "ratio": continued / fresh}


def beams(size: str, device: str) -> dict[str, float]:
    """Four beams against greedy search, for 32 tokens in and 224 out."""
    model = LLAMA_1B.build("AutoModelForCausalLM", size, device)
    generate, prompt = monograph.hf.compile_generate(model, 256), random_prompt(model, 32)
    greedy, four = (
        milliseconds(lambda n=count: generate(prompt, **new_tokens(224), num_beams=n))
        for count in (1, 4)
    )
    return {"greedy_ms": greedy, "four_beams_ms": four, "ratio": four / greedy}


def first_layers(model: Any, count: int) -> Any:
    """Returns a model that shares the first layers, the embeddings and the head of another."""
    draft = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    draft.config.num_hidden_layers, draft.model.layers = count, draft.model.layers[:count]
    return draft


def agreement(model: Any, draft: Any, text: torch.Tensor) -> float:
    """Returns the share of places in a text where both would choose the same token."""
    ours, theirs = (each(text).logits.argmax(-1) for each in (model, draft))
    return float((ours == theirs).float().mean())


def scale_down_later_layers(model: Any, draft: Any, text: torch.Tensor) -> None:
    """Seeded layers have nothing in common, so they are weakened until the draft is often right."""
    later = model.model.layers[len(draft.model.layers) :]
    while agreement(model, draft, text) < WANTED_AGREEMENT:
        for layer in later:
            layer.self_attn.o_proj.weight.mul_(0.9)
            layer.mlp.down_proj.weight.mul_(0.9)


def drafts(size: str, device: str) -> dict[str, float]:
    """The 8B Llama with and without its own first layers as an assistant."""
    model = LLAMA_8B.build("AutoModelForCausalLM", size, device)
    draft = first_layers(model, min(DRAFT_LAYERS, model.config.num_hidden_layers))
    scale_down_later_layers(model, draft, random_prompt(model, 256))
    generate, prompt = monograph.hf.compile_generate(model, 256), random_prompt(model, 32)
    options = new_tokens(192)
    plain = milliseconds(lambda: generate(prompt, **options), 3)
    assisted = milliseconds(lambda: generate(prompt, **options, assistant_model=draft), 3)
    text = generate(prompt, **options, assistant_model=draft)
    return {
        "plain_ms": plain,
        "assisted_ms": assisted,
        "speedup": plain / assisted,
        "agreement": agreement(model, draft, text),
        "tokens_per_check": options["max_new_tokens"] / generate.drafts_checked,
    }


def loading(size: str, device: str) -> dict[str, float]:
    """From a saved 1B Llama to its first token, against only reading the file."""
    model = LLAMA_1B.build("AutoModelForCausalLM", size, device)
    prompt = random_prompt(model, 32)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "llama.mgx")
        monograph.hf.compile_generate(model, 256).save(path)
        read = milliseconds(path.read_bytes, 3)
        ready = milliseconds(lambda: monograph.hf.load(path)(prompt, **new_tokens(1)), 3)
    return {"read_ms": read, "first_token_ms": ready, "ratio": ready / read}


def parakeet(size: str, device: str) -> dict[str, float]:
    """A batch of 16 recordings of 20 seconds, in `f32`."""
    batch, frames = (16, 2000) if size == "full" else (2, 64)
    audio = torch.randn(batch, frames, 128, device=device)
    model = seeded_parakeet(size, audio)
    generate = monograph.hf.compile_generate(model, 512, batch_size=batch, max_input_length=frames)
    output = generate(audio)
    same_steps = check_steps(model, audio, output.sequences, output.durations)
    eager, compiled = (milliseconds(lambda f=f: f(audio), 3) for f in (model.generate, generate))
    return {
        "eager_ms": eager,
        "monograph_ms": compiled,
        "speedup": eager / compiled,
        "steps": output.sequences.shape[1] - 1,
        "blanks": float((output.sequences == model.config.blank_token_id).float().mean()),
        "same_steps": same_steps,
    }


BENCHMARKS = {
    benchmark.__name__: benchmark for benchmark in (chat, beams, drafts, loading, parakeet)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="|".join(BENCHMARKS))
    parser.add_argument("--size", choices=("full", "tiny"), default="full")
    options = parser.parse_args()
    if unknown := set(options.names) - BENCHMARKS.keys():
        parser.error(f"there is no benchmark named {min(unknown)}")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    for name in options.names or BENCHMARKS:
        figures = BENCHMARKS[name](options.size, device)
        print(name, *(f"{key}={value:.4g}" for key, value in figures.items()), flush=True)


if __name__ == "__main__":
    main()
