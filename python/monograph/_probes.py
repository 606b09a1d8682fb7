"""Finds the first line at which a compiled program and eager differ.

The function is run in both ways with probes. Each call of a PyTorch function in the source is a
site, and a probe keeps a sample of the first values that its site gives.
"""

import dataclasses
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ._flow.errors import is_traced

# How many runs of a site are kept, and how many elements of each.
_RUNS, _ELEMENTS = 64, 64
# Every probe is a few more ops to compile.
_MAX_SITES = 400


@dataclasses.dataclass(frozen=True)
class Site:
    file: str
    line: int
    columns: tuple[int | None, int | None]
    function: str


def _site_of(function: Any) -> Site | None:
    """Returns the innermost place in the traced code, if this call is made on its behalf."""
    frame: Any = sys._getframe(2)
    while frame and not is_traced(frame.f_code):
        if frame.f_globals.get("__name__", "").startswith("monograph."):
            return None
        frame = frame.f_back
    if frame is None:
        return None
    place = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    return Site(frame.f_code.co_filename, frame.f_lineno, place[2:], function.__name__)


def _sample(tensor: torch.Tensor) -> torch.Tensor:
    """Returns evenly spaced elements, and the mean magnitude of all."""
    flat = tensor.flatten().double()
    picked = flat[:: -(-len(flat) // (_ELEMENTS - 1))]
    padding = picked.new_zeros(_ELEMENTS - 1 - len(picked))
    return torch.cat([picked, padding, flat.abs().nan_to_num(0, 0, 0).mean()[None]])


def _can_be_probed(result: Any, function: Any) -> bool:
    if not isinstance(result, torch.Tensor) or result.is_complex() or "empty" in function.__name__:
        return False
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(result)
    return not is_wrapped and all(type(size) is int and size > 0 for size in result.shape)


class _Watcher(TorchFunctionMode):
    def __init__(self, see: Callable[[Site, torch.Tensor], None]) -> None:
        super().__init__()
        self._see = see

    def __torch_function__(
        self,
        function: Any,
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if _can_be_probed(result, function) and (site := _site_of(function)):
            self._see(site, result)
        return result


@dataclasses.dataclass(frozen=True)
class Reading:
    site: Site
    run: int
    dtype: torch.dtype
    sample: torch.Tensor


def read_eagerly(call: Callable[[], Any]) -> list[Reading]:
    """Returns the readings of all probes, in the order in which they are made."""
    readings: list[Reading] = []
    runs: dict[Site, int] = {}

    def see(site: Site, value: torch.Tensor) -> None:
        if (site in runs or len(runs) < _MAX_SITES) and runs.setdefault(site, 0) < _RUNS:
            readings.append(Reading(site, runs[site], value.dtype, _sample(value).cpu()))
            runs[site] += 1

    with _Watcher(see):
        call()
    return readings


class Probed(torch.nn.Module):
    """Calls a function, and returns each site's number of runs and its samples."""

    def __init__(self, function: Callable[..., Any], sites: Sequence[Site], device: Any) -> None:
        super().__init__()
        self.function, self.device, self.training = function, device, False
        self.sites = tuple(map(dataclasses.astuple, sites))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        options = {"device": self.device}
        # The last row takes the runs for which there is no room.
        probes = {
            Site(*site): (
                torch.zeros(1, dtype=torch.int64, **options),
                torch.zeros(_RUNS + 1, _ELEMENTS, dtype=torch.float64, **options),
            )
            for site in self.sites
        }

        def see(site: Site, value: torch.Tensor) -> None:
            if site in probes:
                runs, samples = probes[site]
                samples.index_copy_(0, runs.clamp(max=_RUNS), _sample(value).to(self.device)[None])
                runs.add_(1)

        with _Watcher(see):
            self.function(*args, **kwargs)
        return list(probes.values())
