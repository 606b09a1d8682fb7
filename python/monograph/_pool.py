"""`monograph.pool`, and the ops that mark its edges in a traced graph."""

import torch

_library = torch.library.Library("monograph", "DEF")
for _name in ("pool_begin", "pool_end"):
    _library.define(f"{_name}(str name) -> ()")
    _library.impl(_name, lambda name: None, "CompositeExplicitAutograd")
    # Tracing would otherwise drop an op that has no result.
    torch.fx.has_side_effect(getattr(torch.ops.monograph, _name).default)


class pool:
    """Tensors made in the `with` block take their memory from the pool of this name.

    It does nothing when the module is run by PyTorch.
    """

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError(f"expected a pool's name, but got {name!r}")
        self._name = name

    def __enter__(self) -> None:
        torch.ops.monograph.pool_begin.default(self._name)

    def __exit__(self, *_: object) -> None:
        torch.ops.monograph.pool_end.default(self._name)
