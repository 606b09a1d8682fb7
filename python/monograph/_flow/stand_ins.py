"""Stand-ins for the functions of PyTorch that export refuses, or traces for one size only."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .numbers import as_number, as_tensor, number_type, proven
from .recording import SYMBOLIC


def _equal(first: Tensor, second: Tensor) -> Any:
    sizes = list(zip(first.shape, second.shape, strict=False))
    if first.ndim != second.ndim or any(proven(n != m) for n, m in sizes):
        return False
    holds = as_tensor(True, device=first.device)
    for dim, (n, m) in enumerate(sizes):
        if not proven(n == m):
            holds = holds & (as_tensor(n) == as_tensor(m))
            common = torch.arange(torch.sym_min(n, m), device=first.device)
            first, second = first.index_select(dim, common), second.index_select(dim, common)
    return as_number(holds & (first == second).all())


def has_symbols(data: Any) -> bool:
    """Says whether a number, or a nest of lists of them, has one that varies."""
    if isinstance(data, list | tuple):
        return any(map(has_symbols, data))
    return type(data) in SYMBOLIC


def _of_numbers(original: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Export takes numbers that vary only in `torch.tensor`, and not as a `torch.Size`."""

    def make(data: Any, *args: Any, **options: Any) -> Tensor:
        if not has_symbols(data):
            return original(data, *args, **options)
        options.update(zip(("dtype", "device"), args, strict=False))
        return torch.tensor([*data] if isinstance(data, torch.Size) else data, **options)

    return make


def _new_tensor(model: Tensor, data: Any, **options: Any) -> Tensor:
    if not has_symbols(data):
        return model.new_tensor(data, **options)
    kind = {"dtype": model.dtype, "device": model.device}
    return _of_numbers(torch.tensor)(data, **kind | {k: v for k, v in options.items() if v})


def _all_close(*args: Any, **kwargs: Any) -> Any:
    return as_number(torch.isclose(*args, **kwargs).all())


def _masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """Export would bound the result without broadcasting."""
    return torch.masked_select(*torch.broadcast_tensors(input, mask))


def _linspace(start: Any, end: Any, steps: Any, dtype: Any = None, **options: Any) -> Any:
    kind = dtype or torch.get_default_dtype()
    is_real = kind.is_floating_point and number_type(start) and number_type(end)
    if not (type(steps) in SYMBOLIC and is_real):
        return torch.linspace(start, end, steps, dtype=dtype, **options)
    positions = torch.arange(steps, dtype=torch.float64, device=options.get("device"))
    gaps = (as_tensor(steps, device=positions.device) - 1).clamp(min=1)
    fractions = positions / gaps
    return (start * (1 - fractions) + end * fractions).to(kind)


def _log_sum_exp(input: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    """PyTorch asks whether a selection is empty."""
    if not (free_unbacked_symbols(input.shape) and input.is_floating_point() and type(dim) is int):
        return torch.logsumexp(input, dim, keepdim)
    x = input.to(torch.promote_types(input.dtype, torch.float32))
    floor = x.new_full((*x.shape[:dim], 1, *x.shape[dim:][1:]), -math.inf)
    top = torch.cat([x, floor], dim).amax(dim, keepdim=True).nan_to_num(0, 0, 0)
    total = ((x - top).exp().sum(dim, keepdim=True).log() + top).to(input.dtype)
    return total if keepdim else total.squeeze(dim)


def _take(x: Tensor, dim: int, start: Any, count: Any) -> Tensor:
    return x.index_select(dim, torch.arange(count, device=x.device) + start)


def _diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None
) -> Tensor:
    parts = [part for part in (prepend, input, append) if part is not None]
    if n <= 0 or not free_unbacked_symbols([part.shape for part in parts]):
        return torch.diff(input, n, dim, prepend, append)
    x = torch.cat(parts, dim)
    for _ in range(n):
        count = torch.sym_max(x.shape[dim] - 1, 0)
        later, earlier = (_take(x, dim, start, count) for start in (1, 0))
        x = later ^ earlier if x.dtype == torch.bool else later - earlier
    return x


def _roll(input: Tensor, shifts: Any, dims: Any = ()) -> Tensor:
    """PyTorch asks whether a selection is empty, and divides by the size of an empty argument."""
    if not has_symbols(input.shape):
        return torch.roll(input, shifts, dims)
    shifts, dims = (n if isinstance(n, list | tuple) else [n] for n in (shifts, dims))
    if not dims or dims == [None]:
        return _roll(input.flatten(), shifts, 0).view(input.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        size = input.shape[dim]
        positions = torch.arange(size, device=input.device) - shift
        input = input.index_select(dim, positions % as_tensor(size).clamp(min=1))
    return input


def _bincount(input: Tensor, weights: Tensor | None = None, minlength: Any = 0) -> Tensor:
    """Nothing else would bound the result, so `minlength` does."""
    if proven(minlength == 0) or input.ndim != 1 or input.is_floating_point():
        return torch.bincount(input, weights, minlength)
    text = "bincount is given a number that is negative, or not below its minlength"
    bins = input.long()
    torch.ops.aten._assert_async.msg(((bins >= 0) & (bins < minlength)).all(), text)
    if weights is None:
        weights = torch.ones_like(bins)
    elif weights.dtype != torch.float32:
        weights = weights.double()
    return weights.new_zeros(minlength).index_add(0, bins.clamp(0, minlength - 1), weights)


STAND_INS: dict[Any, Callable[..., Any]] = {
    torch.equal: _equal,
    Tensor.equal: _equal,
    torch.tensor: _of_numbers(torch.tensor),
    torch.as_tensor: _of_numbers(torch.as_tensor),
    Tensor.new_tensor: _new_tensor,
    torch.allclose: _all_close,
    Tensor.allclose: _all_close,
    torch.masked_select: _masked_select,
    Tensor.masked_select: _masked_select,
    torch.bincount: _bincount,
    Tensor.bincount: _bincount,
    torch.diff: _diff,
    Tensor.diff: _diff,
    torch.roll: _roll,
    Tensor.roll: _roll,
    torch._is_all_true: torch.all,
    torch.linspace: _linspace,
    torch.logsumexp: _log_sum_exp,
    Tensor.logsumexp: _log_sum_exp,
}
