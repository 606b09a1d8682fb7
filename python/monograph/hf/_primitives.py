"""Ops for the searches that PyTorch lacks. They can be traced, but not run eagerly.

PyTorch's indexing checks each index, which would cost every trip a kernel. Here a read is clamped
to its tensor, and a write outside it is dropped.
"""

from collections.abc import Callable
from typing import Any

import torch

from .._importer.registry import lowers
from .._ir.affine import replace
from .._ir.stages import Tensor, TensorType, scatter, tabulate
from .._ir.text import emit

_Op = Callable[..., torch.Tensor]

_library = torch.library.Library("monograph", "FRAGMENT")


def _primitive(arguments: str, example: _Op) -> Callable[[Callable[..., Tensor]], _Op]:
    """Turns a lowering into an op of its name. `example` returns a tensor like the result."""

    def define(lowering: Callable[..., Tensor]) -> _Op:
        name = lowering.__name__
        _library.define(f"{name}({arguments}) -> Tensor")
        torch.library.register_fake(f"monograph::{name}", example, lib=_library)
        lowers(f"monograph::{name}")(lowering)
        op: _Op = getattr(torch.ops.monograph, name).default
        return op

    return define


def _like_first(x: torch.Tensor, *_: Any) -> torch.Tensor:
    return x.new_empty(x.shape)


def _like_window(x: torch.Tensor, dim: int, start: torch.Tensor, count: int) -> torch.Tensor:
    return x.new_empty((*x.shape[:dim], count, *x.shape[dim + 1 :]))


def _like_picked(x: torch.Tensor, dim: int, index: torch.Tensor) -> torch.Tensor:
    return x.new_empty(torch.broadcast_tensors(x.narrow(dim, 0, 1), index)[0].shape)


def _like_tokens(scores: torch.Tensor, *_: Any) -> torch.Tensor:
    return scores.new_empty(scores.shape[:1], dtype=torch.int64)


@_primitive("Tensor x, int dim, Tensor start, int count", _like_window)
def window(out: TensorType, x: Tensor, dim: int, start: Tensor, count: int) -> Tensor:
    """Is `x.narrow(dim, start, count)`."""
    return tabulate(out.shape, lambda i: x[replace(i, dim, i[dim] + start[()])])


@_primitive("Tensor x, int dim, Tensor start, Tensor values", _like_first)
def with_window(out: TensorType, x: Tensor, dim: int, start: Tensor, values: Tensor) -> Tensor:
    """Returns `x` with the `values` from `start` on."""
    return scatter(x, values.shape, lambda i: (values[i], replace(i, dim, i[dim] + start[()])))


@_primitive("Tensor x, int dim, Tensor index", _like_picked)
def pick(out: TensorType, x: Tensor, dim: int, index: Tensor) -> Tensor:
    """Is `x.take_along_dim(index, dim)`."""
    return tabulate(out.shape, lambda i: x.broadcast(replace(i, dim, index.broadcast(i))))


@_primitive("Tensor table, Tensor columns, Scalar value", _like_first)
def with_marks(out: TensorType, table: Tensor, columns: Tensor, value: float) -> Tensor:
    """Is `table.scatter(1, columns, value)`."""
    return scatter(table, columns.shape, lambda i: (value, [i[0], columns[i]]))


@_primitive("Tensor scores", _like_first)
def gumbel_like(out: TensorType, scores: Tensor) -> Tensor:
    return out.named(emit(f"mg.random gumbel : {out.type}"))


@_primitive("Tensor scores, Tensor noise, Tensor top_k, Tensor top_p", _like_tokens)
def draw(out: TensorType, scores: Tensor, noise: Tensor, top_k: Tensor, top_p: Tensor) -> Tensor:
    """Of the tokens that `top_k` and `top_p` keep, returns the best with the `noise` added."""
    operands = f"{scores.name}, {noise.name} top_k {top_k.name} top_p {top_p.name}"
    return out.named(emit(f"mg.sample {operands} : {scores.type} -> {out.type}"))
