"""An artifact, and its code and weights on a device. All instances of a program share them."""

import functools
import importlib.util
import json
import os
import sys
import threading
import warnings
from collections.abc import Container, Iterable, Mapping
from ctypes import POINTER, byref, pointer
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from . import _capi, _devices, _streams
from ._capi import library
from ._devices import Device, DeviceLike
from ._errors import DeadInputError
from ._tensors import TensorType, View, find_owner, is_torch
from ._watch import Watch
from ._words import AddressCheck

if TYPE_CHECKING:
    from .._outside.host import Host

Path = str | os.PathLike[str]
Weights = Mapping[str, Any] | Path

_TENSOR_ALIGNMENT = 16
# Fewer are asked for their addresses one by one just as quickly.
_MANY_WEIGHTS = 8

# Held while weights change. A call takes it only if it finds that they may have.
_swap_lock = threading.RLock()


def _renew_swap_lock() -> None:
    global _swap_lock
    _swap_lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_swap_lock)


class Origin(Protocol):
    """The live object that a program was traced from, which may change after the trace."""

    def find_replaced_weights(self) -> Mapping[str, Any]:
        """Returns the tensors that have taken the place of weights since they were last accepted.

        Every call asks. It raises if the object has changed in a way that cannot be followed.
        """

    def accept(self, weights: Mapping[str, Any]) -> None:
        """Notes that the program now uses these answers of `find_replaced_weights`."""

    def disown(self, names: Iterable[str]) -> None:
        """Stops following weights that the user has set by hand."""


class Artifact:
    def __init__(self, handle: int) -> None:
        self.handle = handle
        _capi.release_with(self, library().mgArtifactRelease, handle)
        self.description = _capi.output_json(library().mgArtifactDescribe, handle)
        self.globals = {item["name"]: item for item in self.description["globals"]}
        self._own_names = {
            other: name for name, item in self.globals.items() for other in (name, *item["aliases"])
        }
        self.device_kind = "cuda" if self.description["machine"] == "CUDA" else "cpu"
        # An attribute from another front end need not follow our convention.
        try:
            self.structures = dict(json.loads(self.description["metadata"])["entries"])
        except (ValueError, KeyError, TypeError):
            self.structures = {}

    @classmethod
    def from_bytes(cls, data: bytes) -> "Artifact":
        return cls(_capi.create(library().mgArtifactFromBytes, bytes(data), len(data)))

    def report(self) -> dict[str, Any]:
        return dict(_capi.output_json(library().mgArtifactReport, self.handle))

    @functools.cached_property
    def _unordered_scatter(self) -> str | None:
        return self.report().get("unordered")

    def check_determinism(self) -> None:
        """Obeys `torch.use_deterministic_algorithms`, if it was turned on after compiling."""
        torch = sys.modules.get("torch")
        is_wanted = getattr(torch, "are_deterministic_algorithms_enabled", None)
        if not (torch and is_wanted and is_wanted()) or self._unordered_scatter is None:
            return
        message = (
            f"{self._unordered_scatter or 'the program'}: updates that may have the same index are"
            " made in no set order; compile it again now that deterministic algorithms are on"
        )
        if not torch.is_deterministic_algorithms_warn_only_enabled():
            raise RuntimeError(message)
        warnings.warn(message, stacklevel=2)

    def choose_device(self, device: DeviceLike) -> Device:
        if device is None:
            tied = max(pool["device"] for pool in self.description["pools"])
            is_tied = self.device_kind == "cuda" and tied >= 0
            return _devices.find(self.device_kind, tied if is_tied else None)
        if isinstance(device, int):
            return _devices.find(self.device_kind, device)
        return _devices.resolve(device)

    def match_globals(self, tensors: Mapping[str, Any], strict: bool) -> dict[str, Any]:
        """Returns the tensors that the program uses, under its own names for them."""
        unknown = [name for name in tensors if name not in self._own_names]
        if unknown and (strict or (self.globals and len(unknown) == len(tensors))):
            raise ValueError(f"the program has no weight or state named {unknown[0]!r}")
        return {self._own_names[n]: t for n, t in tensors.items() if n in self._own_names}

    def view_globals(self, matched: Mapping[str, Any]) -> dict[str, View]:
        """Checks all the tensors, so that a wrong one changes nothing, and waits for them."""
        views = {}
        for name, tensor in matched.items():
            is_strided = is_torch(tensor) and not tensor.is_contiguous()
            views[name] = view = View(tensor.contiguous() if is_strided else tensor, repr(name))
            expected, actual = self.globals[name]["type"], str(TensorType.of(view.tensor))
            if actual != expected:
                raise ValueError(f"weight {name!r}: expected {expected}, got {actual}")
        gpus = {
            v.tensor.device.index for v in views.values() if v.tensor.device.type == _capi.DL_CUDA
        }
        for index in gpus:
            _streams.wait_for_current(_devices.find("cuda", index), "weights cannot change")
        return views

    def save(self, path: Path, tensors: Mapping[str, Any]) -> None:
        views = self.view_globals(self.match_globals(tensors, strict=False))
        weights = [_capi.Weight(name.encode(), view.tensor) for name, view in views.items()]
        array = (_capi.Weight * len(weights))(*weights)
        library().mgArtifactSave(self.handle, os.fsencode(path), array, len(array))


