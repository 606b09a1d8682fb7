"""What a call costs beside a bare graph launch, and whether calls and loads leak.

    python benchmarks/call_overhead.py

With a GPU it needs nvcc, and DLPack's header on the include path. Without one it times the CPU.
"""

import gc
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import torch

import monograph
from monograph import runtime
from monograph._paths import find_library

HERE = Path(__file__).parent
DEVICE = "cuda" if runtime.is_available("cuda") else "cpu"


class AddOne(torch.nn.Module):
    def forward(self, x, *unused):
        return x + 1


class Loop(torch.nn.Module):
    """Every kind of node, on the caller's tensors."""

    def forward(self, x, trips):
        def body(i, y):
            return i + 1, torch.tanh(y @ x)

        return torch.while_loop(lambda i, y: i < trips, body, (torch.zeros_like(trips), x @ x))[1]


def measure(call, batch=100, calls=2000):
    """The median over rounds of the microseconds a call, with a wait after each `batch`."""
    wait = torch.cuda.synchronize if DEVICE == "cuda" else lambda: None
    times = []
    for _ in range(11):
        start = time.perf_counter()
        for _ in range(calls // batch):
            for _ in range(batch):
                call()
            wait()
        times.append((time.perf_counter() - start) / calls * 1e6)
    return statistics.median(times)


def report(name, microseconds, note=""):
    print(f"  {name:42} {microseconds:7.2f} us  {note}", flush=True)


def cycling(program, calls):
    """Calls with new input and result addresses each time."""
    results = []

    def call():
        results.append(program(*calls[len(results) % len(calls)]))
        if len(results) == 16 * len(calls):
            results.clear()

    return call


def time_from_c(artifact):
    library, binary = find_library().parent, artifact.with_name("call_overhead")
    command = ["nvcc", "-O2", "-std=c++17", "-arch=native", HERE / "call_overhead.cu", "-o", binary]
    paths = [f"-I{HERE.parent / 'include'}", f"-L{library}", f"-Xlinker=-rpath={library}"]
    subprocess.run([*command, *paths, "-lmonograph"], check=True)
    subprocess.run([binary, artifact], check=True)


def time_from_python(program, x):
    print("From Python, waiting after every 100:")
    replay = measure(program.bind(x).replay)
    if DEVICE == "cuda":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            AddOne()(x)
        baseline = measure(graph.replay)
        report("torch.cuda.CUDAGraph.replay", baseline)
        report("replay (target: 5 us more)", replay, f"{replay - baseline:+.2f}")
    else:
        report("replay", replay)
    many = [x.clone() for _ in range(201)]
    watching = measure(monograph.compile(AddOne(), many).bind(*many).replay)
    report("each watched tensor (target: 0.2 us)", (watching - replay) / 200)
    report("call", measure(lambda: program(x)))
    report("call, with new addresses", measure(cycling(program, [(y,) for y in many[:8]])))

    print("A loop of two matrix products, waiting after each:")
    trips = torch.tensor(2, device=DEVICE)
    calls = [(torch.randn(256, 256, device=DEVICE), trips.clone()) for _ in range(8)]
    loop = monograph.compile(Loop(), calls[0])
    report("replay", measure(loop.bind(*calls[0]).replay, 1, 100))
    report("call", measure(lambda: loop(*calls[0]), 1, 100))
    report("call, with new result addresses", measure(cycling(loop, calls[:1]), 1, 100))
    report("call, with new addresses", measure(cycling(loop, calls), 1, 100))
    return loop, calls[0]


def time_a_rare_arm():
    print("A branch whose rare arm calls the library, after many calls of the other:")

    def branch(is_rare, x):
        return torch.cond(is_rare, lambda: x @ x, lambda: x + 1)

    is_rare = torch.tensor(False, device=DEVICE)
    x = torch.randn(1024, 1024, device=DEVICE)
    bound = monograph.compile(branch, (is_rare, x)).bind(is_rare, x)
    measure(bound.replay, 1, 10)
    is_rare.fill_(True)
    runtime.synchronize()
    for name in ("first", "second", "third"):
        start = time.perf_counter()
        bound.replay()
        runtime.synchronize()
        report(f"{name} call that takes it", (time.perf_counter() - start) * 1e6)


def memory_in_use():
    gc.collect()
    runtime.synchronize()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    on_gpu = -torch.cuda.mem_get_info()[0] if DEVICE == "cuda" else 0
    return resident, runtime.memory_reserved(), on_gpu, len(os.listdir("/proc/self/fd"))


def report_leaks(name, count, action):
    for _ in range(count // 10):
        action()
    before = memory_in_use()
    for _ in range(count):
        action()
    growth = (now - then for now, then in zip(memory_in_use(), before, strict=True))
    summary = "{} resident bytes, {} in pools, {} on the GPU, {} files".format(*growth)
    print(f"Growth over {count:,} {name}: {summary}", flush=True)


def main():
    x = torch.zeros(4, device=DEVICE)
    program = monograph.compile(AddOne(), (x,))
    with tempfile.TemporaryDirectory() as scratch:
        artifact = Path(scratch, "program.mgx")
        program.save(artifact)
        if DEVICE == "cuda":
            time_from_c(artifact)
        loop, arguments = time_from_python(program, x)
        time_a_rare_arm()
        report_leaks("calls", 1_000_000, lambda: program(x))
        loop.save(artifact)
        report_leaks("loads", 1000, lambda: monograph.load(artifact)(*arguments))


if __name__ == "__main__":
    main()
