"""An artifact has no unsigned type but bytes, so wider ones cross its edge as signed bits."""

from typing import Any

import jax
import numpy as np


def as_signed(array: Any, name: str) -> Any:
    if array.dtype.kind != "u":
        raise ValueError(f"{name}: expected unsigned integers, got {array.dtype}")
    return jax.lax.bitcast_convert_type(array, np.dtype(f"i{array.dtype.itemsize}"))


def as_unsigned(array: Any) -> Any:
    return jax.lax.bitcast_convert_type(array, np.dtype(f"u{array.dtype.itemsize}"))
