"""Holds monograph-plan to its targets on the public instances in a folder.

The folder has minimalloc/*.csv, and model traces in its other subfolders. Each instance is also
run mirrored in time with its rows shuffled, and the first kind with some rows left out. Every plan
is checked here, and the exit status is 1 if a target is missed. Last come generated tilings that
are harder than any of those. They have no target, and show where the search ends.
"""

import argparse
import bisect
import csv
import itertools
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

CAPACITY = 1 << 20
CAPACITY_SECONDS = 20
TIME_LIMIT = 10
OPEN_INSTANCES = {"D", "J"}  # The best peers miss their lower bounds too.
TRACE_PERCENT = {"S_1": 3.0, "pangu_2.6B": 3.5}
DEFAULT_TRACE_PERCENT = 1.0
TRACE_SECONDS = 3
TRACE_MIB = 500


class Buffer(NamedTuple):
    lower: int
    upper: int
    size: int


Instances = dict[str, list[Buffer]]


@dataclass
class Run:
    size: int | None
    percent_over: float
    seconds: float
    mib: float


def read(paths: Iterable[Path]) -> Instances:
    instances = {}
    for path in sorted(paths):
        with path.open() as file:
            rows = [
                Buffer(*(int(row[key]) for key in Buffer._fields)) for row in csv.DictReader(file)
            ]
        instances[path.stem.removesuffix(f".{CAPACITY}")] = rows
    return instances


def mirror(instances: Instances) -> Instances:
    """Reverses time, and shuffles the rows."""
    mirrored = {}
    for name, buffers in instances.items():
        end = max(buffer.upper for buffer in buffers)
        mirrored[name] = [Buffer(end - upper, end - lower, size) for lower, upper, size in buffers]
        random.Random(0).shuffle(mirrored[name])
    return mirrored


def thin(instances: Instances) -> Instances:
    """Leaves out three buffers in a hundred."""
    rng = random.Random(0)
    return {
        name: [b for b in buffers if rng.random() >= 0.03] for name, buffers in instances.items()
    }


