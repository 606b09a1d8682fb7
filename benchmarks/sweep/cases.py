"""The sweep's cases: single operations at sizes and layouts that no workload has.

A product is named rows x depth x columns, and `n` or `t` says whether each operand is stored as it
is used or transposed. Every argument is dense, so a transposition is part of the function.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

Shape = tuple[int, ...]
TYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16, "int8": torch.int8}


@dataclass(frozen=True)
class Case:
    name: str
    function: Callable[..., Tensor]
    arguments: Sequence[tuple[Shape, torch.dtype]]
    deviation: float = 1.0

    def empty_inputs(self, device: str) -> tuple[Tensor, ...]:
        return tuple(torch.empty(s, dtype=dtype, device=device) for s, dtype in self.arguments)

    def random_inputs(self, device: str) -> tuple[Tensor, ...]:
        torch.manual_seed(0)
        return tuple(
            x.normal_(0, self.deviation) if x.is_floating_point() else x.random_(-128, 128)
            for x in self.empty_inputs(device)
        )


def _name(op: str, sizes: Shape, *words: str) -> str:
    return "_".join(filter(None, [op, "x".join(map(str, sizes)), *words]))


def _all_of(kind: str, *shapes: Shape) -> list[tuple[Shape, torch.dtype]]:
    return [(shape, TYPES[kind]) for shape in shapes]


def product(sizes: Shape, layout: str, kind: str) -> Case:
    """Sizes before the last three are a batch."""
    *batch, m, k, n = sizes
    multiply = torch._int_mm if kind == "int8" else torch.matmul

    def function(a: Tensor, b: Tensor) -> Tensor:
        return multiply(a.mT if layout[0] == "t" else a, b.mT if layout[1] == "t" else b)

    left = (*batch, k, m) if layout[0] == "t" else (*batch, m, k)
    right = (*batch, n, k) if layout[1] == "t" else (*batch, k, n)
    name = _name("bmm" if batch else "mm", sizes, layout, kind)
    return Case(name, function, _all_of(kind, left, right))


def matrix_vector(m: int, k: int, kind: str) -> Case:
    return Case(_name("matvec", (m, k), kind), lambda a, x: a @ x, _all_of(kind, (m, k), (k,)))


def vector_matrix(k: int, n: int, kind: str) -> Case:
    return Case(_name("vecmat", (k, n), kind), lambda x, a: x @ a, _all_of(kind, (k,), (k, n)))


def dot(k: int, kind: str) -> Case:
    return Case(_name("dot", (k,), kind), lambda x, y: x @ y, _all_of(kind, (k,), (k,)))


def biased(m: int, k: int, n: int, kind: str) -> Case:
    arguments = _all_of(kind, (m, k), (n, k), (n,))
    return Case(_name("linear", (m, k, n), "bias", kind), F.linear, arguments)


def into_heads(batch: int, length: int, k: int, heads: int, size: int, kind: str) -> Case:
    def function(x: Tensor, weight: Tensor) -> Tensor:
        return F.linear(x, weight).view(batch, length, heads, size).transpose(1, 2).contiguous()

    name = _name("linear", (batch, length, k, heads * size), f"heads{heads}", kind)
    return Case(name, function, _all_of(kind, (batch, length, k), (heads * size, k)))


def widened(m: int, k: int, n: int, kind: str) -> Case:
    def function(x: Tensor, scale: Tensor, weight: Tensor) -> Tensor:
        return F.linear(x, weight.to(x.dtype)) * scale

    arguments = _all_of(kind, (m, k), (n,)) + _all_of("int8", (n, k))
    return Case(_name("linear", (m, k, n), "int8weights", kind), function, arguments, 0.25)


def reduction(op: str, shape: Shape, dim: int | None, kind: str) -> Case:
    reduce = getattr(torch, op)
    name = _name(op, shape, "all" if dim is None else f"dim{dim}", kind)
    return Case(name, lambda x: reduce(x) if dim is None else reduce(x, dim), _all_of(kind, shape))


def softmax(op: str, shape: Shape, dim: int, kind: str) -> Case:
    normalize = getattr(torch, op)
    # With flat scores, a long row's probabilities would all be within the absolute tolerance.
    name, deviation = _name(op, shape, f"dim{dim}", kind), 4.0
    return Case(name, lambda x: normalize(x, dim), _all_of(kind, shape), deviation)


def layer_norm(rows: int, n: int, kind: str) -> Case:
    name, arguments = _name("layer_norm", (rows, n), kind), _all_of(kind, (rows, n), (n,), (n,))
    return Case(name, lambda x, w, b: F.layer_norm(x, (n,), w, b), arguments)


def rms_norm(rows: int, n: int, kind: str) -> Case:
    name, arguments = _name("rms_norm", (rows, n), kind), _all_of(kind, (rows, n), (n,))
    return Case(name, lambda x, w: F.rms_norm(x, (n,), w, 1e-5), arguments)


def group_norm(shape: Shape, groups: int, kind: str) -> Case:
    name = _name("group_norm", shape, f"groups{groups}", kind)
    arguments = _all_of(kind, shape, shape[1:2], shape[1:2])
    return Case(name, lambda x, w, b: F.group_norm(x, groups, w, b), arguments)


def _products() -> Iterator[Case]:
    # A compiler changes its method somewhere along each of these runs of rows.
    for rows in (1, 2, 5, 9, 17, 33, 65, 129, 1000):
        yield product((rows, 4096, 4096), "nt", "bf16")
    # Around the widths and depths at which a batch's sums are split.
    for shape in ((32, 8192, 2048), (24, 2056, 1700), (32, 2048, 1500), (20, 1024, 3200)):
        yield product(shape, "nt", "bf16")
    for rows in (1, 3, 12, 48, 257, 16384):
        yield product((rows, 1024, 1024), "nn", "f32")
    # Odd and prime sizes.
    yield product((7, 13, 5), "nn", "f32")
    yield product((127, 257, 61), "nn", "f32")
    yield product((1009, 1013, 1019), "nt", "f32")
    yield product((1009, 1013, 1019), "nn", "bf16")
    yield product((31, 4099, 2053), "nt", "f16")
    yield product((4, 768, 50257), "nt", "f16")
    # Long sums.
    yield product((96, 262144, 96), "nn", "f32")
    yield product((96, 262144, 96), "nt", "bf16")
    yield product((64, 16384, 32), "tn", "f32")
    yield product((3, 1000003, 3), "tn", "f32")
    yield product((256, 65536, 256), "tn", "f16")
    # Around the sizes at which a small product is given to the library in parts.
    for shape in ((64, 2048, 64), (64, 32768, 64), (64, 36864, 64), (16, 32768, 16)):
        yield product(shape, "tn", "f32")
    for shape in ((128, 8192, 128), (130, 8192, 130), (100, 10000, 50), (64, 16381, 32)):
        yield product(shape, "nn", "f32")
    # Short sums and thin results.
    yield product((16384, 32, 64), "nt", "f32")
    yield product((16384, 3, 3), "nn", "f32")
    yield product((4096, 1, 4096), "nn", "f32")
    yield product((4096, 16, 4096), "nt", "bf16")
    yield product((16384, 4096, 8), "nt", "bf16")
    yield product((8192, 1024, 2), "nn", "f32")
    # Transposed operands.
    for layout in ("nn", "tn", "tt"):
        yield product((200, 520, 392), layout, "f32")
        yield product((8, 4096, 4096), layout, "bf16")
    yield product((4096, 4096, 4096), "tn", "f16")
    yield product((16384, 768, 3072), "nt", "bf16")
    # Batches.
    yield product((16384, 4, 4, 4), "nn", "f32")
    yield product((1000, 17, 33, 9), "nn", "f32")
    yield product((512, 64, 64, 64), "tn", "f32")
    yield product((96, 512, 64, 512), "nt", "bf16")
    yield product((96, 197, 197, 64), "nn", "f16")
    yield product((32, 1, 128, 8192), "nt", "bf16")
    yield product((32, 1, 8192, 128), "nn", "bf16")
    yield product((8, 6, 2048, 1024), "nt", "bf16")
    yield product((4, 32, 32768, 32), "nt", "f32")
    # On a GPU, PyTorch wants over 16 rows of these, and other sizes that are multiples of 8.
    yield product((32, 4096, 4096), "nt", "int8")
    yield product((257, 1040, 528), "nt", "int8")
    yield product((512, 1024, 1024), "nn", "int8")
    yield product((4096, 4096, 4096), "nt", "int8")


def _vector_products() -> Iterator[Case]:
    for make in (matrix_vector, vector_matrix):
        yield make(4099, 4093, "f32")
        yield make(16384, 4096, "f16")
        yield make(16, 1048576, "f32")
        yield make(1048576, 16, "bf16")
    yield dot(10000019, "f32")


def _linears() -> Iterator[Case]:
    yield biased(1, 11008, 4096, "f16")
    yield biased(24, 768, 3072, "bf16")
    yield biased(100, 784, 10, "f32")
    yield biased(577, 1024, 4096, "f16")
    yield biased(2048, 512, 512, "f32")
    yield biased(16384, 768, 768, "bf16")
    yield into_heads(1, 7, 4096, 32, 128, "bf16")
    yield into_heads(1, 128, 768, 12, 64, "f32")
    yield into_heads(8, 197, 768, 12, 64, "f16")
    yield into_heads(4, 2048, 2048, 32, 64, "bf16")
    yield widened(1, 4096, 14336, "bf16")
    yield widened(8, 4096, 4096, "f16")
    yield widened(40, 2048, 2048, "bf16")
    yield widened(2048, 4096, 4096, "bf16")


def _reductions() -> Iterator[Case]:
    # Along rows.
    yield reduction("sum", (13, 37), 1, "f32")
    yield reduction("sum", (16384, 1024), 1, "f32")
    yield reduction("sum", (3, 4000037), 1, "f32")
    yield reduction("sum", (1048576, 3), 1, "f32")
    yield reduction("mean", (4099, 4093), 1, "bf16")
    yield reduction("mean", (16384, 49), 1, "f16")
    yield reduction("amax", (140, 65537), 1, "f16")
    yield reduction("amax", (4096, 4096), 1, "int8")
    yield reduction("argmax", (1, 128256), 1, "f32")
    yield reduction("argmax", (64, 50257), 1, "bf16")
    yield reduction("argmax", (16384, 64), 1, "f32")
    # Along columns.
    yield reduction("sum", (16384, 1024), 0, "f32")
    yield reduction("sum", (1048576, 3), 0, "f32")
    yield reduction("sum", (3, 4000037), 0, "bf16")
    yield reduction("sum", (16384, 64), 0, "f16")
    yield reduction("mean", (4099, 4093), 0, "bf16")
    yield reduction("amax", (65537, 140), 0, "f32")
    yield reduction("argmax", (4096, 4096), 0, "f16")
    yield reduction("argmax", (100003, 17), 0, "f32")
    # Along a middle dimension.
    yield reduction("sum", (64, 1009, 65), 1, "f32")
    yield reduction("sum", (4096, 4, 2048), 1, "bf16")
    yield reduction("mean", (32, 512, 768), 1, "f16")
    yield reduction("amax", (8, 100003, 4), 1, "f32")
    yield reduction("argmax", (8, 21, 65536), 1, "f32")
    # Over everything.
    yield reduction("sum", (100, 101), None, "f32")
    yield reduction("sum", (8192, 8192), None, "bf16")
    yield reduction("sum", (4099, 4093), None, "int8")
    yield reduction("mean", (1009, 1013), None, "f32")
    yield reduction("amax", (4099, 4093), None, "f16")
    yield reduction("argmax", (4099, 4093), None, "f32")


def _softmaxes() -> Iterator[Case]:
    yield softmax("softmax", (5, 11), 1, "f32")
    yield softmax("softmax", (1, 128256), 1, "f32")
    yield softmax("softmax", (32, 50257), 1, "f16")
    yield softmax("softmax", (512, 32000), 1, "bf16")
    yield softmax("softmax", (16384, 8), 1, "f32")
    yield softmax("softmax", (16384, 197), 1, "f16")
    yield softmax("softmax", (16384, 1024), 1, "bf16")
    yield softmax("softmax", (2048, 4099), 1, "f32")
    yield softmax("softmax", (4096, 1024), 0, "f32")
    yield softmax("softmax", (7, 262144), 0, "bf16")
    yield softmax("softmax", (8, 21, 16384), 1, "f16")
    yield softmax("log_softmax", (4, 262144), 1, "bf16")
    yield softmax("log_softmax", (1024, 50257), 1, "f32")
    yield softmax("log_softmax", (16384, 10), 1, "f32")
    yield softmax("log_softmax", (16384, 29), 0, "f32")


def _norms() -> Iterator[Case]:
    yield layer_norm(3, 19, "f32")
    yield layer_norm(1, 4096, "bf16")
    yield layer_norm(16384, 768, "bf16")
    yield layer_norm(16384, 32, "f32")
    yield layer_norm(1009, 1013, "f16")
    yield layer_norm(512, 12288, "f32")
    yield layer_norm(8, 262144, "f32")
    yield rms_norm(1, 8192, "f16")
    yield rms_norm(33, 5120, "bf16")
    yield rms_norm(8192, 4096, "bf16")
    yield rms_norm(16384, 128, "bf16")
    yield rms_norm(2053, 4099, "f32")
    yield group_norm((2, 320, 64, 64), 32, "f16")
    yield group_norm((1, 128, 256, 256), 32, "bf16")
    yield group_norm((64, 512, 7, 7), 32, "f32")
    yield group_norm((3, 30, 1009), 1, "f32")


_FAMILIES = _products, _vector_products, _linears, _reductions, _softmaxes, _norms
CASES = {case.name: case for family in _FAMILIES for case in family()}
