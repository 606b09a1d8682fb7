"""Facts about where a tensor's elements lie in memory.

They hold for fake tensors too. Sizes that vary are judged by a typical value, which adds no guard.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

# For a size that depends on data, and so has no example.
_TYPICAL_SIZE = 3


def typical(number: Any) -> int:
    if isinstance(number, int):
        return number
    expr, environment = number.node.expr, number.node.shape_env
    hints = environment.backed_var_to_val

    def choose(symbol: Any) -> Any:
        limits = environment.var_to_range[symbol]
        return hints.get(symbol, max(min(_TYPICAL_SIZE, limits.upper), limits.lower))

    return int(expr.subs({symbol: choose(symbol) for symbol in expr.free_symbols}))


def _steps(x: torch.Tensor) -> list[tuple[int, int]]:
    """Returns the size and the stride of each dimension."""
    return [(typical(n), typical(stride)) for n, stride in zip(x.shape, x.stride(), strict=True)]


def count(x: torch.Tensor) -> int:
    return math.prod(map(typical, x.shape))


def memory_order(x: torch.Tensor) -> list[int]:
    """Returns the dimensions, from that of the longest stride to that of the shortest."""
    return sorted(range(x.ndim), key=lambda dim: -typical(x.stride()[dim]))


def span(x: torch.Tensor) -> int:
    """Returns the number of places from the first element to the last."""
    return sum((n - 1) * stride for n, stride in _steps(x)) + 1 if count(x) else 0


def is_nested(x: torch.Tensor) -> bool:
    """Says whether a step along any dimension passes all that the shorter strides reach."""
    reach, steps = 0, _steps(x)
    for n, stride in (steps[dim] for dim in reversed(memory_order(x))):
        if n > 1 and stride <= reach:
            return False
        reach += (n - 1) * stride
    return True


def is_dense(x: torch.Tensor) -> bool:
    return not count(x) or (is_nested(x) and span(x) == count(x))


def distance(origin: torch.Tensor, x: torch.Tensor) -> int | None:
    """Returns how far `x` starts after another view of its memory, unless data decides that."""
    places = x.storage_offset() - origin.storage_offset()
    if isinstance(places, torch.SymInt):
        return int(places) if places.node.expr.is_number else None
    return places


def _places(x: torch.Tensor, start: int = 0) -> NDArray[np.int64]:
    places = np.full((), start)
    for n, stride in _steps(x):
        places = np.add.outer(places, np.arange(n) * stride)
    return places


def overlaps_itself(x: torch.Tensor) -> bool:
    if not count(x) or is_nested(x):
        return False
    return count(x) > span(x) or np.unique(_places(x)).size < count(x)


def _meeting_distance(a: torch.Tensor, b: torch.Tensor) -> int | None:
    """Returns the distance of two views of one memory, if their spans are known to meet."""
    start = distance(a, b) if a.element_size() == b.element_size() else None
    return start if start is not None and -span(b) < start < span(a) else None


def intersect(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Says whether two views of one memory are known to have an element in common."""
    start = _meeting_distance(a, b)
    return start is not None and bool(np.isin(_places(b, start), _places(a)).any())


def coincide(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Says whether two views of one memory are known to have the same element at each index."""
    return a.dtype == b.dtype and distance(a, b) == 0 and _steps(a) == _steps(b)


def reads_own_result(target: torch.Tensor, source: torch.Tensor) -> bool:
    """Says whether an elementwise op, going through memory in order, reads what it has written."""
    start = _meeting_distance(target, source)
    if start is None or (start, _steps(source)) == (0, _steps(target)):
        return False
    written, read = np.broadcast_arrays(_places(target), _places(source, start))
    return bool(np.isin(read[read < written], written).any())


def share_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Says whether the stretches of memory that two real tensors span meet."""

    def end(x: torch.Tensor) -> int:
        return x.data_ptr() + span(x) * x.element_size()

    has_memory = all(x.numel() and x.data_ptr() for x in (a, b)) and a.device == b.device
    return has_memory and a.data_ptr() < end(b) and b.data_ptr() < end(a)
