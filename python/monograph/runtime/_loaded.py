"""An artifact, and its code and weights on a device. All instances of a program share them."""

import json
import os
import sys
from collections.abc import Iterable, Mapping
from ctypes import byref
from typing import Any, Protocol

import numpy as np

from . import _capi, _devices, _streams
from ._capi import library
from ._devices import Device, DeviceLike
from ._errors import DeadInputError
from ._tensors import TensorType, View, find_owner, is_torch
from ._watch import Watch

Path = str | os.PathLike[str]
Weights = Mapping[str, Any] | Path

_TENSOR_ALIGNMENT = 16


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
            _streams.get_current(_devices.find("cuda", index)).record_event().synchronize()
        return views

    def save(self, path: Path, tensors: Mapping[str, Any]) -> None:
        views = self.view_globals(self.match_globals(tensors, strict=False))
        weights = [_capi.Weight(name.encode(), view.tensor) for name, view in views.items()]
        array = (_capi.Weight * len(weights))(*weights)
        library().mgArtifactSave(self.handle, os.fsencode(path), array, len(array))


class Loaded:
    def __init__(self, artifact: Artifact, device: Device, check: int | None) -> None:
        self.artifact = artifact
        self.device = device
        try:
            options = _capi.LoadOptions(device.handle, check is not None, check or 0)
        except RuntimeError as error:
            if type(error) is not RuntimeError:
                raise
            target = artifact.description["architecture"]
            raise RuntimeError(f"the program was compiled for {target}, but {error}") from None
        self.handle = _capi.create(library().mgProgramLoad, artifact.handle, byref(options))
        _capi.release_with(self, library().mgProgramRelease, self.handle)
        self._borrowed: dict[str, View] = {}
        # Tensors on the device that cannot be borrowed, each with the dense copy that is.
        self._mirrored: dict[str, tuple[Any, Any]] = {}
        self._watch = Watch()
        self.origin: Origin | None = None

    def _can_borrow(self, name: str, view: View, given: Any) -> bool:
        is_aligned = view.address and view.address % _TENSOR_ALIGNMENT == 0
        if self.artifact.globals[name]["is_state"] or not is_aligned:
            return False
        if is_torch(given):
            return view.owner is given and str(given.device) == str(self.device)
        is_array = isinstance(given, np.ndarray) and view.owner is given
        return is_array and given.flags.c_contiguous and self.device.kind == "cpu"

    def _set_weight(self, name: str, view: View, given: Any) -> None:
        loan = None
        if self._can_borrow(name, view, given):
            loan = _capi.Loan(next(_capi.loan_contexts), _capi.END_LOAN)
            _capi.loans[loan.context, view.address] = view, find_owner(given)
        arguments = name.encode(), byref(view.tensor), loan and byref(loan)
        library().mgProgramSetWeight(self.handle, *arguments)
        self._forget(name)
        if loan:
            self._borrowed[name] = view

    def _needs_mirror(self, name: str, given: Any) -> bool:
        is_here = is_torch(given) and str(given.device) == str(self.device) and not given.is_sparse
        if self.artifact.globals[name]["is_state"] or not is_here:
            return False
        return not given.is_contiguous() or given.data_ptr() % _TENSOR_ALIGNMENT != 0

    def _refresh_mirrors(self) -> None:
        """Copies on every call, because a write through `.data` leaves no trace on a tensor."""
        with sys.modules["torch"].inference_mode():
            for name, (source, mirror) in list(self._mirrored.items()):
                if source.dtype != mirror.dtype or source.shape != mirror.shape:
                    raise DeadInputError(f"weight {name!r} has changed its type or shape")
                mirror.copy_(source)

    def _forget(self, name: str) -> None:
        self._borrowed.pop(name, None)
        self._mirrored.pop(name, None)

    def set_weights(self, weights: Weights, strict: bool) -> None:
        self._set_weights(weights, strict)
        if self.origin:
            names = weights if isinstance(weights, Mapping) else _read_tensor_names(weights)
            self.origin.disown(self.artifact.match_globals(dict.fromkeys(names), strict=False))

    def _set_weights(self, weights: Weights, strict: bool) -> None:
        try:
            if isinstance(weights, Mapping):
                weights = self.artifact.match_globals(weights, strict)
                dense = {
                    name: t.new_empty(t.shape).copy_(t.detach())
                    if self._needs_mirror(name, t)
                    else t
                    for name, t in weights.items()
                }
                for name, view in self.artifact.view_globals(dense).items():
                    self._set_weight(name, view, dense[name])
                    if dense[name] is not weights[name]:
                        self._mirrored[name] = weights[name], dense[name]
            else:
                library().mgProgramLoadWeights(self.handle, os.fsencode(weights))
                names = dict.fromkeys(_read_tensor_names(weights))
                for name in self.artifact.match_globals(names, strict=False):
                    self._forget(name)
        finally:
            watch = Watch()
            for name, view in self._borrowed.items():
                watch.add(f"weight {name!r}", view.owner, view.address)
            self._watch = watch

    def check_weights(self, verb: str) -> None:
        if self.origin and (replaced := self.origin.find_replaced_weights()):
            self._set_weights(replaced, strict=True)
            self.origin.accept(replaced)
        if self._mirrored:
            self._refresh_mirrors()
        self._watch.check(verb, "Give the program its weights again, with set_weights.")


def _read_tensor_names(path: Path) -> list[str]:
    """The library has validated the safetensors file by now."""
    with open(path, "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    return [name for name in header if name != "__metadata__"]
