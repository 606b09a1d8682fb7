"""Facts about where a tensor's elements lie in memory. They hold for fake tensors too."""

import numpy as np
import torch
from numpy.typing import NDArray


def memory_order(x: torch.Tensor) -> list[int]:
    """Returns the dimensions, from that of the longest stride to that of the shortest."""
    return sorted(range(x.ndim), key=lambda dim: -x.stride()[dim])


def span(x: torch.Tensor) -> int:
    """Returns the number of places from the first element to the last."""
    reach = sum((n - 1) * stride for n, stride in zip(x.shape, x.stride(), strict=True))
    return reach + 1 if x.numel() else 0


def is_nested(x: torch.Tensor) -> bool:
    """Says whether a step along any dimension passes all that the shorter strides reach."""
    reach = 0
    for dim in reversed(memory_order(x)):
        if x.shape[dim] > 1 and x.stride(dim) <= reach:
            return False
        reach += (x.shape[dim] - 1) * x.stride(dim)
    return True


def is_dense(x: torch.Tensor) -> bool:
    return not x.numel() or (is_nested(x) and span(x) == x.numel())


def distance(origin: torch.Tensor, x: torch.Tensor) -> int | None:
    """Returns how far `x` starts after another view of its memory, unless data decides that."""
    places = x.storage_offset() - origin.storage_offset()
    if isinstance(places, torch.SymInt):
        return int(places) if places.node.expr.is_number else None
    return places


def _places(x: torch.Tensor, start: int = 0) -> NDArray[np.int64]:
    places = np.full((), start)
    for n, stride in zip(x.shape, x.stride(), strict=True):
        places = np.add.outer(places, np.arange(n) * stride)
    return places


def overlaps_itself(x: torch.Tensor) -> bool:
    if not x.numel() or is_nested(x):
        return False
    return x.numel() > span(x) or np.unique(_places(x)).size < x.numel()


def _meeting_distance(a: torch.Tensor, b: torch.Tensor) -> int | None:
    """Returns the distance of two views of one memory, if their spans are known to meet."""
    start = distance(a, b) if a.element_size() == b.element_size() else None
    return start if start is not None and -span(b) < start < span(a) else None


def intersect(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Says whether two views of one memory are known to have an element in common."""
    start = _meeting_distance(a, b)
    return start is not None and bool(np.isin(_places(b, start), _places(a)).any())


def reads_own_result(target: torch.Tensor, source: torch.Tensor) -> bool:
    """Says whether an elementwise op, going through memory in order, reads what it has written."""
    start = _meeting_distance(target, source)
    if start is None or (start, source.shape, source.stride()) == (
        0,
        target.shape,
        target.stride(),
    ):
        return False
    written, read = np.broadcast_arrays(_places(target), _places(source, start))
    return bool(np.isin(read[read < written], written).any())


def share_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Says whether the stretches of memory that two real tensors span meet."""

    def end(x: torch.Tensor) -> int:
        return x.data_ptr() + span(x) * x.element_size()

    has_memory = all(x.numel() and x.data_ptr() for x in (a, b)) and a.device == b.device
    return has_memory and a.data_ptr() < end(b) and b.data_ptr() < end(a)
