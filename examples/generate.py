"""Continues a prompt with a Hugging Face language model, printing the words as they come."""

import argparse
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import monograph


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The shortest way from the harbour to the")
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--tokens", type=int, default=64)
    options = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).to(device)
    generate = monograph.hf.compile_generate(model, max_length=256)

    inputs = tokenizer(options.prompt, return_tensors="pt")
    start = time.perf_counter()
    ids = generate(**inputs, max_new_tokens=options.tokens, streamer=TextStreamer(tokenizer))
    count = ids.shape[1] - inputs.input_ids.shape[1]
    print(f"[{count} tokens in one launch, {count / (time.perf_counter() - start):.1f} a second]")


if __name__ == "__main__":
    main()
