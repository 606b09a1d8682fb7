"""Random numbers

They follow the same distributions as PyTorch's, but are not the same numbers.
"""

import math

from ..._ir.affine import Point
from ..._ir.dtypes import DType
from ..._ir.scalar import Scalar, check
from ..._ir.sizes import Extent, size_operands
from ..._ir.stages import Tensor, TensorType, Value, for_each, full, generate, read, tabulate
from ..._ir.text import emit
from ..registry import lowers
from .reductions import Reduction
from .sorting import first_sorted


def _draw(distribution: str, out: TensorType) -> Tensor:
    return out.named(emit(f"mg.random {distribution}{size_operands(out.shape)} : {out.type}"))


def _draw_wide(distribution: str, out: TensorType) -> Tensor:
    dtype = DType.F64 if out.dtype == DType.F64 else DType.F32
    return _draw(distribution, TensorType(out.shape, dtype))


lowers("rand rand.generator rand_like")(lambda out, _: _draw("uniform", out))
lowers("randn randn.generator randn_like")(lambda out, _: _draw("normal", out))


@lowers("uniform")
def uniform(out: TensorType, like: Tensor, low: float, high: float) -> Tensor:
    unit = _draw("uniform", out)
    return generate(out, lambda i: unit[i].widened() * (high - low) + low)


@lowers("normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor normal.float_float")
def normal(out: TensorType, mean: Value, deviation: Value, size: object = None) -> Tensor:
    unit = _draw_wide("normal", out)
    return generate(
        out, lambda i: unit[i] * read(deviation, i, unit.dtype) + read(mean, i, unit.dtype)
    )


lowers("normal_functional")(lambda out, like, mean, deviation: normal(out, mean, deviation))


@lowers("exponential")
def exponential(out: TensorType, like: object, rate: float) -> Tensor:
    unit = _draw_wide("uniform", out)
    # Callers divide by the result, so it is never zero.
    tiny = out.dtype.smallest_normal
    return generate(out, lambda i: ((-unit[i]).math("log1p") / -rate).max(tiny))


@lowers("bernoulli bernoulli.p bernoulli.Tensor")
def bernoulli(out: TensorType, *args: Value) -> Tensor:
    unit = _draw_wide("uniform", out)

    def element(i: Point) -> Scalar:
        probability = read(args[-1], i, unit.dtype)
        check((probability >= 0) & (probability <= 1), "a probability is not between 0 and 1")
        return unit[i] < probability

    return generate(out, element)


def _integers(out: TensorType, low: Value, high: Value) -> Tensor:
    bounds = [full((), bound, DType.I64) for bound in (low, high)]
    names = ", ".join(emit(f"tensor.extract {bound.name}[] : {bound.type}") for bound in bounds)
    drawn = TensorType(out.shape, DType.I64)
    return drawn.named(
        emit(f"mg.random_integer {names}{size_operands(out.shape)} : {drawn.type}")
    ).to(out.dtype)


lowers("randint randint.generator")(lambda out, high, size: _integers(out, 0, high))
lowers("randint.low randint.low_generator")(lambda out, low, high, size: _integers(out, low, high))
lowers("randint_like")(lambda out, like, high: _integers(out, 0, high))
lowers("randint_like.low_dtype")(lambda out, like, low, high: _integers(out, low, high))


@lowers("randperm randperm.generator")
def permutation(out: TensorType, count: Extent) -> Tensor:
    keys = _draw("bits", TensorType(out.shape, DType.I64))
    return first_sorted(keys, count, 0, descending=False)[1].to(out.dtype)


def categorical(weights: Tensor) -> Tensor:
    """Draws an index along the last dimension, in proportion to the weights."""
    out = TensorType(weights.shape[:-1], DType.I64)
    return out.named(emit(f"mg.random_categorical {weights.name} : {weights.type} -> {out.type}"))


@lowers("multinomial")
def multinomial(out: TensorType, weights: Tensor, count: Extent, replacement: bool) -> Tensor:
    if replacement or count == 1:
        rows = weights.reshape((*weights.shape[:-1], 1, weights.shape[-1]))
        return categorical(rows.expand((*out.shape, weights.shape[-1])))

    # Each index runs a race whose time is exponential, at a rate that is its weight.
    times = exponential(TensorType(weights.shape, weights.dtype.widened), None, 1.0)

    def speed(i: Point) -> Scalar:
        weight = weights[i].widened()
        check((weight >= 0) & (weight < math.inf), "a weight is negative, infinite or NaN")
        return weight.math("log") - times[i].math("log")

    possible = Reduction(weights, -1).run("or", lambda i: weights[i].widened() > 0)
    for_each(possible.shape, lambda i: check(possible[i], "the weights of a row are all zero"))
    return first_sorted(tabulate(weights.shape, speed), count, weights.rank - 1, True)[1]
