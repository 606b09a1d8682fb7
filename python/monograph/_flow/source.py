"""Finds the syntax tree of a function, and compiles such a tree in its place."""

import __future__

import ast
import dis
import functools
import itertools
import linecache
import types
import warnings
from collections.abc import Iterator
from typing import Any

Definition = ast.FunctionDef | ast.Lambda

# They depend on what surrounds a function in its file, or on the length of other instructions.
_INCIDENTAL = ("PUSH_NULL", "EXTENDED_ARG", "NOP")


class Inconvertible(Exception):
    """Says why a function cannot be rewritten, and what to do about it."""


def nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    """Yields some code, and that of the functions and classes inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested_code(constant)


def _listing(code: types.CodeType) -> list[Any]:
    """Returns what some code does, whatever its lines."""
    return [
        (
            step.opname.replace("LOAD_METHOD", "LOAD_ATTR"),
            None if step.opcode in dis.hasjrel else _operand(step.argval),
        )
        for step in dis.get_instructions(code)
        if step.opname not in _INCIDENTAL
    ]


def _operand(value: Any) -> Any:
    if isinstance(value, types.CodeType):
        return _listing(value)
    if isinstance(value, frozenset):
        return value
    # A class in a function holds its own qualified name.
    return value.rpartition("<locals>.")[2] if isinstance(value, str) else repr(value)


def _is_instrumented(code: types.CodeType) -> bool:
    """Says whether a tool has added to the code, as pytest does to each assertion."""
    return any(name.startswith("@") for part in nested_code(code) for name in part.co_names)


def _enclosing_class(code: types.CodeType) -> str:
    """Returns the name with which private names are mangled. `_` leaves them as they are."""
    path = code.co_qualname.split(".")
    classes = (n for n, after in itertools.pairwise(path) if "<locals>" not in (n, after))
    return next(reversed([name for name in classes if name.isidentifier()]), "_")


def compile_like(definition: Definition, model: types.CodeType) -> types.CodeType:
    """Compiles a function so that it encloses the variables that `model` does."""
    variables = ", ".join(name for name in model.co_freevars if name != "__class__")
    owner = _enclosing_class(model)
    # Unless it is enclosed, the name of the class must stay a global one.
    declaration = "pass" if owner in model.co_freevars else f"global {owner}"
    module: Any = ast.parse(f"def outer({variables}):\n {declaration}\n class {owner}: pass")
    statement = ast.Expr(definition) if isinstance(definition, ast.Lambda) else definition
    module.body[0].body[1].body = [ast.copy_location(statement, definition)]
    flags = model.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):
        code: types.CodeType = compile(module, model.co_filename, "exec", flags, dont_inherit=True)
    for _ in ("outer", "class", "function"):
        code = [c for c in code.co_consts if isinstance(c, types.CodeType)][-1]
    return code.replace(co_qualname=model.co_qualname)


def key_of(definition: Definition) -> tuple[str, int]:
    """Returns the name and the first line that a function's code has."""
    if isinstance(definition, ast.Lambda):
        return "<lambda>", definition.lineno
    decorators = (decorator.lineno for decorator in definition.decorator_list)
    return definition.name, min(decorators, default=definition.lineno)


@functools.lru_cache(maxsize=32)
def _parse(text: str) -> ast.AST:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text)


def tree_of(frame: types.FrameType) -> ast.AST:
    """Returns the syntax of a frame's file, which is empty if that cannot be had."""
    try:
        return _parse("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))
    except SyntaxError:
        return _parse("")


def statement_at(frame: types.FrameType) -> ast.stmt | None:
    """Returns the innermost statement that a frame is running."""
    statements = (node for node in ast.walk(tree_of(frame)) if isinstance(node, ast.stmt))
    around = [s for s in statements if s.lineno <= frame.f_lineno <= (s.end_lineno or 0)]
    return around[-1] if around else None


@functools.lru_cache(maxsize=32)
def _definitions(text: str) -> dict[tuple[str, int], list[Definition]]:
    found: dict[tuple[str, int], list[Definition]] = {}
    for node in ast.walk(_parse(text)):
        if isinstance(node, Definition):
            found.setdefault(key_of(node), []).append(node)
    return found


def find_definition(code: types.CodeType, variables: dict[str, Any]) -> Definition:
    """Returns the tree that some code was compiled from. `variables` are its function's globals."""
    text = "".join(linecache.getlines(code.co_filename, variables))
    if not text:
        raise Inconvertible("there is no source for it; define it in a file or a notebook")
    try:
        candidates = _definitions(text).get((code.co_name, code.co_firstlineno), [])
        for candidate in candidates:
            if _is_instrumented(code) or _listing(compile_like(candidate, code)) == _listing(code):
                return candidate
    except SyntaxError:
        pass
    raise Inconvertible("its source is not what Python loaded; load it again")
