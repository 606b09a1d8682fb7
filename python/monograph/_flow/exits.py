"""The ways in which control leaves a block."""

import ast
import enum
from collections.abc import Iterable, Iterator, Mapping

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class Exit(enum.IntEnum):
    NONE = 0
    CONTINUE = 1
    BREAK = 2
    RETURN = 3


# For each way of going on from some point, the variables that may be read before they are set.
Live = Mapping[Exit, frozenset[str]]

_STATEMENTS: dict[type, Exit] = {
    ast.Continue: Exit.CONTINUE,
    ast.Break: Exit.BREAK,
    ast.Return: Exit.RETURN,
}


def exit_of(node: ast.AST) -> Exit:
    return _STATEMENTS.get(type(node), Exit.NONE)


def own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Walks some trees, but not the bodies of the functions and classes that they define."""
    for node in nodes:
        yield node
        is_definition = isinstance(node, (*FUNCTIONS, ast.ClassDef))
        for name, field in ast.iter_fields(node):
            if not (is_definition and name == "body"):
                children = field if isinstance(field, list) else [field]
                yield from own_nodes(child for child in children if isinstance(child, ast.AST))


def possible_exits(block: Iterable[ast.AST]) -> set[Exit]:
    """Returns the exits by which a block may be left early."""
    found: set[Exit] = set()
    for node in block:
        if isinstance(node, ast.For | ast.While):
            found |= (possible_exits(node.body) & {Exit.RETURN}) | possible_exits(node.orelse)
        elif not isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.expr)):
            found |= {exit_of(node)} | possible_exits(ast.iter_child_nodes(node))
    return found - {Exit.NONE}


def always_exits(block: list[ast.stmt]) -> bool:
    return any(
        exit_of(node)
        or (isinstance(node, ast.If) and always_exits(node.body) and always_exits(node.orelse))
        for node in block
    )
