"""Leaves an op that has no lowering to PyTorch's own kernels, if they can run in a program."""

import contextlib
import contextvars
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from .._ir.outside import call_outside, require_fixed
from .._ir.stages import Tensor, TensorType
from .._ir.text import Unsupported
from .._outside.calls import Call, tensors_in
from .._outside.rehearsal import rehearse
from .op_calls import OpCall
from .registry import is_custom
from .rewriting import example
from .symbols import Symbols
from .types import TORCH_TYPES

_ADVICE = "; write it with the ops in docs/ops.md, or give it a lowering"

_is_allowed = contextvars.ContextVar("is_allowed", default=True)


@contextlib.contextmanager
def allowing_outside_ops(is_allowed: bool) -> Iterator[None]:
    token = _is_allowed.set(is_allowed)
    try:
        yield
    finally:
        _is_allowed.reset(token)


def require_allowed() -> None:
    if not _is_allowed.get():
        raise Unsupported(f"has no lowering, and outside ops are turned off{_ADVICE}")


def device_of(node: fx.Node) -> torch.device:
    """Returns where eager runs a node's op."""
    tensors = tensors_in([example(each) for each in (node, *node.all_input_nodes)])
    return next((x.device for x in tensors if x.is_cuda), torch.device("cpu"))


def _require_runnable(op: Any) -> None:
    if op.namespace.startswith(("c10d", "_c10d", "_dtensor")):
        raise Unsupported(
            "is not supported; use all_reduce, all_gather, reduce_scatter or broadcast"
        )
    if torch.Tag.nondeterministic_seeded in op.tags:
        raise Unsupported(f"draws random numbers, which a graph would repeat{_ADVICE}")


def _rehearse(call: Call, operands: Sequence[Tensor], device: torch.device) -> None:
    def run() -> None:
        types = [(tuple(map(int, x.shape)), TORCH_TYPES[x.dtype]) for x in operands]
        call.evaluate([torch.zeros(n, dtype=t, device=device) for n, t in types], device)

    call.require_capturable()
    try:
        rehearse(run, device)
    except (Unsupported, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise Unsupported(f"failed in a trial on zeros: {error}") from error


def run_outside(
    call: Call,
    device: torch.device,
    operands: Sequence[Tensor],
    fresh: Sequence[TensorType],
    writes: Sequence[int] = (),
) -> list[Tensor]:
    """Like `call_outside`. If it raises Unsupported, it has written nothing."""
    require_allowed()
    _require_runnable(call.op)
    require_fixed([*operands, *fresh])
    if device.type == "cuda":
        _rehearse(call, operands, device)
    # A custom op may well count its calls, or draw numbers, without saying so.
    is_ordered = is_custom(call.op) or not (fresh or writes)
    return call_outside(
        call.name, operands, fresh, writes, config=call.config, is_ordered=is_ordered
    )


def _as_given(node: fx.Node) -> Any:
    """A size that a subgraph has as a symbol may be a plain number."""
    value = example(node)
    is_fixed = isinstance(value, torch.SymInt) and value.node.expr.is_number
    return int(value) if is_fixed else value


def lower_outside(call: OpCall, values: Mapping[fx.Node, Any], symbols: Symbols) -> Any:
    call.require_known_tensors()
    if any(result.alias_info for result in call.op._schema.returns):
        raise Unsupported(f"returns a view, which an outside op cannot{_ADVICE}")
    given = fx.map_arg(call.arguments, _as_given)
    nodes: list[fx.Node] = []
    written: dict[fx.Node, int] = {}
    for name, argument in call.arguments.items():
        for leaf in pytree.tree_leaves(argument):
            if isinstance(leaf, fx.Node) and isinstance(example(leaf), torch.Tensor):
                if name in call.written:
                    written[leaf] = len(nodes)
                nodes.append(leaf)
    # A tensor that is read and also written is read where it is written, as in eager.
    numbers = [written.get(node, number) for number, node in enumerate(nodes)]
    operands, writes = [values[node] for node in nodes], list(written.values())
    fresh = list(map(symbols.type_of, call.outcomes[: len(call.outcomes) - len(writes)]))
    described = Call.of(call.op, given, numbers)
    results = run_outside(described, device_of(call.node), operands, fresh, writes)
    return call.pack([*results[len(writes) :], *results[: len(writes)]])
