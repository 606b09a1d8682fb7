"""Mixes calls, captures, replays, streams, swaps of weights and drops on eight threads.

Every result is checked. Run it as `python soak.py DEVICE SECONDS [SEED]`.
"""

import collections
import contextlib
import gc
import os
import random
import sys
import tempfile
import threading
import time

import torch

import monograph
from monograph import runtime

THREADS = 8
# Whole numbers this small multiply exactly, whatever the order of the sums.
SCALES = (1.0, 2.0)


class Chain(torch.nn.Module):
    """A library product and a loop over the arena, and a state that any race would tear."""

    def __init__(self, size):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.eye(size))
        self.bias = torch.nn.Parameter(torch.ones(size))
        self.register_buffer("calls", torch.zeros(4096))

    def forward(self, x, trips):
        def step(n, h, calls):
            return n + 1, h.T.contiguous() + 1, calls.flip(0)

        start = (torch.zeros_like(trips), x @ self.weight + self.bias, self.calls.clone())
        _, h, calls = torch.while_loop(lambda n, *_: n < trips, step, start)
        self.calls.copy_(calls + 1)
        return h


class Soak:
    def __init__(self, device, size):
        self.device, self.size = device, size
        module = Chain(size).to(device).requires_grad_(False)
        self.program = monograph.compile(module, self.make_arguments(random.Random(0)))
        self.pool = runtime.MemPool(device=device)
        # The last two share an arena.
        self.instances = [
            self.program,
            *(self.program.instance(pools={"default": self.pool}) for _ in range(2)),
        ]
        self.lock = threading.Lock()
        self.calls = collections.Counter()
        self.actions = collections.Counter()
        # PyTorch allows one capture at a time, and no device synchronize beside it.
        self.capture_lock = threading.Lock()

    def make_arguments(self, rng):
        row = torch.arange(self.size, device=self.device) % 7.0 + rng.randrange(50)
        trips = torch.full((), 2 * rng.randrange(12), device=self.device)
        return row.expand(self.size, -1).contiguous(), trips

    def check(self, instance, result, x, trips):
        is_right = [torch.equal(result, x * scale + scale + trips) for scale in SCALES]
        assert any(is_right), "a result is that of neither set of weights"
        with self.lock:
            self.calls[instance if instance in self.instances else None] += 1

    def call(self, rng, instance):
        x, trips = self.make_arguments(rng)
        given = x.T.contiguous().T if rng.random() < 0.2 else x.clone()
        result = instance(given, trips)
        del given
        self.check(instance, result, x, trips)

    def call_from_pinned_memory(self, rng, instance):
        x, trips = self.make_arguments(rng)
        result = instance(x.cpu().pin_memory().numpy(), trips)
        torch.zeros(x.shape, pin_memory=True)
        self.check(instance, result, x, trips)

    def replay_bound(self, rng, instance):
        x, trips = self.make_arguments(rng)
        bound = instance.bind(x, trips)
        for _ in range(4):
            self.check(instance, bound.replay(), x, trips)
            x += 1

    def replay_captured(self, rng, instance):
        x, trips = self.make_arguments(rng)
        doomed, graph, stream = instance.instance(), torch.cuda.CUDAGraph(), self.streams.capture
        doomed(x, trips, out=torch.empty_like(x))
        result = torch.empty_like(x)
        with self.capture_lock, torch.cuda.stream(stream):
            graph.capture_begin(capture_error_mode="thread_local")
            instance(x, trips, out=result)
            del doomed
            graph.capture_end()
        for _ in range(20):
            x += 1
            graph.replay()
            self.check(instance, result, x, trips)
        with self.capture_lock:
            del graph

    def swap_weights(self, rng, instance):
        scale = rng.choice(SCALES)
        weight = torch.eye(self.size, device=self.device) * scale
        instance.set_weights({"weight": weight, "bias": weight.diagonal().clone()})

    def read_state(self, rng, instance):
        state = torch.from_dlpack(instance.get_state()["calls"])
        assert state.min() == state.max(), "the state is torn"

    def use_new_instance(self, rng, instance):
        self.call(rng, instance.instance())

    def reload(self, rng, instance):
        loaded = monograph.load(self.path, device=self.device)
        self.call(rng, loaded)

    def synchronize(self, rng, instance):
        instance.check()
        with self.capture_lock:
            runtime.synchronize(self.device)

    def collect(self, rng, instance):
        with self.capture_lock:
            gc.collect(0)
        runtime.empty_cache(self.device)

    def fork(self, rng, instance):
        with self.lock:  # Some libraries' hooks refuse two forks at once.
            child = os.fork()
        if child == 0:
            try:
                os._exit(self.on_cpu.instance()(self.cpu_input).tolist() != [2, 2])
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0, "a forked child could not use the CPU"

    def serve(self, seed, deadline, failures):
        rng = random.Random(seed)
        actions = {self.call: 60, self.replay_bound: 8, self.swap_weights: 8, self.read_state: 4}
        actions |= {self.use_new_instance: 2, self.reload: 1, self.synchronize: 4}
        actions |= {self.collect: 1, self.fork: 0.1}
        streams = [None]
        if self.device == "cuda":
            actions |= {self.replay_captured: 4, self.call_from_pinned_memory: 4}
            # PyTorch's streams are shared out in turn, but those of the runtime are each new.
            self.streams.kept = own, capture = runtime.Stream(), runtime.Stream()
            self.streams.capture = torch.cuda.ExternalStream(capture.cuda_stream)
            streams += [torch.cuda.ExternalStream(own.cuda_stream), torch.cuda.Stream()]
        try:
            while time.monotonic() < deadline and not failures:
                [action] = rng.choices(list(actions), list(actions.values()))
                stream = rng.choice(streams)
                with torch.cuda.stream(stream) if stream else contextlib.nullcontext():
                    action(rng, rng.choice(self.instances))
                with self.lock:
                    self.actions[action.__name__] += 1
        except BaseException as error:
            failures.append(error)

    def run(self, seconds, seed, path):
        self.streams, self.path = threading.local(), path
        self.program.save(path)
        self.cpu_input = torch.ones(2).numpy()
        self.on_cpu = monograph.compile(DOUBLE, target="cpu")
        deadline, failures = time.monotonic() + seconds, []
        threads = [
            threading.Thread(target=self.serve, args=(seed * THREADS + number, deadline, failures))
            for number in range(THREADS)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if failures:
            raise failures[0]
        for instance in self.instances:
            counted = instance.get_state()["calls"].unique().tolist()
            assert counted == [self.calls[instance]], f"{self.calls[instance]} calls gave {counted}"
        return dict(self.actions)


DOUBLE = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %y = arith.addf %x, %x : tensor<2xf32>
  return %y : tensor<2xf32>
}"""


def main(device, seconds, seed=0):
    with tempfile.TemporaryDirectory() as folder:
        soak = Soak(device, 512 if device == "cuda" else 64)
        print(soak.run(float(seconds), int(seed), os.path.join(folder, "chain.mgx")))


if __name__ == "__main__":
    main(*sys.argv[1:])
