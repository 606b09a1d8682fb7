"""Has `torch._check` fault with the message that it was given."""

import contextlib
import types
import weakref
from collections.abc import Callable, Iterator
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

    # PyTorch may rely on the condition, but need not check it again.
    shapes = cond.node.shape_env
    _checked.setdefault(shapes, set()).update(cond.node.expr.free_symbols)
    assertions = {key: [*own] for key, own in shapes.deferred_runtime_asserts.items()}
    original(kind, cond, message)
    shapes.deferred_runtime_asserts = assertions


@contextlib.contextmanager
def without_second_checks() -> Iterator[None]:
    """Export checks the range of each symbol, and its own message might be the one to be seen."""
    insert = export_utils.insert_deferred_runtime_asserts  # type: ignore[attr-defined]

    def insert_fewer(module: fx.GraphModule, shapes: Any, *args: Any, **kwargs: Any) -> None:
        old = set(module.graph.nodes)
        insert(module, shapes, *args, **kwargs)
        needed = {a.expr for own in shapes.deferred_runtime_asserts.values() for a in own}
        for node in module.graph.find_nodes(op="call_function", target=aten._assert_scalar.default):
            if node not in old and isinstance(holds := example(node.args[0]), torch.SymBool):
                condition = holds.node.expr
                is_repeated = condition.free_symbols <= _checked.get(shapes, set())
                if is_repeated and condition.free_symbols and condition not in needed:
                    module.graph.erase_node(node)

    with replaced(export_utils, "insert_deferred_runtime_asserts", insert_fewer):
        yield
