"""Makes PyTorch's symbolic numbers behave as Python's do, for the code that is being traced."""

import contextlib
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import (
    GuardOnDataDependentSymNode,
    free_unbacked_symbols,
)

from .._origin.bytecode import Author, author_of
from . import numbers
from .errors import Refusal, Restart, is_traced, traced_frames
from .known import UNKNOWN
from .patching import replaced
from .recording import SYMBOLIC
from .session import Session, current

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "pow")


def _session_of_caller() -> Session | None:
    """Returns the session if it is the traced code that has called the method that asks."""
    frame = sys._getframe(2)
    if frame.f_code.co_name == "__instancecheck__" and frame.f_back:
        frame = frame.f_back
    return current() if is_traced(frame.f_code) else None


def _avoid_guard(session: Session, number: Any) -> None:
    """Rewritten code can test the size of an argument, where export would restrict that size."""
    is_truth = isinstance(number, torch.SymBool)
    if is_truth and (numbers.proven(number) or numbers.proven(torch.sym_not(number))):
        return
    is_users = author_of(next(traced_frames()).f_code.co_filename) is Author.USER
    if is_users and isinstance(restart := session.refuse_undecided(), Restart):
        raise restart


def _conversion(original: Callable[[Any], Any], convert: Callable[[Any], Any]) -> Any:
    def method(number: Any) -> Any:
        session = _session_of_caller()
        if session is None or not number.node.expr.free_symbols:
            return original(number)
        if not free_unbacked_symbols(number):
            _avoid_guard(session, number)
            return original(number)
        if (known := session.known.values(number)) is not UNKNOWN:
            return convert(known[0])
        with contextlib.suppress(GuardOnDataDependentSymNode):
            return original(number)
        raise session.refuse_undecided()

    return method


def _text(original: Callable[..., str]) -> Any:
    def method(number: Any, *specification: str) -> str:
        session = _session_of_caller()
        if session and (text := session.text_for(number, "".join(specification))):
            return text
        if session and session.has_regions and free_unbacked_symbols(number):
            raise Refusal("a number that depends on a tensor cannot be made a string here")
        return original(number, *specification)

    return method


def _get_attribute(number: Any, name: str) -> Any:
    """`isinstance` asks for `__class__` if the real class does not match."""
    if name == "__class__" and (session := _session_of_caller()) and session.has_regions:
        return numbers.number_type(number)
    return object.__getattribute__(number, name)


def _on_tensors(original: Callable[[Any, Any], Any], name: str, is_reflected: bool) -> Any:
    """PyTorch reasons about floats as about reals, with no NaN, infinity or rounding."""

    def method(number: Any, other: Any) -> Any:
        operands = (other, number) if is_reflected else (number, other)
        symbols = (s for n in operands if isinstance(n, SYMBOLIC) for s in n.node.expr.free_symbols)
        is_from_data = not all(symbol.is_integer for symbol in symbols)
        if not (is_from_data and numbers.number_type(other) and current()):
            return original(number, other)
        first, second = (numbers.as_tensor(value, torch.float64) for value in operands)
        return numbers.as_number(getattr(operator, name)(first, second))

    return method


def _counting(original: Callable[[Any, Any], Any] | None, name: str, is_reflected: bool) -> Any:
    """Lets a truth count as 0 or 1."""

    def method(number: Any, other: Any) -> Any:
        has_truth = torch.SymBool in (type(number), type(other)) and numbers.number_type(other)
        if not (has_truth and _session_of_caller()):
            return original(number, other) if original else NotImplemented
        first, second = (
            numbers.as_number(numbers.as_tensor(n).long()) if type(n) is torch.SymBool else n
            for n in ((other, number) if is_reflected else (number, other))
        )
        return getattr(operator, name)(first, second)

    return method


def _replacements() -> Iterator[tuple[type, str, Any]]:
    conversions: dict[str, Any] = {
        "bool": bool,
        "int": int,
        "float": float,
        "index": operator.index,
    }
    for kind in SYMBOLIC:
        yield kind, "__getattribute__", _get_attribute
        for name, convert in conversions.items():
            # An integer's truth is that of a comparison.
            is_own = (kind, name) != (torch.SymInt, "bool")
            if is_own and (original := getattr(kind, f"__{name}__", None)):
                yield kind, f"__{name}__", _conversion(original, convert)
        for name in ("__str__", "__repr__", "__format__"):
            yield kind, name, _text(getattr(kind, name))
    for name in (*_COMPARISONS, *_ARITHMETIC):
        for prefix in ("", "r") if name in _ARITHMETIC else ("",):
            original = getattr(torch.SymFloat, method := f"__{prefix}{name}__")
            yield torch.SymFloat, method, _on_tensors(original, name, bool(prefix))
            for kind in (torch.SymBool, torch.SymInt) if name in _ARITHMETIC else ():
                yield kind, method, _counting(getattr(kind, method, None), name, bool(prefix))


@contextlib.contextmanager
def pythonic_numbers() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for replacement in list(_replacements()):
            stack.enter_context(replaced(*replacement))
        yield
