"""Compiles a transducer's search for each batch that a generator is asked for."""

from collections.abc import Callable, Sequence
from typing import Any

import transformers

from .._entry import Entry
from .._errors import CompileError
from ..program import Program
from ..runtime._loaded import Path
from ._catalog import Compiled
from ._method import Method
from ._models import overridden_methods
from ._request import Sizes, Text, make_request, tensors_of
from ._saved import ABOUT, REQUEST, describe
from ._tasks import Job, Task
from ._transducer import Transducer

TRANSDUCERS = {"parakeet_rnnt": "ParakeetForRNNT", "parakeet_tdt": "ParakeetForTDT"}


class TransducerCompiler:
    """The catalog of a transducer that has its model at hand."""

    def __init__(
        self, task: Task, length: int, batch_size: int, compile: Callable[..., Program]
    ) -> None:
        model = task.model
        if model.training:
            raise CompileError("the model is in training mode; call model.eval() first")
        if own := overridden_methods(
            model, getattr(transformers, TRANSDUCERS[model.config.model_type])
        ):
            raise CompileError(
                f"{type(model).__name__} has its own {min(own)}, which the program would not follow"
            )
        self._task, self._length = task, length
        self._batch_size, self._compile = batch_size, compile
        self._programs: dict[int, Compiled] = {}

    @property
    def compiled(self) -> Sequence[Compiled]:
        return list(self._programs.values())

    def _sizes(self, rows: int) -> Sizes:
        return Sizes(rows, self._length, self._task.model.joint.head.out_features, (), (), False)

    def _build(self, job: Job, sizes: Sizes, description: str = "") -> Program:
        search = Transducer(self._task.model, description).eval()
        request = make_request(self._task, job, Text.of(job, sizes.length, sizes), Method(), sizes)
        entries = [Entry(tuple(tensors_of(request)), method=REQUEST)]
        if description:
            entries.append(Entry(method=ABOUT))
        return self._compile(search, entries=entries)

    def require_feasible(self, job: Job) -> None:
        """The task has refused all that the search would not follow."""

    def find(self, job: Job) -> Compiled:
        needed = len(job.prompt)
        rows = min((n for n in (self._batch_size, *self._programs) if n >= needed), default=needed)
        if rows not in self._programs:
            sizes = self._sizes(rows)
            program, device = self._build(job, sizes), self._task.model.device
            self._programs[rows] = Compiled(program, REQUEST, Method(), sizes, device, None)
        return self._programs[rows]

    def save(self, path: Path, options: dict[str, Any]) -> None:
        job, sizes = self._task.example_job(1, dict(options)), self._sizes(self._batch_size)
        self._build(job, sizes, describe(self._task, options, Method().widened(), sizes)).save(path)
