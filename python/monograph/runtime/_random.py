"""The random state of each device: a seed, and the number of draws since it was set."""

import functools
import operator
import secrets
from collections.abc import Callable, Iterable
from ctypes import byref, sizeof
from typing import Any

from . import _devices
from ._capi import RandomState, library
from ._devices import Device, DeviceLike
from ._start import lazy_call


def _from_seed(seed: int) -> RandomState:
    if not -(2**63) <= operator.index(seed) < 2**64:
        raise ValueError(f"a seed must fit in 64 bits, got {seed}")
    return RandomState(seed, 0)


def _from_bytes(state: Any) -> RandomState:
    data = bytes(memoryview(state.numpy() if hasattr(state, "numpy") else state))
    if len(data) != sizeof(RandomState):
        raise ValueError(f"a random state has {sizeof(RandomState)} bytes, got {len(data)}")
    return RandomState.from_buffer_copy(data)


class Generator:
    """What programs on one device draw from. `default_generators` has one for each."""

    def __init__(self, device: Device) -> None:
        self._device = device

    @property
    def device(self) -> str:
        return str(self._device)

    def manual_seed(self, seed: int) -> "Generator":
        _set_lazily(lambda: [self._device], _from_seed(seed))
        return self

    def seed(self) -> int:
        seed = secrets.randbits(63)
        self.manual_seed(seed)
        return seed

    def initial_seed(self) -> int:
        return int(_from_bytes(self.get_state()).seed)

    def get_state(self) -> bytes:
        state = RandomState()
        library().mgDeviceGetRandomState(self._device.handle, byref(state))
        return bytes(state)

    def set_state(self, state: bytes) -> None:
        _set_lazily(lambda: [self._device], _from_bytes(state))


def _set_lazily(find_devices: Callable[[], Iterable[Device]], state: RandomState) -> None:
    def set_state() -> None:
        for device in find_devices():
            device.set_random_state(state)

    lazy_call(set_state)


def _all_devices(kind: str) -> list[Device]:
    return [_devices.find(kind, index) for index in range(_devices.count(kind))]


@functools.cache
def default_generators() -> tuple[Generator, ...]:
    return tuple(map(Generator, _all_devices(_devices.default_kind())))


def manual_seed(seed: int) -> None:
    """Seeds the current device, and also the CPU if that is a GPU."""
    _set_lazily(lambda: {_devices.resolve(), _devices.find("cpu")}, _from_seed(seed))


def manual_seed_all(seed: int) -> None:
    _set_lazily(lambda: _all_devices("cuda") + _all_devices("cpu"), _from_seed(seed))


def seed() -> None:
    """Does `manual_seed` with a random seed."""
    manual_seed(secrets.randbits(63))


def seed_all() -> None:
    manual_seed_all(secrets.randbits(63))


def initial_seed() -> int:
    return Generator(_devices.resolve()).initial_seed()


def get_rng_state(device: DeviceLike = None) -> bytes:
    return Generator(_devices.resolve(device)).get_state()


def get_rng_state_all() -> list[bytes]:
    return [generator.get_state() for generator in default_generators()]


def set_rng_state(new_state: bytes, device: DeviceLike = None) -> None:
    _set_lazily(lambda: [_devices.resolve(device)], _from_bytes(new_state))


def set_rng_state_all(new_states: Iterable[bytes]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
