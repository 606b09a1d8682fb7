"""Tensors, and the stages that make them from a function of each element's position."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence

from .affine import Index, Point, Position, affine_map, materialize
from .dtypes import DType, Number
from .scalar import Operand, Scalar, check, convert
from .sizes import Extent, Leaf, Size, emit_index, extent_list, product, size_operands, varies
from .text import Region, emit, emit_effect, emit_terminator

Shape = tuple[Extent, ...]

SCATTER_COMBINERS = ("add", "max", "min", "umax", "umin")

_stage_rank: contextvars.ContextVar[int] = contextvars.ContextVar("stage_rank")


@dataclasses.dataclass(frozen=True, eq=False)
class TensorType:
    shape: Shape
    dtype: DType

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> Extent:
        return product(self.shape)

    @property
    def type(self) -> str:
        sizes = "".join("?x" if varies(n) else f"{n}x" for n in self.shape)
        return f"tensor<{sizes}{self.dtype.type}>"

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

    def reshape(self, shape: Sequence[Extent]) -> Tensor:
        source = self.reshaped_from or self
        result = TensorType(tuple(shape), self.dtype)
        if result.shape == self.shape:
            return self
        sizes = size_operands(shape)
        name = emit(f"mg.reshape {source.name}{sizes} : {source.type} -> {result.type}")
        return Tensor(result.shape, self.dtype, name, reshaped_from=source)

    def expand(self, shape: Sequence[Extent]) -> Tensor:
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

    def as_size(self) -> Leaf:
        """Returns the one integer that it holds."""
        number = self.to(DType.I64).reshape(())
        element = emit(f"tensor.extract {number.name}[] : {number.type}")
        return Leaf(emit(f"arith.index_cast {element} : i64 to index"))

    def measure(self, dim: int) -> Leaf:
        return Leaf(emit(f"tensor.dim {self.name}, {emit_index(dim)} : {self.type}"))

    def at_least_1d(self) -> Tensor:
        return self.reshape(self.shape or (1,))


# What an op may get for an operand.
Value = Tensor | Number | Size


def read(value: Value, point: Sequence[Position], dtype: DType) -> Scalar:
    """Returns the element of a broadcast tensor or number, in `dtype`."""
    return convert(value.broadcast(point) if isinstance(value, Tensor) else value, dtype)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Returns the shape that some are known to broadcast to."""
    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return tuple(next((n for n in column if n != 1), 1) for column in columns)[::-1]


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


def tabulate(shape: Sequence[Extent], element: Callable[[Point], Scalar]) -> Tensor:
    """Makes a tensor from a function that gives each element."""
    with _stage_body(len(shape)) as (body, point):
        value = element(point)
        yield_values([value])
    result = TensorType(tuple(shape), value.dtype)
    return result.named(emit(f"mg.map {extent_list(shape)} -> {result.type} {body}"))


def generate(out: TensorType, element: Callable[[Point], Operand]) -> Tensor:
    """Like `tabulate`, with each element converted to the type of `out`."""
    return tabulate(out.shape, lambda i: convert(element(i), out.dtype))


def full(shape: Sequence[Extent], value: Value, dtype: DType) -> Tensor:
    return tabulate(shape, lambda i: read(value, i, dtype))


def for_each(shape: Sequence[Extent], checks: Callable[[Point], object]) -> None:
    """Runs checks at every point of a shape."""
    with _stage_body(len(shape)) as (body, point):
        checks(point)
        yield_values([])
    emit_effect(f"mg.map {extent_list(shape)} {body}")


def require_at_most(low: Extent, high: Extent, message: str, shown: Extent = 0) -> None:
    """Checks two extents. Before any branch or loop, the host does so if it knows them."""
    if varies(low, high) or low > high:
        for_each(
            (), lambda _: check(convert(low, DType.I64) <= high, message, convert(shown, DType.I64))
        )


def require_equal(actual: Extent, expected: Extent, message: str) -> None:
    """Like `require_at_most`. `actual` replaces the `{}` in the message."""

    def compare(_: Point) -> None:
        number = convert(actual, DType.I64)
        check(number.eq(expected), message, number)

    if actual != expected:
        for_each((), compare)


def reduce(
    combiner: str,
    shape: Sequence[Extent],
    extents: Sequence[Extent],
    term: Callable[[Point, Point], Scalar],
) -> Tensor:
    """Combines `term(i, k)`, for every `k` within the extents, into element `i`."""
    with _stage_body(len(shape) + len(extents)) as (body, point):
        value = term(point[: len(shape)], point[len(shape) :])
        yield_values([value])
    result = TensorType(tuple(shape), value.dtype)
    domain = f"{size_operands(shape, keyword='')} {extent_list(extents)}"
    return result.named(emit(f"mg.reduce {combiner}{domain} -> {result.type} {body}"))


def scatter(
    destination: Tensor,
    shape: Sequence[Extent],
    update: Callable[[Point], tuple[Operand, Sequence[Position]]],
    combiner: str | None = None,
) -> Tensor:
    """Writes the value that `update` gives for each point, at the place that it gives.

    With one of the `SCATTER_COMBINERS`, the value is combined with what the place holds.
    """
    with _stage_body(len(shape)) as (body, point):
        value, place = update(point)
        element = convert(value, destination.dtype)
        indices = [(materialize(position, len(shape)), "index") for position in place]
        emit_terminator("mg.yield", [(element.name, element.type), *indices])
    op = "mg.scatter accumulate" if combiner else "mg.scatter"
    if combiner not in (None, "add"):
        op += f" by {combiner}"
    into = f"into {destination.name} : {destination.type}"
    return destination.named(emit(f"{op} {extent_list(shape)} {into} {body}"))
