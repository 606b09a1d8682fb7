"""Moves a request's small tables to the device in one copy, and fetches some back.

They go to the same place each time, because a call with new addresses would have to update the
nodes of the graph, or make another graph.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

Table = np.ndarray[Any, Any]

_ALIGNMENT = 256


def fetch(tensor: torch.Tensor) -> Table:
    """Returns a table that has the tensor's elements once the current stream has been waited for.

    It is no copy if the tensor is on the host.
    """
    return tensor.to("cpu", non_blocking=True).numpy()


class Staging:
    """Serves the calls of one program, each of which must have ended before the next is sent."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._on_host: dict[str, Table] = {}
        self._on_device: dict[str, torch.Tensor] = {}

    @torch.inference_mode(False)
    def _allocate(self, tables: Mapping[str, Table]) -> None:
        rooms = [-(-table.nbytes // _ALIGNMENT) * _ALIGNMENT for table in tables.values()]
        is_pinned = self.device.type == "cuda"
        self._source = torch.zeros(
            sum(rooms), dtype=torch.uint8, device="cpu", pin_memory=is_pinned
        )
        self._target = self._source.to(self.device)

        def carve(block: torch.Tensor) -> dict[str, torch.Tensor]:
            return {
                name: part[: table.nbytes].view(getattr(torch, table.dtype.name)).view(table.shape)
                for (name, table), part in zip(tables.items(), block.split(rooms), strict=True)
            }

        self._on_host = {name: tensor.numpy() for name, tensor in carve(self._source).items()}
        self._on_device = carve(self._target)

    def send(self, tables: Mapping[str, Table]) -> Mapping[str, torch.Tensor]:
        """Returns the tables on the device, where the next call writes over them."""
        if not self._on_device:
            self._allocate(tables)
        for name, table in tables.items():
            self._on_host[name][...] = table
        if self._target is not self._source:
            self._target.copy_(self._source, non_blocking=True)
        return self._on_device
