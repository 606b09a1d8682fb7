"""Where a generator gets the program for a call."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch

from ..program import Program
from ..runtime._loaded import Path
from ._memory import Memory
from ._method import Method
from ._request import Sizes
from ._staging import Staging
from ._tasks import Job


@dataclasses.dataclass
class Compiled:
    program: Program
    # The entry that takes a request.
    entry: str
    method: Method
    sizes: Sizes
    device: torch.device
    # It is None if the caches last only as long as a call.
    memory: Memory | None

    def __post_init__(self) -> None:
        self._first_swaps = self._count_swaps()
        self.staging = Staging(self.device)

    @functools.cached_property
    def launch(self) -> Callable[..., dict[str, torch.Tensor]]:
        """Takes the tensors of a request, and returns the results by name."""
        function = self.program.entry(self.entry)
        # A program with a memory returns only counts, which the next call may write over.
        return function._repeater() if self.memory else function

    def _count_swaps(self) -> int:
        return self.program._loaded.swaps if self.program._loaded else 0

    @property
    def has_other_weights(self) -> bool:
        """Says whether `set_weights` has given it weights whose changes the memory cannot see."""
        return self._count_swaps() != self._first_swaps


class Catalog(Protocol):
    @property
    def compiled(self) -> Sequence[Compiled]:
        """The programs that it has now."""

    def find(self, job: Job) -> Compiled:
        """Returns a program that can do the job."""

    def save(self, path: Path, options: dict[str, Any]) -> None:
        """Writes an artifact whose settings default to the `options`."""
