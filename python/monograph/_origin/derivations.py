"""Follows the weights that are not a module's own tensors, but were made from them."""

from collections.abc import Hashable, Mapping

import torch

from .._importer.module import identity
from .._ir.text import Unsupported
from .._quantized.derived import Derived, Stamp
from ..runtime._errors import stale
from .survey import Survey


def _renewed(derived: Derived, paths: list[str], survey: Survey) -> Derived:
    source, *others = (survey.tensors[path] for path in paths)
    if any(other is not source for other in others):
        raise stale(f"{' and '.join(paths)} have been untied")
    if source is derived.source and derived.stamp.is_current():
        return derived
    try:
        if (renewed := Derived.make(source, derived.recipe)).has_form_of(derived):
            return renewed
    except Unsupported:
        pass
    raise stale(f"{paths[0]} has been quantized in another way")


class Derivations:
    """Makes such weights again when their sources are written or replaced."""

    def __init__(self, survey: Survey, weights: Mapping[str, torch.Tensor]) -> None:
        paths: dict[int, list[str]] = {}
        for path, tensor in survey.tensors.items():
            paths.setdefault(id(tensor), []).append(path)
        self._derived = [derived for derived in survey.derived if id(derived.source) in paths]
        self._paths = [paths[id(derived.source)] for derived in self._derived]
        names = {identity(tensor): name for name, tensor in weights.items()}
        # The program's name for each part that it reads.
        self._names = [
            {role: names[key] for role, t in derived.parts.items() if (key := identity(t)) in names}
            for derived in self._derived
        ]
        self._stamp: Stamp | None = None

    def is_quiet(self) -> bool:
        """Says whether the sources are as `follow` last found them. It may miss a replacement."""
        stamp = self._stamp
        return not self._derived or (stamp is not None and stamp.is_current())

    def follow(self, survey: Survey) -> dict[str, torch.Tensor]:
        """Returns the weights that have changed."""
        self._stamp = None
        stamp = Stamp([survey.tensors[paths[0]] for paths in self._paths])
        renewed = [
            _renewed(derived, paths, survey) if names else derived
            for derived, paths, names in zip(self._derived, self._paths, self._names, strict=True)
        ]
        changed: dict[str, torch.Tensor] = {}
        memory: dict[str, Hashable] = {}
        for old, new, names in zip(self._derived, renewed, self._names, strict=True):
            for role, name in names.items():
                if memory.setdefault(name, identity(new.parts[role])) != identity(new.parts[role]):
                    raise stale(f"the weights that share {name} have been untied")
                if new is not old:
                    changed[name] = new.parts[role]
        self._derived, self._stamp = renewed, stamp
        return changed

    def disown(self, name: str) -> None:
        self._names = [{r: n for r, n in names.items() if n != name} for names in self._names]
