"""Runs the call that export traces, and starts it again whenever more code has to be rewritten.

Code is rewritten only once it is seen to need it, so most of a model runs as it was written.
"""

import contextlib
import functools
import logging
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch._higher_order_ops.print import print as print_op
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils import _pytree as pytree

from .._errors import CompileError
from .._importer.shards import require_local, with_local_shards
from .._origin.bytecode import Author, author_of, names_in
from .._printed import LOG
from . import (
    callees,
    checks,
    collectives,
    effects,
    hooks,
    launches,
    layers,
    printing,
    raising,
    structured,
    transforms,
)
from .complex_tensors import split_complex
from .conversion import Converter, Substitution, functions_beside
from .errors import Interruption, Refusal, Restart, traced_frames
from .heap import Heap
from .interception import Interception
from .notes import current_notes
from .patching import replaced
from .recording import Recorder, Region
from .rewriter import Rewriter
from .rows import Rows
from .session import Session, active, current
from .symbolic import pythonic_numbers

_CONVERTER = Converter(lambda: Rewriter(hooks, callees.NAMES))
# A rewritten function takes several frames for each level of its blocks.
_FRAMES_PER_FRAME = 8
_UNDECIDED = (
    "Python needs a value here that depends on a tensor, and so is not known while compiling; use"
    " it only in `if`, `while`, ranges, arithmetic, and operations on tensors"
)


