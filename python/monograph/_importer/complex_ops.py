"""Says what each op on complex tensors does to their real and imaginary parts."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree as pytree


class Parts(NamedTuple):
    real: Any
    imag: Any


def parts_of(value: Any) -> Parts:
    if isinstance(value, Parts | complex):
        return Parts(value.real, value.imag)
    return Parts(value, torch.zeros_like(value) if isinstance(value, Tensor) else 0)


def _on_each_part(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Applies an op that only moves, adds or converts elements."""

    def on_part(number: int) -> Any:
        def pick(value: Any) -> Any:
            if isinstance(value, torch.dtype):
                return value.to_real()
            is_data = isinstance(value, Tensor) and value.is_floating_point()
            return parts_of(value)[number] if is_data or isinstance(value, Parts) else value

        given = pytree.tree_map(pick, (args, kwargs), is_leaf=lambda x: isinstance(x, Parts))
        return op(*given[0], **given[1])

    real, imag = on_part(0), on_part(1)
    return Parts(real, imag) if isinstance(real, Tensor) else list(map(Parts, real, imag))


def _add(a: Any, b: Any, alpha: Any = 1) -> Parts:
    a, b = parts_of(a), parts_of(b if alpha == 1 else _multiply(b, alpha))
    return Parts(a.real + b.real, a.imag + b.imag)


def _multiply(a: Any, b: Any) -> Parts:
    a, b = parts_of(a), parts_of(b)
    return Parts(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _polar(length: Tensor, angle: Tensor) -> Parts:
    return Parts(length * angle.cos(), length * angle.sin())


def _divide(a: Any, b: Any) -> Parts:
    """Dividing by the length twice keeps its square from overflowing."""
    a = parts_of(a)
    if not isinstance(b, Parts):
        return _multiply(a, 1 / b) if isinstance(b, complex) else Parts(a.real / b, a.imag / b)
    length = torch.hypot(*b)
    return _divide(_multiply(a, Parts(b.real / length, -b.imag / length)), length)


# By the names of ops, without their overloads.
_RULES: dict[str, Callable[..., Any]] = {
    "complex": lambda real, imag: Parts(*torch.broadcast_tensors(real, imag)),
    "polar": _polar,
    "view_as_complex": lambda x: Parts(x[..., 0], x[..., 1]),
    "view_as_real": lambda z: torch.stack(list(z), -1),
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "abs": lambda z: torch.hypot(*z),
    "angle": lambda z: torch.atan2(z.imag, z.real),
    "exp": lambda z: _polar(z.real.exp(), z.imag),
    "add": _add,
    "sub": lambda a, b, alpha=1: _add(a, b, -alpha),
    "mul": _multiply,
    "div": _divide,
    "sym_size": lambda z, dim: z.real.shape[dim],
    "_assert_tensor_metadata": lambda *_, **__: None,
    **{n: lambda z: Parts(z.real, -z.imag) for n in ("conj", "_conj", "conj_physical")},
}
_LINEAR = (
    *("alias", "detach", "detach_", "clone", "contiguous", "lift_fresh_copy", "resolve_conj"),
    *("reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "expand", "repeat"),
    *("t", "transpose", "permute", "movedim", "flip", "roll", "cat", "stack"),
    *("select", "slice", "narrow", "index", "index_select", "gather"),
    *("split", "split_with_sizes", "chunk", "unbind", "neg", "sum", "mean"),
)
_CONVERSIONS = ("to", "_to_copy", "type_as")


def find_rule(op: Any, gives_complex: bool) -> Callable[..., Any] | None:
    """Returns a function like an op, which takes and returns `Parts` for complex tensors."""
    name = op._opname if isinstance(op, torch._ops.OpOverload) else None
    if op is torch.ops.aten.view.default:
        return functools.partial(_on_each_part, torch.reshape)
    if name in _LINEAR or (name in _CONVERSIONS and gives_complex):
        return functools.partial(_on_each_part, op) if gives_complex else None
    return _RULES.get(name or "")
