"""No shape falls off a cliff: the report shows how each product and kernel was scheduled."""

import functools
import itertools
import json
import subprocess

import pytest
import torch
import torch.nn.functional as F

import monograph
from monograph._paths import find_tool

# The shared memory that a block may have, in KiB, from NVIDIA's programming guide.
SHARED_KIB = {"sm_80": 163, "sm_86": 99, "sm_90": 227, "sm_120": 99}
LARGE = 1 << 23


def linear(x, weight):
    return F.linear(x, weight)


def untransposed(x, weight):
    return x @ weight.reshape(weight.shape[::-1])


def in_heads(x, weight):
    return [t.view(len(x), -1, 64).transpose(0, 1) for t in F.linear(x, weight).chunk(3, -1)]


def gated(x, weight):
    gate, up = F.linear((x - x.mean(0)) / x.std(0), weight).chunk(2, -1)
    return (F.silu(gate) * up).softmax(-1)


# Rows on both sides of each threshold, at usual, odd, short and long depths.
SIZES = [
    *((rows, 768, 2304) for rows in (2, 8, 9, 16, 17, 64, 65, 1000)),
    *((rows, 4096, 12288) for rows in (5, 16, 17)),
    (31, 1021, 1152),
    (16384, 32, 192),
    (24, 65536, 192),
]


@functools.cache
def source(function, dtype):
    def apply(*operands):
        return [function(*pair) for pair in zip(operands[::2], operands[1::2], strict=True)]

    shapes = itertools.chain.from_iterable([(m, k), (n, k)] for m, k, n in SIZES)
    return monograph.to_mlir(apply, [torch.empty(shape, dtype=dtype) for shape in shapes])


def report_on(text, folder, *options):
    path = folder / "report.json"
    command = [find_tool("monograph-compile"), "-", "-o", "-", "--emit=llvm", f"--report={path}"]
    subprocess.run([*command, *options], input=text.encode(), stdout=subprocess.DEVNULL, check=True)
    return json.loads(path.read_text())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("function", [linear, untransposed, in_heads, gated])
def test_products_and_limits(function, dtype, tmp_path):
    for target, kib in SHARED_KIB.items():
        report = report_on(source(function, dtype), tmp_path, f"--target={target}")
        assert len(report["products"]) >= len(SIZES)
        for product in report["products"]:
            batch, m, n, k = product["sizes"]
            assert product["reason"]
            assert batch * m * n * k < LARGE or product["lowering"] != "reduction", product
        for kernel in report["kernels"]:
            assert kernel["threads"] <= 1024 and kernel["shared_bytes"] <= kib << 10, kernel


def test_work_is_spread_for_the_device(tmp_path):
    text = monograph.to_mlir(lambda x: x.sum(1), [torch.empty(512, 256)])
    blocks = {}
    for count in (16, 132):
        report = report_on(text, tmp_path, "--target=sm_90", f"--multiprocessors={count}")
        assert report["target"]["multiprocessors"] == count
        [blocks[count]] = (kernel["blocks"] for kernel in report["kernels"])
    assert blocks == {16: 16, 132: 128}


@pytest.mark.parametrize("rows", [1, 4, 5, 8, 15])
@pytest.mark.parametrize("target", ["cpu", "sm_90"])
def test_a_quantized_weight_is_not_written_out(rows, target, tmp_path):
    weight = torch.empty(1024, 1024, dtype=torch.int8)
    x = torch.empty(rows, 1024, dtype=torch.bfloat16)
    text = monograph.to_mlir(lambda x, weight: F.linear(x, weight.to(x.dtype)), [x, weight])
    report = report_on(text, tmp_path, f"--target={target}")
    assert report["pools"]["default"]["bytes"] < weight.numel()


def test_kernels_stay_small(tmp_path):
    """The time to compile a kernel grows faster than its arguments."""
    count = 600
    text = monograph.to_mlir(lambda *terms: sum(terms), [torch.empty(64) for _ in range(count)])
    assert report_on(text, tmp_path, "--target=sm_90")["nodes"]["kernel"] >= count / 256
