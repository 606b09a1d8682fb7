"""Mutates programs at every level, and checks that the compiler compiles or refuses each.

Run it as `python test/python/fuzz_syntax.py --count=10000 --keep=failed`. A mutant depends only
on its seed and on the compiler, which makes the later levels from the programs of test/EndToEnd.
"""

import argparse
import functools
import random
import re
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
SOURCES = [*sorted(TESTS.glob("EndToEnd/*.mlir")), *sorted(TESTS.glob("tools/Inputs/*.mlir")) * 4]
LEVELS = ["input", "pooled", "staged", "fused", "buffered", "graph", "planned"]
NUMBERS = [-1, 0, 1, 2, 3, 4, 7, 8, 64, 257, 2**31, 2**32, 2**62, 2**63 - 1, -(2**63), 2**64]
TYPES = ["i1", "i8", "i32", "i64", "i3", "ui8", "index", "f16", "f32", "f80", "complex<f32>"]
ATTRIBUTES = ["mg.pool", "mg.result", "mg.mutated", "mg.arenas", "mg.generator", "mg.overwrites"]


def replace_one(pattern, choices=None):
    """Replaces a match with one of `choices`, or else with another match."""

    def mutate(text, rng):
        if not (matches := list(re.finditer(pattern, text))):
            return text
        match = rng.choice(matches)
        nearby = [other[0] for other in matches if abs(other.start() - match.start()) < 600]
        return f"{text[: match.start()]}{rng.choice(choices or nearby)}{text[match.end() :]}"

    return mutate


def replace_all(pattern, choices):
    """Replaces every copy of a match, so that types tend to stay consistent."""

    def mutate(text, rng):
        old, new = rng.choice(re.findall(pattern, text) or [None]), str(rng.choice(choices))
        return re.sub(pattern, lambda match: new if match[0] == old else match[0], text)

    return mutate


def move_line(text, rng):
    lines = text.splitlines(keepends=True) or [""]
    place = rng.randrange(len(lines))
    line = lines.pop(place) if rng.random() < 0.7 else lines[place]
    if rng.random() < 0.7:
        lines.insert(max(0, place + rng.randint(-4, 4)), line)
    return "".join(lines)


MUTATIONS = [
    move_line,
    move_line,
    replace_one(r"%[\w#]+"),
    replace_one(r"%[\w#]+"),
    replace_one(r"@[\w.]+"),
    replace_one(r"\b(?:mg|arith|scf)\.\w+"),
    replace_one(r"\bd\d\b", ["d0", "d1", "0", "-d0", "d0 * 4611686018427387904", "d0 mod 3"]),
    replace_one(r"(?<![\w%#])\d+", NUMBERS),
    replace_one(r"\b(?:true|false)\b", ["true", "false"]),
    replace_one(
        r"(?:after|guard|carry)\([^)]*\)|\b(?:first|constant|mutable|private|at \d+)", [""]
    ),
    replace_one(r"\b(?:mg\.\w+|can_fault|pools|copy)(?= =|[,}])", ATTRIBUTES),
    replace_one(r"\S", list('(){}[]<>%@#!"\\:,=?x-\0é')),
    replace_all(r"(?<=[<x\[ ])\d+(?=[x\]])", [*NUMBERS, "?"]),
    replace_all(r"(?<=[<x ])(?:[if]\d+|index)\b", TYPES),
    replace_all(r"\b(?:tensor|memref)<[^<>]*>", [*TYPES, "tensor<*xi32>", "memref<i32>"]),
]


@functools.cache
def get_text(compiler, source, level, cond):
    options = [f"--to={level}", f"--cond={cond}", "--mlir-print-local-scope"]
    command = [compiler, "-", "-o", "-", *options]
    text = subprocess.check_output(command, input=source.read_text(), text=True)
    # Most mutations of a location would be wasted.
    return re.sub(r' loc\((?:"[^"]*":\d+:\d+|unknown)\)(?<!location = )(?!, lowering)', "", text)


def find_failure(compiler, seed):
    """Returns a mutant that the compiler mishandles, with what happened in a comment."""
    rng = random.Random(seed)
    level, cond = rng.choice(LEVELS), rng.choice(["auto", "native", "paired"])
    text = get_text(compiler, rng.choice(SOURCES), level, cond)
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        text = rng.choice(MUTATIONS)(text, rng)

    target = rng.choice(["cpu", "sm_90-emulated"])
    options = [f"--from={level}", f"--cond={cond}", f"--target={target}"]
    command = [compiler, "-", "-o", "/dev/null", *options]
    try:
        run = subprocess.run(command, input=text.encode(), capture_output=True, timeout=60)
    except subprocess.TimeoutExpired:
        return f"// {' '.join(options)}: it did not end\n{text}"
    errors = run.stderr.decode(errors="replace")
    # MLIR 22 itself crashes on an array of indices, which the compiler can only report.
    has_crashed = "parser crashed" in errors and "array<index" not in text
    was_refused = run.returncode == 1 and "error: " in errors and not has_crashed
    if (run.returncode == 0 or was_refused) and not re.search("Sanitizer|runtime error", errors):
        return None
    outcome = f"{' '.join(options)}: status {run.returncode}\n{errors}"
    return "".join(f"// {line}\n" for line in outcome.splitlines()) + text


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiler", default=TESTS.parent / "build/bin/monograph-compile")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--keep", type=Path, required=True, help="a folder for the failures")
    options = parser.parse_args()
    options.keep.mkdir(parents=True, exist_ok=True)
    failures = 0
    for seed in range(options.first, options.first + options.count):
        if failure := find_failure(options.compiler, seed):
            (options.keep / f"{seed}.mlir").write_text(failure)
            failures += 1
    print(f"{failures} of {options.count} mutants were mishandled")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
