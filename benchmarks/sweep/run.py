"""Looks for cliffs: times single products, reductions, softmaxes and norms beside PyTorch's.

Each side replays a graph of back-to-back calls on the same random inputs, with TF32 off, so inputs
that fit in the cache are read from it. A case fails if it does not agree with eager, or takes over
1.3 times PyTorch's time plus 2 µs. The exit status is then 1. On the CPU, times are not judged.
"""

import argparse
import fnmatch
import json
import os
import sys
import time
from pathlib import Path

from cases import CASES
from processes import Row, sweep

FACTOR, SLACK_MICROSECONDS = 1.3, 2.0
NEAREST = 10


def share_of_bound(row: Row) -> float:
    return row["ours_us"] / (FACTOR * row["theirs_us"] + SLACK_MICROSECONDS)


def passes(row: Row, device: str) -> bool:
    return "error" not in row and (device == "cpu" or share_of_bound(row) <= 1)


def describe(row: Row) -> str:
    if "error" in row:
        return f"{row['name']:44} {' '.join(row['error'].split())[:160]}"
    nodes = " ".join(f"{kind}={count}" for kind, count in row["nodes"].items() if count)
    times = f"{row['ours_us']:9.1f}{row['theirs_us']:9.1f}{share_of_bound(row):7.2f}"
    return f"{row['name']:44}{times}  {nodes}"


def print_table(rows: list[Row]) -> None:
    timed = sorted((row for row in rows if "error" not in row), key=share_of_bound)
    sections = {
        "Nearest to the bound": [row for row in timed if row["passes"]][-NEAREST:],
        "Too slow": [row for row in timed if not row["passes"]],
        "Wrong or broken": [row for row in rows if "error" in row],
    }
    print(f"{'':44}{'ours, µs':>9}{'PyTorch':>9}{'/bound':>7}  nodes")
    for title, section in sections.items():
        if section:
            print(f"{title}:", *map(describe, section), sep="\n")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", default=["*"], help="parts of names, such as softmax or 'mm_*_f32'")
    add("--list", action="store_true", help="print the cases' names, and run nothing")
    add("--output", type=Path, default=Path("build/benchmarks/sweep.json"), help="for all rows")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="how many compile at once")
    add("--timeout", type=float, default=30, help="seconds to load, time and check one case")
    options = parser.parse_args()
    found = {pattern: fnmatch.filter(CASES, f"*{pattern}*") for pattern in options.patterns}
    if unknown := [pattern for pattern, names in found.items() if not names]:
        parser.error(f"no case matches {unknown[0]}")
    options.names = list(dict.fromkeys(name for names in found.values() for name in names))
    return options


def main() -> int:
    options, start = parse_options(), time.perf_counter()
    if options.list:
        print(*options.names, sep="\n")
        return 0
    options.output.parent.mkdir(parents=True, exist_ok=True)
    rows, lines = [], []
    for row in sweep(options.names, options.device, options.jobs, options.timeout):
        rows.append(row | {"passes": passes(row, options.device)})
        lines.append(json.dumps(rows[-1]))
        # A run that is cut short still leaves its rows.
        options.output.write_text("[\n" + ",\n".join(lines) + "\n]\n")
    print_table(rows)
    passed = sum(row["passes"] for row in rows)
    print(f"{passed} of {len(rows)} cases pass, in {time.perf_counter() - start:.0f} s")
    return int(passed < len(rows))


if __name__ == "__main__":
    sys.exit(main())
