import functools
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
import torch

import monograph
from monograph import runtime
from monograph._paths import find_tool

HAS_GPU = runtime.is_available("cuda")
DEVICES = ["cpu", "cuda"] if HAS_GPU else ["cpu"]
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")

SAMPLES = Path(__file__).with_name("samples.mlir").read_text()
FOREVER = 2**62

# y = x * scale + shift, with both weights left to the caller.
AFFINE = """
!t = tensor<4xf32>
ml_program.global private @scale(#ml_program.extern<!t>) : !t
ml_program.global private @shift(#ml_program.extern<!t>) : !t
func.func @main(%x: !t) -> !t {
  %scale = ml_program.global_load_const @scale : !t
  %shift = ml_program.global_load_const @shift : !t
  %scaled = arith.mulf %x, %scale : !t
  %y = arith.addf %scaled, %shift : !t
  return %y : !t
}
"""


def target_of(device):
    return "cpu" if device == "cpu" else "sm_{}{}".format(*runtime.get_device_capability())


@functools.cache
def compile_text(text, target, cond="auto", level="input"):
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "program.mgx")
        options = [f"--target={target}", f"--cond={cond}", f"--from={level}"]
        command = [find_tool("monograph-compile"), "-", "-o", path, *options]
        subprocess.run(command, input=text, text=True, check=True)
        return path.read_bytes()


def load_text(text, device, cond="auto", level="input", **options):
    data = compile_text(text, target_of(device), cond, level)
    return monograph.Program.from_bytes(data, **options)


def vector(device, *values, dtype=torch.float32):
    return torch.tensor(values or (1, 2, 3, 4), dtype=dtype, device=device)


def affine_weights(device):
    return {"scale": vector(device, 2, 2, 2, 2), "shift": vector(device, 10, 20, 30, 40)}


def run_python(script, *arguments, **environment):
    """Runs a script in a new process, which has `runtime`, and returns what it printed."""
    source = "import sys, monograph\nfrom monograph import runtime\n" + textwrap.dedent(script)
    run = subprocess.run(
        [sys.executable, "-c", source, *map(str, arguments)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (run.returncode, run.stderr) == (0, "")
    return run.stdout
