"""Indexes tensors by numbers that depend on data, without making their shapes depend on them."""

from typing import Any

import torch
from torch import fx

from .._importer.aliases import written_arguments
from . import numbers
from .errors import Refusal
from .known import UNKNOWN
from .session import Session

aten = torch.ops.aten


def _is_traced(bound: Any) -> bool:
    return numbers.is_integer_scalar(bound) or isinstance(bound, torch.SymInt)


def _terms(session: Session, node: fx.Node) -> tuple[Any, int]:
    """Splits an integer tensor into what a constant has been added to, and that constant."""
    sign = {aten.add.Tensor: 1, aten.sub.Tensor: -1}.get(node.target)  # type: ignore[call-overload]
    if sign and type(node.args[1]) is int and not node.kwargs and isinstance(node.args[0], fx.Node):
        base, offset = _terms(session, node.args[0])
        if not any(map(written_arguments, session.recorder.since(node))):
            return base, offset + sign * node.args[1]
    if node.target is aten.mul.Tensor and type(factor := node.args[1]) is int:
        base, offset = _terms(session, node.args[0])  # type: ignore[arg-type]
        if not any(map(written_arguments, session.recorder.since(node))):
            return (base, factor), offset * factor
    return node, 0


def _width(session: Session, start: Any, stop: Any) -> int | None:
    """Returns `stop - start` if that is a constant."""
    if isinstance(start, torch.SymInt) and isinstance(stop, torch.SymInt):
        gap = stop.node.expr - start.node.expr
        return int(gap) if gap.is_Integer else None
    if not (isinstance(start, torch.Tensor) and isinstance(stop, torch.Tensor)):
        return None
    first, last = session.recorder.node_of(start), session.recorder.node_of(stop)
    if first is None or last is None:
        return None
    (base, low), (other, high) = _terms(session, first), _terms(session, last)
    return high - low if base == other else None


def _number(session: Session, bound: Any) -> Any:
    if not numbers.is_integer_scalar(bound):
        return bound
    known = session.known.values(bound)
    return numbers.as_number(bound) if known is UNKNOWN else bound.item()


def _window(session: Session, x: torch.Tensor, dim: int, start: Any, width: int) -> torch.Tensor:
    size = x.shape[dim]
    if not (numbers.proven(start >= 0) and numbers.proven(start + width <= size)):
        if session.is_trial:
            raise Refusal("this slice may reach past the end of its tensor")
        first = numbers.as_tensor(start)
        is_inside = torch.where(
            first < 0, (first >= -size) & (first < -width), first <= size - width
        )
        text = f"a slice of {width} from a position that depends on data leaves its tensor"
        aten._assert_async.msg(is_inside, text)
        start = numbers.as_number(
            torch.where(first < 0, first + size, first).clamp(0, size - width)
        )
        session.assume_index(start, size - width + 1 if isinstance(size, int) else None)
    return x.narrow(dim, start, width)


def _dimensions_taken(item: Any) -> int:
    if isinstance(item, torch.Tensor) and item.dtype in (torch.bool, torch.uint8):
        return item.ndim
    return 0 if item is None or item is Ellipsis or isinstance(item, bool) else 1


def simplify_index(session: Session, x: torch.Tensor, index: Any) -> tuple[torch.Tensor, Any]:
    """Returns a view, and an index into it that has numbers in place of tensors of rank 0."""
    items = list(index) if type(index) is tuple else [index]
    bounds = [b for s in items if isinstance(s, slice) for b in (s.start, s.stop, s.step)]
    if not any(map(_is_traced, [*items, *bounds])):
        return x, index
    dim = 0
    for place, item in enumerate(items):
        if item is Ellipsis:
            dim += x.ndim - sum(map(_dimensions_taken, items))
        elif isinstance(item, slice):
            start, stop, step = (_number(session, b) for b in (item.start, item.stop, item.step))
            is_moving = isinstance(start, torch.SymInt) and step is None and dim < x.ndim
            width = _width(session, item.start, item.stop) if is_moving else None
            items[place] = slice(start, stop, step)
            if width is not None and width > 0 and numbers.proven(width <= x.shape[dim]):
                x, items[place] = _window(session, x, dim, start, width), slice(None)
        elif numbers.is_integer_scalar(item):
            items[place] = numbers.as_number(item)
        dim += _dimensions_taken(item)
    return x, tuple(items)
