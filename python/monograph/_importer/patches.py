"""Everything that tracing changes in PyTorch's classes and tables, and then puts back."""

import contextlib
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensor

from .._flow.driver import tracing_control_flow
from .._flow.patching import replaced
from .assignment import AssignmentError
from .graph import is_user_file
from .recurrent_layers import plain_recurrent_layers


def _is_generated(frame: traceback.FrameSummary) -> bool:
    """Recognizes the wrapper that PyTorch puts around what it traces."""
    return (frame.filename, frame.name, frame.lineno) == ("<string>", "<lambda>", 1)


def _innermost_user_frame(_: object, frames: traceback.StackSummary) -> traceback.StackSummary:
    """By itself, export records only the frames that are named `forward`."""
    own = [f for f in frames if is_user_file(f.filename) and not _is_generated(f)]
    return traceback.StackSummary.from_list(own[-1:])


def _is_called_by_user() -> bool:
    # Dynamo, which traces the bodies of branches and loops, has no frames to show.
    return torch.compiler.is_dynamo_compiling() or is_user_file(sys._getframe(2).f_code.co_filename)


_DATA: Any = torch.Tensor.data


def _get_data(tensor: torch.Tensor) -> Any:
    return tensor.detach() if _is_called_by_user() else _DATA.__get__(tensor)


def _set_data(tensor: torch.Tensor, value: torch.Tensor) -> None:
    if _is_called_by_user():
        raise AssignmentError("an assignment to .data cannot be traced; write t.copy_(value)")
    _DATA.__set__(tensor, value)


def _contiguous(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """Records the call even if the example is contiguous, since another argument may not be."""
    if not args and _is_called_by_user():
        return torch.ops.aten.contiguous.default(torch.ops.aten.alias.default(tensor), **kwargs)
    return torch.Tensor.contiguous(tensor, *args, **kwargs)


def _round_integer(number: Any, digits: int | None = None) -> Any:
    """Rounds halves to even, where PyTorch ignores the digits."""
    if digits is None or digits >= 0:
        return number
    unit = 10**-digits
    return (number + unit // 2 - 1 + number // unit % 2) // unit * unit


def _floor_divide_floats(dividend: Any, divisor: Any) -> Any:
    """PyTorch takes the floor of the rounded quotient, which makes `1 // 0.1` ten and not nine."""
    if not isinstance(divisor, int | float | torch.SymInt | torch.SymFloat):
        return NotImplemented
    dividend, divisor = torch.sym_float(dividend), torch.sym_float(divisor)
    return round((dividend - dividend % divisor) / divisor, 0)


@contextlib.contextmanager
def _keeping_control_flow() -> Iterator[None]:
    """Export would drop a nested branch or loop whose results are unused, with its writes."""
    kept = fx.node._side_effectful_functions
    ops = (getattr(torch.ops.higher_order, name, None) for name in ("cond", "switch", "while_loop"))
    added = {op for op in ops if op is not None} - kept
    kept.update(added)
    try:
        yield
    finally:
        kept.difference_update(added)


@contextlib.contextmanager
def _without_buffer_hooks(root: torch.nn.Module) -> Iterator[None]:
    """Takes away the hook with which export would treat an assignment to a buffer as a write."""
    hooks = torch.nn.modules.module._global_buffer_registration_hooks
    taken: dict[int, Any] = {}

    def take(*_: object) -> None:
        taken.update(hooks)
        hooks.clear()

    # Export adds its hook just before the call, and removes it just after.
    with (
        root.register_forward_pre_hook(take),
        root.register_forward_hook(lambda *_: hooks.update(taken), always_call=True),
    ):
        yield


@contextlib.contextmanager
def patched_for_export(root: torch.nn.Module) -> Iterator[None]:
    """Has an export of `root` record source lines, and what it would otherwise pass over."""
    with (
        replaced(fx.proxy.TracerBase, "_filter_traceback_frames", _innermost_user_frame),
        replaced(FakeTensor, "data", property(_get_data, _set_data)),
        replaced(FakeTensor, "contiguous", _contiguous),
        replaced(torch.SymInt, "__round__", _round_integer),
        replaced(torch.SymFloat, "__floordiv__", _floor_divide_floats),
        replaced(torch.SymFloat, "__rfloordiv__", lambda b, a: _floor_divide_floats(a, b)),
        plain_recurrent_layers(),
        _keeping_control_flow(),
        _without_buffer_hooks(root),
        tracing_control_flow(root),
        # Without this, the ops in the body of a loop have no lines.
        fx.traceback.preserve_node_meta(),
    ):
        yield
