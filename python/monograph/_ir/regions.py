"""Branches and loops on tensors."""

from collections.abc import Callable, Sequence

from .stages import Tensor, yield_values
from .text import Region, Unsupported, emit_results, writer

Arm = Callable[[], Sequence[Tensor]]


def _like(model: Tensor, name: str) -> Tensor:
    return Tensor(model.shape, model.dtype, name, is_number=model.is_number)


def _types(tensors: Sequence[Tensor]) -> str:
    return ", ".join(tensor.type for tensor in tensors)


def _require_same_types(first: Sequence[Tensor], second: Sequence[Tensor], problem: str) -> None:
    if [(t.shape, t.dtype) for t in first] != [(t.shape, t.dtype) for t in second]:
        raise Unsupported(f"has {problem}: ({_types(first)}) and ({_types(second)})")


def _branch(op: str, selector: Tensor, arms: Sequence[Arm], separator: str) -> list[Tensor]:
    selector = selector.reshape(())
    regions, results = [], []
    for arm in arms:
        with Region() as region:
            results.append(arm())
            yield_values(results[-1])
        regions.append(str(region))
        _require_same_types(results[0], results[-1], "arms whose results differ")
    types = f" -> {_types(results[0])}" if results[0] else ""
    names = emit_results(
        len(results[0]), f"{op} {selector.name} : {selector.type}{types} {separator.join(regions)}"
    )
    return [_like(model, name) for model, name in zip(results[0], names, strict=True)]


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
    """Replaces the carries by `step(*carries)` for as long as `keep_going(*carries)`."""
    first = keep_going(*start).reshape(())
    carries = [_like(model, writer().new_name()) for model in start]
    arguments = ", ".join(f"{c.name}: {c.type} {writer().location_text()}" for c in carries)
    with Region(f"^bb0({arguments}):" if carries else "") as body:
        following = step(*carries)
        _require_same_types(start, following, "carries that change from trip to trip")
        yield_values([keep_going(*following).reshape(()), *following])
    inits = f" carry({', '.join(t.name for t in start)} : {_types(start)})" if start else ""
    names = emit_results(len(start), f"mg.while {first.name} : {first.type}{inits} {body}")
    return [_like(model, name) for model, name in zip(start, names, strict=True)]
