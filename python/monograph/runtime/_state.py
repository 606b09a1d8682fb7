"""Copies the states of an instance out and in."""

import ctypes
from collections.abc import Mapping
from typing import Any

from . import _streams
from ._calls import Instance, choose_default_module
from ._capi import library
from ._pools import Buffer, MemPool
from ._tensors import TensorType


def read_state(instance: Instance, name: str) -> Any:
    stream = _streams.get_current(instance.device)
    kind = TensorType.parse(instance.loaded.artifact.globals[name]["type"])
    buffer = Buffer(MemPool._of_device(instance.device), kind, stream.cuda_stream)
    _streams.wait_for_current(instance.device, "state cannot be read")
    tensor = kind.at(buffer.address, instance.device.dlpack)
    library().mgInstanceGetState(instance.handle, name.encode(), ctypes.byref(tensor))
    return buffer.to_array(choose_default_module(instance))


def write_states(instance: Instance, state: Mapping[str, Any]) -> None:
    artifact = instance.loaded.artifact
    views = artifact.view_globals(artifact.match_globals(state, strict=True))
    if weights := [name for name in views if not artifact.globals[name]["is_state"]]:
        raise ValueError(f"{weights[0]!r} is a weight, not a state; use set_weights")
    for name, view in views.items():
        library().mgInstanceSetState(instance.handle, name.encode(), ctypes.byref(view.tensor))
