"""Has the program keep what `print` would show, for the host to write out after the call."""

import builtins
import json
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .._importer.rewriting import example, placeholders
from .._printed import CAPACITY, WORD
from . import numbers
from .errors import Interruption, Refusal
from .known import untraced
from .recording import SYMBOLIC
from .session import Session

_FIELD = re.compile("\0(\\d+)\0")
# A larger tensor is shown by its type and shape.
_MAX_ELEMENTS = 1000


class NeedsLog(Interruption):
    """The module has no buffer to print to, so it has to be exported again with one."""


def _shown(session: Session, value: Any) -> Any:
    """Returns a value whose text has fields in place of its tensors."""

    class Member:
        def __init__(self, member: Any) -> None:
            self._text = session.text_for(member, "!r") or ""

        def __repr__(self) -> str:
            return self._text

    return pytree.tree_map_only((torch.Tensor, *SYMBOLIC), Member, value)


def _words(value: Any, device: torch.device) -> torch.Tensor:
    tensor = value if isinstance(value, torch.Tensor) else numbers.as_tensor(value)
    wide = tensor.double().view(torch.int64) if tensor.is_floating_point() else tensor.long()
    return wide.flatten().to(device)


def _record(session: Session, text: str, values: list[tuple[Any, str]]) -> None:
    if (log := session.log) is None:
        inputs = map(example, placeholders(session.recorder.graph))
        devices = [x.device for x in inputs if isinstance(x, torch.Tensor)] or [torch.device("cpu")]
        with untraced():
            session.notes.log = torch.zeros(CAPACITY, dtype=torch.int64, device=devices[0])
        raise NeedsLog("print is supported only by monograph.compile")
    parts: list[Any] = _FIELD.split(text)
    payload = []
    for place in range(1, len(parts), 2):
        value, specification = values[int(parts[place])]
        shape = list(value.shape) if isinstance(value, torch.Tensor) else None
        if shape and not all(type(size) is int for size in shape):
            raise Refusal("a tensor whose shape varies cannot be printed; print a sum of it")
        dtype = getattr(value, "dtype", None) or numbers.STORAGE[numbers.number_type(value) or int]
        if shape and value.numel() > _MAX_ELEMENTS:
            parts[place] = f"tensor(..., size={tuple(shape)}, dtype={dtype})"
        else:
            parts[place] = [str(dtype).removeprefix("torch."), shape, specification]
            payload.append(_words(value, log.device))
    header = json.dumps(parts).encode()
    header += b" " * (-len(header) % WORD)
    with untraced():
        packed = torch.frombuffer(bytearray(header), dtype=torch.int64).tolist()
    record = torch.cat([torch.tensor([len(packed), *packed], device=log.device), *payload])
    # The first word counts those that have been printed. What does not fit goes to the last.
    places = (log[0] + 1 + torch.arange(len(record), device=log.device)).clamp(max=CAPACITY - 1)
    log.index_copy_(0, places, record)
    log[:1].add_(len(record))


def trace_print(session: Session, call: Callable[[Callable[..., None]], None]) -> None:
    """`call` evaluates the arguments of a `print`, and passes them to the function that it gets."""

    def show(*items: Any, sep: str | None = " ", end: str | None = "\n", **options: Any) -> None:
        text = (" " if sep is None else sep).join(str(_shown(session, item)) for item in items)
        if not values and not session.nests:
            builtins.print(text, end=end, **options)
        elif options.get("file") is not None:
            raise Refusal("a program can print only to the standard output; leave out `file`")
        else:
            _record(session, text + ("\n" if end is None else end), values)

    values: list[tuple[Any, str]] = []
    outer, session.printed = session.printed, values
    try:
        call(show)
    finally:
        session.printed = outer


def trace_print_op(session: Session, _: Any, text: str, *args: Any, **kwargs: Any) -> None:
    """Stands in for PyTorch's own op."""
    trace_print(session, lambda show: show(text.format(*args, **kwargs)))
