"""Makes PyTorch's symbolic numbers behave as Python's do, for the code that is being traced."""

import contextlib
import itertools
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import (
    GuardOnDataDependentSymNode,
    free_unbacked_symbols,
)

from . import arithmetic, numbers
from .errors import Refusal, Restart, is_in_users_code, is_traced
from .known import UNKNOWN
from .patching import replaced
from .recording import SYMBOLIC
from .session import Session, current
from .texts import require_logging

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_ON_TENSORS = (*_COMPARISONS, "add", "sub", "mul", "truediv", "pow")


def _session_of_caller() -> Session | None:
    """Returns the session if it is the traced code that has called the method that asks."""
    frame = sys._getframe(2)
    if frame.f_code.co_name in ("__instancecheck__", "__bool__") and frame.f_back:
        frame = frame.f_back
    return current() if is_traced(frame.f_code) else None


def _avoid_guard(session: Session, number: Any) -> None:
    """Rewritten code can test the size of an argument, where export would restrict that size."""
    is_truth = isinstance(number, torch.SymBool)
    if is_truth and (numbers.proven(number) or numbers.proven(torch.sym_not(number))):
        return
    if is_in_users_code() and isinstance(restart := session.refuse_undecided(), Restart):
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
        if session := _session_of_caller():
            if text := session.text_for(number, "".join(specification)):
                return text
            if free_unbacked_symbols(number) and session.has_regions:
                raise Refusal("a number that depends on a tensor cannot be made a string here")
            if number.node.expr.free_symbols:
                require_logging("a number that is not known while compiling")
        return original(number, *specification)

    return method


def passes_for_plain(session: Session, number: Any) -> bool:
    """A library may fix a size that it takes for an `int`."""
    return bool(session.has_regions or free_unbacked_symbols(number) or is_in_users_code())


def _get_attribute(number: Any, name: str) -> Any:
    """`isinstance` asks for `__class__` if the real class does not match."""
    session = _session_of_caller() if name == "__class__" else None
    if session and passes_for_plain(session, number):
        return numbers.number_type(number)
    return object.__getattribute__(number, name)


def _is_real_from_data(number: Any) -> bool:
    symbols = number.node.expr.free_symbols if isinstance(number, SYMBOLIC) else ()
    return not all(symbol.is_integer for symbol in symbols)


def _operator(original: Callable[[Any, Any], Any] | None, name: str, is_reflected: bool) -> Any:
    apply = getattr(operator, name)

    def method(number: Any, other: Any) -> Any:
        first, second = operands = (other, number) if is_reflected else (number, other)
        is_ours = numbers.number_type(other) and current()
        if is_ours and name in arithmetic.OPERATORS and (session := _session_of_caller()):
            arithmetic.check_operator(session, name, first, second)
            if torch.SymBool in map(type, operands):
                return apply(numbers.as_count(first), numbers.as_count(second))
            is_power = name == "pow" and type(second) is torch.SymInt
            if is_power and numbers.number_type(first) is int and free_unbacked_symbols(second):
                return arithmetic.raise_to_integer(first, second)
        # PyTorch reasons about floats as about reals, with no NaN, infinity or rounding.
        if is_ours and name in _ON_TENSORS and any(map(_is_real_from_data, operands)):
            return numbers.as_number(
                apply(*(numbers.as_tensor(n, torch.float64) for n in operands))
            )
        return original(number, other) if original else NotImplemented

    return method


def _rounding(original: Callable[..., Any]) -> Any:
    def method(number: Any, *digits: int | None) -> Any:
        if digits in ((), (None,)) and _session_of_caller():
            arithmetic.check_rounding(number)
        return original(number, *digits)

    return method


def _exclusive_or(original: Callable[[Any, Any], Any] | None) -> Any:
    """Export has no such operator on numbers."""

    def method(number: Any, other: Any) -> Any:
        if numbers.number_type(other) in (bool, int) and _session_of_caller():
            return numbers.as_number(numbers.as_tensor(number) ^ numbers.as_tensor(other))
        return original(number, other) if original else NotImplemented

    return method


def _hash(original: Callable[[Any], int]) -> Any:
    def method(number: Any) -> int:
        if (session := _session_of_caller()) and free_unbacked_symbols(number):
            raise session.refuse_undecided()
        return original(number)

    return method


def _is_integer(number: torch.SymFloat) -> Any:
    return numbers.as_number(numbers.as_tensor(number).frac() == 0)


def _replacements() -> Iterator[tuple[type, str, Any]]:
    conversions: dict[str, Any] = {
        "bool": bool,
        "int": int,
        "float": float,
        "index": operator.index,
    }
    for kind in SYMBOLIC:
        yield kind, "__getattribute__", _get_attribute
        yield kind, "__hash__", _hash(kind.__hash__)
        for name, convert in conversions.items():
            # An integer's truth is that of a comparison.
            is_own = (kind, name) != (torch.SymInt, "bool")
            if is_own and (original := getattr(kind, f"__{name}__", None)):
                yield kind, f"__{name}__", _conversion(original, convert)
        for name in ("__str__", "__repr__", "__format__"):
            yield kind, name, _text(getattr(kind, name))
        for name, prefix in itertools.product(arithmetic.OPERATORS, ("", "r")):
            method = f"__{prefix}{name}__"
            yield kind, method, _operator(getattr(kind, method, None), name, bool(prefix))
    yield torch.SymFloat, "is_integer", _is_integer
    yield torch.SymInt, "__invert__", lambda number: -number - 1
    yield torch.SymBool, "__neg__", lambda truth: -numbers.as_count(truth)
    for method in ("__floor__", "__ceil__", "__trunc__", "__round__"):
        yield torch.SymFloat, method, _rounding(getattr(torch.SymFloat, method))
    for whole, method in itertools.product((torch.SymInt, torch.SymBool), ("__xor__", "__rxor__")):
        yield whole, method, _exclusive_or(getattr(whole, method, None))
    for ordered, name in itertools.product((torch.SymInt, torch.SymFloat), _COMPARISONS):
        yield ordered, f"__{name}__", _operator(getattr(ordered, f"__{name}__"), name, False)


@contextlib.contextmanager
def pythonic_numbers() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for replacement in list(_replacements()):
            stack.enter_context(replaced(*replacement))
        yield
