"""Tensors, and the stages that make them from a function of each element's position."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence

from .affine import Index, Point, Position, affine_map, materialize
from .dtypes import DType, Number
from .scalar import Operand, Scalar, convert
from .text import Region, emit, emit_effect, emit_terminator

Shape = tuple[int, ...]

_stage_rank: contextvars.ContextVar[int] = contextvars.ContextVar("stage_rank")


@dataclasses.dataclass(frozen=True, eq=False)
class TensorType:
    shape: Shape
    dtype: DType

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def type(self) -> str:
        return f"tensor<{''.join(f'{n}x' for n in self.shape)}{self.dtype.type}>"

    def axis(self, dim: int) -> int:
        """Resolves a dimension that may be counted from the end."""
        return dim % max(self.rank, 1)

    def named(self, name: str) -> Tensor:
        return Tensor(self.shape, self.dtype, name)


@dataclasses.dataclass(frozen=True, eq=False)
class Tensor(TensorType):
    """A dense tensor. Indexing it in the body of a stage loads an element."""

    name: str
    # It stands for a Python number, such as the result of `item`, in type promotion.
    is_number: bool = False
    # What `reshape`, `expand` or, for a matrix, `permute` made it from.
    reshaped_from: Tensor | None = None
    expanded_from: Tensor | None = None
    transposed_from: Tensor | None = None

    def __getitem__(self, point: Position | Sequence[Position]) -> Scalar:
        positions = point if isinstance(point, Sequence) else [point]
        place = affine_map(positions, _stage_rank.get())
        return Scalar(emit(f"mg.load {self.name} {place} : {self.type}"), self.dtype)

    def broadcast(self, point: Sequence[Position]) -> Scalar:
        """Loads the element that broadcasting puts at a point of a larger tensor."""
        last = point[len(point) - self.rank :]
        return self[[0 if n == 1 else p for n, p in zip(self.shape, last, strict=True)]]

    def reshape(self, shape: Sequence[int]) -> Tensor:
        source = self.reshaped_from or self
        result = TensorType(tuple(shape), self.dtype)
        if result.shape == self.shape:
            return self
        name = emit(f"mg.reshape {source.name} : {source.type} -> {result.type}")
        return Tensor(result.shape, self.dtype, name, reshaped_from=source)

    def expand(self, shape: Sequence[int]) -> Tensor:
        if tuple(shape) == self.shape:
            return self
        return dataclasses.replace(tabulate(shape, self.broadcast), expanded_from=self)

    def permute(self, dims: Sequence[int]) -> Tensor:
        order = [self.axis(dim) for dim in dims]
        if order == sorted(order):
            return self
        shape = [self.shape[dim] for dim in order]
        result = tabulate(shape, lambda i: self[[i[order.index(d)] for d in range(self.rank)]])
        return dataclasses.replace(result, transposed_from=self if self.rank == 2 else None)

    def map(self, function: Callable[[Scalar], Scalar]) -> Tensor:
        return tabulate(self.shape, lambda i: function(self[i]))

    def to(self, dtype: DType) -> Tensor:
        if dtype == self.dtype:
            return self
        # Products look for a small weight that is widened in the order in which it is stored.
        if self.transposed_from and self.dtype.bits == 8 and dtype.is_float:
            return self.transposed_from.to(dtype).permute((1, 0))
        return self.map(lambda x: x.to(dtype))

    def at_least_1d(self) -> Tensor:
        return self.reshape(self.shape or (1,))


# What an op may get for an operand.
Value = Tensor | Number


def read(value: Value, point: Sequence[Position], dtype: DType) -> Scalar:
    """Returns the element of a broadcast tensor or number, in `dtype`."""
    return convert(value.broadcast(point) if isinstance(value, Tensor) else value, dtype)


def yield_values(values: Sequence[Scalar | Tensor]) -> None:
    emit_terminator("mg.yield", [(value.name, value.type) for value in values])


@contextlib.contextmanager
def _stage_body(rank: int) -> Iterator[tuple[Region, Point]]:
    token = _stage_rank.set(rank)
    try:
        with Region() as region:
            yield region, tuple(Index(f"d{d}", rank) for d in range(rank))
    finally:
        _stage_rank.reset(token)


def tabulate(shape: Sequence[int], element: Callable[[Point], Scalar]) -> Tensor:
    """Makes a tensor from a function that gives each element."""
    with _stage_body(len(shape)) as (body, point):
        value = element(point)
        yield_values([value])
    result = TensorType(tuple(shape), value.dtype)
    return result.named(emit(f"mg.map {list(shape)} -> {result.type} {body}"))


def generate(out: TensorType, element: Callable[[Point], Operand]) -> Tensor:
    """Like `tabulate`, with each element converted to the type of `out`."""
    return tabulate(out.shape, lambda i: convert(element(i), out.dtype))


def full(shape: Sequence[int], value: Value, dtype: DType) -> Tensor:
    return tabulate(shape, lambda i: read(value, i, dtype))


def for_each(shape: Sequence[int], checks: Callable[[Point], object]) -> None:
    """Runs checks at every point of a shape."""
    with _stage_body(len(shape)) as (body, point):
        checks(point)
        yield_values([])
    emit_effect(f"mg.map {list(shape)} {body}")


def reduce(
    combiner: str,
    shape: Sequence[int],
    extents: Sequence[int],
    term: Callable[[Point, Point], Scalar],
) -> Tensor:
    """Combines `term(i, k)`, for every `k` within the extents, into element `i`."""
    with _stage_body(len(shape) + len(extents)) as (body, point):
        value = term(point[: len(shape)], point[len(shape) :])
        yield_values([value])
    result = TensorType(tuple(shape), value.dtype)
    return result.named(emit(f"mg.reduce {combiner} {list(extents)} -> {result.type} {body}"))


def scatter(
    destination: Tensor,
    shape: Sequence[int],
    update: Callable[[Point], tuple[Operand, Sequence[Position]]],
    accumulate: bool = False,
) -> Tensor:
    """Writes or adds the value that `update` gives for each point, at the place that it gives."""
    with _stage_body(len(shape)) as (body, point):
        value, place = update(point)
        element = convert(value, destination.dtype)
        indices = [(materialize(position, len(shape)), "index") for position in place]
        emit_terminator("mg.yield", [(element.name, element.type), *indices])
    op = "mg.scatter accumulate" if accumulate else "mg.scatter"
    into = f"into {destination.name} : {destination.type}"
    return destination.named(emit(f"{op} {list(shape)} {into} {body}"))
