"""Compilation can stop at each level and resume from it, and knows one level from another."""

import itertools
import re
import subprocess
from pathlib import Path

import pytest
from run_case import CONDS

from monograph._paths import find_tool

TESTS = Path(__file__).parents[1]
LEVELS = ["input", "pooled", "staged", "fused", "buffered", "graph", "planned", "scheduled"]
EVERYTHING = TESTS / "tools" / "Inputs" / "everything.mlir"
CASES = [
    *zip(sorted(TESTS.glob("EndToEnd/*.mlir")), itertools.cycle(CONDS)),
    *((EVERYTHING, cond) for cond in CONDS),
    (EVERYTHING.with_name("layer.mlir"), "auto"),
]


def compile_text(text, *options):
    command = [find_tool("monograph-compile"), "-", "-o", "-", *options]
    return subprocess.run(command, input=text, capture_output=True)


def expect_output(text, *options):
    run = compile_text(text, *options)
    assert run.returncode == 0, run.stderr.decode()
    return run.stdout


def lower_in_steps(path, cond):
    """Returns the text at each level, each made from the text before."""
    texts = {"input": path.read_bytes()}
    for start, end in itertools.pairwise(LEVELS):
        options = f"--from={start}", f"--to={end}", f"--cond={cond}", "--target=cpu"
        texts[end] = expect_output(texts[start], *options)
    return texts


@pytest.mark.parametrize(("path", "cond"), CASES, ids=lambda value: getattr(value, "stem", value))
def test_steps_give_the_same_artifact(path, cond):
    texts = lower_in_steps(path, cond)
    direct = expect_output(texts["input"], f"--cond={cond}")
    assert expect_output(texts["scheduled"], "--from=scheduled") == direct


def test_another_level_is_refused():
    texts = lower_in_steps(EVERYTHING, "auto")
    for actual, claimed in itertools.permutations(LEVELS, 2):
        if LEVELS.index(claimed) < LEVELS.index(actual) <= LEVELS.index("staged"):
            continue  # The pooled and the staged level are forms of the input.
        if (actual, claimed) == ("scheduled", "planned"):
            continue  # A plan may hold any part of its schedule.
        run = compile_text(texts[actual], f"--from={claimed}")
        assert (run.returncode, run.stdout) == (1, b""), (actual, claimed)
        assert re.match(rb"<stdin>:\d+:\d+: error: ", run.stderr), (actual, claimed, run.stderr)
