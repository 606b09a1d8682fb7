"""Reductions and normalization"""

import math
from collections.abc import Callable, Sequence

from ..._ir.affine import Point, Position
from ..._ir.dtypes import DType, Number
from ..._ir.scalar import Scalar, where
from ..._ir.sizes import product, varies
from ..._ir.stages import Tensor, TensorType, full, generate, reduce, require_at_most, tabulate
from ..._ir.text import emit
from ..registry import lowers

Dims = int | Sequence[int] | None

COMBINE = {"add": Scalar.__add__, "mul": Scalar.__mul__, "max": Scalar.max, "min": Scalar.min}


def combiner_for(combiner: str, dtype: DType) -> str:
    """Returns the name that `add`, `mul`, `max` or `min` has for a type."""
    if dtype == DType.BOOL:
        return "or" if combiner in ("add", "max") else "and"
    return f"u{combiner}" if dtype.is_unsigned and combiner in ("max", "min") else combiner


def identity(combiner: str, dtype: DType) -> Number:
    """Returns the value that changes nothing when it is combined."""
    if combiner in ("add", "mul") or dtype == DType.BOOL:
        return combiner in ("mul", "min")
    if dtype.is_float:
        return -math.inf if combiner == "max" else math.inf
    return dtype.min if combiner == "max" else dtype.max


class Reduction:
    """A split of a tensor's dimensions into kept and reduced ones. No dimensions means all."""

    def __init__(self, x: TensorType, dims: Dims) -> None:
        listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
        self._reduced = sorted({x.axis(dim) for dim in listed}) if x.rank else []
        self._kept = [dim for dim in range(x.rank) if dim not in self._reduced]
        self.shape = [x.shape[dim] for dim in self._kept]
        self.extents = [x.shape[dim] for dim in self._reduced]
        self.count = product(self.extents)

    def kept(self, point: Sequence[Position]) -> list[Position]:
        """Returns the point of the result that a point of the operand goes to."""
        return [point[dim] for dim in self._kept]

    def run(self, combiner: str, term: Callable[[Point], Scalar]) -> Tensor:
        """Combines the terms that a function gives for the points of the operand."""

        def at(i: Point, k: Point) -> Scalar:
            by_dim = dict(zip(self._kept + self._reduced, i + k, strict=True))
            return term(tuple(by_dim[dim] for dim in sorted(by_dim)))

        if not self.extents:
            return tabulate(self.shape, term)
        return reduce(combiner, self.shape, self.extents, at)

    def mean(self, term: Callable[[Point], Scalar], correction: float = 0) -> Tensor:
        def divide(total: Scalar) -> Scalar:
            if isinstance(self.count, int):
                return total / max(self.count - correction, 0)
            return total / (total.like(self.count) - correction).max(0)

        return self.run("add", term).map(divide)


def _combining(combiner: str) -> Callable[..., Tensor]:
    def lower(out: TensorType, x: Tensor, dims: Dims = None, keepdim: object = None) -> Tensor:
        name = combiner_for(combiner, out.dtype)
        over = Reduction(x, dims)
        if combiner in ("max", "min") and varies(over.count):
            require_at_most(1, over.count, f"the {combiner} of no elements has no value")
        result = over.run(name, lambda i: x[i].to(out.dtype).widened())
        return result.to(out.dtype).reshape(out.shape)

    return lower


lowers("sum sum.dim_IntList")(_combining("add"))
lowers("prod prod.dim_int")(_combining("mul"))
lowers("amax max")(_combining("max"))
lowers("amin min")(_combining("min"))


