"""One instance's entries, and the path of a call from Python values to the C API.

A dense torch tensor of the expected type needs only its address written into a description that
is kept from call to call. Anything else is described in full, and the library checks it.
"""

import copy
import functools
import math
import operator
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from ctypes import addressof, c_int64, sizeof
from typing import Any

import numpy as np

from . import _capi, _devices, _replays, _streams
from ._capi import library
from ._in_flight import InFlight
from ._loaded import Loaded
from ._pools import Buffer, MemPool, active_pool, as_pool
from ._structure import Structure
from ._tensors import HOST, TensorType, View, is_tensor, is_torch, view_scalar

# The shapes for which an entry remembers what the library said.
_MOST_FITTED = 1024


class Instance:
    def __init__(self, loaded: Loaded, backings: Mapping[str, Any]) -> None:
        self.loaded = loaded
        self.device = device = loaded.device
        names = [pool["name"] for pool in loaded.artifact.description["pools"]]
        bound = {name: as_pool(backing, str(device)) for name, backing in backings.items()}
        if names[0] not in bound and (active := active_pool(device)):
            bound[names[0]] = active
        bindings = [_capi.PoolBinding(name.encode(), pool._handle) for name, pool in bound.items()]
        array = (_capi.PoolBinding * len(bindings))(*bindings)
        if loaded.host:
            loaded.host.prepare_to_capture()
        self.handle = _capi.create(library().mgInstanceCreate, loaded.handle, array, len(array))
        self.in_flight = InFlight(device)
        release = library().mgInstanceRelease
        _capi.release_with(self, release, self.handle, keeping=self.in_flight)

        self.pools = {name: bound.get(name) or self._find_pool(name) for name in names}
        self.default_pool = names[0]
        self.uses_device_pool = names[0] not in bound
        _devices.cancel_on_interrupt()
        if loaded.host and loaded.host.watchdog:
            loaded.host.watchdog.on_timeout(self.cancel)

    def cancel(self) -> None:
        library().mgInstanceCancel(self.handle)

    def guard(self, launch: Callable[..., None]) -> Callable[..., None]:
        """Returns a function of the C API that launches, with what outside ops need around it."""
        return self.loaded.host.guard(launch) if self.loaded.host else launch

    def _find_pool(self, name: str) -> MemPool:
        handle = _capi.create(library().mgInstanceGetPool, self.handle, name.encode())
        return MemPool._from_handle(handle, self.device)


class Frame:
    """The C description of one call."""

    def __init__(self, entry: "EntryPoint") -> None:
        dense = entry.dense
        if entry.is_measured:
            # The call writes to the shapes.
            dense = [
                kind.at(0, entry.instance.device.dlpack) for kind in entry.inputs + entry.results
            ]
        self.array = (_capi.DLTensor * len(dense))(*dense)
        self.slots = list(self.array)
        inputs, results = len(entry.inputs), len(entry.results)
        first_result = addressof(self.array) + inputs * sizeof(_capi.DLTensor)
        self.call = _capi.Call(
            entry.instance.handle, entry.index, addressof(self.array), inputs, first_result, results
        )
        self.address = addressof(self.call)
        # The tensors that were described in full, by their place in `slots`.
        self.views: dict[int, View] = {}


class _TorchTypes:
    """An entry's types as PyTorch's objects, which are quick to compare."""

    def __init__(self, entry: "EntryPoint") -> None:
        torch = sys.modules["torch"]
        device = entry.instance.device
        self.tensor_class = torch.Tensor
        self.device = torch.device(str(device) if device.kind == "cuda" else "cpu")
        types = entry.inputs + entry.results
        self.dtypes = [getattr(torch, kind.dtype_name) for kind in types]
        self.shapes = [torch.Size(kind.shape) for kind in types]
        self.empties = {t: torch.empty(0, dtype=t, device=self.device) for t in set(self.dtypes)}


def _at_bounds(declared: Mapping[str, Any]) -> TensorType:
    if "bounds" not in declared:
        return TensorType.parse(declared["type"])
    return TensorType(declared["type"].rpartition("x")[2], tuple(declared["bounds"]))


