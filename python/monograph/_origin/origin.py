"""Has a loaded program follow the weights of its module, and notice all other changes to it."""

import collections
import threading
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import torch

from .._importer.module import identity
from .._quantized.derived import is_wrapper
from ..runtime._errors import stale
from .derivations import Derivations
from .survey import Difference, Survey


def _memory_of(tensor: torch.Tensor) -> Hashable:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return identity(tensor) if is_plain else id(tensor)


def _version_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _find_written(versions: Mapping[str, tuple[torch.Tensor, int]]) -> dict[str, torch.Tensor]:
    return {name: t for name, (t, version) in versions.items() if _version_of(t) != version}


def _can_stand_in(old: Any, new: Any) -> bool:
    if not (isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor)):
        return False
    if is_wrapper(old) != is_wrapper(new):
        return False
    return all(getattr(old, n) == getattr(new, n) for n in ("dtype", "shape", "device", "layout"))


class SurveyedOrigin:
    """Implements the runtime's `Origin`."""

    def __init__(
        self, survey: Survey, weights: Mapping[str, torch.Tensor], state: Iterable[str], device: str
    ) -> None:
        """`state` names the globals that are the program's own, and `device` is where it runs."""
        self._survey, self._lock = survey, threading.Lock()
        paths = collections.defaultdict(list)
        for path, tensor in survey.tensors.items():
            paths[_memory_of(tensor)].append(path)
        # Where the source holds each weight that is followed. A tied one has several paths.
        self._paths = {name: paths[_memory_of(tensor)] for name, tensor in weights.items()}
        self._derivations = Derivations(survey, weights)
        self._unaccepted: dict[str, torch.Tensor] = {}
        # The weights of which the program has a copy on its own device, with their versions.
        self._remote = {
            name: (tensor, _version_of(tensor))
            for name, tensor in weights.items()
            if str(tensor.device) != device
        }
        of_weights = {path for paths in self._paths.values() for path in paths}
        self._frozen = {
            path: (tensor, _version_of(tensor))
            for path, tensor in survey.tensors.items()
            if survey.may_be_frozen(tensor, is_weight=path in of_weights)
        }
        self.disown(state)

    def find_replaced_weights(self) -> Mapping[str, Any]:
        if self._frozen and (written := _find_written(self._frozen)):
            raise stale(f"{next(iter(written))} has been written")
        is_quiet = self._survey.sentinel.is_quiet() and self._derivations.is_quiet()
        if is_quiet and not self._unaccepted and not self._remote:
            return {}
        with self._lock:
            if not self._survey.sentinel.is_quiet():
                survey, differences = self._survey.repeat()
                self._unaccepted |= self._follow(survey, differences)
                self._unaccepted |= self._derivations.follow(survey)
                self._survey = survey
            elif not self._derivations.is_quiet():
                self._unaccepted |= self._derivations.follow(self._survey)
            return _find_written(self._remote) | self._unaccepted

    def _follow(self, survey: Survey, differences: list[Difference]) -> dict[str, torch.Tensor]:
        for difference in differences:
            if difference.path in self._frozen or not _can_stand_in(difference.old, difference.new):
                raise stale(difference)
        changed, replaced = {difference.path for difference in differences}, {}
        for name, paths in self._paths.items():
            if changed.intersection(paths):
                tensors = [survey.tensors[path] for path in paths]
                if len(set(map(_memory_of, tensors))) > 1:
                    raise stale(f"{' and '.join(paths)} have been untied")
                replaced[name] = tensors[0]
        return replaced

    def accept(self, weights: Mapping[str, Any]) -> None:
        with self._lock:
            for name, tensor in weights.items():
                if self._unaccepted.get(name) is tensor:
                    del self._unaccepted[name]
                if name in self._remote:
                    self._remote[name] = tensor, _version_of(tensor)

    def disown(self, names: Iterable[str]) -> None:
        with self._lock:
            for name in names:
                for followed in (self._paths, self._unaccepted, self._remote):
                    followed.pop(name, None)
                self._derivations.disown(name)
