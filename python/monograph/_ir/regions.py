"""Branches and loops on tensors."""

import dataclasses
from collections.abc import Callable, Sequence

from .sizes import Leaf
from .stages import Tensor, TensorType, yield_values
from .text import Region, Unsupported, emit, emit_results, writer

Arm = Callable[[], Sequence[Tensor]]

# In the shape of a region's result or argument, a size that only that value can tell.
OWN_SIZE = Leaf("")


def _receive(kind: Tensor, name: str) -> Tensor:
    value = Tensor(kind.shape, kind.dtype, name, is_number=kind.is_number)
    shape = [value.measure(dim) if n == OWN_SIZE else n for dim, n in enumerate(kind.shape)]
    return dataclasses.replace(value, shape=tuple(shape))


def _send(value: Tensor, kind: TensorType) -> Tensor:
    """Gives a value a `?` wherever `kind` has one."""
    if value.type == kind.type:
        return value
    return kind.named(emit(f"tensor.cast {value.name} : {value.type} to {kind.type}"))


def _types(tensors: Sequence[TensorType]) -> str:
    return ", ".join(tensor.type for tensor in tensors)


def _unite(first: Sequence[Tensor], second: Sequence[Tensor], problem: str) -> list[Tensor]:
    """Returns types that hold the values of both."""
    if [(t.rank, t.dtype) for t in first] != [(t.rank, t.dtype) for t in second]:
        raise Unsupported(f"has {problem}: ({_types(first)}) and ({_types(second)})")
    return [
        dataclasses.replace(
            a, shape=tuple(n if n == m else OWN_SIZE for n, m in zip(a.shape, b.shape, strict=True))
        )
        for a, b in zip(first, second, strict=True)
    ]


def _branch(op: str, selector: Tensor, arms: Sequence[Arm], separator: str) -> list[Tensor]:
    selector = selector.reshape(())
    regions, results = [Region() for _ in arms], []
    for region, arm in zip(regions, arms, strict=True):
        with region:
            results.append(arm())
    kinds = results[0]
    for values in results:
        kinds = _unite(kinds, values, "arms whose results differ")
    for region, values in zip(regions, results, strict=True):
        with region:
            yield_values(list(map(_send, values, kinds)))
    types = f" -> {_types(kinds)}" if kinds else ""
    bodies = separator.join(map(str, regions))
    names = emit_results(len(kinds), f"{op} {selector.name} : {selector.type}{types} {bodies}")
    return list(map(_receive, kinds, names))


def cond(predicate: Tensor, if_true: Arm, if_false: Arm) -> list[Tensor]:
    return _branch("mg.cond", predicate, [if_true, if_false], " else ")


def switch(selector: Tensor, arms: Sequence[Arm]) -> list[Tensor]:
    """Runs the arm that a 32-bit selector numbers."""
    return _branch("mg.switch", selector, arms, ", ")


def while_loop(
    keep_going: Callable[..., Tensor],
    step: Callable[..., Sequence[Tensor]],
    start: Sequence[Tensor],
) -> list[Tensor]:
    """Replaces the carries by `step(*carries)` for as long as `keep_going(*carries)`.

    If an extent of a carry turns out to change, the body is written again with that one free.
    """
    first, kinds = keep_going(*start).reshape(()), list(start)
    while True:
        names = [writer().new_name() for _ in start]
        at = writer().location_text()
        arguments = ", ".join(f"{n}: {k.type} {at}" for n, k in zip(names, kinds, strict=True))
        with Region(f"^bb0({arguments}):" if start else "") as body:
            following = step(*map(_receive, kinds, names))
            united = _unite(kinds, following, "carries that change from trip to trip")
            if [kind.shape for kind in united] == [kind.shape for kind in kinds]:
                yield_values([keep_going(*following).reshape(()), *map(_send, following, kinds)])
                break
        kinds = united
    values = ", ".join(_send(*pair).name for pair in zip(start, kinds, strict=True))
    inits = f" carry({values} : {_types(kinds)})" if start else ""
    names = emit_results(len(start), f"mg.while {first.name} : {first.type}{inits} {body}")
    return list(map(_receive, kinds, names))
