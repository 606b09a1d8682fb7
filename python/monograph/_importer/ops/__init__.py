"""The lowerings, by family. Importing a family enters it in the registry."""

from . import (
    attention,
    control_flow,
    creation,
    indexing,
    matmul,
    numbers,
    pointwise,
    pools,
    random,
    recurrent,
    reductions,
    scans,
    shortcuts,
    sorting,
    views,
    windows,
)

__all__ = [
    "attention",
    "control_flow",
    "creation",
    "indexing",
    "matmul",
    "numbers",
    "pointwise",
    "pools",
    "random",
    "recurrent",
    "reductions",
    "scans",
    "shortcuts",
    "sorting",
    "views",
    "windows",
]
