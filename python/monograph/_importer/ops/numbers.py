"""Python numbers and checks

A number that depends on data, such as the result of `item`, is a tensor of rank 0 on the device.
"""

import operator
from typing import Any

from ..._ir.dtypes import DType
from ..._ir.scalar import Scalar, check
from ..._ir.sizes import Extent
from ..._ir.stages import Tensor, TensorType, Value, for_each, full, generate, read
from ..._ir.text import Unsupported
from ..registry import lowers
from .pointwise import pointwise, select_elements

for _name in ("add", "sub", "mul", "truediv", "neg", "abs", "and_", "or_"):
    pointwise(f"python::{_name}")(getattr(operator, _name))
pointwise("python::sym_max")(Scalar.max)
pointwise("python::sym_min")(Scalar.min)
pointwise("python::sym_not")(operator.invert)
pointwise("python::_sym_sqrt")(lambda x: x.math("sqrt"))
lowers("python::sym_ite")(select_elements)


@lowers("_local_scalar_dense item")
def item(out: TensorType, x: Tensor) -> Tensor:
    return x.reshape(()).to(out.dtype)


@lowers("python::sym_float python::trunc")
def convert_number(out: TensorType, x: Value) -> Tensor:
    return full((), x, out.dtype)


def _rounding(function: str) -> Any:
    def lower(out: TensorType, x: Tensor, digits: int | None = None) -> Tensor:
        if digits:
            raise Unsupported("rounds a number to digits; use torch.round before item()")
        return generate(out, lambda _: x[()].math(function)) if x.dtype.is_float else x

    return lower


lowers("python::floor")(_rounding("floor"))
lowers("python::ceil")(_rounding("ceil"))
lowers("python::round")(_rounding("roundeven"))


@lowers("python::sym_sum")
def sum_numbers(out: TensorType, terms: list[Value]) -> Tensor:
    return generate(out, lambda i: sum(read(term, i, out.dtype) for term in terms))


@lowers("sym_size.int")
def size(out: object, x: Tensor, dim: int) -> Extent:
    return x.shape[dim]


lowers("sym_numel")(lambda out, x: x.numel)


@lowers("_assert_scalar _assert_async _assert_async.msg")
def assertion(out: None, condition: Value, message: str = "an assertion failed") -> None:
    if condition is not True:
        shape = condition.shape if isinstance(condition, Tensor) else ()
        for_each(shape, lambda i: check(read(condition, i, DType.BOOL), message.replace("{}", "")))


@lowers("sym_constrain_range sym_constrain_range_for_size")
def constrain_range(out: None, value: Value, low: int | None, high: int | None) -> None:
    def check_bounds(_: object) -> None:
        number = read(value, (), DType.I64)
        if low is not None:
            check(number >= low, f"expected at least {low}, but got {{}}", number)
        if high is not None:
            check(number <= high, f"expected at most {high}, but got {{}}", number)

    for_each((), check_bounds)


@lowers("_assert_tensor_metadata")
def assert_metadata(out: None, *_: object) -> None:
    """Tracing has checked it, and shapes and types do not change."""
