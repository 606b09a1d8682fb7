"""The state of one trace."""

import contextlib
import dataclasses
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._sympy.numbers import int_oo

from .._importer.shards import require_local
from . import heap
from .errors import Refusal, traced_frames
from .heap import Heap
from .identities import Identities
from .known import UNKNOWN, Known, plain
from .notes import Notes
from .numbers import as_tensor, proven
from .patching import replaced
from .recording import SYMBOLIC, Recorder, Region
from .scope import Truth

_MAX_NESTING = 100


@dataclasses.dataclass
class Nest:
    """A branch or loop that is being traced."""

    before: Heap
    # The most times that its body runs, if that is known, and whether it runs just so often.
    bound: int | None = 1
    is_exact: bool = False
    # Whether the bound is only a guess, which is made once the body has been traced.
    is_guess: bool = False


@dataclasses.dataclass(frozen=True)
class Promise:
    """An object that must stay as it is, or else a merged value would not be what eager has."""

    holder: Any
    contents: heap.Contents
    refusal: Refusal


@dataclasses.dataclass(frozen=True)
class Effect:
    """A slot that is older than the call, to which a branch or loop has given a value."""

    holder: Any
    key: heap.Key
    place: str


class Session:
    def __init__(
        self,
        recorder: Recorder,
        outside: Heap,
        undecided: Callable[[types.FrameType | None], BaseException],
        notes: Notes,
    ) -> None:
        self.recorder, self.known = recorder, Known(recorder)
        # The objects that are older than the call.
        self.outside = outside
        # Returns what to raise if a frame needs a value that only the program will have.
        self.undecided = undecided
        self.notes = notes
        # Whether the code is in a loop that Python will run if it cannot be traced as a loop.
        self.is_trial = False
        # Whether it is in a `for` that will be unrolled in that case.
        self.may_unroll = False
        self.has_regions = False
        self.indices: set[Any] = set()
        self.nests: list[Nest] = []
        # What the `for` statements that are under way go through.
        self.iterated: tuple[Any, ...] = ()
        self.identities = Identities()
        # Why variables have been unbound, by their names.
        self.unbound: dict[str, Refusal] = {}
        self.is_in_message = False
        # What the program prints to, and the values in the `print` that is being traced.
        self.log: torch.Tensor | None = None
        self.printed: list[tuple[Any, str]] | None = None
        # Whatever is traced again is taken off these.
        self.promises: list[Promise] = []
        self.effects: list[Effect] = []
        self.appends: list[tuple[Any, list[Nest]]] = []

    def checkpoint(self) -> Callable[..., None]:
        """Returns a function that undoes all that is traced from now on, but for Python's state."""
        self.known.catch_up()
        mark, forgotten = self.recorder.last, len(self.known.forgotten)
        logs: list[list[Any]] = [self.promises, self.effects, self.appends]
        lengths = list(map(len, logs))

        def roll_back(keeps_writes: bool = False) -> None:
            self.recorder.discard(self.recorder.since(mark))
            for log, length in zip(logs, lengths, strict=True):
                del log[length:]
            if not keeps_writes:
                self.known.recall(forgotten)

        return roll_back

    @contextlib.contextmanager
    def inside(self, region: Region, nest: Nest) -> Iterator[None]:
        if torch._C._are_functorch_transforms_active():
            raise Refusal(
                "a branch or loop that depends on a tensor cannot be inside a transform of"
                " torch.func; use torch.where, or move it outside"
            )
        if len(self.nests) == _MAX_NESTING:
            raise Refusal(
                f"branches and loops nest over {_MAX_NESTING} deep; write a recursion whose depth"
                " depends on a tensor as a loop"
            )
        self.has_regions = True
        self.nests.append(nest)
        try:
            with self.known.inside(region), self.recorder.conditionally(region):
                yield
        finally:
            self.nests.pop()

    def iterating(self, *sources: Any) -> contextlib.AbstractContextManager[None]:
        return replaced(self, "iterated", (*self.iterated, *sources))

    def making_message(self) -> contextlib.AbstractContextManager[None]:
        return replaced(self, "is_in_message", True)

    def text_for(self, value: Any, specification: str) -> str | None:
        """Returns what stands in a message or a `print` for a value that the program will have."""
        if self.is_in_message:
            return "?"
        if self.printed is None:
            return None
        self.printed.append((value, specification))
        return f"\0{len(self.printed) - 1}\0"

    def truth(self, value: Any) -> Truth:
        """Returns what `bool(value)` would, as a new tensor if only the program can tell."""
        if isinstance(value, torch.SymBool) and (proven(value) or proven(torch.sym_not(value))):
            return proven(value)
        is_symbolic = isinstance(value, SYMBOLIC) and value.node.expr.free_symbols
        if not (is_symbolic or isinstance(value, torch.Tensor)):
            return bool(value)
        require_local([value], "a test")
        if (known := self.known.values(value)) is not UNKNOWN:
            return plain(known[0], bool)
        if not isinstance(value, torch.Tensor):
            value = as_tensor(value)
        count = value.numel()
        if isinstance(count, int) and count != 1:
            amount = "more than one value" if count else "no values"
            raise RuntimeError(f"Boolean value of Tensor with {amount} is ambiguous")
        scalar: torch.Tensor = value.reshape(()) if value.ndim else value
        return scalar.clone() if scalar.dtype == torch.bool else scalar != 0

    def assume_index(self, index: torch.SymInt, count: int | None) -> None:
        """Tells PyTorch the range of a new symbol, which the program then need not check."""
        self.indices.add(index.node.expr)
        upper = None if count is None else max(count - 1, 1)
        self.recorder.fake_mode.shape_env._constrain_range(index.node.expr, 0, upper or int_oo)

    def refuse_undecided(self) -> BaseException:
        return self.undecided(next(traced_frames(), None))


_local = threading.local()


def current() -> Session | None:
    """Returns this thread's session. Without one, rewritten code does what Python would."""
    return getattr(_local, "session", None)


@contextlib.contextmanager
def active(session: Session | None) -> Iterator[None]:
    outer, _local.session = current(), session
    try:
        yield
    finally:
        _local.session = outer
