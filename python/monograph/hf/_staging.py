"""Moves a request's small tables to the device in one copy, and to the same place each time.

A call with new addresses would have to update the nodes of the graph, or make another graph.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

Table = np.ndarray[Any, Any]

_ALIGNMENT = 256


class Staging:
    """Serves the calls of one program, each of which must have ended before the next is sent."""

    def __init__(self) -> None:
        self._on_host: dict[str, Table] = {}
        self._on_device: dict[str, torch.Tensor] = {}

    @torch.inference_mode(False)
    def _allocate(self, tables: Mapping[str, Table], device: torch.device) -> None:
        rooms = [-(-table.nbytes // _ALIGNMENT) * _ALIGNMENT for table in tables.values()]
        is_pinned = device.type == "cuda"
        self._source = torch.zeros(
            sum(rooms), dtype=torch.uint8, device="cpu", pin_memory=is_pinned
        )
        self._target = self._source.to(device)

        def carve(block: torch.Tensor) -> dict[str, torch.Tensor]:
            return {
                name: part[: table.nbytes].view(getattr(torch, table.dtype.name)).view(table.shape)
                for (name, table), part in zip(tables.items(), block.split(rooms), strict=True)
            }

        self._on_host = {name: tensor.numpy() for name, tensor in carve(self._source).items()}
        self._on_device = carve(self._target)

    def send(self, tables: Mapping[str, Table], device: torch.device) -> Mapping[str, torch.Tensor]:
        """Returns the tables on the device, where the next call writes over them."""
        if not self._on_device or self._target.device != device:
            self._allocate(tables, device)
        for name, table in tables.items():
            self._on_host[name][...] = table
        if self._target is not self._source:
            self._target.copy_(self._source, non_blocking=True)
        return self._on_device
