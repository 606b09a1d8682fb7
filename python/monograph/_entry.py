"""`monograph.Entry`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Entry:
    """One way to call a module: a method, and example arguments that fix the shapes and types."""

    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    method: str = "forward"
    # The dimensions that vary, as `torch.export.export` takes them. Each needs a max.
    dynamic_shapes: Any = None
