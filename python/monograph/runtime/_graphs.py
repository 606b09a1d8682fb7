"""Calls with fixed addresses, recorded once and replayed as one graph."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from . import _capi, _replays, _streams
from ._calls import EntryPoint, Frame, Instance, to_arrays
from ._capi import library
from ._pools import MemPool, as_pool, use_mem_pool
from ._tensors import find_owner, is_tensor, is_torch
from ._watch import Watch


class Recording:
    """The calls of a graph. It keeps their results, and watches all their tensors."""

    def __init__(self, pool: MemPool | None) -> None:
        self._pool = pool
        self._frames: list[Frame] = []
        self._instances: list[Instance] = []
        self._watch = Watch()
        self._kept: list[Any] = []
        self.written_storages: set[int] = set()

    def add(self, entry: EntryPoint, inputs: Sequence[Any], out: Any) -> Any:
        """Records a call, and returns what it will return."""
        instance = entry.instance
        stream = _streams.current_handle(instance.device)
        frame, made, module = entry.prepare(inputs, out, stream, is_fixed=True)
        results = to_arrays(made, module)
        given = (
            [None] * len(results) if out is None else entry.structure.flatten_out(out, len(made))
        )
        self._kept += [(r, find_owner(r)) for r, g in zip(results, given, strict=True) if g is None]

        own_pools = {pool.id for pool in [*instance.pools.values(), self._pool] if pool}
        if instance.uses_device_pool:
            own_pools.remove(instance.pools[instance.default_pool].id)
        for slot, value in enumerate([*inputs, *results]):
            view = frame.views.get(slot)
            if not is_tensor(value):
                self._kept.append(view)
                continue
            if view and instance.device.kind == "cuda" and _is_read_by_value(value):
                raise ValueError(
                    f"{entry.describe(slot)}: expected a tensor on {instance.device} or in pinned "
                    "memory, got one on cpu"
                )
            address = view.address if view else frame.slots[slot].data or 0
            self._watch.add(entry.describe(slot), value, address, own_pools)
            if entry.is_written[slot] and is_torch(value) and value.numel():
                self.written_storages.add(value.untyped_storage().data_ptr())
        self._frames.append(frame)
        if instance not in self._instances:
            self._instances.append(instance)
        return entry.structure.build(inputs, results)

    def finish(self) -> None:
        calls = (_capi.Call * len(self._frames))(*(frame.call for frame in self._frames))
        self._handle = _capi.create(library().mgGraphCreate, calls, len(calls))
        _capi.release_with(self, library().mgGraphRelease, self._handle)
        self._launch: Callable[..., None] = library().mgGraphLaunch
        for instance in self._instances:
            self._launch = instance.guard(self._launch)
        self._start_replays()

    def _start_replays(self) -> None:
        self._in_flight = self._instances[0].in_flight
        # The streams for which the tensors' allocators know to wait.
        self._known_streams: set[int] = set()
        self._holds_tensors = False
        self._frames = []
        self._device = self._instances[0].device

    def replay(self) -> None:
        if active.recording:
            raise RuntimeError("a replay cannot be recorded in a graph; call the program instead")
        if self._holds_tensors:
            self._in_flight.drop_finished()
        self._watch.check("replay was called", "Keep the tensors alive, or record the calls again.")
        for instance in self._instances:
            instance.loaded.check_call("replay was called")
        stream = _streams.current_handle(self._device)
        _replays.notice_capture(stream)
        if stream in self._known_streams or self._device.kind != "cuda":
            self._launch(self._handle, stream)
            return
        tensors = self._watch.find_tensors()
        self._launch(self._handle, stream)
        if self._in_flight.keep(tensors, stream):
            self._holds_tensors = True
        else:
            self._known_streams.add(stream)


class _MeasuredRecording(Recording):
    """One call whose results' shapes depend on data. It must wait, so it needs no graph."""

    def add(self, entry: EntryPoint, inputs: Sequence[Any], out: Any) -> Any:
        self._entry = entry
        return super().add(entry, inputs, out)

    def finish(self) -> None:
        (self._frame,) = self._frames
        self._handle, self._launch = self._frame.address, self._entry.launch
        self._start_replays()

    def replay_and_trim(self, whole: Any) -> Any:
        entry = self._entry
        for tensor, kind in zip(self._frame.slots[len(entry.inputs) :], entry.results, strict=True):
            for dim, extent in enumerate(kind.shape):
                tensor.shape[dim] = extent
        self.replay()
        results = entry.structure.flatten_out(whole, len(entry.results))
        return entry.structure.build((), entry.trim(self._frame, results, None))