def _testing(combiner: str) -> Callable[..., Tensor]:
    def lower(out: TensorType, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
        truth = x.to(DType.BOOL)
        # Unlike in a sum, an empty list of dimensions means none.
        if dims != []:
            truth = Reduction(x, dims).run(combiner, truth.__getitem__)
        return truth.to(out.dtype).reshape(out.shape)

    return lower


lowers("any any.dim any.dims")(_testing("or"))
lowers("all all.dim all.dims")(_testing("and"))


@lowers("mean mean.dim")
def mean(out: TensorType, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    result = Reduction(x, dims).mean(lambda i: x[i].to(out.dtype.widened))
    return result.to(out.dtype).reshape(out.shape)


def _moments(x: Tensor, over: Reduction, correction: float) -> tuple[Tensor, Tensor]:
    """Returns the variance and the mean, in two passes, which cancels nothing."""
    average = over.mean(lambda i: x[i].widened())

    def squared_deviation(i: Point) -> Scalar:
        deviation = x[i].widened() - average[over.kept(i)]
        return deviation * deviation

    variance = over.mean(squared_deviation, correction)
    if correction >= 0:
        return variance, average
    # No elements have no variance, even where the divisor is not 0.
    return tabulate(variance.shape, lambda i: variance[i] + average[i] * 0), average


@lowers("var_mean.correction")
def var_mean(
    out: Sequence[TensorType],
    x: Tensor,
    dims: Dims,
    correction: float | None,
    keepdim: bool = False,
) -> list[Tensor]:
    moments = _moments(x, Reduction(x, dims), 1 if correction is None else correction)
    return [moment.to(out[0].dtype).reshape(out[0].shape) for moment in moments]


lowers("var.correction")(lambda out, *args: var_mean([out], *args)[0])


def arg_reduce(combiner: str, x: Tensor, dim: int) -> Tensor:
    """Returns the position of the first maximum or minimum along a dimension."""
    x = x.to(DType.U8) if x.dtype == DType.BOOL else x
    result = TensorType(x.shape[:dim] + x.shape[dim + 1 :], DType.I64)
    name = combiner_for(combiner, x.dtype)
    return result.named(
        emit(f"mg.arg_reduce {name} {x.name} dim {dim} : {x.type} -> {result.type}")
    )


def _register_extremum(combiner: str) -> None:
    @lowers(f"arg{combiner}")
    def position(out: TensorType, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
        if dim is None or not x.rank:
            x, dim = x.reshape([x.numel]), 0
        return arg_reduce(combiner, x, x.axis(dim)).reshape(out.shape)

    @lowers(f"{combiner}.dim")
    def both(out: Sequence[TensorType], x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
        return [_combining(combiner)(out[0], x, dim), position(out[1], x, dim, keepdim)]


_register_extremum("max")
_register_extremum("min")


def _exponentials(x: Tensor, over: Reduction) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the maximum, the exponential of each element less that, and their sum."""
    top = over.run("max", lambda i: x[i].widened())
    terms = tabulate(x.shape, lambda i: (x[i].widened() - top[over.kept(i)]).math("exp"))
    return top, terms, over.run("add", terms.__getitem__)


@lowers("_softmax")
def softmax(out: TensorType, x: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    over = Reduction(x, dim)
    _, terms, total = _exponentials(x, over)
    return generate(out, lambda i: terms[i] / total[over.kept(i)])


@lowers("_safe_softmax")
def safe_softmax(out: TensorType, x: Tensor, dim: int) -> Tensor:
    over = Reduction(x, dim)
    top, terms, total = _exponentials(x.to(out.dtype), over)
    return generate(
        out, lambda i: where(top[over.kept(i)].eq(-math.inf), 0, terms[i] / total[over.kept(i)])
    )


@lowers("_log_softmax")
def log_softmax(out: TensorType, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    over = Reduction(x, dim)
    top, _, total = _exponentials(x, over)
    logarithm = total.map(lambda value: value.math("log"))
    return generate(out, lambda i: x[i].widened() - top[over.kept(i)] - logarithm[over.kept(i)])


@lowers("_native_batch_norm_legit_no_training")
def batch_norm(
    out: Sequence[TensorType],
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    average: Tensor,
    variance: Tensor,
    momentum: float,
    epsilon: float,
) -> list[Tensor]:
    inverse = variance.map(lambda value: (value.widened() + epsilon).math("rsqrt"))

    def element(i: Point) -> Scalar:
        value = (x[i].widened() - average[i[1]]) * inverse[i[1]]
        value = value if weight is None else value * weight[i[1]]
        return value if bias is None else value + bias[i[1]]

    # The statistics are there for gradients, and only on some devices.
    saved = zip(out[1:], (average, inverse), strict=True)
    statistics = [t.to(kind.dtype) if kind.numel else full([0], 0, kind.dtype) for kind, t in saved]
    return [generate(out[0], element), *statistics]


@lowers("_fused_rms_norm")
def rms_norm(
    out: Sequence[TensorType],
    x: Tensor,
    normalized_shape: list[int],
    weight: Tensor | None,
    epsilon: float | None,
) -> list[Tensor]:
    over = Reduction(x, range(x.rank - len(normalized_shape), x.rank))
    floor = x.dtype.widened.epsilon if epsilon is None else epsilon
    mean_square = over.mean(lambda i: x[i].widened() * x[i])
    scale = mean_square.map(lambda value: (value + floor).math("rsqrt"))

    def element(i: Point) -> Scalar:
        value = x[i].widened() * scale[over.kept(i)]
        return value if weight is None else value * weight.broadcast(i)

    return [generate(out[0], element), *(scale.reshape(kind.shape) for kind in out[1:])]


lowers("rms_norm")(lambda out, *args: rms_norm([out], *args)[0])


@lowers("native_layer_norm")
def layer_norm(
    out: Sequence[TensorType],
    x: Tensor,
    normalized_shape: list[int],
    weight: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
) -> list[Tensor]:
    over = Reduction(x, range(x.rank - len(normalized_shape), x.rank))
    variance, average = _moments(x, over, correction=0)
    scale = variance.map(lambda value: (value + epsilon).math("rsqrt"))

    def element(i: Point) -> Scalar:
        value = (x[i].widened() - average[over.kept(i)]) * scale[over.kept(i)]
        value = value if weight is None else value * weight.broadcast(i)
        return value if bias is None else value + bias.broadcast(i)

    saved = zip(out[1:], (average, scale), strict=False)
    statistics = [t.to(kind.dtype).reshape(kind.shape) for kind, t in saved]
    return [generate(out[0], element), *statistics]
