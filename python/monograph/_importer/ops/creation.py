"""Making and converting tensors"""

import torch

from ..._ir.affine import Point
from ..._ir.dtypes import DType
from ..._ir.scalar import Scalar, where
from ..._ir.sizes import Extent, maximum
from ..._ir.stages import Tensor, TensorType, Value, full, generate, read
from ..._ir.text import Unsupported, emit
from ..registry import lowers
from ..types import element_type


def literal_tensor(tensor: torch.Tensor) -> Tensor:
    """Writes a small tensor into the program's text."""
    values, dtype = tensor.flatten().tolist(), element_type(tensor.dtype)
    if len(values) <= 1:
        return full(tensor.shape, values[0] if values else 0, dtype)
    flat = TensorType((len(values),), dtype)
    elements = ", ".join(dtype.literal(value) for value in values)
    name = emit(f"arith.constant dense<[{elements}]> : {flat.type}")
    return flat.named(name).reshape(tensor.shape)


@lowers(
    "empty.memory_format empty_like empty_strided empty_permuted new_empty new_empty_strided"
    " zeros zeros_like new_zeros"
)
def zeros(out: TensorType, *_: object) -> Tensor:
    return full(out.shape, 0, out.dtype)


@lowers("ones ones_like new_ones")
def ones(out: TensorType, *_: object) -> Tensor:
    return full(out.shape, 1, out.dtype)


@lowers("full full_like new_full scalar_tensor fill.Scalar fill.Tensor")
def fill(out: TensorType, *args: Value) -> Tensor:
    return full(out.shape, args[-1], out.dtype)


@lowers("arange.start_step")
def arange(out: TensorType, start: Value, end: object, step: Value) -> Tensor:
    is_whole = all(
        not x.dtype.is_float if isinstance(x, Tensor) else isinstance(x, int) for x in (start, step)
    )
    dtype = DType.F64 if out.dtype.is_float and not is_whole else DType.I64

    def element(i: Point) -> Scalar:
        value = i[0].value().to(dtype)
        value = value if step == 1 else value * read(step, (), dtype)
        return value if start == 0 else value + read(start, (), dtype)

    return generate(out, element)


lowers("arange")(lambda out, end: arange(out, 0, end, 1))
lowers("arange.start")(lambda out, start, end: arange(out, start, end, 1))


@lowers("linspace linspace.Tensor_Tensor linspace.Tensor_Scalar linspace.Scalar_Tensor")
def linspace(out: TensorType, start: Value, end: Value, steps: Extent) -> Tensor:
    dtype = DType.F64 if out.dtype.is_float else DType.I64

    def element(i: Point) -> Scalar:
        """Each half counts from its own end, so that both ends are exact."""
        first, last = (read(x, (), dtype).to(DType.F64) for x in (start, end))
        n, step = i[0].value().to(DType.F64), (last - first) / maximum(steps - 1, 1)
        return where(
            i[0] < maximum(steps // 2, 1), n * step + first, (n - (steps - 1)) * step + last
        )

    return generate(out, element)


@lowers("eye eye.m")
def eye(out: TensorType, *_: object) -> Tensor:
    return generate(out, lambda i: i[0].eq(i[1]))


@lowers("tril")
def lower_triangle(out: TensorType, x: Tensor, diagonal: Extent) -> Tensor:
    return generate(out, lambda i: where(i[-1] - i[-2] <= diagonal, x[i], 0))


@lowers("triu")
def upper_triangle(out: TensorType, x: Tensor, diagonal: Extent) -> Tensor:
    return generate(out, lambda i: where(i[-1] - i[-2] >= diagonal, x[i], 0))


@lowers(
    "_to_copy clone alias alias_copy detach lift_fresh lift_fresh_copy prims::convert_element_type"
)
def convert_tensor(out: TensorType, x: Value) -> Tensor:
    # `vmap` converts a Python number that meets a tensor of rank 0.
    return x.to(out.dtype) if isinstance(x, Tensor) else full(out.shape, x, out.dtype)


@lowers("copy")
def copy(out: TensorType, destination: Tensor, source: Value) -> Tensor:
    if not isinstance(source, Tensor):
        return full(out.shape, source, out.dtype)
    source = source.reshape(source.shape[max(source.rank - out.rank, 0) :])
    return source.to(out.dtype).expand(out.shape)


@lowers("view.dtype")
def reinterpret(out: TensorType, x: Tensor) -> Tensor:
    if max(out.dtype.bits, 8) != max(x.dtype.bits, 8):
        raise Unsupported("changes the size of an element; use a type of the same size")
    if DType.BOOL in (out.dtype, x.dtype):
        return x.to(out.dtype)
    return x.map(lambda element: element.bitcast(out.dtype))


def widen(x: Tensor) -> Tensor:
    """Returns a tensor in the type that its arithmetic is done in."""
    return x.to(x.dtype.widened)
