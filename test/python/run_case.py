"""Runs a program of test/EndToEnd through monograph-compile and monograph-run, in each mode.

Each `// INPUTS:` line of the file is followed by a `// RESULTS:` line with what the call gives, or
by a `// FAULT:` line with a regular expression for its error.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

CONDS = ["auto", "native", "paired", "resident"]
# These differ from "resident" only on a GPU, or its emulation.
SHARED_CONDS = ["cluster", "grid"]
HOST_TARGETS = ["cpu", "sm_90-emulated"]


def run_case(path, target, cond, find_tool=str):
    calls = re.findall(r"^// INPUTS:(.*)\n// (RESULTS|FAULT):(.*)", path.read_text(), re.MULTILINE)
    assert calls, f"{path} has no INPUTS line"
    with tempfile.TemporaryDirectory() as scratch:
        artifact = Path(scratch, "case.mgx")
        options = [f"--target={target}", f"--cond={cond}"]
        subprocess.run([find_tool("monograph-compile"), path, "-o", artifact, *options], check=True)
        for seed, (inputs, kind, expected) in enumerate(calls):
            # A second call finds whatever the first one wrongly overwrote.
            command = [find_tool("monograph-run"), artifact, "--repeat=2"]
            run = subprocess.run(
                command + [f"--input={text}" for text in inputs.split()],
                env={**os.environ, "MONOGRAPH_CHECK": str(seed + 1)},
                capture_output=True,
                text=True,
            )
            if kind == "FAULT":
                passed = run.returncode == 1 and re.search(expected.strip(), run.stderr)
            else:
                passed = run.returncode == 0 and run.stdout.split() == expected.split()
            assert passed, (
                f"with {options} and inputs{inputs}, expected{expected}, "
                f"but got status {run.returncode} and:\n{run.stdout}{run.stderr}"
            )


if __name__ == "__main__":
    for target in HOST_TARGETS:
        for cond in CONDS:
            run_case(Path(sys.argv[1]), target, cond)
