"""Builds, checks and times Monograph and its peers, and draws the chart.

Each pair of a workload and a system builds in a process of its own, side by side with others. Once
a round of them is built, they are timed one at a time: the median wall time of a whole call from
Python, until its results are ready on the device. Monograph's results are checked against eager.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import chart
import forward
import generation
import loops
import measure
import measure_jax
import variants
import workloads

GROUPS = {
    "main": workloads.NAMES,
    "variants": tuple(variants.VARIANTS),
    "generation": tuple(generation.SHORT),
    "loops": loops.NAMES,
    "jax_programs": measure_jax.NAMES,
    "forward": tuple(forward.PASSES),
    "long_generation": tuple(generation.LONG),
    "small_weights": tuple(generation.SMALL_WEIGHTS),
}
OURS = (
    "monograph",
    "monograph_native",
    "monograph_paired",
    "monograph_resident",
    "monograph_cluster",
    "monograph_grid",
    "monograph_graph",
    "monograph_jax",
)
PEERS = (
    "eager",
    "compiled",
    "aoti",
    "graphed",
    "graphed_tuned",
    "jax",
    "jax_graphs",
    "jax_unrolled",
)
LOOP_PEERS = tuple(peer for peer in PEERS if not peer.startswith("graphed"))
FORWARD_PEERS = ("eager", "eager_graph", "inductor_graph")
GENERATION_PEERS = ("hf_eager", "hf_compiled")
# A group's peers, and those that come first or close to it.
GROUP_PEERS = {
    "generation": (GENERATION_PEERS, GENERATION_PEERS),
    "loops": (LOOP_PEERS, ("jax_graphs", "jax_unrolled")),
    "jax_programs": (measure_jax.PEERS, measure_jax.PEERS),
    "forward": (FORWARD_PEERS, ("inductor_graph",)),
    "long_generation": (GENERATION_PEERS, ("hf_compiled",)),
    # These are measured against our own run in bf16.
    "small_weights": (GENERATION_PEERS, ()),
}
# The strongest in the other groups, by the start of a workload's name.
STRONGEST = {
    "early_exit": ("graphed_tuned",),
    "decode": ("graphed_tuned", "jax", "jax_graphs"),
    "": ("graphed_tuned", "jax_graphs", "jax_unrolled"),
}
# The GiB that a process of a large workload holds while it waits to be timed. One with int4 has
# torchao's bytes beside the packed weights.
LARGE = {
    name: {None: 17, 8: 10, 4: 14}[request.bits]
    for name, request in generation.REQUESTS.items()
    if request.shape is generation.LLAMA_8B
}
# What they may hold together. The rest of 80 GB is for the one that is being checked.
ROOM = 66


def systems_for(name, asked):
    group = next(group for group, names in GROUPS.items() if name in names)
    strongest = next(best for start, best in STRONGEST.items() if name.startswith(start))
    peers, strongest = GROUP_PEERS.get(group, (PEERS, strongest))
    words = {"best": strongest, "all": peers}
    chosen = [system for word in asked for system in words.get(word, [word])]
    ours = OURS if group in ("main", "variants", "loops") else OURS[:-1]
    ours = OURS[:1] if name in generation.REQUESTS else ours
    return [system for system in dict.fromkeys(chosen) if system in (*peers, *ours)]


def rounds(pairs: list[tuple[str, str]], jobs: int) -> Iterator[list[tuple[str, str]]]:
    """Large workloads share a round only with each other, and as far as they fit."""
    for _, run in itertools.groupby(pairs, lambda pair: pair[0] in LARGE):
        together: list[tuple[str, str]] = []
        for pair in run:
            needed = sum(LARGE.get(name, 0) for name, _ in (*together, pair))
            if len(together) == jobs or needed > ROOM:
                yield together
                together = []
            together.append(pair)
        yield together


def gains_from_quantizing(rows):
    """Yields a line for each quantized run whose counterpart in bf16 was timed too."""
    times = {(row["workload"], row["system"]): row["ms"] for row in rows if "ms" in row}
    for (name, system), ms in times.items():
        if (wide := generation.unquantized(name), system) in times:
            yield f"{name:22} {system:16} {times[wide, system] / ms:.2f} times as fast as {wide}"


def receive(process, pipe, deadline):
    while process.is_alive() and time.monotonic() < deadline and not pipe.poll(0.2):
        pass
    try:
        return pipe.recv() if pipe.poll() else {"error": "it died or ran out of time"}
    except EOFError:
        return {"error": "it died"}


def run_round(pairs, options):
    context, jobs = multiprocessing.get_context("spawn"), {}
    for pair in pairs:
        ours, theirs = context.Pipe()
        arguments = (
            theirs,
            measure_jax.choose_measurement(*pair),
            *pair,
            options.device,
            options.size,
        )
        jobs[pair] = context.Process(target=measure.serve, args=arguments), ours
        jobs[pair][0].start()
    try:
        deadline = time.monotonic() + options.timeout
        built = {pair: receive(*job, deadline) for pair, job in jobs.items()}
        for pair, (process, _) in jobs.items():
            if "error" in built[pair]:
                process.kill()
        for (name, system), (process, pipe) in jobs.items():
            figures = built[name, system]
            if "error" not in figures:
                pipe.send("go")
                figures = receive(process, pipe, time.monotonic() + options.timeout)
            process.kill()
            process.join()
            yield {"workload": name, "system": system, **figures}
    finally:
        for process, _ in jobs.values():
            process.kill()


def describe(row):
    formats = {
        "ms": "{:10.3f} ms",
        "program_ms": "{:.3f} ms without JAX's dispatch",
        "work": "work {:.4g}",
        "peak_bytes": "peak {:,} B",
        "build_s": "built in {:.1f} s",
        "compile_s": "compiler {:.1f} s",
        "load_s": "load {:.2f} s",
        "agrees": "agrees with eager",
        "error": "FAILED: {}",
    }
    parts = (text.format(row[key]) for key, text in formats.items() if key in row)
    return f"{row['workload']:22} {row['system']:16} {', '.join(parts)}"


def parse_options():
    names = [name for group in GROUPS.values() for name in group]
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", default=["main"], help=f"any of {', '.join([*GROUPS, *names])}")
    systems = dict.fromkeys(
        ["best", "all", *OURS, *PEERS, *FORWARD_PEERS, *GENERATION_PEERS, *measure_jax.PEERS]
    )
    add("--systems", nargs="+", choices=systems, default=["monograph", "best"])
    add("--output", type=Path, default=Path("build/benchmarks"), help="for the JSON and the chart")
    add("--jobs", type=int, default=os.cpu_count(), help="how many build at once")
    add("--timeout", type=float, default=400, help="seconds to build, and to time and check")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--size", choices=["full", "tiny"], default="full", help="variants have one size")
    options = parser.parse_args()
    options.workloads = [name for word in options.workloads for name in GROUPS.get(word, [word])]
    if unknown := [name for name in options.workloads if name not in names]:
        parser.error(f"there is no workload {unknown[0]}")
    return options


def main():
    options = parse_options()
    pairs = [(n, system) for n in options.workloads for system in systems_for(n, options.systems)]
    options.output.mkdir(parents=True, exist_ok=True)
    rows = []
    for together in rounds(pairs, options.jobs):
        for row in run_round(together, options):
            print(describe(row), flush=True)
            rows.append(row)
            (options.output / "results.json").write_text(json.dumps(rows, indent=1))
    for name, (peer, ratio) in chart.speedups(rows).items():
        print(f"{name:22} {ratio:.2f} times as fast as {peer}")
    for line in gains_from_quantizing(rows):
        print(line)
    chart.draw(rows, options.output / "results.svg")
    return any("error" in row for row in rows if row["system"] in OURS)


if __name__ == "__main__":
    sys.exit(main())
