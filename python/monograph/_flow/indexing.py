"""Indexes tensors by numbers that depend on data, without making their shapes depend on them."""

from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .._importer.aliases import written_arguments
from .._importer.bounds import LEAST_TRACED
from . import numbers
from .errors import Refusal
from .known import UNKNOWN, plain
from .rows import Rows
from .session import Session
from .stand_ins import has_symbols

aten = torch.ops.aten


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
    return numbers.as_number(bound) if known is UNKNOWN else plain(known[0], int)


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


def _slice(session: Session, x: torch.Tensor, dim: int, part: slice) -> torch.Tensor:
    start, stop, step = (_number(session, bound) for bound in (part.start, part.stop, part.step))
    is_moving = isinstance(start, torch.SymInt) and step is None
    width = _width(session, part.start, part.stop) if is_moving else None
    if width is not None and width > 0 and numbers.proven(width <= x.shape[dim]):
        return _window(session, x, dim, start, width)
    return aten.slice.Tensor(x, dim, start, stop, 1 if step is None else step)  # type: ignore[no-any-return]


def _counts_from_varying_end(item: Any, size: Any) -> bool:
    """PyTorch would take the size to be past the start of such a slice, or not bound its length."""
    if not (isinstance(item, slice) and item.step is None and isinstance(size, torch.SymInt)):
        return False
    least = 0 if free_unbacked_symbols(size) else LEAST_TRACED
    return item.stop is None and type(item.start) is int and item.start < -least


def _may_stop_past_end(item: Any, size: Any) -> bool:
    """PyTorch 2.11 would not bound the length of such a slice."""
    if not (isinstance(item, slice) and item.step is None and free_unbacked_symbols(size)):
        return False
    starts_at_zero = item.start is None or (type(item.start) is int and item.start == 0)
    return starts_at_zero and type(item.stop) is int and item.stop > 0


def _depends_on_data(item: Any) -> bool:
    parts = (item.start, item.stop, item.step) if isinstance(item, slice) else [item]
    return any(
        numbers.is_integer_scalar(n) or (isinstance(n, torch.SymInt) and free_unbacked_symbols(n))
        for n in parts
    )


def _lists_symbols(item: Any) -> bool:
    if type(item) is Rows:
        return item.holds_numbers
    return type(item) is list and has_symbols(item) and all(map(numbers.number_type, item))


def _as_indices(listed: Any, device: torch.device) -> torch.Tensor:
    return (listed.stacked() if type(listed) is Rows else torch.tensor(listed)).to(device)


def simplify_index(session: Session, x: torch.Tensor, index: Any) -> tuple[torch.Tensor, Any]:
    """Takes the steps of an index that depend on data. Returns that view, and the other steps."""
    items = list(index) if type(index) is tuple else [index]
    if any(map(_lists_symbols, items)):
        items = [_as_indices(i, x.device) if _lists_symbols(i) else i for i in items]
        index = tuple(items)
    taken = sum(map(_dimensions_taken, items))
    has_slice = any(isinstance(item, slice) for item in items)
    if taken > x.ndim or not (any(map(_depends_on_data, items)) or has_slice):
        return x, index
    dim, skipped, rest = 0, x.ndim - taken, []
    for item in items:
        if _depends_on_data(item):
            if not isinstance(item, slice):
                x = x.select(dim, numbers.as_number(item) if torch.is_tensor(item) else item)
                continue
            x, item = _slice(session, x, dim, item), slice(None)
        elif dim < x.ndim and _counts_from_varying_end(item, x.shape[dim]):
            width = torch.sym_min(x.shape[dim], -item.start)
            x, item = x.narrow(dim, x.shape[dim] - width, width), slice(None)
        elif dim < x.ndim and _may_stop_past_end(item, x.shape[dim]):
            x, item = x.narrow(dim, 0, torch.sym_min(x.shape[dim], item.stop)), slice(None)
        rest.append(item)
        dim += skipped if item is Ellipsis else _dimensions_taken(item)
    return x, tuple(rest)
