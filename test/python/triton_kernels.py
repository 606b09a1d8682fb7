"""Triton kernels, and functions that launch them in each of the ways that there are."""

import torch
import triton
import triton.language as tl


@triton.jit
def add_scaled(x, y, out, count, scale, negates, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = places < count
    total = tl.load(x + places, inside) + scale * tl.load(y + places, inside)
    tl.store(out + places, tl.where(negates, -total, total), inside)


@triton.autotune([triton.Config({"BLOCK": n}, num_warps=2) for n in (32, 64)], key=["columns"])
@triton.jit
def center_rows(x, columns, row_stride, column_stride, BLOCK: tl.constexpr):
    row, total = x + tl.program_id(0) * row_stride, 0.0
    for start in range(0, columns, BLOCK):
        places = start + tl.arange(0, BLOCK)
        total += tl.sum(tl.load(row + places * column_stride, places < columns, 0.0))
    for start in range(0, columns, BLOCK):
        places = start + tl.arange(0, BLOCK)
        elements = row + places * column_stride
        tl.store(elements, tl.load(elements, places < columns) - total / columns, places < columns)


def launched_directly(x, y):
    out = torch.empty_like(x)
    count = x.numel()
    add_scaled[lambda meta: (triton.cdiv(count, meta["BLOCK"]),)](
        x, y, out, count, 0.5, False, BLOCK=128
    )
    return out


@torch.library.triton_op("monograph_tests::add_half", mutates_args=())
def add_half(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    grid = (triton.cdiv(x.numel(), 128),)
    torch.library.wrap_triton(add_scaled)[grid](x, y, out, x.numel(), 0.5, False, BLOCK=128)
    return out


def as_an_op(x, y):
    return add_half(x * 2, y) + 1


def in_a_loop(x, y):
    x = x.abs()
    while x.sum() < 5000:
        add_scaled[(3,)](x, y.abs(), x, x.numel(), 2.0, False, BLOCK=128)
    return x


def on_strided_views(x, y):
    table = x + y
    for view in (table[:, 1:40:2], table.T):
        center_rows[(len(view),)](view, view.shape[1], *view.stride())
    return table
