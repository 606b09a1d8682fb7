"""Runs `monograph-compile`, unless the cache has its answer."""

import functools
import os
import subprocess
import tempfile
from pathlib import Path

from . import _cache, _paths
from ._errors import CompileError


@functools.cache
def _processor_features() -> str:
    """Host code is tuned to the processor, and machines may share a home folder."""
    with open("/proc/cpuinfo") as lines:
        return next((line for line in lines if line.startswith(("flags", "Features"))), "")


def _identity(tool: str | os.PathLike[str]) -> str:
    status = os.stat(tool)
    return f"{os.path.realpath(tool)} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def compile_mlir(mlir: str, target: str, cond: str) -> bytes:
    """Returns the artifact for a module's text."""
    tool = _paths.find_tool("monograph-compile")
    options = [f"--target={target}", f"--cond={cond}"]
    key = "\n".join([_identity(tool), _processor_features(), *options, mlir])
    if (cached := _cache.get(key)) is not None:
        return cached

    with tempfile.TemporaryDirectory(prefix="monograph-") as scratch:
        artifact = Path(scratch, "program.mgx")
        run = subprocess.run(
            [tool, "-", "-o", artifact, *options], input=mlir.encode(), capture_output=True
        )
        if run.returncode:
            message = run.stderr.decode(errors="replace").strip()
            raise CompileError(message or f"monograph-compile ended with status {run.returncode}")
        data = artifact.read_bytes()
    _cache.put(key, data)
    return data
