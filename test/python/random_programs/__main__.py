"""Runs random programs against their interpreters. Start it in test/python."""

import argparse
import sys
from pathlib import Path

from mlir_helpers import CONDS, SHARED_CONDS, TARGETS

from . import harness, varying
from .generator import generate, module_text

parser = argparse.ArgumentParser(prog="python -m random_programs", description=__doc__)
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--count", type=int, default=1000, help="how many programs to run")
parser.add_argument("--size", type=int, default=30, help="the most statements in a program")
parser.add_argument("--batch", type=int, default=20, help="how many programs share a module")
parser.add_argument("--target", action="append", help=f"default: {' and '.join(TARGETS)}")
parser.add_argument("--cond", action="append", choices=CONDS + SHARED_CONDS, help="default: all")
parser.add_argument("--keep", type=Path, help="a folder to write the programs that fail to")
parser.add_argument("--varying", action="store_true", help="run programs whose shapes vary")
options = parser.parse_args()

make = varying.Program if options.varying else generate
find_failures = (varying if options.varying else harness).find_failures

seeds = range(options.first, options.first + options.count)
failed = set()
for start in range(0, len(seeds), options.batch):
    programs = [make(seed, options.size) for seed in seeds[start : start + options.batch]]
    for target in options.target or TARGETS:
        for cond in options.cond or CONDS + SHARED_CONDS:
            for program, problem in find_failures(programs, target, cond):
                failed.add(program.seed)
                print(f"seed {program.seed} --target={target} --cond={cond}: {problem.strip()}")
                if options.keep:
                    options.keep.mkdir(parents=True, exist_ok=True)
                    text = program.text if options.varying else module_text([program])
                    (options.keep / f"{program.name}.mlir").write_text(text)
    print(f"{start + len(programs)} programs, {len(failed)} failed", flush=True)
sys.exit(bool(failed))
