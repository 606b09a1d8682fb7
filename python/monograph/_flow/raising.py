"""Turns the exceptions that depend on data into checks that the program makes."""

import ast
import dis
import traceback
import types
from collections.abc import Iterator

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from .errors import Interruption, Mismatch, Refusal, frames_of, is_traced, origin_of, traced_frames
from .exits import FUNCTIONS
from .session import Session
from .source import tree_of

_MAX_MESSAGE = 300


def summarize(message: object) -> str:
    text = " ".join(str(message).split())
    return text if len(text) <= _MAX_MESSAGE else f"{text[:_MAX_MESSAGE]}..."


def _guarded_by(node: ast.AST) -> list[ast.expr | None]:
    """Returns what a statement catches in its body. None is everything."""
    if isinstance(node, ast.Try | ast.TryStar):
        return [handler.type for handler in node.handlers]
    managers = [item.context_expr for item in node.items] if isinstance(node, ast.With) else []
    calls = (m for m in managers if isinstance(m, ast.Call) and "suppress" in ast.unparse(m.func))
    return [kind for call in calls for kind in call.args]


def _caught_at(frame: types.FrameType) -> Iterator[ast.expr | None]:
    tree = tree_of(frame)
    found: list[ast.expr | None] = []
    pending = [tree]
    while pending:
        node = pending.pop()
        body = getattr(node, "body", None)
        if isinstance(body, list) and body and node is not tree:
            if not node.lineno <= frame.f_lineno <= node.end_lineno:  # type: ignore[attr-defined]
                continue
            if body[0].lineno <= frame.f_lineno <= body[-1].end_lineno:
                found = [] if isinstance(node, FUNCTIONS) else found + _guarded_by(node)
        pending += [
            child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)
        ]
    return iter(found)


def _may_catch(caught: ast.expr | None, kind: type, frame: types.FrameType) -> bool:
    if caught is None:
        return True
    try:
        code = compile(ast.Expression(caught), frame.f_code.co_filename, "eval")
        return issubclass(kind, eval(code, frame.f_globals, dict(frame.f_locals)))
    except Exception:
        return True


def check(holds: torch.Tensor, kind: type, text: str, place: str = "") -> None:
    """Traces a check that ends the call with a fault, where eager would raise a `kind`."""
    for frame in traced_frames():
        if any(_may_catch(caught, kind, frame) for caught in _caught_at(frame)):
            raise Refusal(
                f"whether {kind.__name__} is raised depends on a tensor, and line {frame.f_lineno}"
                f" of {frame.f_code.co_name} is in a `try` that may catch it; use an `if` instead",
                place,
            )
    torch.ops.aten._assert_async.msg(holds, text)


def is_deliberate(error: Exception) -> bool:
    """Says whether an exception comes from a `raise` or an `assert` of the traced code."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    if trace is None or not is_traced(trace.tb_frame.f_code):
        return False
    return dis.opname[trace.tb_frame.f_code.co_code[trace.tb_lasti]] == "RAISE_VARARGS"


def trace_raise(session: Session, error: Exception) -> None:
    text = ": ".join(filter(None, (type(error).__name__, summarize(error))))
    check(torch.zeros((), dtype=torch.bool), type(error), text, origin_of(error))
    lines = [*frames_of(error), *((frame, frame.f_lineno) for frame in traced_frames())]
    frames = traceback.StackSummary.extract(reversed(lines))
    session.recorder.last.meta["stack_trace"] = "".join(frames.format())


def artifact_of_tracing(session: Session, error: BaseException) -> BaseException | None:
    """Returns what to raise in place of an exception that eager would not have met."""
    if isinstance(error, Mismatch):
        # Peeling a trip off an outer loop would not help.
        return Refusal(error.problem, error.place)
    if isinstance(error, Interruption):
        return error
    if isinstance(error, NameError):
        names = (name for name in session.unbound if f"variable '{name}'" in str(error))
        if mismatch := session.unbound.get(next(names, "")):
            return Refusal(mismatch.problem, mismatch.place)
    if isinstance(error, GuardOnDataDependentSymNode):
        frames = frames_of(error)
        interruption = session.undecided(frames[0][0] if frames else next(traced_frames(), None))
        if isinstance(interruption, Refusal):
            return Refusal(interruption.problem, origin_of(error))
        return interruption
    return None


def as_interruption(session: Session, error: BaseException) -> BaseException:
    """No `except` may see an error on a path that is only sometimes taken."""
    if artifact := artifact_of_tracing(session, error):
        return artifact
    if not isinstance(error, Exception):
        return error
    refusal = Refusal(f"{type(error).__name__}: {summarize(error)}", origin_of(error))
    refusal.__cause__ = error
    return refusal
