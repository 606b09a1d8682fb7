"""The sweep's harness works, on its smallest cases."""

import json
import subprocess
import sys
from pathlib import Path

SWEEP = Path(__file__).parents[2] / "benchmarks" / "sweep"

# Cases that go wrong in each way, run ahead of sound ones.
WITH_BAD_CASES = """
import os, sys, torch, cases, run

def add(name, traced, eager):
    function = lambda x: traced(x) if torch.compiler.is_exporting() else eager(x)
    cases.CASES[name] = cases.Case(name, function, [((4, 5), torch.float32)])

add("bad_result", lambda x: x.sum(1) + 0.001, lambda x: x.sum(1))
add("bad_trace", lambda x: x.to_sparse(), None)
add("bad_call", lambda x: x.sum(1), lambda x: x.sum(7))
add("bad_process", lambda x: x.sum(1), lambda x: os._exit(1))

assert run.passes({"ours_us": 14.9, "theirs_us": 10}, "cuda")
assert not run.passes({"ours_us": 15.1, "theirs_us": 10}, "cuda")
sys.exit(run.main())
"""


def test_sound_cases_pass_and_bad_ones_fail_alone(tmp_path):
    sound = ["mm_7x13x5_nn_f32", "sum_13x37_dim1_f32", "softmax_5x11_dim1_f32"]
    options = ["--device=cpu", "--jobs=1", f"--output={tmp_path / 'rows.json'}"]
    command = [sys.executable, "-c", WITH_BAD_CASES, "bad_", *sound, *options]
    done = subprocess.run(command, cwd=SWEEP, capture_output=True, text=True)
    assert "3 of 7 cases pass" in done.stdout, done.stdout + done.stderr
    assert done.returncode == 1
    rows = {row["name"]: row for row in json.loads((tmp_path / "rows.json").read_text())}
    for name in sound:
        assert rows[name]["passes"] and rows[name]["ours_us"] > 0 < rows[name]["theirs_us"]
    assert rows["bad_result"]["error"].startswith("wrong: 4 of 4")
    assert rows["bad_trace"]["error"].startswith("CompileError")
    assert rows["bad_call"]["error"].startswith("IndexError")
    assert "died" in rows["bad_process"]["error"]
