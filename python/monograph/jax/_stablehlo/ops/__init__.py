"""The rules, which importing this package registers."""

from . import (
    constants,
    control_flow,
    convolution,
    elementwise,
    factorizations,
    gather,
    products,
    reductions,
    reflections,
    scatter,
    shapes,
    sorting,
    windows,
)
from .control_flow import FAIL

__all__ = [
    "FAIL",
    "constants",
    "control_flow",
    "convolution",
    "elementwise",
    "factorizations",
    "gather",
    "products",
    "reductions",
    "reflections",
    "scatter",
    "shapes",
    "sorting",
    "windows",
]
