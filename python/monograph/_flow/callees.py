"""Stand-ins for the built-in functions that insist on a plain value."""

import builtins
import contextlib
import dataclasses
import functools
import math
import operator
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch

from . import arithmetic, numbers
from .branches import Choice, branch
from .errors import is_traced
from .heap import Transparent
from .iteration import run_indexed
from .patching import replaced
from .recording import SYMBOLIC
from .rows import Rows
from .scope import Scope
from .sequences import Indexed, Replay, make_range
from .session import Session, current
from .symbolic import passes_for_plain

_ROUNDINGS = ("floor", "ceil", "trunc")
_ELEMENTWISE = (
    *("sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc", "lgamma"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("isnan", "isinf", "isfinite", "copysign", "fmod", *_ROUNDINGS),
)
# What computes each function of `math` on tensors.
_ON_TENSORS: dict[str, Callable[..., torch.Tensor]] = {
    **{name: getattr(torch, name) for name in _ELEMENTWISE},
    "fabs": torch.abs,
    "degrees": torch.rad2deg,
    "radians": torch.deg2rad,
    "hypot": lambda first, *others: functools.reduce(torch.hypot, others, first.abs()),
}
_PLAIN_POWER = math.pow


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
        if kind is int:
            arithmetic.check_rounding(value)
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


@dataclasses.dataclass
class _Total(Transparent):
    value: Any


def _fold(combine: Callable[[Any, Any], Any], rows: Rows, start: Any) -> Any:
    """Is `functools.reduce`, as a loop of the program."""
    total = _Total(start)

    def add(item: Any) -> None:
        total.value = combine(total.value, item)

    items = Indexed(rows.bounded_length, rows.__getitem__)
    run_indexed(_session(), Scope(), items, add, [total])
    return total.value


def _has_open_length(value: Any) -> bool:
    return type(value) is Rows and isinstance(value.length, torch.SymInt)


def _add(first: Any, second: Any) -> Any:
    arithmetic.check_operator(_session(), "add", first, second)
    return numbers.as_count(first) + numbers.as_count(second)


def _sum(iterable: Any, /, start: Any = 0) -> Any:
    if _has_open_length(iterable):
        return _fold(_add, iterable, start)
    # A generator may write what it has yielded, so its items are added as they come.
    items = iter(iterable)
    plain: list[Any] = []
    for item in items:
        if isinstance(item, (torch.Tensor, *SYMBOLIC)):
            return functools.reduce(_add, items, _add(sum(plain, start), item))
        plain.append(item)
    return sum(plain, start)


def _choose(test: Any, if_true: Any, if_false: Any) -> Any:
    session, options = _session(), [if_true, if_false]
    if isinstance(truth := session.truth(test), bool):
        return if_true if truth else if_false
    if torch._C._are_functorch_transforms_active():
        return torch.where(truth, if_true, if_false)
    # An integer tensor could not hold the float.
    if float in map(numbers.number_type, options):
        options = [numbers.as_number(x) if numbers.is_integer_scalar(x) else x for x in options]
    return branch(session, truth, (lambda: options[0], lambda: options[1]), roots=options)


def _extremum(name: str, is_better: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    plain, on_sizes = getattr(builtins, name), getattr(torch, f"sym_{name}")

    def better(best: Any, other: Any) -> Any:
        pair = best, other
        kinds = set(map(numbers.number_type, pair))
        is_of_sizes = any(isinstance(n, SYMBOLIC) for n in pair) and kinds <= {int, float}
        if kinds == {int} or (is_of_sizes and not any(map(arithmetic.depends_on_data, pair))):
            return on_sizes(best, other)
        return _choose(is_better(other, best), other, best)

    def better_by_key(best: tuple[Any, Any], other: tuple[Any, Any]) -> Any:
        return _choose(is_better(other[0], best[0]), other, best)

    def find(*args: Any, key: Callable[[Any], Any] | None = None, **options: Any) -> Any:
        if len(args) == 1 and _has_open_length(args[0]) and not (key or options):
            return _fold(better, args[0], args[0][0])
        items = list(args[0]) if len(args) == 1 else args
        if items and key:
            return functools.reduce(better_by_key, ((key(item), item) for item in items))[1]
        if any(isinstance(item, (torch.Tensor, *SYMBOLIC)) for item in items):
            return functools.reduce(better, items)
        return plain(items, **options)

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
    if type(container) is Rows:
        return _fold(lambda found, member: _bool(member == item) | found, container, False)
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
        result = _ON_TENSORS[name](*tensors)
        arithmetic.check_function(name, tensors, result)
        if name in _ROUNDINGS:
            arithmetic.check_rounding(values[0])
            result = result.long()
        return numbers.as_number(result)

    return compute


def _power(base: Any, exponent: Any) -> Any:
    values = [_scalar(base), _scalar(exponent)]
    if not any(isinstance(value, SYMBOLIC) for value in values):
        return _PLAIN_POWER(*values)
    x, y = map(torch.sym_float, values)
    arithmetic.check_operator(_session(), "pow", x, y)
    return x**y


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
    "sum": _sum,
    "max": _extremum("max", operator.gt),
    "min": _extremum("min", operator.lt),
    "any": _search(stops_at=True),
    "all": _search(stops_at=False),
}
_MATH: dict[str, Callable[..., Any]] = {
    **{name: _math(name) for name in _ON_TENSORS},
    "isclose": _is_close,
    "pow": _power,
}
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


@contextlib.contextmanager
def overriding_export() -> Iterator[None]:
    """Export's `max` and `min` pass a NaN on where Python's drop it, and its `pow` keeps an `int`.

    None of them asks for a value, so nothing would have their callers rewritten.
    """

    def for_traced_code(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            is_ours = current() and is_traced(sys._getframe(1).f_code)
            return (ours if is_ours else theirs)(*args, **kwargs)

        return call

    with contextlib.ExitStack() as stack:
        for module, name in ((builtins, "max"), (builtins, "min"), (math, "pow")):
            function = for_traced_code(_TABLES[module][name], getattr(module, name))
            stack.enter_context(replaced(module, name, function))
        yield
