"""Shortcuts for common ops that PyTorch could decompose or functionalize.

That takes it longer than the export itself, so it is skipped for a graph that these cover.
"""

from collections.abc import Sequence
from typing import Any

from ..._ir.affine import insert
from ..._ir.stages import Tensor, TensorType, Value, generate
from ..registry import LOWERINGS, shortcut
from . import reductions, views, windows


def _same_as(name: str) -> Any:
    return LOWERINGS[f"aten::{name}"]


for _name in ("add", "sub", "mul", "div"):
    shortcut(f"{_name}_.Tensor")(_same_as(f"{_name}.Tensor"))
for _name in ("and", "or"):
    shortcut(f"__{_name}__.Tensor")(_same_as(f"bitwise_{_name}.Tensor"))
shortcut("relu_")(_same_as("relu"))
shortcut("index_copy_")(_same_as("index_copy"))
shortcut("flatten.using_ints unflatten.int")(views.reshape)
shortcut("chunk")(views.split)
shortcut("square")(lambda out, x: _same_as("mul.Tensor")(out, x, x))
shortcut("rsub.Scalar")(lambda out, x, y, alpha: _same_as("sub.Tensor")(out, y, x, alpha))
shortcut("softmax.int")(lambda out, x, dim: reductions.softmax(out, x.to(out.dtype), dim))


@shortcut("to.dtype to.device to.dtype_layout contiguous detach_")
@shortcut("dropout", train=False)
def convert(out: TensorType, x: Tensor, *_: object) -> Tensor:
    return x.to(out.dtype)


@shortcut("transpose.int")
def transpose(out: TensorType, x: Tensor, first: int, second: int) -> Tensor:
    swapped = {x.axis(first): x.axis(second), x.axis(second): x.axis(first)}
    return x.permute([swapped.get(dim, dim) for dim in range(x.rank)])


@shortcut("unbind.int")
def unbind(out: Sequence[TensorType], x: Tensor, dim: int) -> list[Tensor]:
    def part(number: int) -> Tensor:
        return generate(out[number], lambda i: x[insert(i, x.axis(dim), number)])

    return [part(number) for number in range(len(out))]


@shortcut("pad", mode="constant")
def pad(out: TensorType, x: Tensor, padding: list[int], mode: str, value: Value | None) -> Tensor:
    return views.pad(out, x, padding, 0 if value is None else value)


@shortcut("layer_norm")
def layer_norm(out: TensorType, x: Tensor, *args: Any) -> Tensor:
    return reductions.layer_norm([out], x, *args[:4])[0]


@shortcut("conv1d conv2d")
def convolution(
    out: TensorType, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any
) -> Tensor:
    batch = (1,) * (weight.rank - x.rank)
    stride, padding, dilation, groups = settings
    batched = TensorType(batch + out.shape, out.dtype), x.reshape(batch + x.shape)
    result = windows.convolution(
        *batched, weight, bias, stride, padding, dilation, False, [], groups
    )
    return result.reshape(out.shape)
