"""Has `torch._check` fault with the message that it was given."""

import contextlib
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import fx
from torch._export import utils as export_utils
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .._importer.rewriting import example
from . import numbers
from .errors import is_traced
from .patching import replaced
from .raising import summarize
from .session import Session

aten = torch.ops.aten

# For each shape environment, the symbols whose ranges such checks have narrowed.
_checked: weakref.WeakKeyDictionary[Any, set[Any]] = weakref.WeakKeyDictionary()


def trace_check(
    session: Session,
    original: Callable[..., None],
    kind: type,
    cond: Any,
    message: Callable[[], str] | None = None,
) -> None:
    """Stands in for `torch._check_with`."""
    is_open = isinstance(cond, torch.SymBool) and free_unbacked_symbols(cond)
    is_own = isinstance(message, types.FunctionType) and is_traced(message.__code__)
    if not (is_open and is_own and message) or numbers.proven(cond):
        original(kind, cond, message)
        return
    with session.making_message():
        text = summarize(message())
    aten._assert_async.msg(numbers.as_tensor(cond), text)
    assume(session, cond)


def assume(session: Session, cond: torch.SymBool) -> None:
    """Tells PyTorch what has been checked. It checks again only if it drops a symbol for good."""
    shapes, symbols = cond.node.shape_env, cond.node.expr.free_symbols
    if _is_flag(cond):
        return
    assertions = {key: [*own] for key, own in shapes.deferred_runtime_asserts.items()}
    torch._check(cond)
    if session.nests or symbols.isdisjoint(shapes.replacements):
        _checked.setdefault(shapes, set()).update(symbols)
        shapes.deferred_runtime_asserts = assertions


def _is_flag(cond: torch.SymBool) -> bool:
    """Says whether a condition is the `item` of a boolean, from which nothing more follows."""
    ranges = (cond.node.shape_env.var_to_range[symbol] for symbol in cond.node.expr.free_symbols)
    return all((own.lower, own.upper) == (0, 1) for own in ranges)


def _own_checks(nodes: Iterable[fx.Node], depth: int = 3) -> Iterator[fx.Node]:
    """Yields the checks that `trace_check` has made of conditions on some numbers."""
    for user in (user for node in nodes for user in node.users):
        if user.target is aten._assert_async.msg:
            yield user
        elif depth > 1:
            yield from _own_checks([user], depth - 1)


def _revise(node: fx.Node, condition: fx.Node, shapes: Any) -> None:
    holds = example(condition).node.expr
    if not holds.free_symbols:
        if own := next(_own_checks(condition.all_input_nodes), None):
            node.update_arg(1, own.args[1])
    elif holds.free_symbols <= _checked.get(shapes, set()) and not any(
        check.expr == holds for own in shapes.deferred_runtime_asserts.values() for check in own
    ):
        node.graph.erase_node(node)


@contextlib.contextmanager
def without_second_checks() -> Iterator[None]:
    """Export checks the range of each symbol, and its own message might be the one to be seen."""
    insert = export_utils.insert_deferred_runtime_asserts  # type: ignore[attr-defined]

    def insert_fewer(module: fx.GraphModule, shapes: Any, *args: Any, **kwargs: Any) -> None:
        old = set(module.graph.nodes)
        insert(module, shapes, *args, **kwargs)
        for node in module.graph.find_nodes(op="call_function", target=aten._assert_scalar.default):
            is_new = node not in old and isinstance(condition := node.args[0], fx.Node)
            if is_new and isinstance(example(condition), torch.SymBool):
                _revise(node, condition, shapes)

    with replaced(export_utils, "insert_deferred_runtime_asserts", insert_fewer):
        yield
