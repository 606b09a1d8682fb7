"""The workloads and the everyday loops with Python's own `while`, `if` and `break`.

Run as a script, it times each against its spelling with torch.while_loop and torch.cond.
"""

import statistics
import time

import loops
import torch
import workloads
from torch import nn

import monograph

NAMES = (*workloads.NAMES, *loops.NAMES)
ROUNDS = 15


class Plain(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model


class PlainLoop(Plain):
    def forward(self, *inputs):
        state = self.model.start(*inputs)
        while self.model.keep_going(*state):
            state = self.model.step(*state)
        return self.model.finish(*state)


class PlainTransducer(Plain):
    def forward(self, frames):
        frames, h, c, g, out, n, t, run = self.model.start(frames)
        while t < len(frames):
            is_label, label = self.model.choose(frames, h, c, g, out, n, t, run)
            if is_label:
                h, c, g, out, n, t, run = self.model.emit(label, h, c, g, out, n, t, run)
            else:
                t, run = t + 1, torch.zeros_like(run)
        return out, n


class PlainEarlyExit(Plain):
    def forward(self, x, threshold):
        confidence = torch.zeros_like(threshold)
        for layer in self.model.layers:
            x, confidence = layer(x, confidence)
            if confidence > threshold:
                break
        return x, confidence


class PlainPortableLoop(Plain):
    def forward(self, *inputs):
        return self.model.run_eagerly(*inputs)


def make(name, size="full", device="cpu"):
    """Returns a program in PyTorch's spelling, the same in Python's, and their inputs."""
    if name in loops.NAMES:
        model, inputs = loops.make(name, size, device)
        return model, PlainPortableLoop(model).eval(), inputs
    model, inputs = workloads.make(name, size, device)
    spelling = {"rnnt": PlainTransducer, "early_exit": PlainEarlyExit}.get(name, PlainLoop)
    return model, spelling(model).eval(), inputs


def milliseconds(program, inputs):
    start = time.perf_counter()
    program(*inputs)
    program.check()
    return 1000 * (time.perf_counter() - start)


def main():
    print(f"{'Program':16} {'torch, ms':>10} {'plain, ms':>10} {'Ratio':>6}")
    for name in NAMES:
        *models, inputs = make(name, device="cuda")
        programs = [monograph.compile(model, inputs) for model in models]
        # They take turns, so that a drift of the clocks falls on both.
        rounds = [[milliseconds(program, inputs) for program in programs] for _ in range(ROUNDS)]
        structured, plain = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name:16} {structured:10.3f} {plain:10.3f} {plain / structured:6.3f}", flush=True)


if __name__ == "__main__":
    main()
