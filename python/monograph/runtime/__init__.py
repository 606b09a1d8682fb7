"""Devices, streams, memory and random state, under the names that torch.cuda uses.

Importing this touches no GPU. Where there is none, the CPU is device 0.
"""

from typing import Any

from . import _random
from ._devices import (
    DeviceProperties,
    current_device,
    device,
    device_count,
    get_device_capability,
    get_device_properties,
    has_cudnn,
    init,
    is_available,
    is_bf16_supported,
    is_initialized,
    set_device,
    synchronize,
)
from ._errors import DeferredCallError, OutOfMemoryError
from ._graphs import Graph, graph
from ._memory import (
    attach_out_of_memory_observer,
    dump_snapshot,
    empty_cache,
    max_memory_allocated,
    memory_allocated,
    memory_reserved,
    memory_stats,
    record_memory_history,
    reset_peak_memory_stats,
    snapshot,
)
from ._pools import MemPool, graph_pool_handle, use_mem_pool
from ._random import (
    Generator,
    get_rng_state,
    get_rng_state_all,
    initial_seed,
    manual_seed,
    manual_seed_all,
    seed,
    seed_all,
    set_rng_state,
    set_rng_state_all,
)
from ._replays import replaying
from ._stacks import set_debug
from ._start import lazy_call
from ._streams import Event, Stream, current_stream, default_stream, set_stream, stream

__all__ = [
    "DeferredCallError",
    "DeviceProperties",
    "Event",
    "Generator",
    "Graph",
    "MemPool",
    "OutOfMemoryError",
    "Stream",
    "attach_out_of_memory_observer",
    "current_device",
    "current_stream",
    "default_stream",
    "device",
    "device_count",
    "dump_snapshot",
    "empty_cache",
    "get_device_capability",
    "get_device_properties",
    "get_rng_state",
    "get_rng_state_all",
    "graph",
    "graph_pool_handle",
    "has_cudnn",
    "init",
    "initial_seed",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "lazy_call",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "record_memory_history",
    "replaying",
    "reset_peak_memory_stats",
    "seed",
    "seed_all",
    "set_debug",
    "set_device",
    "set_rng_state",
    "set_rng_state_all",
    "set_stream",
    "snapshot",
    "stream",
    "synchronize",
    "use_mem_pool",
]

# One for each device. Counting the devices starts the driver, so it is made on first use.
default_generators: tuple[Generator, ...]


def __getattr__(name: str) -> Any:
    if name == "default_generators":
        return _random.default_generators()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