def generate(seed: int, count: int) -> list[Buffer]:
    """Tiles the capacity with about `count` buffers, and leaves one in ten out."""
    rng = random.Random(seed)
    end = count // 2
    births, sizes = [0], [CAPACITY // 1024]
    buffers = []
    for time in range(1, end):
        # Some neighbors die, and new buffers share out their bytes.
        first = rng.randrange(len(sizes))
        dying = slice(first, first + rng.randint(1, 3))
        buffers += map(Buffer, births[dying], itertools.repeat(time), sizes[dying])
        total = sum(sizes[dying])
        pieces = rng.randint(1, 3) + (len(sizes) < 12) - (len(sizes) > 20)
        cuts = sorted(rng.sample(range(1, total), min(max(pieces, 1), total) - 1))
        sizes[dying] = [high - low for low, high in itertools.pairwise([0, *cuts, total])]
        births[dying] = [time] * (len(cuts) + 1)
    buffers += map(Buffer, births, itertools.repeat(end), sizes)
    return [b._replace(size=b.size * 1024) for b in buffers if rng.random() >= 0.1]


def measure(buffers: list[Buffer], offsets: list[int]) -> tuple[int, int]:
    """Returns the size and the lower bound of a plan, which must be valid."""
    events = sorted(
        (time, is_birth, offset, offset + size)
        for (lower, upper, size), offset in zip(buffers, offsets, strict=True)
        if size and lower < upper
        for time, is_birth in ((lower, True), (upper, False))
    )
    live = [(-1, 0), (sys.maxsize, sys.maxsize)]
    load = bound = 0
    for _, is_birth, low, high in events:
        at = bisect.bisect_left(live, (low, high))
        if is_birth:
            if live[at - 1][1] > low or high > live[at][0]:
                sys.exit(f"error: two buffers share bytes near offset {low}")
            live.insert(at, (low, high))
        else:
            del live[at]
        load += high - low if is_birth else low - high
        bound = max(bound, load)
    return max(high for *_, high in events), bound


def run(tool: Path, buffers: list[Buffer], *flags: str) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        source, planned, usage = (Path(folder, name) for name in ("in.csv", "out.csv", "usage"))
        with source.open("w") as file:
            csv.writer(file).writerows(
                [("id", *Buffer._fields), *((i, *b) for i, b in enumerate(buffers))]
            )
        # A child of this process would report this process's memory as its peak.
        timed = ["time", "--quiet", "--format=%U %S %M", f"--output={usage}"]
        subprocess.run([*timed, tool, source, "-o", planned, *flags], stderr=subprocess.DEVNULL)
        user, system, kib = map(float, usage.read_text().split())
        if not planned.exists():
            return Run(None, float("inf"), user + system, kib / 1024)
        with planned.open() as file:
            size, bound = measure(buffers, [int(row["offset"]) for row in csv.DictReader(file)])
        return Run(size, 100 * (size / bound - 1), user + system, kib / 1024)


def run_all(tool: Path, title: str, instances: Instances, *flags: str) -> dict[str, Run]:
    print(f"\n{title} {' '.join(flags)}")
    print(f"{'':12}{'buffers':>8}{'bytes':>14}{'% over':>8}{'CPU s':>7}{'MiB':>5}")
    runs = {}
    for name, buffers in instances.items():
        done = runs[name] = run(tool, buffers, *flags)
        figures = (
            f"{done.size or 'none':>14}{done.percent_over:8.2f}{done.seconds:7.2f}{done.mib:5.0f}"
        )
        print(f"{name:12}{len(buffers):8}{figures}", flush=True)
    return runs


def check_capacity(tool: Path, title: str, instances: Instances) -> list[str]:
    runs = run_all(tool, title, instances, f"--capacity={CAPACITY}")
    seconds = sum(done.seconds for done in runs.values())
    print(f"{seconds:.2f} CPU s in all")
    misses = [
        f"{title}: {name} does not fit"
        for name, done in runs.items()
        if done.size is None or done.size > CAPACITY
    ]
    return misses + [f"{title}: {seconds:.1f} s in all"] * (seconds > CAPACITY_SECONDS)


def check_time_limit(tool: Path, title: str, instances: Instances) -> list[str]:
    runs = run_all(tool, title, instances, f"--time-limit={TIME_LIMIT}")
    return [
        f"{title}: {name} is over its lower bound"
        for name, done in runs.items()
        if done.percent_over > 0 and name not in OPEN_INSTANCES
    ]


def check_traces(tool: Path, title: str, instances: Instances) -> list[str]:
    return [
        f"{title}: {name}: {done}"
        for name, done in run_all(tool, title, instances).items()
        if done.percent_over > TRACE_PERCENT.get(name, DEFAULT_TRACE_PERCENT)
        or done.seconds > TRACE_SECONDS
        or done.mib > TRACE_MIB
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--tool", type=Path, default=Path(__file__).parents[1] / "build/bin/monograph-plan"
    )
    parser.add_argument("--only", choices=["capacity", "time-limit", "traces", "generated"])
    args = parser.parse_args()
    paths = set(args.folder.glob("*/*.csv"))
    hard = read(path for path in paths if path.parent.name == "minimalloc")
    traces = read(path for path in paths if path.parent.name != "minimalloc")
    if not hard or not traces:
        parser.error(f"expected minimalloc/*.csv and other */*.csv in {args.folder}")
    if not args.tool.is_file() or not shutil.which("time"):
        parser.error(f"this needs {args.tool} and GNU time")

    misses = []
    for name, check, title, instances in [
        ("capacity", check_capacity, "minimalloc", hard),
        ("time-limit", check_time_limit, "minimalloc", hard),
        ("traces", check_traces, "traces", traces),
    ]:
        if args.only in (None, name):
            misses += check(args.tool, title, instances)
            misses += check(args.tool, f"{title}, mirrored", mirror(instances))
    if args.only in (None, "capacity"):
        misses += check_capacity(args.tool, "minimalloc, thinned", thin(hard))
    if args.only in (None, "generated"):
        generated = {f"seed {200 + i}": generate(200 + i, 150 + 30 * i) for i in range(11)}
        run_all(args.tool, "generated", generated, f"--time-limit={TIME_LIMIT}")
    print("", *(f"missed: {miss}" for miss in misses), f"{len(misses)} targets missed", sep="\n")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
