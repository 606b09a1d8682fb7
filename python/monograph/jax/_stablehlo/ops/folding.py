"""What reductions, windows and scatters share: their functions, and ways to apply any function."""

import math
from collections.abc import Callable, Sequence

from ...._ir.affine import Index, Point
from ...._ir.dtypes import DType, Number
from ...._ir.scalar import Scalar, where
from ...._ir.sizes import Extent
from ...._ir.stages import Tensor, tabulate
from ...._ir.text import Region, emit, emit_results, emit_terminator, writer
from ..interpreter import Closure
from ..syntax import Block
from ..views import known_number

_COMBINERS = {"add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"} | {
    name: name for name in ("and", "or", "xor")
}
_ON_BOOLEANS = {"add": "or", "mul": "and", "max": "or", "min": "and"}


def find_combiners(function: Block) -> list[str] | None:
    """Returns the dialect's combiner for each result, if each is one of its own two arguments."""
    combiners, count = [], len(function.results)
    for n, (tree, value) in enumerate(zip(function.expressions, function.results, strict=True)):
        match tree:
            case (name, a, b) if name in _COMBINERS and (a, b) in ((n, n + count), (n + count, n)):
                combiner = _COMBINERS[name]
            case _:
                return None
        if value.dtype is DType.BOOL:
            combiner = _ON_BOOLEANS.get(combiner, combiner)
        elif value.is_unsigned and combiner in ("max", "min"):
            combiner = f"u{combiner}"
        combiners.append(combiner)
    return combiners


def identity(combiner: str, dtype: DType) -> Number:
    if combiner in ("max", "min"):
        low, high = (-math.inf, math.inf) if dtype.is_float else (dtype.min, dtype.max)
        return low if combiner == "max" else high
    return {"mul": 1, "and": -1, "umin": -1}.get(combiner, 0)


def is_identity(start: Tensor, combiner: str) -> bool:
    number, dtype = known_number(start), start.dtype
    return number is not None and dtype.literal(number) == dtype.literal(identity(combiner, dtype))


def finish(
    function: Closure, combiners: Sequence[str], starts: Sequence[Tensor], totals: Sequence[Tensor]
) -> list[Tensor]:
    """Rounds the totals of the combiners, and adds in the initial values that matter."""
    totals = [total.to(start.dtype) for total, start in zip(totals, starts, strict=True)]
    if all(map(is_identity, starts, combiners)):
        return totals
    return combine_with_starts(function, starts, totals)


def tabulate_each(
    shape: Sequence[Extent], count: int, elements: Callable[[Point], Sequence[Scalar]]
) -> list[Tensor]:
    def result(n: int) -> Tensor:
        return tabulate(shape, lambda i: elements(i)[n])

    return [result(n) for n in range(count)]


def combine_with_starts(
    function: Closure, starts: Sequence[Tensor], totals: Sequence[Tensor]
) -> list[Tensor]:
    return tabulate_each(
        totals[0].shape,
        len(totals),
        lambda i: function.on_scalars(*(x[()] for x in starts), *(x[i] for x in totals)),
    )


def select_each(condition: Scalar | None, a: Sequence[Scalar], b: Sequence[Scalar]) -> list[Scalar]:
    """No condition counts as true."""
    if condition is None:
        return list(a)
    return [where(condition, x, y) for x, y in zip(a, b, strict=True)]


def delinearize(position: Index, shape: Sequence[int]) -> Point:
    return tuple(position // math.prod(shape[d + 1 :]) % n for d, n in enumerate(shape))


def fold(
    first: Scalar,
    end: Scalar,
    state: Sequence[Scalar],
    step: Callable[..., Sequence[Scalar]],
) -> list[Scalar]:
    """Replaces the state by `step(k, *state)` for each `k` from `first` up to `end`, in a stage."""
    counter, one = Scalar(writer().new_name(), first.dtype), first.like(1)
    carried = [Scalar(writer().new_name(), start.dtype) for start in state]
    with Region() as body:
        emit_terminator("scf.yield", [(x.name, x.type) for x in step(counter, *carried)])
    starts = ", ".join(f"{a.name} = {b.name}" for a, b in zip(carried, state, strict=True))
    names = emit_results(
        len(state),
        f"scf.for {counter.name} = {first.name} to {end.name} step {one.name} iter_args({starts})"
        f" -> ({', '.join(x.type for x in state)}) : {counter.type} {body}",
    )
    return [Scalar(name, start.dtype) for name, start in zip(names, state, strict=True)]


def scan(combiner: str, x: Tensor, dim: int) -> Tensor:
    return x.named(emit(f"mg.scan {combiner} {x.name} dim {dim} : {x.type}"))
