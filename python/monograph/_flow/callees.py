"""Stand-ins for the built-in functions that insist on a plain value."""

import builtins
import functools
import math
import operator
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from . import arithmetic, numbers
from .branches import Choice, branch
from .recording import SYMBOLIC
from .rows import Rows
from .sequences import Indexed, Replay, make_range
from .session import Session, current
from .symbolic import passes_for_plain

_ELEMENTWISE = (
    *("sqrt", "exp", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "hypot"),
    *("isnan", "isinf", "isfinite", "copysign", "floor", "ceil", "trunc"),
)


def _session() -> Session:
    session = current()
    assert session
    return session


def _scalar(value: Any) -> Any:
    return value.item() if isinstance(value, torch.Tensor) and value.numel() == 1 else value


def _bool(value: Any = False) -> Any:
    truth = _session().truth(value.length if type(value) is Rows else value)
    return truth if isinstance(truth, bool) else numbers.as_number(truth)


def _converter(kind: type) -> Callable[..., Any]:
    def convert(*args: Any, **kwargs: Any) -> Any:
        value = _scalar(args[0]) if len(args) == 1 else None
        if not isinstance(value, SYMBOLIC):
            return kind(*args, **kwargs)
        if numbers.number_type(value) is kind:
            return value
        return numbers.as_number(numbers.as_tensor(value).to(numbers.STORAGE[kind]))

    return convert


