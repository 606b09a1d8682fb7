"""Matrix products

Each is a sum of products in at least 32 bits, then a map that adds the bias and rounds. The
compiler chooses between a generated kernel and cuBLASLt.
"""

from ..._ir.affine import Point
from ..._ir.dtypes import DType, Number
from ..._ir.scalar import Scalar, convert, where
from ..._ir.sizes import product, varies
from ..._ir.stages import Tensor, TensorType, broadcast_shapes, generate, reduce
from ..._ir.text import Unsupported
from ..registry import lowers
from .quantized import ScaledRows


def _products(a: Tensor, b: Tensor, b_is_transposed: bool = False) -> Tensor:
    """Multiplies matrices, or batches of them that broadcast."""
    columns = b.shape[-2 if b_is_transposed else -1]
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], columns)

    def term(i: Point, k: Point) -> Scalar:
        *batch, row, column = i
        in_b = (column, k[0]) if b_is_transposed else (k[0], column)
        return a.broadcast((*batch, row, k[0])).widened() * b.broadcast((*batch, *in_b)).widened()

    return reduce("add", shape, [a.shape[-1]], term)


def _as_matrix(x: Tensor) -> Tensor:
    """Rows whose number varies stay as they are, since a reshape might move them."""
    if x.rank > 2 and varies(*x.shape):
        return x
    return x.reshape((product(x.shape[:-1]), x.shape[-1]))


def _finish(
    out: TensorType, sums: Tensor, bias: Tensor | None = None, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    if bias is None and alpha == 1:
        return sums.to(out.dtype).reshape(out.shape)

    def element(i: Point) -> Scalar:
        value = sums[i] if alpha == 1 else sums[i] * alpha
        # With a beta of zero, even a NaN in the bias is ignored.
        if bias is None or beta == 0:
            return value
        return value + (bias.broadcast(i) if beta == 1 else value.like(bias.broadcast(i)) * beta)

    return generate(TensorType(sums.shape, out.dtype), element).reshape(out.shape)


@lowers("matmul mm bmm mv dot vdot _int_mm")
def matmul(out: TensorType, a: Tensor, b: Tensor) -> Tensor:
    a, b = a.to(out.dtype), b.to(out.dtype)
    b = b.reshape((b.numel, 1)) if b.rank == 1 else b
    return _finish(out, _products(_as_matrix(a) if a.rank == 1 or b.rank == 2 else a, b))


@lowers("linear")
def linear(out: TensorType, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if isinstance(weight, ScaledRows):
        raw, scales = _products(_as_matrix(x), weight.unscaled, b_is_transposed=True), weight.scales
        sums = generate(raw, lambda i: raw[i] * scales.broadcast((i[-1], 0)))
    else:
        sums = _products(_as_matrix(x), _as_matrix(weight), b_is_transposed=True)
    is_row = bias is None or (bias.rank <= 1 and weight.rank == 2)
    return _finish(out, sums if is_row else sums.reshape(out.shape), bias)


@lowers("addmm baddbmm")
def addmm(out: TensorType, bias: Tensor, a: Tensor, b: Tensor, *factors: Number) -> Tensor:
    return _finish(out, _products(a, b), bias, *factors)


@lowers("_grouped_mm transformers::grouped_mm_fallback")
def grouped_matmul(
    out: TensorType, x: Tensor, weights: Tensor, ends: Tensor | None, *options: object
) -> Tensor:
    """Multiplies each run of rows by its own matrix. Rows past the last run give zeros."""
    if ends is None or x.rank != 2 or weights.rank != 3 or any(o is not None for o in options):
        raise Unsupported("is supported for a matrix, a stack of weights and offsets, with no bias")
    groups = weights.shape[0]
    group = reduce(
        "add", x.shape[:1], [groups], lambda i, k: convert(i[0].value() >= ends[k], DType.I32)
    )
    sums = reduce(
        "add",
        out.shape,
        x.shape[1:],
        lambda i, k: x[i[0], k[0]].widened() * weights[group[i[0]], k[0], i[1]].widened(),
    )
    return generate(out, lambda i: where(group[i[0]] < groups, sums[i], 0))
