"""Convolutions and products agree with eager when a library runs them, with what follows."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_helpers import DEVICE, called_libraries, compile_for_library

import monograph


def normalized(convolution):
    norm = nn.BatchNorm2d(convolution.out_channels)
    for statistic in (norm.weight, norm.running_var):
        nn.init.uniform_(statistic, 0.5, 2)
    for statistic in (norm.bias, norm.running_mean):
        nn.init.normal_(statistic)
    return nn.Sequential(convolution, norm)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = normalized(nn.Conv2d(3, 32, 7, 2, 3, bias=False))
        self.first = normalized(nn.Conv2d(32, 64, 3, 1, 1))
        self.second = normalized(nn.Conv2d(64, 512, 1))
        self.shortcut = normalized(nn.Conv2d(32, 512, 1))

    def forward(self, x):
        x = F.max_pool2d(self.stem(x).relu(), 3, 2, 1)
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu().mean((2, 3))


def test_a_residual_network_is_all_calls():
    torch.manual_seed(0)
    block, x = Block().eval().bfloat16(), torch.randn(1, 3, 63, 65).bfloat16()
    program = compile_for_library(block, (x,))
    assert called_libraries(program) == {"fused_convolution": 4}


def test_a_write_to_a_folded_weight_is_seen():
    torch.manual_seed(0)
    layer = normalized(nn.Conv2d(32, 64, 3)).eval().to(DEVICE, torch.bfloat16)
    x = torch.randn(1, 32, 18, 18).to(DEVICE, torch.bfloat16)
    program = monograph.compile(layer, (x,), target="sm_90-emulated" if DEVICE == "cpu" else None)
    assert called_libraries(program) == {"fused_convolution": 1}
    program(x)
    layer[0].weight.data[3] = layer[1].running_var.data[5] = 9
    monograph.verify(program, layer, (x,))


LAYERS = {
    "plain": (lambda: nn.Conv2d(32, 40, 3, padding=1, bias=False), (2, 32, 14, 15)),
    "odd_channels": (lambda: nn.Conv2d(21, 35, 3, 2), (2, 21, 41, 40)),
    "dilated": (lambda: nn.Conv2d(32, 32, 3, padding=(2, 0), dilation=2), (1, 32, 25, 24)),
    "patches": (lambda: nn.Conv2d(3, 96, 8, 8), (2, 3, 91, 88)),
    "depthwise": (lambda: nn.Conv2d(64, 64, 7, padding=3, groups=64), (1, 64, 37, 38)),
    "grouped": (lambda: nn.Conv2d(64, 128, 3, groups=4), (1, 64, 18, 18)),
    "transposed": (lambda: nn.ConvTranspose2d(40, 30, 4, 2, 1), (1, 40, 15, 16)),
    "transposed_padded": (lambda: nn.ConvTranspose2d(64, 32, 3, 2, 1, 1), (1, 64, 15, 16)),
    "line": (lambda: nn.Conv1d(80, 96, 3, 2, 1), (1, 80, 401)),
    "sound": (lambda: nn.Conv1d(1, 128, 10, 5), (1, 1, 17003)),
    "volume": (lambda: nn.Conv3d(16, 24, 3, padding=1), (1, 16, 7, 8, 9)),
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_layers(name, dtype):
    torch.manual_seed(0)
    make, shape = LAYERS[name]
    layer = nn.Sequential(make(), nn.ReLU()).to(dtype)
    program = compile_for_library(layer, (torch.randn(shape).to(dtype),))
    is_generated = dtype == torch.float32 and name in ("depthwise", "grouped")
    assert ("fused_convolution" in called_libraries(program)) != is_generated


def explicit_gelu(x, three=3.0):
    return 0.5 * x * (1.0 + torch.tanh(0.7978845608 * (x + 0.044715 * torch.pow(x, three))))


# What follows the product, and whether all of that joins it in bf16 and in f32.
EPILOGUES = {
    "relu": (lambda y, r: y.relu(), True, True),
    "residual": (lambda y, r: r + y, True, True),
    "residual_relu": (lambda y, r: (y + r).relu(), True, True),
    "tanh_gelu": (lambda y, r: F.gelu(y, approximate="tanh"), True, False),
    "explicit_gelu": (lambda y, r: explicit_gelu(y), True, False),
    "gelu_with_a_power": (lambda y, r: explicit_gelu(y, y.new_full((), 3)), True, False),
    "exact_gelu": (lambda y, r: F.gelu(y), False, False),
    "relu_residual": (lambda y, r: y.relu() + r, False, False),
    "transposed_residual": (lambda y, r: y + r.T, False, False),
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("name", EPILOGUES)
def test_what_follows_a_product(name, dtype):
    follow, *joins = EPILOGUES[name]
    torch.manual_seed(0)
    args = [torch.randn(shape).to(dtype) for shape in [(512, 256), (512, 256), 512, (512, 512)]]
    args[1] /= 16
    program = compile_for_library(lambda x, w, b, r: follow(F.linear(x, w, b), r), tuple(args))
    assert called_libraries(program) == {"matmul": 1}
    assert (program.report()["nodes"]["kernel"] == 0) == joins[dtype == torch.float32]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("kind", ["product", "convolution", "pointwise"])
def test_a_nan_passes_through_a_relu(kind, dtype):
    torch.manual_seed(0)
    size = 3 if kind == "convolution" else 1
    layer = nn.Linear(256, 512) if kind == "product" else nn.Conv2d(64, 128, size)
    x = torch.randn((512, 256) if kind == "product" else (1, 64, 24, 24))
    x.view(-1)[100] = torch.nan
    program = compile_for_library(nn.Sequential(layer, nn.ReLU()).to(dtype), (x.to(dtype),))
    assert program(x.to(DEVICE, dtype)).isnan().any()
