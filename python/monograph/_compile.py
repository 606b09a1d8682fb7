"""`monograph.compile`: from a module, an exported program or MLIR text to a loaded program."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import runtime
from ._compiler import compile_mlir
from ._entry import Entry
from ._progress import Progress
from .program import Program

if TYPE_CHECKING:
    import torch

    from ._importer.module import ImportedModule

    Source = torch.nn.Module | torch.export.ExportedProgram | str | os.PathLike[str]

_DLPACK_CUDA = 2


def _is_mlir(source: Source) -> bool:
    if isinstance(source, os.PathLike):
        return os.fspath(source).endswith(".mlir")
    return isinstance(source, str) and not source.endswith(".pt2")


def _as_mlir(source: Source) -> str | Path:
    assert isinstance(source, str | os.PathLike)
    is_text = isinstance(source, str) and ("\n" in source or not source.endswith(".mlir"))
    return str(source) if is_text else Path(source)


def _import(
    source: Source,
    args: Sequence[Any] | None,
    kwargs: Mapping[str, Any] | None,
    entries: Sequence[Entry],
    dynamic_shapes: Any = None,
    outside: bool = True,
) -> ImportedModule:
    from ._importer.outside import allowing_outside_ops
    from ._importer.sources import import_source

    if args is not None and not isinstance(args, tuple | list):
        raise TypeError(f"expected args to be a tuple, but got a {type(args).__name__}; write (x,)")
    if args is not None or kwargs is not None:
        entries = [Entry(args or (), kwargs or {}, dynamic_shapes=dynamic_shapes), *entries]
    elif dynamic_shapes is not None:
        raise TypeError(
            "dynamic_shapes describes args and kwargs; give those, or put it in an Entry"
        )
    with allowing_outside_ops(outside):
        return import_source(source, entries)


def to_mlir(
    source: Source,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    entries: Sequence[Entry] = (),
    outside: bool = True,
) -> str:
    """Returns the MLIR that `compile` would give the compiler. The weights are not in it."""
    return _import(source, args, kwargs, entries, dynamic_shapes, outside).mlir


def _gpu_of(tensors: Sequence[Any]) -> int | None:
    """Returns the GPU of the first tensor that is on one."""
    places = (tensor.__dlpack_device__() for tensor in tensors)
    return next((index for kind, index in places if kind == _DLPACK_CUDA), None)


def _target_of(gpu: int | None) -> str:
    if gpu is None:
        return "cpu"
    return "sm_{}{}".format(*runtime.get_device_capability(f"cuda:{gpu}"))


def _multiprocessors_of(gpu: int | None, target: str) -> int:
    """Returns 0, which stands for the usual number, unless the target is this GPU's."""
    if gpu is None or target != _target_of(gpu):
        return 0
    return runtime.get_device_properties(f"cuda:{gpu}").multi_processor_count


def _runs_on_host(target: str) -> bool:
    return target == "cpu" or target.endswith("-emulated")


def _compile_for(
    gpu: int | None,
    mlir: str | Path,
    target: str,
    cond: str,
    cudnn: bool | None,
    outside: bool = True,
) -> bytes:
    if cudnn is None:
        cudnn = gpu is None or _runs_on_host(target) or runtime.has_cudnn(f"cuda:{gpu}")
    return compile_mlir(mlir, target, cond, _multiprocessors_of(gpu, target), cudnn, outside)


def build(
    module: ImportedModule, target: str | None, cond: str, cudnn: bool | None = None
) -> Program:
    """Compiles an imported module, and loads it with the module's own weights."""
    target = target or _target_of(module.gpu)
    data = _compile_for(module.gpu, module.mlir, target, cond, cudnn)
    device = "cpu" if _runs_on_host(target) else module.gpu
    program = Program.from_bytes(data, device=device, weights=module.weights)
    if module.survey and program._running:
        from ._origin.origin import SurveyedOrigin

        loaded = program._running.loaded
        state = [name for name, item in loaded.artifact.globals.items() if item["is_state"]]
        loaded.origin = SurveyedOrigin(module.survey, module.weights, state, program.device)
    return program


def compile(
    source: Source,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    entries: Sequence[Entry] = (),
    target: str | None = None,
    cond: str = "auto",
    cudnn: bool | None = None,
    outside: bool = True,
) -> Program:
    """Compiles a program so that a call is one graph launch.

    Args:
        source: A module or function, an `ExportedProgram`, MLIR text, or a .pt2 or .mlir file.
        args: Example arguments. The program takes tensors of the same shapes and types, and
            anything that is not a tensor is fixed.
        kwargs: Example keyword arguments.
        dynamic_shapes: The dimensions that vary, as `torch.export.export` takes them. Each needs a
            max. One graph then serves every size up to that.
        entries: More methods, or more sizes of one, that share the weights and the state.
        target: `cpu`, or a GPU such as `sm_90`. By default it is where the tensors are.
        cond: How branches and loops are lowered: `auto`, `native`, `paired` or `graph`, or in
            one kernel with `resident`, `cluster` or `grid`.
        cudnn: Whether attention and convolutions may go to cuDNN. By default they do, unless this
            machine's GPU is the target and has no cuDNN.
        outside: Whether an op that has no lowering may run as PyTorch's own kernels, or is refused.

    Raises:
        CompileError: With the source line of everything that cannot be compiled.
    """
    if _is_mlir(source) and dynamic_shapes is not None:
        raise TypeError("MLIR takes no dynamic_shapes; give its arguments 'mg.bounds'")
    with Progress("tracing the module") as progress:
        if not _is_mlir(source):
            module = _import(source, args, kwargs, entries, dynamic_shapes, outside)
            progress.phase = "generating kernels"
            return build(module, target, cond, cudnn)

        progress.phase = "generating kernels"
        tensors = [arg for arg in args or () if hasattr(arg, "__dlpack_device__")]
        gpu = _gpu_of(tensors)
        if not tensors and runtime.is_available("cuda"):
            gpu = runtime.current_device()
        target = target or _target_of(gpu)
        data = _compile_for(gpu, _as_mlir(source), target, cond, cudnn, outside)
        return Program._awaiting_weights(data, "cpu" if _runs_on_host(target) else gpu)
