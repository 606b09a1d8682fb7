"""The leaves of arguments and results, as JAX sees them and as a program does."""

import dataclasses
import types
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np


def _is_key(value: Any) -> bool:
    return bool(jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key))


def choose_device(leaves: Sequence[Any]) -> Any:
    """Returns where JAX would run a call: with its committed arrays, or on the default device."""
    devices = {d for x in leaves if isinstance(x, jax.Array) and x.committed for d in x.devices()}
    if len(devices) > 1:
        listed = ", ".join(sorted(map(str, devices)))
        raise ValueError(f"a program runs on one device, but the arguments lie on {listed}")
    if devices:
        return devices.pop()
    default = jax.config.jax_default_device
    return jax.local_devices(backend=default)[0] if isinstance(default, str | None) else default


def to_input(leaf: Any, device: Any) -> Any:
    """Returns an array of plain numbers on the device. One that is such already is not copied."""
    if not isinstance(leaf, jax.Array):
        return jax.device_put(leaf, device)
    array = jax.random.key_data(leaf) if _is_key(leaf) else leaf
    return array if array.devices() == {device} else jax.device_put(array, device)


class AskingForBuffers:
    """An input that makes a call return its results as they are, in no library's arrays."""

    _NAMESPACE = types.SimpleNamespace(__name__="buffers", from_dlpack=lambda buffer: buffer)

    def __init__(self, array: Any) -> None:
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    def __array_namespace__(self) -> Any:
        return self._NAMESPACE


@dataclasses.dataclass(frozen=True)
class Result:
    """What JAX knows of a result besides its bits."""

    is_weak: bool
    is_float0: bool
    key_implementation: Any

    @staticmethod
    def of(leaf: Any) -> "Result":
        kind = jax.typeof(leaf)
        implementation = jax.random.key_impl(leaf) if _is_key(kind) else None
        return Result(kind.weak_type, kind.dtype == jax.dtypes.float0, implementation)

    def restore(self, array: Any) -> Any:
        if self.key_implementation is not None:
            return jax.random.wrap_key_data(array, impl=self.key_implementation)
        if self.is_float0:
            return np.zeros(array.shape, jax.dtypes.float0)
        if self.is_weak:
            convert = jax.lax.convert_element_type_p.bind
            return convert(array, new_dtype=array.dtype, weak_type=True, sharding=None)
        return array
