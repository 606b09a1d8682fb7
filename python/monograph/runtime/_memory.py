"""Statistics and history of the runtime's pools. Memory that PyTorch allocates is not counted."""

import itertools
import pickle
import sys
from collections import defaultdict
from collections.abc import Callable
from os import PathLike
from typing import Any

from . import _capi, _devices, _stacks
from ._capi import library
from ._devices import DeviceLike
from ._start import has_started, lazy_call


def memory_stats(device: DeviceLike = None) -> dict[str, int]:
    """Returns counts under torch.cuda's keys, such as "allocated_bytes.all.peak"."""
    return dict(_capi.output_json(library().mgMemoryStatistics, _devices.resolve(device).handle))


def memory_allocated(device: DeviceLike = None) -> int:
    return memory_stats(device)["allocated_bytes.all.current"]


def max_memory_allocated(device: DeviceLike = None) -> int:
    return memory_stats(device)["allocated_bytes.all.peak"]


def memory_reserved(device: DeviceLike = None) -> int:
    return memory_stats(device)["reserved_bytes.all.current"]


def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    library().mgMemoryResetPeaks(_devices.resolve(device).handle)


def empty_cache(device: DeviceLike = None) -> None:
    """Waits for the device, and gives back the memory that nothing uses."""
    if has_started():
        _capi.finish_releases()
        library().mgMemoryEmptyCache(_devices.resolve(device).handle)


# The library records a number for each allocation, which stands for one of these stacks.
_tags: dict[_stacks.Stack, int] = {}
_next_tag = itertools.count(1)


def _tag_stack() -> int:
    return _tags.setdefault(_stacks.capture(), next(_next_tag))


_TAG_STACK = _capi.immortal(_capi.MakeTag(_tag_stack))


def record_memory_history(
    enabled: bool | None = True, *, max_entries: int = sys.maxsize, device: DeviceLike = None
) -> None:
    """Starts to record each allocation with its stack, for `snapshot`, or stops and forgets."""
    if max_entries < 1:
        raise ValueError(f"max_entries must be positive, got {max_entries}")
    limit = max_entries if enabled else 0
    lazy_call(
        lambda: library().mgMemoryRecordHistory(_devices.resolve(device).handle, limit, _TAG_STACK)
    )


def snapshot(device: DeviceLike = None) -> dict[str, Any]:
    """Returns the pools' segments and history, in the form that PyTorch's memory viewer reads."""
    found = _devices.resolve(device)
    state = _capi.output_json(library().mgMemorySnapshot, found.handle)
    frames = {tag: [frame._asdict() for frame in stack] for stack, tag in _tags.copy().items()}
    for segment in state["segments"]:
        segment.update(segment_pool_id=tuple(segment["segment_pool_id"]), frames=[])
    blocks = (block for segment in state["segments"] for block in segment["blocks"])
    for item in itertools.chain(blocks, state["history"]):
        item["frames"] = frames.get(item.pop("tag"), [])
        if item.get("action") == "oom":
            item["device_free"] = item.pop("addr")
    traces: list[Any] = [*([] for _ in range(found.index)), state["history"]]
    return {"segments": state["segments"], "device_traces": traces}


def dump_snapshot(path: str | PathLike[str], device: DeviceLike = None) -> None:
    """Writes `snapshot` to a file, for https://pytorch.org/memory_viz."""
    data = pickle.dumps(snapshot(device), protocol=4)
    with open(path, "wb") as file:
        file.write(data)


OutOfMemoryObserver = Callable[[int, int, int, int], object]
_observers: defaultdict[int, list[tuple[int, OutOfMemoryObserver]]] = defaultdict(list)


def _notify(handle: int, size: int, allocated: int, free: int) -> None:
    for index, observer in _observers[handle]:
        observer(index, size, allocated, free)


_NOTIFY = _capi.immortal(_capi.Observer(_notify))


def attach_out_of_memory_observer(observer: OutOfMemoryObserver, device: DeviceLike = None) -> None:
    """Before an allocation fails, calls `observer` with the device's index and the bytes that
    were asked for, are allocated and are free.
    """

    def attach() -> None:
        found = _devices.resolve(device)
        _observers[found.handle].append((found.index, observer))
        library().mgMemorySetObserver(found.handle, _NOTIFY)

    lazy_call(attach)
