"""What the traces of one compilation tell the code around them."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator

import torch

# The most trips that are unrolled in place of a loop that could not be traced as one.
MAX_UNROLLED_TRIPS = 4096


@dataclasses.dataclass
class Notes:
    # Whether a loop that Python could run may be traced as a loop, and how many trips that saved.
    may_roll: bool = True
    rolled_trips: int = 0
    # The tensors from outside whose values have decided something.
    consulted: set[torch.Tensor] = dataclasses.field(default_factory=set)
    # The state that the program prints to, once it is known to need one.
    log: torch.Tensor | None = None
    # The attributes that every call sets before it reads them, by their objects' `id`.
    scratch: set[tuple[int, str]] = dataclasses.field(default_factory=set)


_notes: contextvars.ContextVar[Notes | None] = contextvars.ContextVar("notes", default=None)


def current_notes() -> Notes:
    return _notes.get() or Notes()


@contextlib.contextmanager
def taking(notes: Notes) -> Iterator[None]:
    token = _notes.set(notes)
    try:
        yield
    finally:
        _notes.reset(token)
