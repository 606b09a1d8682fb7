"""Sets PyTorch up to trace, with source lines and errors that say what to do."""

import contextlib
import os
import re
import textwrap
import threading
import traceback
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._higher_order_ops import effects
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import PropagateUnbackedSymInts

from .._errors import CompileError
from .._flow.checks import without_second_checks
from .._flow.patching import replaced
from .._ir.text import Location
from .assignment import AssignmentError
from .graph import node_location, user_location
from .registry import is_custom

# Tracing changes state that all of the process shares.
tracing_lock = threading.RLock()
os.register_at_fork(after_in_child=tracing_lock._at_fork_reinit)  # type: ignore[attr-defined]

_MAX_SUMMARY = 500
_PYTHON_BRANCH = (
    "an op needs a value here that depends on a tensor, and so is not known while compiling; give"
    " it a plain number, or say what is known of it with torch._check"
)

SHARED_STATE = "a mutated buffer shares memory with another tensor; give each its own, with clone()"
# What to say in place of PyTorch's errors, by a part of their text.
_ADVICE = {
    "GuardOnDataDependentSymNode": _PYTHON_BRANCH,
    "Data-dependent branch": _PYTHON_BRANCH,
    "DataDependentOutputException": _PYTHON_BRANCH,
    "DynamicOutputShapeException": (
        "an op here has no lowering, and gives a shape that depends on data; write it with the ops"
        " in docs/ops.md"
    ),
    "transformers.cache_utils": "it returns a cache; pass use_cache=False, or use compile_generate",
    "found a fake tensor in the exported": (
        "a tensor outlives its branch, loop or trace in a cache or a closure; assign it to a"
        " variable, or fill the cache by a call in eager first"
    ),
    "expected compiled_fn to be GraphModule": SHARED_STATE,
    "non-differentiable view input mutations": SHARED_STATE,
}


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _line_being_retraced(causes: Sequence[BaseException]) -> Location | None:
    """A graph that is run again has none of the user's frames, but its nodes have their lines."""
    frames = (frame for cause in causes for frame, _ in traceback.walk_tb(cause.__traceback__))
    runs = (frame for frame in frames if frame.f_code is fx.Interpreter.run_node.__code__)
    locations = [node_location(frame.f_locals["n"]) for frame in runs]
    return next(filter(None, reversed(locations)), None)


def _keeping_symbols_apart() -> contextlib.AbstractContextManager[None]:
    """A second trace must not merge two calls of `item` between which the first has had a loop."""
    run_node = PropagateUnbackedSymInts.run_node

    def run_afresh(interpreter: Any, node: fx.Node) -> Any:
        if node.meta.get("unbacked_bindings") and (mode := torch._guards.detect_fake_mode()):
            mode.epoch += 1
        return run_node(interpreter, node)

    return replaced(PropagateUnbackedSymInts, "run_node", run_afresh)


def _without_leaked_symbols() -> contextlib.AbstractContextManager[None]:
    """PyTorch's trial run makes a written view anew, and then misses the symbol of its size."""
    sync = vars(torch)["_sync"]

    def sync_quietly(tensor: torch.Tensor) -> None:
        mode = None if get_proxy_mode() else torch._guards.detect_fake_mode()
        shapes = mode.shape_env if mode else None
        with shapes.ignore_fresh_unbacked_symbols() if shapes else contextlib.nullcontext():
            sync(tensor)

    return replaced(torch, "_sync", sync_quietly)


def _without_tokens() -> contextlib.AbstractContextManager[None]:
    """Checks and outside ops keep their order without the token that PyTorch would thread."""
    return replaced(effects, "has_effects", lambda *_: False)


def _without_folding_custom_ops() -> contextlib.AbstractContextManager[None]:
    """While tracing, PyTorch would run even a collective on a constant. It spares random ops."""

    def tags(op: Any) -> Any:
        return [*op._tags, torch.Tag.nondeterministic_seeded] if is_custom(op) else op._tags

    return replaced(torch._ops.OpOverload, "tags", property(tags))


def _has_only_effects(op: Any) -> bool:
    return is_custom(op) and not op._schema.returns


def _keeping_effects() -> contextlib.AbstractContextManager[None]:
    """PyTorch 2.11 drops a branch or loop without results, even if it is marked to have effects."""
    original = fx.Node.is_impure

    def is_impure(node: fx.Node, *args: Any, **kwargs: Any) -> bool:
        is_marked = node.target in fx.node._side_effectful_functions
        return is_marked or _has_only_effects(node.target) or original(node, *args, **kwargs)

    return replaced(fx.Node, "is_impure", is_impure)


def _summary(error: BaseException) -> str:
    """PyTorch's errors go on with graphs, stacks and advice on its own logs."""
    text = re.split(r"\n\s*\n|graph\(\)|\nWhile executing", str(error).strip())[0]
    return textwrap.shorten(text, _MAX_SUMMARY, placeholder=" ...") or type(error).__name__


@contextlib.contextmanager
def tracing(
    function: Location | None = None, failure: str = "torch.export failed"
) -> Iterator[None]:
    """Sets PyTorch up to trace, and turns its failures into located errors."""
    try:
        with tracing_lock, torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            # We refuse the assignments that matter.
            warnings.filterwarnings("ignore", "The tensor attribute.* assigned during export")
            with (
                without_second_checks(),
                _keeping_symbols_apart(),
                _without_leaked_symbols(),
                _without_tokens(),
                _without_folding_custom_ops(),
                _keeping_effects(),
            ):
                yield
    except CompileError:
        raise
    except Exception as error:
        causes = list(_causes(error))
        frames = [
            (frame.filename, frame.lineno or 0)
            for cause in causes
            for frame in (
                *traceback.extract_tb(cause.__traceback__),
                *(getattr(cause, "real_stack", None) or ()),
            )
        ]
        text = " ".join(f"{type(cause).__name__}: {cause}" for cause in causes)
        advice = (advice for sign, advice in _ADVICE.items() if sign in text)
        fallback = error if isinstance(error, AssignmentError) else f"{failure}: {_summary(error)}"
        problem = next(advice, str(fallback))
        # Generated code, such as a dataclass's, has no file.
        location = user_location(frame for frame in frames if frame[0] != "<string>")
        location = _line_being_retraced(causes) or location or function
        raise CompileError(f"{location}: {problem}" if location else problem) from error
