"""Compiles MLIR text and calls it on NumPy arrays, on every target that this machine has."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from run_case import CONDS, HOST_TARGETS, SHARED_CONDS

import monograph
from monograph._paths import find_tool

__all__ = ["CONDS", "HAS_GPU", "SHARED_CONDS", "TARGETS", "Compiled"]

HAS_GPU = monograph.runtime.is_available("cuda")
TARGETS = (
    ["sm_{}{}".format(*monograph.runtime.get_device_capability())] if HAS_GPU else HOST_TARGETS
)


class Compiled:
    """A module whose functions are called by name. It runs in the checking mode."""

    def __init__(self, text, target, cond="auto", check_seed=1):
        # Not monograph.compile, which would fill the cache.
        with tempfile.TemporaryDirectory() as scratch:
            artifact = Path(scratch, "program.mgx")
            options = [f"--target={target}", f"--cond={cond}"]
            command = [find_tool("monograph-compile"), "-", "-o", artifact, *options]
            run = subprocess.run(command, input=text, capture_output=True, text=True)
            if run.returncode:
                raise monograph.CompileError(run.stderr or f"status {run.returncode}")
            self.program = monograph.Program.from_bytes(artifact.read_bytes(), check=check_seed)

    def __call__(self, name, *arrays):
        """Returns a list of the results. Arrays that the function overwrites are updated."""
        inputs = arrays
        if self.program.device.startswith("cuda"):
            import torch

            inputs = [torch.from_numpy(array).cuda() for array in arrays]
        results = self.program.entry(name)(*inputs)
        self.program.check()
        if inputs is not arrays:
            for array, tensor in zip(arrays, inputs, strict=True):
                array[...] = _to_numpy(tensor)
        if not isinstance(results, tuple | list):
            results = [] if results is None else [results]
        return [_to_numpy(result) for result in results]


def _to_numpy(tensor):
    return tensor if isinstance(tensor, np.ndarray) else tensor.cpu().numpy()
