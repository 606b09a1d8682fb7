"""Where the leaves of a call's arguments lie, and how a program sees them."""

import functools
from collections.abc import Sequence
from typing import Any

import jax


@functools.cache
def _first_device(backend: str | None) -> Any:
    return jax.local_devices(backend=backend)[0]


def choose_device(leaves: Sequence[Any]) -> Any:
    """Returns where JAX would run a call: with its committed arrays, or on the default device."""
    devices = set()
    for leaf in leaves:
        if isinstance(leaf, jax.Array) and leaf.committed:
            devices |= leaf.sharding.device_set
    if len(devices) > 1:
        listed = ", ".join(sorted(map(str, devices)))
        raise ValueError(f"a program runs on one device, but the arguments lie on {listed}")
    if devices:
        return devices.pop()
    default = jax.config.jax_default_device
    return _first_device(default) if default is None or isinstance(default, str) else default


def move(leaf: Any, device: Any) -> Any:
    """Copies an array that is committed to another device. `jax.jit` moves all else itself."""
    is_tied = isinstance(leaf, jax.Array) and leaf.committed
    return jax.device_put(leaf, device) if is_tied and leaf.devices() != {device} else leaf


def to_numbers(array: Any) -> Any:
    """Returns a key's data, and any other array as it is."""
    is_key = jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key)
    return jax.random.key_data(array) if is_key else array