def _is_read_by_value(value: Any) -> bool:
    """A GPU program takes a scalar in plain host memory, but a replay would not read it again."""
    if is_torch(value):
        return not (value.is_cuda or value.is_pinned()) and value.dim() == 0
    return value.__dlpack_device__()[0] == _capi.DL_CPU and not value.shape


class Bound:
    """A call with fixed addresses. It holds its arguments weakly."""

    def __init__(self, entry: EntryPoint, inputs: Sequence[Any], out: Any) -> None:
        self._recording = (_MeasuredRecording if entry.is_measured else Recording)(None)
        self._results = self._recording.add(entry, inputs, out)
        self._recording.finish()

    def replay(self) -> Any:
        """Runs the call on what its arguments hold now, and writes over its last results.

        Raises DeadInputError, and runs nothing, if an argument or a weight has been freed or moved.
        """
        if isinstance(self._recording, _MeasuredRecording):
            return self._recording.replay_and_trim(self._results)
        self._recording.replay()
        return self._results


class Graph:
    """Calls of several programs, as `graph` records them."""

    def __init__(self) -> None:
        self._recording: Recording | None = None
        self._pool: MemPool | None = None

    def replay(self) -> None:
        """Runs the calls in order. It watches their tensors as a bound call does."""
        if self._recording is None:
            raise RuntimeError("the graph is empty; record calls with monograph.runtime.graph")
        self._recording.replay()

    def reset(self) -> None:
        """Forgets the calls, and lets go of their results."""
        self._recording = self._pool = None

    def pool(self) -> MemPool:
        """Returns the pool of the results, which another graph may share."""
        if self._pool is None:
            raise RuntimeError("the graph is empty, so it has no pool")
        return self._pool


class _Active(threading.local):
    recording: Recording | None = None


active = _Active()


def _refuse_torch_work(unwritten_storages: set[int]) -> Any:
    """Returns a context in which PyTorch cannot read what has not been computed yet."""
    from torch.utils import _python_dispatch, _pytree

    class Guard(_python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            makes_no_use = op.is_view or "empty" in op.name()
            for value in () if makes_no_use else _pytree.tree_leaves((args, kwargs)):
                if is_torch(value) and find_owner(value).data_ptr() in unwritten_storages:
                    raise RuntimeError(
                        f"{op.name()} uses a result of a recorded call, which has not run. Only "
                        "programs are recorded here; torch.cuda.graph records PyTorch's work too"
                    )
            return op(*args, **(kwargs or {}))

    return Guard()  # type: ignore[no-untyped-call]


@contextmanager
def graph(graph: Graph, pool: Any = None, stream: _streams.Stream | None = None) -> Iterator[None]:
    """Records this thread's calls of programs into `graph`, and runs none of them.

    The calls return their results, which lie in `pool` and are filled by each replay.
    """
    if graph._recording is not None:
        raise RuntimeError("the graph already holds calls; reset it first")
    if active.recording is not None:
        raise RuntimeError("this thread is already recording a graph")
    results_pool = as_pool(pool, None)
    active.recording = recording = Recording(results_pool)
    try:
        with ExitStack() as stack:
            stack.enter_context(use_mem_pool(results_pool))
            stack.enter_context(_streams.stream(stream))
            if "torch" in sys.modules:
                stack.enter_context(_refuse_torch_work(recording.written_storages))
            yield
    finally:
        active.recording = None
    recording.finish()
    graph._recording, graph._pool = recording, results_pool
