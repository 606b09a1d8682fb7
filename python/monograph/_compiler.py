"""Runs `monograph-compile`, unless the cache has its answer."""

import functools
import hashlib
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


def compile_mlir(
    mlir: str | Path,
    target: str,
    cond: str,
    multiprocessors: int = 0,
    cudnn: bool = True,
    outside: bool = True,
) -> bytes:
    """Returns the artifact for a module's text, or for a file, which only the compiler decodes."""
    tool = _paths.find_tool("monograph-compile")
    options = [f"--target={target}", f"--multiprocessors={multiprocessors}", f"--cond={cond}"]
    options += [] if cudnn else ["--no-cudnn"]
    options += [] if outside else ["--no-outside"]
    # A file's name is in the artifact's locations.
    name = str(mlir.absolute()) if isinstance(mlir, Path) else "-"
    contents = mlir.read_bytes() if isinstance(mlir, Path) else mlir.encode()
    digest = hashlib.sha256(contents).hexdigest()
    key = "\n".join([_identity(tool), _processor_features(), *options, name, digest])
    if (cached := _cache.get(key)) is not None:
        return cached

    with tempfile.TemporaryDirectory(prefix="monograph-") as scratch:
        artifact = Path(scratch, "program.mgx")
        run = subprocess.run(
            [tool, name, "-o", artifact, *options],
            input=contents if name == "-" else b"",
            capture_output=True,
        )
        if run.returncode:
            message = run.stderr.decode(errors="replace").strip()
            raise CompileError(message or f"monograph-compile ended with status {run.returncode}")
        data = artifact.read_bytes()
    _cache.put(key, data)
    return data
