"""`monograph.jax.compile`: from a function, an export or StableHLO to a loaded program."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from .._compile import _as_mlir, _compile_for, _runs_on_host, _target_of
from .._errors import CompileError
from .._progress import Progress
from ._arrays import choose_device
from ._program import JaxProgram
from ._stablehlo.module import Translation
from ._tracing import Signature, trace_export, trace_function, trace_text

Source = Callable[..., Any] | jax.export.Exported | bytes | bytearray | str | os.PathLike[str]


def _trace(
    source: Source, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None
) -> tuple[Translation, Signature]:
    if args is not None and not isinstance(args, tuple | list):
        raise TypeError(f"expected args to be a tuple, but got a {type(args).__name__}; write (x,)")
    if isinstance(source, str):
        source = _as_mlir(source)
    if isinstance(source, os.PathLike):
        path = Path(source)
        source = path.read_text() if path.suffix == ".mlir" else path.read_bytes()
    if isinstance(source, bytes | bytearray):
        source = _deserialize(source)
    if isinstance(source, str):
        return trace_text(source)
    if isinstance(source, jax.export.Exported):
        return trace_export(source, args, kwargs)
    if not callable(source):
        raise TypeError(f"expected a function, an export or text, got a {type(source).__name__}")
    return trace_function(source, args or (), kwargs or {})


def _deserialize(data: bytes | bytearray) -> jax.export.Exported:
    try:
        return jax.export.deserialize(bytearray(data))
    except ImportError:
        raise
    except Exception as error:
        raise CompileError(f"the bytes are not a serialized jax.export: {error}") from error


def device_for(target: str | None, preferred: Any) -> Any:
    if target is None or _runs_on_host(target) == (preferred.platform == "cpu"):
        return preferred
    try:
        return jax.local_devices(backend="cpu" if _runs_on_host(target) else "gpu")[0]
    except RuntimeError:
        return preferred  # The program can still be reported on and saved.


def to_mlir(
    source: Source, args: Sequence[Any] | None = None, kwargs: Mapping[str, Any] | None = None
) -> str:
    """Returns the MLIR that `compile` would give the compiler. Large constants are not in it."""
    return _trace(source, args, kwargs)[0].mlir


def compile(
    source: Source,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    target: str | None = None,
    cond: str = "auto",
    cudnn: bool | None = None,
) -> JaxProgram:
    """Compiles a JAX program so that a call is one graph launch.

    Args:
        source: A function, a `jax.export.Exported` or its serialized bytes, StableHLO text, the
            path of a .mlir file, or the `Path` of a serialized export.
        args: Example arguments, whose leaves are arrays, numbers or `jax.ShapeDtypeStruct`s.
        kwargs: Example keyword arguments.
        target: `cpu`, or a GPU such as `sm_90`. By default it is where JAX would run the call.
        cond: How branches and loops are lowered: as `monograph-compile --cond` takes it.
        cudnn: Whether attention and convolutions may go to cuDNN, as in `monograph.compile`.

    Raises:
        CompileError: With the name and the Python line of what cannot be compiled.
    """
    device = device_for(target, choose_device(jax.tree.leaves((args, kwargs))))
    return compile_on(device, source, args, kwargs, target=target, cond=cond, cudnn=cudnn)


def compile_on(
    device: Any,
    source: Source,
    args: Sequence[Any] | None,
    kwargs: Mapping[str, Any] | None,
    *,
    target: str | None,
    cond: str,
    cudnn: bool | None,
) -> JaxProgram:
    """Like `compile`, for a device of JAX's that has been chosen."""
    with Progress("tracing the function") as progress:
        translation, signature = _trace(source, args, kwargs)
        progress.phase = "generating kernels"
        gpu = None if device.platform == "cpu" else device.local_hardware_id
        target = target or _target_of(gpu)
        data = _compile_for(gpu, translation.mlir, target, cond, cudnn)
        program = JaxProgram.from_bytes(
            data, device="cpu" if _runs_on_host(target) else gpu, weights=translation.weights
        )
    assert isinstance(program, JaxProgram)
    return program._adopt(signature, translation.interface, device)
