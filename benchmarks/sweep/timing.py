"""Checks and times one compiled case beside PyTorch."""

import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from cases import Case
from torch import Tensor

import monograph
from monograph import runtime
from monograph._verify import rounding_error

Work = Callable[[], object]

# A graph holds enough calls to last this long, so that its launch hardly counts.
GRAPH_MICROSECONDS, MAX_CALLS = 1000, 32
REPLAYS = 5
HEAD_START_CYCLES = 1_000_000


def prepare(device: str) -> None:
    torch.set_grad_enabled(False)
    torch.set_float32_matmul_precision("highest")
    if device == "cuda":
        # The default stream cannot be captured, and cuBLAS has a workspace for each stream.
        torch.cuda.set_stream(torch.cuda.Stream())


def microseconds(work: Work, runs: int, device: str) -> list[float]:
    if device == "cpu":
        marks = [time.perf_counter()]
        for _ in range(runs):
            work()
            marks.append(time.perf_counter())
        return [(end - start) * 1e6 for start, end in itertools.pairwise(marks)]
    events = [torch.cuda.Event(enable_timing=True) for _ in range(runs + 1)]
    # The GPU spins while the host queues the runs, so that it does not wait for Python.
    torch.cuda._sleep(HEAD_START_CYCLES)
    events[0].record()
    for event in events[1:]:
        work()
        event.record()
    events[-1].synchronize()
    return [start.elapsed_time(end) * 1e3 for start, end in itertools.pairwise(events)]


def record_ours(call: Work, calls: int) -> Work:
    graph = runtime.Graph()
    with runtime.graph(graph):
        for _ in range(calls):
            call()
    return graph.replay


def record_theirs(call: Work, calls: int, device: str) -> Work:
    def repeat() -> None:
        for _ in range(calls):
            call()

    if device == "cpu":
        return repeat
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        repeat()
    return graph.replay


def disagreement(case: Case, inputs: tuple[Tensor, ...], ours: Tensor, eager: Tensor) -> str | None:
    """Applies the rule of `monograph.verify` on the device, as the host would take seconds."""
    if eager.is_floating_point():
        exact = case.function(*(x.double() if x.is_floating_point() else x for x in inputs))
        is_right = (ours.double() - exact).abs() <= rounding_error(eager, exact)
    else:
        is_right = ours == eager
    if is_right.all():
        return None
    wrong = (~is_right).flatten().nonzero()
    first = int(wrong[0])
    return (
        f"{len(wrong)} of {ours.numel()} elements differ: number {first} is"
        f" {ours.flatten()[first].item()}, but eager gives {eager.flatten()[first].item()}"
    )


def measure(case: Case, artifact: bytes, device: str) -> dict[str, Any]:
    start = time.perf_counter()
    program = monograph.Program.from_bytes(artifact, device=device)
    report = program.report()
    row = {key: report[key] for key in ("nodes", "products", "kernels") if key in report}
    row["load_s"] = time.perf_counter() - start

    inputs = case.random_inputs(device)
    eager = case.function(*inputs)
    out = torch.empty(eager.shape, dtype=eager.dtype, device=device)
    # All our calls write to one place, as PyTorch's do when each result is dropped.
    ours, theirs = lambda: program(*inputs, out=out), lambda: case.function(*inputs)
    ours()
    slower = max(min(microseconds(call, 2, device)) for call in (ours, theirs))
    row["calls"] = calls = max(1, min(MAX_CALLS, int(GRAPH_MICROSECONDS / slower)))

    replays = {"theirs_us": record_theirs(theirs, calls, device)}
    replays["ours_us"] = record_ours(ours, calls)
    # What is checked is what the timed replays wrote.
    out.copy_(eager + torch.nan if eager.is_floating_point() else ~eager)
    for key, replay in replays.items():
        # The first replay uploads the graph.
        row[key] = statistics.median(microseconds(replay, 1 + REPLAYS, device)[1:]) / calls
    program.check()
    if problem := disagreement(case, inputs, out, eager):
        row["error"] = f"wrong: {problem}"
    row["measure_s"] = time.perf_counter() - start
    return row