def _find_host(artifact: Artifact, device: Device) -> "Host | None":
    """Returns what supplies the program's outside ops. Only that needs PyTorch."""
    if not (nodes := artifact.description["outside"]):
        return None
    if importlib.util.find_spec("torch") is None:
        raise ValueError(
            f"{nodes[0]['location']}: the outside op '{nodes[0]['name']}' needs PyTorch, which is"
            " not installed"
        )
    from .._outside.host import Host

    return Host(nodes, str(device))


class Loaded:
    def __init__(self, artifact: Artifact, device: Device, check: int | None = None) -> None:
        self.artifact = artifact
        self.device = device
        try:
            options = _capi.LoadOptions(device.handle, check is not None, check or 0)
        except RuntimeError as error:
            if type(error) is not RuntimeError:
                raise
            target = artifact.description["architecture"]
            raise RuntimeError(f"the program was compiled for {target}, but {error}") from None
        self.host = host = _find_host(artifact, device)
        ops = (host.ops, len(host.ops)) if host else (None, 0)
        load = library().mgProgramLoadWithOps
        self.handle = _capi.create(load, artifact.handle, byref(options), *ops)
        _capi.release_with(self, library().mgProgramRelease, self.handle, keeping=host)
        self._borrowed: dict[str, View] = {}
        # Tensors on the device that cannot be borrowed, each with the dense copy that is.
        self._mirrored: dict[str, tuple[Any, Any]] = {}
        self._watch = Watch()
        self._addresses: AddressCheck | None = None
        self.origin: Origin | None = None
        # How often `set_weights` was called.
        self.swaps = 0

    def _can_borrow(self, name: str, view: View, given: Any) -> bool:
        is_aligned = view.address and view.address % _TENSOR_ALIGNMENT == 0
        if self.artifact.globals[name]["is_state"] or not is_aligned:
            return False
        if is_torch(given):
            return view.owner is given and str(given.device) == str(self.device)
        is_array = isinstance(given, np.ndarray) and view.owner is given
        return is_array and given.flags.c_contiguous and self.device.kind == "cpu"

    def _needs_mirror(self, name: str, given: Any) -> bool:
        is_here = is_torch(given) and str(given.device) == str(self.device) and not given.is_sparse
        if self.artifact.globals[name]["is_state"] or not is_here:
            return False
        return not given.is_contiguous() or given.data_ptr() % _TENSOR_ALIGNMENT != 0

    def _refresh_mirrors(self) -> None:
        """Copies on every call, because a write through `.data` leaves no trace on a tensor."""
        with sys.modules["torch"].inference_mode():
            for name, (source, mirror) in self._mirrored.items():
                if source.dtype != mirror.dtype or source.shape != mirror.shape:
                    raise DeadInputError(f"weight {name!r} has changed its type or shape")
                mirror.copy_(source)

    def _lend(self, view: View, given: Any) -> Any:
        loan = _capi.Loan(next(_capi.loan_contexts), _capi.END_LOAN)
        _capi.loans[loan.context, view.address] = view, find_owner(given)
        return pointer(loan)

    def _set_tensors(self, given: Mapping[str, Any]) -> None:
        mirrored = {
            name: (tensor, tensor.new_empty(tensor.shape).copy_(tensor.detach()))
            for name, tensor in given.items()
            if self._needs_mirror(name, tensor)
        }
        tensors = {**given, **{name: mirror for name, (_, mirror) in mirrored.items()}}
        views = self.artifact.view_globals(tensors)
        borrowed = {n: view for n, view in views.items() if self._can_borrow(n, view, tensors[n])}
        weights = [_capi.Weight(name.encode(), view.tensor) for name, view in views.items()]
        loans: list[Any] = [
            self._lend(views[n], tensors[n]) if n in borrowed else None for n in views
        ]
        library().mgProgramSetWeights(
            self.handle,
            (_capi.Weight * len(views))(*weights),
            (POINTER(_capi.Loan) * len(views))(*loans),
            len(views),
        )
        self._note_sources(views, borrowed, mirrored)

    def _note_sources(
        self, names: Container[str], borrowed: dict[str, View], mirrored: dict[str, tuple[Any, Any]]
    ) -> None:
        """Replaces what is known of those weights. Calls read the tables without the lock."""
        self._borrowed = {n: v for n, v in self._borrowed.items() if n not in names} | borrowed
        self._mirrored = {n: m for n, m in self._mirrored.items() if n not in names} | mirrored
        watch = Watch()
        for name, view in self._borrowed.items():
            watch.add(f"weight {name!r}", view.owner, view.address)
        self._watch = watch
        self._note_addresses()

    def _find_transposed_weight(self) -> str | None:
        for name, view in self._borrowed.items():
            if is_torch(view.owner) and not view.owner.is_contiguous():
                return name
        return None

    def _note_addresses(self) -> None:
        tensors = [view.owner for view in self._borrowed.values()]
        is_quick = len(tensors) >= _MANY_WEIGHTS and all(map(is_torch, tensors))
        check = AddressCheck(tensors) if is_quick else None
        is_current = all(v.owner.data_ptr() == v.address for v in self._borrowed.values() if check)
        self._addresses = check if is_current and not self._find_transposed_weight() else None

    def set_weights(self, weights: Weights, strict: bool) -> None:
        """A call sees all of the change, or none of it."""
        with _swap_lock:
            self.swaps += 1
            if isinstance(weights, Mapping):
                changed = self.artifact.match_globals(weights, strict)
                self._set_tensors(changed)
            else:
                library().mgProgramLoadWeights(self.handle, os.fsencode(weights))
                names = dict.fromkeys(_read_tensor_names(weights))
                changed = self.artifact.match_globals(names, strict=False)
                self._note_sources(changed, {}, {})
            if self.origin:
                self.origin.disown(changed)

    def _follow_origin(self, origin: Origin) -> None:
        with _swap_lock:
            if replaced := origin.find_replaced_weights():
                self._set_tensors(self.artifact.match_globals(replaced, strict=True))
                origin.accept(replaced)

    def check_call(self, verb: str) -> None:
        self.artifact.check_determinism()
        self.check_weights(verb)

    def check_weights(self, verb: str) -> None:
        if self.origin and self.origin.find_replaced_weights():
            self._follow_origin(self.origin)
        if self._mirrored:
            self._refresh_mirrors()
        if (addresses := self._addresses) and addresses.passes():
            return None
        advice = "Give the program its weights again, with set_weights."
        if name := self._find_transposed_weight():
            raise DeadInputError(f"weight {name!r} has changed its strides. {advice}")
        try:
            return self._watch.check(verb, advice)
        except DeadInputError:
            pass  # Another thread may have replaced the dead weight since.
        with _swap_lock:
            self._watch.check(verb, advice)


def _read_tensor_names(path: Path) -> list[str]:
    """The library has validated the safetensors file by now."""
    with open(path, "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    return [name for name in header if name != "__metadata__"]