class EntryPoint:
    def __init__(self, instance: Instance, index: int) -> None:
        artifact = instance.loaded.artifact
        self.instance, self.index = instance, index
        self._declared = declared = artifact.description["entries"][index]
        described = artifact.structures.get(declared["name"])
        self.name: str = described["name"] if described else declared["name"]
        self.set_types(
            *([_at_bounds(item) for item in declared[key]] for key in ("inputs", "results"))
        )
        self.varies = any("bounds" in item for item in declared["inputs"] + declared["results"])
        self.is_measured = any(item.get("is_measured") for item in declared["results"])
        launch = library().mgLaunchAndMeasure if self.is_measured else library().mgLaunch
        self.launch = instance.guard(launch)
        self._fitted: dict[tuple[Any, ...], EntryPoint] = {}
        self.structure = Structure(described, f"@{self.name}", len(self.inputs))
        self.is_written = [item["is_mutated"] for item in declared["inputs"]]
        self._mutates = any(self.is_written)
        self.is_written += [True] * len(self.results)
        self._result_pools = [item["pool"] for item in declared["results"]]

    def set_types(self, inputs: list[TensorType], results: list[TensorType]) -> None:
        self.inputs, self.results = inputs, results
        self.dense = [kind.at(0, self.instance.device.dlpack) for kind in inputs + results]
        self._torch: _TorchTypes | None = None
        self._idle_frames: list[Frame] = []

    def fit(self, inputs: Sequence[Any]) -> "EntryPoint":
        """Returns an entry that `varies`, with the types that it has for these inputs."""
        shapes = tuple(getattr(value, "shape", ()) for value in inputs)
        if fitted := self._fitted.get(shapes):
            return fitted
        types = [TensorType(k.element, tuple(s)) for k, s in zip(self.inputs, shapes, strict=True)]
        given = (_capi.DLTensor * len(types))(*(kind.at(0, HOST) for kind in types))
        ask = functools.partial(
            library().mgProgramResultShape,
            self.instance.loaded.handle,
            self.index,
            given,
            len(types),
        )
        ask(0, None)
        results = []
        for number, kind in enumerate(self.results):
            ask(number, shape := (c_int64 * len(kind.shape))())
            results.append(TensorType(kind.element, tuple(shape)))
        fitted = copy.copy(self)
        fitted.set_types(types, results)
        fitted._fitted = {}
        if len(self._fitted) >= _MOST_FITTED:
            self._fitted.clear()
        self._fitted[shapes] = fitted
        return fitted

    def trim(self, frame: Frame, results: Sequence[Any], module: Any) -> list[Any]:
        """Returns the results of a measured call, in their true shapes and in the same memory."""
        trimmed = []
        for slot, result in enumerate(results, len(self.inputs)):
            kind = TensorType.of(frame.slots[slot])
            if type(result) is Buffer:
                trimmed.append(result.as_type(kind).to_array(module))
            else:
                trimmed.append(result.reshape(-1)[: math.prod(kind.shape)].reshape(kind.shape))
        return trimmed

    def describe(self, slot: int) -> str:
        if slot >= len(self.inputs):
            return f"result {slot - len(self.inputs)} of @{self.name}"
        name = self._declared["inputs"][slot]["name"]
        return f"input {slot}{f' ({name!r})' if name else ''} of @{self.name}"

    def check_types(self, inputs: Sequence[Any]) -> None:
        """Tells entries of one name apart. The library makes the full check."""
        for slot, (value, kind) in enumerate(zip(inputs, self.inputs, strict=True)):
            shape = tuple(getattr(value, "shape", ()))
            dtype = str(getattr(value, "dtype", kind.dtype_name)).removeprefix("torch.")
            if shape != kind.shape or dtype != kind.dtype_name:
                raise ValueError(f"{self.describe(slot)} is {dtype} of shape {list(shape)}")

    def _describe_in_full(
        self, frame: Frame, slot: int, value: Any, stream: int, is_fixed: bool
    ) -> None:
        what, is_written = self.describe(slot), self.is_written[slot]
        if isinstance(value, bool | int | float) and not is_written:
            view = view_scalar(value, self.inputs[slot], what)
        else:
            may_copy = not (is_written or is_fixed)
            # PyTorch's kernel is faster than the library's copies, but would hide an overlap.
            if may_copy and not self._mutates and is_torch(value) and not value.is_sparse:
                value = value.contiguous()
            view = View(value, what, may_copy=may_copy, stream=stream)
            if is_written and view.is_read_only:
                raise ValueError(f"{what} is written, but the array is read-only")
        frame.array[slot] = view.tensor
        frame.views[slot] = view

    def _fill(
        self, frame: Frame, first: int, values: Sequence[Any], stream: int, is_fixed: bool
    ) -> None:
        torch = self._torch
        for slot, value in enumerate(values, first):
            if (
                torch
                and isinstance(value, torch.tensor_class)
                and value.dtype is torch.dtypes[slot]
                and value.shape == torch.shapes[slot]
                and value.device == torch.device
                and not (value.is_sparse or value.is_neg())
                and value.is_contiguous()
            ):
                frame.slots[slot].data = value.data_ptr()
            else:
                self._describe_in_full(frame, slot, value, stream, is_fixed)

    def _choose_array_module(self, inputs: Sequence[Any]) -> Any:
        """Results are like the first tensor that lies on the program's device."""
        is_on_gpu = self.instance.device.kind == "cuda"
        for value in inputs:
            if self._torch and isinstance(value, self._torch.tensor_class):
                return sys.modules["torch"]
            if isinstance(value, np.ndarray):
                if not is_on_gpu:
                    return np
            elif is_tensor(value):
                for module in (
                    sys.modules.get(type(value).__module__.partition(".")[0]),
                    getattr(value, "__array_namespace__", lambda: None)(),
                ):
                    if hasattr(module, "from_dlpack"):
                        return module
        return choose_default_module(self.instance)

    def prepare(
        self, inputs: Sequence[Any], out: Any, stream: int, is_fixed: bool = False
    ) -> tuple[Frame, list[Any], Any]:
        """Returns the call's description, its results, and the module for those that are Buffers.

        If `is_fixed`, the description is for a graph, so no tensor may be replaced by a copy.
        """
        if not self._torch and choose_default_module(self.instance).__name__ == "torch":
            self._torch = _TorchTypes(self)
        try:
            frame = self._idle_frames.pop()
        except IndexError:
            frame = Frame(self)
        self._fill(frame, 0, inputs, stream, is_fixed)
        if self._mutates:
            # Autograd then knows that what it saved has changed.
            for value, is_written in zip(inputs, self.is_written, strict=False):
                if is_written and is_torch(value):
                    sys.modules["torch"].autograd.graph.increment_version(value)

        count = len(self.results)
        results = [None] * count if out is None else self.structure.flatten_out(out, count)
        module = self._choose_array_module(inputs)
        instance, torch = self.instance, self._torch
        active = active_pool(instance.device)
        # PyTorch's own allocator knows its streams and captures, as a torch tensor's should.
        is_left_to_torch = module.__name__ == "torch" and instance.uses_device_pool and not active
        for index, pool in enumerate(self._result_pools):
            slot = len(inputs) + index
            is_default = pool == instance.default_pool
            if results[index] is not None:
                self._fill(frame, slot, results[index : index + 1], stream, is_fixed)
            elif torch and is_default and is_left_to_torch:
                results[index] = tensor = torch.empties[torch.dtypes[slot]].new_empty(
                    torch.shapes[slot]
                )
                frame.slots[slot].data = tensor.data_ptr()
            else:
                source = active if active and is_default else instance.pools[pool]
                results[index] = buffer = Buffer(source, self.results[index], stream)
                frame.slots[slot].data = buffer.address
        return frame, results, module

    def finish(self, frame: Frame, inputs: Sequence[Any], out: Any, stream: int) -> None:
        """Takes back the frame of a call that has been launched."""
        views = frame.views
        if not views and not self.is_measured:
            self._idle_frames.append(frame)
        self.protect(views, inputs, out, stream)

    def protect(
        self, views: Mapping[int, View], inputs: Sequence[Any], out: Any, stream: int
    ) -> None:
        """Keeps others from reusing the memory of a launched call's tensors too soon."""
        if self.instance.device.kind != "cuda":
            return
        _replays.notice_capture(stream)
        used = [value for slot, value in enumerate(inputs) if slot not in views]
        used += [view.owner for view in views.values() if not view.is_number]
        if out is not None:
            used += filter(is_torch, self.structure.flatten_out(out, len(self.results)))
        self.instance.in_flight.keep(used, stream)
        # DLPack has no way to make another library wait for what we write into its array.
        must_wait = views and any(self.is_written[s] and v.is_foreign for s, v in views.items())
        if must_wait and not _capi.is_torch_capturing():
            _streams.Stream._borrow(self.instance.device, stream).synchronize()


