"""Triton's kernels are embedded in programs. Without a GPU, they are only compiled."""

import re

import pytest
import torch
from flow_helpers import refusal
from torch_helpers import DEVICE, HAS_GPU, needs_gpu

import monograph

triton = pytest.importorskip("triton")
import triton_kernels as kernels  # noqa: E402

FUNCTIONS = [
    kernels.launched_directly,
    kernels.as_an_op,
    kernels.in_a_loop,
    kernels.on_strided_views,
]


class Hopper:
    """As much of a driver as Triton needs to compile."""

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return triton.backends.compiler.GPUTarget("cuda", 90, 32)


@pytest.fixture(autouse=True)
def driver(monkeypatch):
    if not HAS_GPU:
        monkeypatch.setattr(triton.runtime.driver, "_active", Hopper())
        monkeypatch.setattr("torch.utils._triton.has_triton", lambda: True)


def operands():
    torch.manual_seed(0)
    return torch.randn(2, 6, 50, device=DEVICE).unbind()


@pytest.mark.parametrize("function", FUNCTIONS)
def test_is_embedded(function):
    program = monograph.compile(function, operands(), target=None if HAS_GPU else "sm_90")
    listed = program.report()["outside"]
    assert listed and all(op["embedded"] and op["name"].startswith("triton::") for op in listed)
    assert all("triton_kernels.py" in op["location"] for op in listed)
    assert not program.describe()["outside"]


def test_arguments_follow_the_kernels_parameters():
    text = monograph.to_mlir(kernels.launched_directly, operands())
    launch = re.search(r"grid = .*", text)[0]
    assert launch.startswith("grid = [3, 1, 1], threads = 128, shared_bytes = 0")
    assert "[0 : index, 1 : index, 2 : index, 300 : i32, 0.5 : f32, 0 : i8, 0 : i64" in launch
    assert "writes = array<i64: 2>" in launch


@pytest.mark.parametrize("function", [*FUNCTIONS[:2], kernels.on_strided_views])
def test_torch_compile_embeds_it(function, monkeypatch):
    class Imported(Exception):
        pass

    def stop(module, *_):
        raise Imported(module.mlir)

    torch._dynamo.reset()
    monkeypatch.setattr("monograph._backend.writing.build", stop)
    with pytest.raises(Imported, match="ptx_kernel"):
        torch.compile(function, backend="monograph", fullgraph=True)(*operands())


def overlaps(x):
    kernels.add_scaled[(1,)](x[1:], x[1:], x[:-1], 3, 1.0, False, BLOCK=4)  # refused
    return x


def takes_a_number(x):
    kernels.add_scaled[(1,)](x, x, x, 4, x[0].item(), False, BLOCK=4)  # refused
    return x


@pytest.mark.parametrize(
    ("function", "problem"),
    [(overlaps, "overlaps another"), (takes_a_number, "number that varies")],
)
def test_is_refused(function, problem):
    message = refusal(function, torch.ones(4, device=DEVICE))
    assert "triton::add_scaled" in message and problem in message


def expected_of(function, x, y):
    if function is not kernels.on_strided_views:
        return function(x, y)
    # Tuning would run that kernel many times on the same memory.
    table = x + y
    for view in (table[:, 1:40:2], table.T):
        view -= view.mean(1, keepdim=True)
    return table


@needs_gpu
@pytest.mark.parametrize("function", FUNCTIONS)
def test_runs_from_a_file(function, tmp_path):
    x, y = operands()
    monograph.compile(function, (x, y)).save(tmp_path / "p.mgx")
    result = monograph.load(tmp_path / "p.mgx")(x, y)
    torch.testing.assert_close(result, expected_of(function, x, y))


@needs_gpu
@pytest.mark.parametrize("function", FUNCTIONS[:2])
def test_under_torch_compile(function):
    x, y = operands()
    torch.testing.assert_close(torch.compile(function, backend="monograph")(x, y), function(x, y))
