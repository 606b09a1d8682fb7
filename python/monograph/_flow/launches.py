"""Traces the launch of a Triton kernel, wherever the traced code makes it."""

import itertools
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._higher_order_ops import triton_kernel_wrap
from torch._library.custom_ops import OPDEFS
from torch._library.triton import triton_ops_to_kernels

from .._importer import layout
from .._importer.ops.kernels import LAUNCH
from .._importer.registry import USER_LOWERINGS
from .._importer.views import varies
from .._ir.text import Unsupported
from .._outside.calls import tensors_in
from .._outside.triton_kernels import Launch
from .errors import Refusal
from .known import untraced
from .patching import replaced
from .session import active, current


def find_launcher(function: Any, arguments: Any) -> Callable[..., Any] | None:
    """For an op that hides launches from a trace, returns a function that makes them openly."""
    if function is triton_kernel_wrap.triton_kernel_wrapper_mutation:
        return triton_kernel_wrap.triton_kernel_wrapper_mutation_dense
    packet = function.overloadpacket if isinstance(function, torch._ops.OpOverload) else function
    if not isinstance(packet, torch._ops.OpOverloadPacket):
        return None
    name = packet._qualified_op_name
    if name not in triton_ops_to_kernels or name in USER_LOWERINGS:
        return None
    kernels = OPDEFS[name]._backend_fns
    has_other_kernel = any(x.device.type in kernels for x in tensors_in(arguments))
    return None if has_other_kernel else OPDEFS[name]._init_fn


def _place(x: Tensor) -> Hashable:
    return x.untyped_storage()._cdata, str(x.storage_offset()), x.shape, x.stride(), x.dtype


def _as_stored(x: Tensor) -> Tensor:
    """Returns the memory that a tensor spans, as the kernel is given the strides of eager."""
    if layout.is_dense(x):
        return x.permute(layout.memory_order(x))
    return x.as_strided([layout.span(x)], [1])


def _write_back(x: Tensor, stored: Tensor) -> None:
    if layout.is_dense(x):
        _as_stored(x).copy_(stored)
    else:
        x.copy_(stored.as_strided(x.shape, x.stride()))


def _require_apart(operands: Sequence[Tensor], writes: Sequence[int]) -> None:
    """Each operand has memory of its own in a program."""
    for target, other in itertools.product((operands[n] for n in writes), operands):
        is_shared = target is not other and target.untyped_storage() is other.untyped_storage()
        if is_shared and (target.dtype != other.dtype or layout.intersect(target, other)):
            raise Unsupported("writes a tensor that overlaps another argument; clone() one")


def _trace(launch: Launch) -> None:
    launch.require_plain()
    if varies(*launch.tensors.values()):
        raise Unsupported("has a shape that varies; pad it to a fixed one")
    if 0 in launch.grid:
        return
    by_place = {_place(x): x for x in launch.tensors.values()}
    numbers = {name: list(by_place).index(_place(x)) for name, x in launch.tensors.items()}
    operands = list(by_place.values())
    gpu = next((x.device.index for x in operands if x.is_cuda), -1)
    with active(None), untraced(), torch.cuda.device(gpu):
        kernel = launch.compile(numbers)
        writes = sorted({numbers[name] for name in launch.find_written()})
    _require_apart(operands, writes)
    written = LAUNCH(list(map(_as_stored, operands)), writes, launch.name, str(kernel))
    for number, stored in zip(writes, written, strict=True):
        _write_back(operands[number], stored)


def _run(original: Callable[..., Any], kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
    if current() is None or kwargs["warmup"]:
        return original(kernel, *args, **kwargs)
    del kwargs["warmup"]
    launch = Launch.of(kernel, kwargs.pop("grid"), args, kwargs)
    try:
        return _trace(launch)
    except Unsupported as problem:
        raise Refusal(f"{launch.name} {problem}") from None


class _Untuned(Exception):
    """An autotuner wants to time its first configuration, which is the argument."""


def _refuse_timing(*_: Any, config: Any, **__: Any) -> None:
    raise _Untuned(config)


def _run_tuned(original: Callable[..., Any], tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A trace has no data to time, so it takes what eager has found, or else the first choice."""
    if current() is None:
        return original(tuner, *args, **kwargs)
    try:
        with replaced(tuner, "_bench", _refuse_timing):
            return original(tuner, *args, **kwargs)
    except _Untuned as untuned:
        with replaced(tuner, "configs", list(untuned.args)):
            return original(tuner, *args, **kwargs)


def replacements() -> Iterator[tuple[Any, Callable[..., Any]]]:
    """Yields Triton's methods, if it is in use, each with a stand-in that also takes it."""
    if runtime := sys.modules.get("triton.runtime"):
        yield runtime.JITFunction.run, _run
        yield runtime.Autotuner.run, _run_tuned