class Repeater:
    """Calls an entry of fixed shapes, and describes the tensors only if they are not the last ones.

    So it is for one thread, which changes nothing but the elements of a tensor that it passes
    again. Unlike `bind`, it needs no graph of its own. Each call writes over the same results.
    """

    def __init__(self, entry: EntryPoint) -> None:
        assert not (entry.varies or entry.is_measured)
        self._entry = entry
        self._results: Any = None
        self._last: tuple[Frame, list[weakref.ref[Any]]] | None = None

    def _describe(self, inputs: Sequence[Any], stream: int) -> Frame:
        if self._last and all(map(operator.is_, map(operator.call, self._last[1]), inputs)):
            return self._last[0]
        entry = self._entry
        frame, results, module = entry.prepare(inputs, self._results, stream)
        self._results = entry.structure.build(inputs, to_arrays(results, module))
        # A view may be of a copy.
        self._last = None if frame.views else (frame, list(map(weakref.ref, inputs)))
        return frame

    def __call__(self, *args: Any) -> Any:
        entry, instance = self._entry, self._entry.instance
        inputs = entry.structure.flatten(args, {})
        instance.loaded.check_call("the program was called")
        stream = _streams.current_handle(instance.device)
        frame = self._describe(inputs, stream)
        entry.launch(frame.address, stream)
        entry.protect(frame.views, inputs, self._results, stream)
        return self._results


def choose_default_module(instance: Instance) -> Any:
    """Returns the array library for results when no argument says which."""
    if instance.device.kind == "cpu":
        return sys.modules.get("torch", np)
    return _streams.get_torch(instance.device) or sys.modules.get("cupy", np)


def to_arrays(results: list[Any], module: Any) -> list[Any]:
    return [r.to_array(module) if type(r) is Buffer else r for r in results]