def _in_sessions(ours: Callable[..., Any]) -> Callable[..., Any]:
    def dispatch(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        session = current()
        return ours(session, *args, **kwargs) if session else original(*args, **kwargs)

    return dispatch


def _check_with(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    if session := current():
        checks.trace_check(session, original, *args, **kwargs)
    else:
        original(*args, **kwargs)


def _is_rewritten_at_once(function: types.FunctionType) -> bool:
    """A long loop or a `print` can be traced unaided, so nothing else would have it rewritten."""
    if author_of(function.__code__.co_filename) is not Author.USER:
        return False
    names = names_in(function.__code__)
    return names.has_loop or "print" in names.globals


def _find_complex_buffers(root: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: buffer for name, buffer in root.named_buffers() if buffer.is_complex()}


def _refresh_recurrent_layers(root: torch.nn.Module) -> None:
    """Each notices the tracer's weights at its first call, which may be on only some paths."""
    for module in root.modules():
        if isinstance(module, torch.nn.RNNBase):
            module._update_flat_weights()


@contextlib.contextmanager
def _with_log(root: torch.nn.Module) -> Iterator[None]:
    if (log := current_notes().log) is not None:
        root._buffers[LOG] = log
    try:
        yield
    finally:
        root._buffers.pop(LOG, None)


@contextlib.contextmanager
def _room_to_recurse() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit * _FRAMES_PER_FRAME)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


class _Driver:
    def __init__(
        self,
        root: torch.nn.Module,
        complex_buffers: Mapping[str, torch.Tensor],
        args: Any,
        kwargs: Any,
    ) -> None:
        mode: Any = get_proxy_mode()
        self._recorder = Recorder(mode.tracer, torch._guards.detect_fake_mode())
        self._call = functools.partial(root._call_impl, *args, **kwargs)
        self._outside = Heap([("self", root), ("args", args), ("kwargs", kwargs)])
        self._log = root._buffers.get(LOG)
        self._complex_buffers = {
            self._recorder.node_of(root.get_buffer(name)): real
            for name, real in complex_buffers.items()
        }
        self._substitution = Substitution(_CONVERTER)
        self._rewritten_files: set[str] = set()
        self._suspects: set[types.CodeType] = set()
        self._must_restart = False

    def _undecided(self, frame: types.FrameType | None) -> BaseException:
        if frame is None:
            return Refusal(_UNDECIDED)
        code = frame.f_code
        if code.co_filename not in self._rewritten_files:
            self._rewritten_files.add(code.co_filename)
            self._substitution.convert(functions_beside(frame))
            self._must_restart = True
        if self._must_restart:
            return Restart()
        if code.co_name == "<genexpr>":
            return Refusal(f"{_UNDECIDED}; a list comprehension may branch, but not a generator")
        if obstacle := _CONVERTER.obstacle(code):
            return Refusal(f"{code.co_name} depends on the value of a tensor, but {obstacle}")
        return Refusal(_UNDECIDED)

    def _look_for_loops(self) -> None:
        """Has a function rewritten if it seems to be in a long loop over a range."""
        for frame in traced_frames():
            code, names = frame.f_code, names_in(frame.f_code)
            is_new = code.co_filename not in self._rewritten_files and code not in self._suspects
            if is_new and names.has_loop and "range" in names.globals:
                self._suspects.add(code)
                functions = (f for f in functions_beside(frame) if f.__code__ is code)
                self._must_restart |= self._substitution.convert(functions)
        if self._must_restart:
            raise Restart

    def _attempt(self) -> Any:
        session = Session(self._recorder, self._outside, self._undecided, current_notes())
        session.log = self._log
        roll_back, region, self._must_restart = session.checkpoint(), Region(), False
        try:
            with active(session), Interception(session, self._look_for_loops):
                with self._recorder.recording(region):
                    result = self._run(session)
                effects.settle(session, lambda: self._run(session), region.nodes)
        except BaseException:
            roll_back()
            self._outside.restore()
            raise
        self._recorder.keep(region)
        self._recorder.tidy(pytree.tree_leaves(result))
        session.notes.consulted |= session.known.consulted
        session.notes.consulted |= split_complex(self._recorder, result, self._complex_buffers)
        return result

    def _run(self, session: Session) -> Any:
        try:
            result = self._call()
            result = pytree.tree_map(lambda x: list(x) if type(x) is Rows else x, result)
            require_local(pytree.tree_leaves(result), "a result")
        except Exception as error:
            if not self._must_restart:
                raise raising.artifact_of_tracing(session, error) or error  # noqa: B904
        # The traced code may have swallowed the request.
        if self._must_restart:
            raise Restart
        return result

    def trace(self) -> Any:
        substitution = self._substitution
        try:
            for module in (structured, collectives, layers):
                for function, ours in module.replacements():
                    substitution.redirect(function, _in_sessions(ours))
            for method, stand_in in launches.replacements():
                substitution.redirect(method, stand_in)
            substitution.redirect(type(print_op).__call__, _in_sessions(printing.trace_print_op))
            substitution.redirect(torch._check_with, _check_with)
            for function in transforms.ENTRIES:
                substitution.redirect(function, transforms.trace_below)
            substitution.convert(filter(_is_rewritten_at_once, self._outside.functions))
            while True:
                with contextlib.suppress(Restart):
                    return self._attempt()
        finally:
            substitution.restore()


@contextlib.contextmanager
def tracing_control_flow(root: torch.nn.Module) -> Iterator[None]:
    """Has an export of `root` trace the branches and loops that depend on tensors."""

    complex_buffers = _find_complex_buffers(root)

    def call(*args: Any, **kwargs: Any) -> Any:
        if current():
            return root._call_impl(*args, **kwargs)
        _refresh_recurrent_layers(root)
        with (
            pythonic_numbers(),
            callees.overriding_export(),
            layers.taking_open_causality(),
            _room_to_recurse(),
            as_sharded(),
        ):
            return _Driver(root, complex_buffers, args, kwargs).trace()

    try:
        with (
            replaced(root, "_compiled_call_impl", call),
            _with_log(root),
            with_local_shards(root) as as_sharded,
            # It warns of each value that it cannot tell, though we go on to handle that.
            replaced(logging.getLogger("torch.fx.experimental.symbolic_shapes"), "disabled", True),
        ):
            yield
    except Interruption as refusal:
        raise CompileError(str(refusal)) from refusal
