"""Refuses to make a string of a value that only the program will have.

The trace would get a name such as `u0` in its place, which does no harm in a log or an error.
"""

import ast

from .errors import Refusal, is_in_users_code, traced_frames
from .source import statement_at

_LOGGERS = {
    *("debug", "info", "warn", "warning", "error", "exception", "critical", "log"),
    *("print", "write", "set_description", "set_postfix"),
}


def _is_logging(statement: ast.stmt | None) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(attr=name) | ast.Name(id=name))):
            return name in _LOGGERS
    return isinstance(statement, ast.Raise | ast.Assert)


def require_logging(what: str) -> None:
    if is_in_users_code() and not _is_logging(statement_at(next(traced_frames()))):
        raise Refusal(f"{what} cannot be made a string here; print it, or return it")
