"""A compiled program, loaded on a device."""

import copy
import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any

from ._printed import LOG, flush_printed
from ._profile import Profile
from .runtime import _capi, _devices, _graphs, _streams
from .runtime._calls import EntryPoint, Instance, Repeater, to_arrays
from .runtime._capi import library
from .runtime._devices import DeviceLike
from .runtime._errors import DeadInputError, DeviceFault
from .runtime._graphs import Bound
from .runtime._loaded import Artifact, Loaded, Path, Weights
from .runtime._pools import MemPool
from .runtime._state import read_state, write_states
from .runtime._tensors import is_torch

__all__ = ["Bound", "DeadInputError", "DeviceFault", "Function", "Program", "load"]


def _without_spare_room(result: Any) -> Any:
    """A short result would otherwise keep the memory of its bound."""
    is_ours = not is_torch(result) or hasattr(result.untyped_storage(), "_monograph_pool_id")
    return (
        result
        if is_ours or 2 * result.nbytes >= result.untyped_storage().nbytes()
        else result.clone()
    )


class Function:
    """The entries of a program that have one name. A call picks the one that fits."""

    def __init__(self, entries: Sequence[EntryPoint]) -> None:
        self._entries = entries
        self._instance = entries[0].instance
        self._takes_out = any(entry.structure.takes_out for entry in entries)

    def _choose(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[EntryPoint, Sequence[Any], Any]:
        out = kwargs.pop("out", None) if kwargs and not self._takes_out else None
        if len(self._entries) == 1:
            entry = self._entries[0]
            inputs = entry.structure.flatten(args, kwargs)
            return entry.fit(inputs) if entry.varies else entry, inputs, out
        problems = []
        for entry in self._entries:
            try:
                inputs = entry.structure.flatten(args, kwargs)
                fitted = entry.fit(inputs) if entry.varies else entry
                fitted.check_types(inputs)
            except (TypeError, ValueError) as problem:
                problems.append(f"\n  ({', '.join(map(str, entry.inputs))}): {problem}")
            else:
                return fitted, inputs, out
        raise ValueError(f"the arguments fit no version of @{entry.name}:{''.join(problems)}")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the entry. Its results are new, or are `out`, which is shaped like them.

        On a GPU it does not wait, so a fault is raised by the next call or by `Program.check`.
        It waits only if the shape of a result depends on data.
        """
        entry, inputs, out = self._choose(args, kwargs)
        if recording := _graphs.active.recording:
            return recording.add(entry, inputs, out)
        self._instance.loaded.check_call("the program was called")
        stream = _streams.current_handle(self._instance.device)
        frame, results, module = entry.prepare(inputs, out, stream)
        entry.launch(frame.address, stream)
        entry.finish(frame, inputs, out, stream)
        if entry.is_measured:
            results = entry.trim(frame, results, module)
            if out is None:
                results = list(map(_without_spare_room, results))
        return entry.structure.build(inputs, to_arrays(results, module))

    def _repeater(self) -> Repeater:
        (entry,) = self._entries
        return Repeater(entry)

    def takes(self, /, *args: Any, **kwargs: Any) -> bool:
        """Says whether the arguments have shapes and types that it was compiled for."""
        try:
            entry, inputs, _ = self._choose(args, kwargs)
            entry.check_types(inputs)
        except (TypeError, ValueError):
            return False
        return True

    def bind(self, /, *args: Any, **kwargs: Any) -> Bound:
        """Fixes the addresses of a call, which `replay` then makes at the least cost."""
        return Bound(*self._choose(args, kwargs))

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Makes a call with its control flow driven from the host, one node at a time.

        Returns each node's `name`, source `location`, number of `runs` and total `microseconds`.
        That list prints as tables of source lines and modules.
        """
        entry, inputs, out = self._choose(args, kwargs)
        self._instance.loaded.check_call("the program was called")
        stream = _streams.current_handle(self._instance.device)
        frame, _results, _ = entry.prepare(inputs, out, stream)
        profile = self._instance.guard(library().mgProfile)
        return Profile(_capi.output_json(profile, frame.address, stream))


class _PrintingFunction(Function):
    """A function of a program that prints. A call waits, and shows what was printed."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        results = super().__call__(*args, **kwargs)
        if not _graphs.active.recording:
            flush_printed(self._instance)
        return results


class Program:
    """A program with its own graph, arenas and state. `compile` and `load` make one.

    Any thread may call it, and the calls run one after another. To run several at once, give each
    thread an `instance`.
    """

    def __init__(self, artifact: Artifact) -> None:
        self._artifact = artifact
        self._loaded: Loaded | None = None
        self._running: Instance | None = None
        self._functions: dict[str, Function] = {}
        self._trip_limit = 1_000_000_000
        # What `save` embeds if the program could not be loaded here.
        self._unloaded_weights: Mapping[str, Any] = {}

    @classmethod
    def from_bytes(
        cls,
        data: bytes,
        *,
        device: DeviceLike = None,
        weights: Weights | None = None,
        pools: Mapping[str, Any] | None = None,
        check: int | None = None,
    ) -> "Program":
        """Like `load`. On a machine with no GPU, a program for one can still be saved."""
        program = cls(Artifact.from_bytes(data))
        if _devices.count(program._artifact.device_kind) or not isinstance(weights or {}, Mapping):
            program._load(device, weights, pools, check)
        elif isinstance(weights, Mapping):
            program._unloaded_weights = weights
        return program

    @classmethod
    def _awaiting_weights(cls, data: bytes, device: DeviceLike) -> "Program":
        """Like `from_bytes`, but `set_weights` may give the weights before the first call."""
        program = cls(Artifact.from_bytes(data))
        if _devices.count(program._artifact.device_kind):
            program._loaded = Loaded(program._artifact, program._artifact.choose_device(device))
            if all(declared["is_embedded"] for declared in program._artifact.globals.values()):
                program._instantiate(program._loaded, None)
        return program

    def _load(
        self,
        device: DeviceLike,
        weights: Weights | None,
        pools: Mapping[str, Any] | None,
        check: int | None,
    ) -> None:
        loaded = Loaded(self._artifact, self._artifact.choose_device(device), check)
        if weights is not None:
            loaded.set_weights(weights, strict=False)
        self._instantiate(loaded, pools)

    def _instantiate(self, loaded: Loaded, pools: Mapping[str, Any] | None) -> None:
        running = Instance(loaded, pools or {})
        by_name: dict[str, list[EntryPoint]] = {}
        for index in range(len(self._artifact.description["entries"])):
            entry = EntryPoint(running, index)
            by_name.setdefault(entry.name, []).append(entry)
        kind = _PrintingFunction if LOG in self._artifact.globals else Function
        self._functions = {name: kind(entries) for name, entries in by_name.items()}
        self._loaded, self._running = loaded, running

    @property
    def _instance(self) -> Instance:
        # Either of these says why, if the program cannot run.
        if self._loaded is None:
            self._load(None, self._unloaded_weights, None, None)
        elif self._running is None:
            self._instantiate(self._loaded, None)
        assert self._running
        return self._running

    def instance(self, *, pools: Mapping[str, Any] | None = None) -> "Program":
        """Returns a program that shares this one's code and weights, and nothing else."""
        other = Program(self._artifact)
        other._instantiate(self._instance.loaded, pools)
        other.trip_limit = self.trip_limit
        return other

    def entry(self, name: str | None = None) -> Function:
        """Returns the entry of that name. By default it is "main", or the only one."""
        functions = self._functions if self._instance else {}
        if name is None and len(functions) == 1:
            (name,) = functions
        if (function := functions.get(name or "main")) is None:
            raise ValueError(
                f"the program has no entry named {name or 'main'!r}; it has {list(functions)}"
            )
        return function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the main entry. See `Function`, also for `bind` and `profile`."""
        return (self._functions.get("main") or self.entry())(*args, **kwargs)

    def bind(self, /, *args: Any, **kwargs: Any) -> Bound:
        return self.entry().bind(*args, **kwargs)

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        return self.entry().profile(*args, **kwargs)

    @property
    def device(self) -> str:
        return str(self._instance.device)

    @property
    def pools(self) -> dict[str, MemPool]:
        """What backs each of the program's pools."""
        return dict(self._instance.pools)

    def check(self) -> None:
        """Waits for the calls so far, and raises the DeviceFault of the first that had one."""
        _devices.cancel_on_interrupt()
        if LOG in self._artifact.globals:
            flush_printed(self._instance)
        try:
            library().mgInstanceCheck(self._instance.handle)
        finally:
            if host := self._instance.loaded.host:
                host.check()
        self._instance.in_flight.drop_finished()

    def cancel(self) -> None:
        """Makes the loops of the calls that are under way end with a DeviceFault."""
        self._instance.cancel()

    @property
    def trip_limit(self) -> int:
        """A loop that wants more trips than this ends with a DeviceFault."""
        return self._trip_limit

    @trip_limit.setter
    def trip_limit(self, trips: int) -> None:
        if not 0 <= operator.index(trips) < 2**63:
            raise ValueError(f"a trip limit must be from 0 to 2**63 - 1, got {trips}")
        library().mgInstanceSetTripLimit(self._instance.handle, trips)
        self._trip_limit = trips

    def get_state(self) -> dict[str, Any]:
        """Waits for the calls so far, and returns a copy of each state."""
        states = (name for name, entry in self._artifact.globals.items() if entry["is_state"])
        return {name: read_state(self._instance, name) for name in states}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Copies tensors into the states of those names."""
        write_states(self._instance, state)

    def reset_state(self) -> None:
        """Gives each state its first contents again."""
        library().mgInstanceResetState(self._instance.handle)

    def set_weights(self, weights: Weights, *, strict: bool = True) -> None:
        """Swaps weights at once, for all instances and bound calls. See `load` for their form.

        Unless `strict`, a mapping may also hold names that the program does not use.
        """
        (self._loaded or self._instance.loaded).set_weights(weights, strict)

    def report(self) -> dict[str, Any]:
        """Returns the compiler's report: nodes, pools, peak memory and more."""
        return self._artifact.report()

    def describe(self) -> dict[str, Any]:
        """Returns the program's target, pools, globals and entries."""
        return dict(copy.deepcopy(self._artifact.description))

    def save(self, path: Path, *, embed_weights: bool = True) -> None:
        """Writes an artifact, with the weights and the states' first contents unless told not to.

        The file gets all of it, or stays as it was.
        """
        if self._loaded is None or not embed_weights:
            self._artifact.save(path, self._unloaded_weights if embed_weights else {})
            return
        self._loaded.check_weights("the program was saved")
        _streams.wait_for_current(self._loaded.device, "a program cannot be saved")
        library().mgProgramSave(self._loaded.handle, os.fsencode(path))

    def __reduce__(self) -> Any:
        raise TypeError("a Program cannot be pickled or copied; use save and load, or instance")


def load(
    path: Path,
    *,
    device: DeviceLike = None,
    weights: Weights | None = None,
    pools: Mapping[str, Any] | None = None,
    check: int | None = None,
) -> Program:
    """Loads an .mgx file. It holds machine code, so trust it as you would a shared library.

    `weights` is a safetensors file, or maps names to tensors. A dense tensor on the program's
    device is used where it lies; any other, and a state's first contents, are copied.
    `pools` backs the program's pools of those names, each with what `runtime.MemPool` is or takes.
    With a seed as `check`, the CPU runs nodes in a random legal order and poisons dead memory.
    """
    program = Program(Artifact(_capi.create(library().mgArtifactOpen, os.fsencode(path))))
    program._load(device, weights, pools, check)
    return program
