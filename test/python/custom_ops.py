"""Custom ops, in a module of their own so that another process can import them."""

import torch
from torch import Tensor
from torch.library import custom_op

# What `record` has been given.
recorded = []


@custom_op("monograph_tests::rotate", mutates_args=())
def rotate(x: Tensor, steps: int) -> Tensor:
    return x.roll(steps, -1)


rotate.register_fake(lambda x, steps: torch.empty_like(x))


@custom_op("monograph_tests::accumulate", mutates_args=["total"])
def accumulate(x: Tensor, total: Tensor, scale: float = 2.0) -> Tensor:
    return total.add_(x, alpha=scale).sum()


accumulate.register_fake(lambda x, total, scale=2.0: total.new_empty(()))


@custom_op("monograph_tests::blend", mutates_args=["counts"])
def blend(
    parts: list[Tensor],
    counts: list[Tensor],
    bias: Tensor | None,
    weights: list[float],
    *,
    function: str,
    dtype: torch.dtype,
    limit: float,
) -> tuple[Tensor, Tensor]:
    total = sum(part * weight for part, weight in zip(parts, weights, strict=True))
    total = getattr(total if bias is None else total + bias, function)().clamp(max=limit)
    for count in counts:
        count += 100
    return total.to(dtype), total > 0


@blend.register_fake
def _(parts, counts, bias, weights, *, function, dtype, limit):
    return torch.empty_like(parts[0], dtype=dtype), torch.empty_like(parts[0], dtype=torch.bool)


@custom_op("monograph_tests::record", mutates_args=())
def record(x: Tensor) -> None:
    recorded.append(x.tolist())


record.register_fake(lambda x: None)


@custom_op("monograph_tests::positive", mutates_args=())
def positive(x: Tensor) -> Tensor:
    if (x < 0).any():
        raise ArithmeticError("a number is negative")
    return x.clone()


positive.register_fake(lambda x: torch.empty_like(x))


@custom_op("monograph_tests::above_zero", mutates_args=())
def above_zero(x: Tensor) -> Tensor:
    return x[x > 0]


above_zero.register_fake(lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size()))


@custom_op("monograph_tests::noisy", mutates_args=())
def noisy(x: Tensor) -> Tensor:
    return x + torch.rand_like(x)


noisy.register_fake(lambda x: torch.empty_like(x))


@custom_op("monograph_tests::restart", mutates_args=["total"])
def restart(x: Tensor, total: Tensor) -> None:
    """It writes before it reads, so its outcome shows whether its arguments share memory."""
    total.fill_(1).add_(x.clone())


@custom_op("monograph_tests::count_and_split", mutates_args=["x"])
def count_and_split(x: Tensor) -> list[Tensor]:
    return [x.add_(1) * 2, x * 3]


count_and_split.register_fake(lambda x: [torch.empty_like(x), torch.empty_like(x)])

# `custom_op` would not allow this schema, which is usual in C++ extensions.
_library = torch.library.Library("monograph_tests", "FRAGMENT")
_library.define("increment_(Tensor(a!) x) -> Tensor(a!)")
_library.impl("increment_", lambda x: x.add_(1), "CompositeExplicitAutograd")