def _divmod(dividend: Any, divisor: Any) -> Any:
    is_symbolic = isinstance(dividend, SYMBOLIC) or isinstance(divisor, SYMBOLIC)
    arithmetic.check_operator(_session(), "floordiv", dividend, divisor)
    return (dividend // divisor, dividend % divisor) if is_symbolic else divmod(dividend, divisor)


def _len(value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.ndim:
        return value.shape[0]
    return value.length if type(value) in (Rows, Indexed) else len(value)


def _isinstance(value: Any, kind: Any) -> bool:
    if type(value) is Choice:
        value.refuse()
    if isinstance(value, SYMBOLIC) and (plain := numbers.number_type(value)):
        passes = passes_for_plain(_session(), value) and isinstance(plain(), kind)
        return passes or isinstance(value, kind)
    as_number = [isinstance(number, kind) for number in (0, 0.0)]
    if isinstance(value, torch.Tensor) and as_number != [isinstance(value, kind)] * 2:
        _session().identities.require_tensor(value)
    return isinstance(value, kind)


def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) != 1 or kwargs:
        return type(*args, **kwargs)
    (value,) = args
    if type(value) is Choice:
        value.refuse()
    _session().identities.require_tensor(value)
    if isinstance(value, SYMBOLIC):
        return numbers.number_type(value)
    return list if type(value) is Rows else type(value)


def _extremum(name: str, is_better: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def better(best: Any, other: Any) -> Any:
        if numbers.number_type(best) is numbers.number_type(other) is int:
            return getattr(torch, f"sym_{name}")(best, other)
        session, arms = _session(), (lambda: other, lambda: best)
        return branch(session, session.truth(is_better(other, best)), arms, roots=[best, other])

    def find(*args: Any, **options: Any) -> Any:
        items = list(args[0]) if len(args) == 1 else args
        if options or not any(isinstance(item, (torch.Tensor, *SYMBOLIC)) for item in items):
            return getattr(builtins, name)(items, **options)
        return functools.reduce(better, items)

    return find


def _search(stops_at: bool) -> Callable[..., Any]:
    """Makes `any` if `stops_at` is true, and else `all`."""

    def go_through(replay: Replay, start: int, roots: list[Any]) -> Any:
        session = _session()
        for position, item in replay.starting_at(start):
            truth = session.truth(item)
            if not isinstance(truth, bool):
                stop, go_on = (
                    (lambda: stops_at),
                    functools.partial(go_through, replay, position, roots),
                )
                arms = (stop, go_on) if stops_at else (go_on, stop)
                return branch(session, truth, arms, roots=roots, is_test=True)
            if truth == stops_at:
                return stops_at
        return not stops_at

    def search(items: Iterable[Any]) -> Any:
        if isinstance(items, torch.Tensor) and items.ndim == 1:
            return _bool(items.any() if stops_at else items.all())
        return _bool(go_through(Replay(iter(items)), 0, _parts_of(items)))

    return search


def _is_in_range(item: torch.Tensor, members: range) -> Any:
    if not members:
        return False
    least, most = sorted((members[0], members[-1]))
    return _bool((item >= least) & (item <= most) & ((item - least) % members.step == 0))


def contains(item: Any, container: Any) -> Any:
    """Is `item in container`."""
    if isinstance(container, torch.Tensor):
        return _bool((container == item).any())
    is_scalar = isinstance(item, SYMBOLIC) or (isinstance(item, torch.Tensor) and item.numel() == 1)
    if is_scalar and type(container) is range and numbers.number_type(_scalar(item)) is int:
        return _is_in_range(numbers.as_tensor(_scalar(item)), container)
    is_listed = type(container) in (list, tuple) or (
        type(container) in (set, frozenset) and isinstance(item, SYMBOLIC)
    )
    if is_scalar and is_listed and all(map(numbers.number_type, container)):
        return _search(stops_at=True)([item == member for member in container])
    return item in container


def _parts_of(items: Iterable[Any]) -> list[Any]:
    """Returns what a generator may change as it goes on."""
    frame = getattr(items, "gi_frame", None)
    return [value for name, value in frame.f_locals.items() if name != ".0"] if frame else []


def _math(name: str) -> Callable[..., Any]:
    def compute(*args: Any) -> Any:
        values = list(map(_scalar, args))
        if not any(isinstance(value, SYMBOLIC) for value in values):
            return getattr(math, name)(*values)
        tensors = [numbers.as_tensor(value, torch.float64) for value in values]
        if name == "log" and len(values) == 2:
            logarithm, of_base = map(compute, values)
            arithmetic.check_operator(_session(), "truediv", logarithm, of_base)
            return logarithm / of_base
        result = getattr(torch, name)(*tensors)
        arithmetic.check_function(name, tensors[0], result)
        return numbers.as_number(result.long() if name in ("floor", "ceil", "trunc") else result)

    return compute


def _is_close(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    values = [_scalar(a), _scalar(b)]
    if not any(isinstance(value, SYMBOLIC) for value in values):
        return math.isclose(*values, rel_tol=rel_tol, abs_tol=abs_tol)
    x, y = (numbers.as_tensor(value, torch.float64) for value in values)
    gap, tolerance = (x - y).abs(), (torch.maximum(x.abs(), y.abs()) * rel_tol).clamp(min=abs_tol)
    return _bool((x == y) | (gap.isfinite() & (gap <= tolerance)))


_BUILT_IN: dict[str, Callable[..., Any]] = {
    "bool": _bool,
    "int": _converter(int),
    "float": _converter(float),
    "divmod": _divmod,
    "len": _len,
    "type": _type,
    "isinstance": _isinstance,
    "range": make_range,
    "max": _extremum("max", operator.gt),
    "min": _extremum("min", operator.lt),
    "any": _search(stops_at=True),
    "all": _search(stops_at=False),
}
_MATH = {name: _math(name) for name in _ELEMENTWISE} | {"isclose": _is_close}
_TORCH = {"is_tensor": lambda value: _isinstance(value, torch.Tensor)}
_TABLES: dict[types.ModuleType, Mapping[str, Callable[..., Any]]] = {
    builtins: _BUILT_IN,
    math: _MATH,
    torch: _TORCH,
}

# How their calls are spelled.
NAMES = frozenset(
    spelling
    for module, table in _TABLES.items()
    for name in table
    for spelling in (name, f"{module.__name__}.{name}")
)


def stand_in_for(function: Any) -> Any:
    """Export has replaced some of the built-ins, so they are looked up anew."""
    for module, table in _TABLES.items():
        for name, ours in table.items():
            if getattr(module, name) is function:
                return ours
    return function
