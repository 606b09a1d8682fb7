"""Sets PyTorch up to trace, with source lines and errors that say what to do."""

import contextlib
import os
import threading
import traceback
import warnings
from collections.abc import Iterator

import torch

from .._errors import CompileError
from .._ir.text import Location
from .assignment import AssignmentError
from .graph import user_location

# Tracing changes state that all of the process shares.
tracing_lock = threading.RLock()
os.register_at_fork(after_in_child=tracing_lock._at_fork_reinit)  # type: ignore[attr-defined]

_PYTHON_BRANCH = (
    "Python code depends on the value of a tensor, which is not known while compiling; write a"
    " branch with torch.cond or torch.where, and a loop with torch.while_loop"
)


SHARED_STATE = "a mutated buffer shares memory with another tensor; give each its own, with clone()"
# What to say in place of PyTorch's errors, by a part of their text.
_ADVICE = {
    "GuardOnDataDependentSymNode": _PYTHON_BRANCH,
    "Data-dependent branch": _PYTHON_BRANCH,
    "DataDependentOutputException": _PYTHON_BRANCH,
    "transformers.cache_utils": "it returns a cache; pass use_cache=False, or use compile_generate",
    "expected compiled_fn to be GraphModule": SHARED_STATE,
    "non-differentiable view input mutations": SHARED_STATE,
}


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


@contextlib.contextmanager
def tracing(function: Location | None = None) -> Iterator[None]:
    """Sets PyTorch up to trace, and turns its failures into located errors."""
    try:
        with tracing_lock, torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            # We refuse the assignments that matter.
            warnings.filterwarnings("ignore", "The tensor attribute.* assigned during export")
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
        fallback = error if isinstance(error, AssignmentError) else f"torch.export failed: {error}"
        problem = next(advice, str(fallback))
        # Generated code, such as a dataclass's, has no file.
        location = user_location(frame for frame in frames if frame[0] != "<string>") or function
        raise CompileError(f"{location}: {problem}" if location else problem) from error
