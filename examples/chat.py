"""Chats with a small language model. Each turn is one launch, and prefills only what is new."""

import argparse
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

import monograph


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="*", help="by default, each line of the input is one")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=128, help="the most in an answer")
    parser.add_argument("--length", type=int, default=2048, help="the most tokens in the chat")
    options = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).to(device)
    generate = monograph.hf.compile_generate(model, max_length=options.length)
    streamer = TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)

    print("Ready for a question.", file=sys.stderr)
    messages = []
    for question in options.questions or sys.stdin:
        messages.append({"role": "user", "content": question.strip()})
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        length = inputs["input_ids"].shape[1]
        if length + options.tokens > options.length:
            sys.exit("The chat is full; start again with a larger --length.")
        ids = generate(**inputs, max_new_tokens=options.tokens, streamer=streamer)
        answer = tokenizer.decode(ids[0, length:], skip_special_tokens=True)
        messages.append({"role": "assistant", "content": answer})


if __name__ == "__main__":
    main()
