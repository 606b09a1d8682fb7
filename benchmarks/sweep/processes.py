"""The sweep's processes: many that compile, and one that has the device.

They are forked, so that PyTorch is imported once. The parent therefore never starts CUDA.
"""

import gc
import importlib
import multiprocessing
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from multiprocessing.connection import Connection
from typing import Any

import timing
import torch
from cases import CASES

import monograph
from monograph import _compile
from monograph._compiler import compile_mlir

FORK = multiprocessing.get_context("fork")
# An architecture, and its multiprocessors.
Target = tuple[str, int]
Row = dict[str, Any]


def _failure(error: Exception) -> Row:
    return {"error": f"{type(error).__name__}: {str(error)[:400]}"}


def _start_compiler() -> None:
    # Tracing would otherwise start CUDA, to save its random state.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    importlib.import_module("monograph._importer.sources")


def _compile_case(name: str, target: Target) -> tuple[bytes | None, Row]:
    case, start = CASES[name], time.perf_counter()
    try:
        mlir = monograph.to_mlir(case.function, case.empty_inputs("cpu"))
        artifact = compile_mlir(mlir, target[0], "auto", target[1])
        return artifact, {"compile_s": time.perf_counter() - start}
    except Exception as error:
        return None, _failure(error)


def _is_usable(device: str) -> bool:
    try:
        torch.ones(1, device=device).item()
    except Exception:
        return False
    return True


def _serve(parent: Connection, device: str) -> None:
    gpu = 0 if device == "cuda" else None
    target = _compile._target_of(gpu)
    parent.send((target, _compile._multiprocessors_of(gpu, target)))
    timing.prepare(device)
    hardware = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    # Collecting in the middle of a capture would free graphs, so it is done between cases.
    gc.disable()
    while True:
        gc.freeze()
        name, artifact = parent.recv()
        try:
            row = timing.measure(CASES[name], artifact, device)
        except Exception as error:
            row = _failure(error)
        parent.send((row | {"hardware": hardware}, _is_usable(device)))
        gc.collect()


class Timer:
    """The process that has the device. It is replaced if a case hangs it or ruins its context."""

    def __init__(self, device: str, timeout: float) -> None:
        self._device, self._timeout = device, timeout
        self._start()

    def _start(self) -> None:
        self._pipe, theirs = FORK.Pipe()
        self._process = FORK.Process(target=_serve, args=(theirs, self._device), daemon=True)
        self._process.start()
        theirs.close()
        self._target: Target | None = None

    def target(self) -> Target:
        """Waits for the process to find the device."""
        try:
            self._target = self._target or self._pipe.recv()
        except EOFError:
            raise SystemExit(f"cannot use the device {self._device}") from None
        return self._target

    def measure(self, name: str, artifact: bytes) -> Row:
        self.target()
        row, is_usable = {"error": "its process died or ran out of time"}, False
        try:
            self._pipe.send((name, artifact))
            if self._pipe.poll(self._timeout):
                row, is_usable = self._pipe.recv()
        except (EOFError, OSError):
            pass
        if not is_usable:
            self.stop()
            self._start()
        return row

    def stop(self) -> None:
        self._process.kill()
        self._process.join()


def sweep(names: Sequence[str], device: str, jobs: int, timeout: float) -> Iterator[Row]:
    """Compiles all cases before it times any, as a busy host would leave gaps between calls."""
    timer = Timer(device, timeout)
    pool = ProcessPoolExecutor(min(jobs, len(names)), FORK, _start_compiler)
    try:
        pool.submit(int)  # Starts the workers, which load the tracer while CUDA starts.
        target = timer.target()
        compiling = {pool.submit(_compile_case, name, target): name for name in names}
        wait(compiling)
        for job in compiling:
            artifact, row = (None, _failure(job.exception())) if job.exception() else job.result()
            if artifact is not None:
                row |= timer.measure(compiling[job], artifact)
            yield {"name": compiling[job], **row}
    finally:
        timer.stop()
        pool.shutdown(cancel_futures=True)
