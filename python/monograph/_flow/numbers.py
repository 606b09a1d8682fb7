"""Python numbers that depend on data.

They are PyTorch's symbolic numbers, and enter and leave branches and loops as tensors of rank 0.
"""

import math
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .recording import SYMBOLIC

aten = torch.ops.aten

# From the narrowest to the widest.
STORAGE: dict[type, torch.dtype] = {bool: torch.bool, int: torch.int64, float: torch.float64}
_CLASSES = {
    bool: (bool, torch.SymBool, np.bool_),
    int: (int, torch.SymInt, np.int64),
    float: (float, torch.SymFloat, np.float64),
}


def number_type(value: Any) -> type | None:
    """Returns `bool`, `int` or `float`, or None for anything but a number."""
    return next((plain for plain, classes in _CLASSES.items() if type(value) in classes), None)


def is_integer_scalar(value: Any) -> bool:
    if not isinstance(value, torch.Tensor) or value.ndim:
        return False
    return value.dtype in (torch.int8, torch.int16, torch.int32, torch.int64)


def fits(number: Any, dtype: torch.dtype) -> bool:
    """Says whether a type holds a number, but for a rounding to 32 bits."""
    kind = number_type(number)
    if kind is bool or dtype == torch.bool:
        return kind is bool
    if isinstance(number, SYMBOLIC):
        return (
            dtype == torch.int64
            if kind is int and not dtype.is_floating_point
            else (dtype.is_floating_point and dtype.itemsize >= 4)
        )
    if not dtype.is_floating_point:
        return kind is int and torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max
    limits = torch.finfo(dtype)
    if dtype.itemsize < 4 and math.isfinite(number) and math.frexp(number)[0] * 2 / limits.eps % 1:
        return False
    return bool(number == 0 or limits.tiny <= abs(number) <= limits.max) or (
        kind is float and not math.isfinite(number)
    )


def as_tensor(number: Any, dtype: torch.dtype | None = None, device: Any = "cpu") -> torch.Tensor:
    dtype = dtype or STORAGE[number_type(number) or float]
    plain = number.item() if isinstance(number, np.generic) else number
    return aten.scalar_tensor.default(plain, dtype=dtype, device=device)  # type: ignore[no-any-return]


def as_number(tensor: torch.Tensor) -> Any:
    """Unlike `item`, it does not look for a value that is known."""
    return aten._local_scalar_dense.default(tensor)


def as_count(number: Any) -> Any:
    """PyTorch would need to know a truth to compute with it."""
    return as_number(as_tensor(number).long()) if type(number) is torch.SymBool else number


def proven(condition: Any) -> bool:
    """Says whether a condition on numbers holds whatever the data."""
    return bool(statically_known_true(condition))
