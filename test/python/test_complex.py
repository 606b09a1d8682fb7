"""Complex tensors inside a program."""

import pytest
import torch
from flow_helpers import agree, refusal
from torch_helpers import DEVICE

import monograph


def turns(length):
    angles = torch.outer(torch.arange(length), 100 ** -torch.linspace(0, 1, 4))
    return torch.polar(torch.ones_like(angles), angles)


def rotate(x, factors):
    pairs = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
    return torch.view_as_real(pairs * factors.view(1, -1, 1, 4)).flatten(3).type_as(x)


class Rotary(torch.nn.Module):
    def __init__(self, home):
        super().__init__()
        self.home = home
        self.attribute = turns(16).to(DEVICE)
        self.register_buffer("buffer", turns(16).to(DEVICE), persistent=False)

    def forward(self, x, start):
        table = turns(16).to(x.device) if self.home == "computed" else getattr(self, self.home)
        return rotate(x, table[start : start + 3])


@pytest.mark.parametrize("home", ["computed", "attribute", "buffer"])
def test_rotary_embedding(home):
    torch.manual_seed(0)
    module, x = Rotary(home), torch.randn(2, 3, 2, 8, device=DEVICE)
    program = monograph.compile(module, (x, torch.tensor(0, device=DEVICE)))
    for start in torch.tensor([0, 9], device=DEVICE):
        torch.testing.assert_close(program(x, start), module(x, start))


def test_table_that_is_replaced_is_noticed():
    module, args = Rotary("buffer"), (torch.ones(2, 3, 2, 8, device=DEVICE), 1)
    program = monograph.compile(module, args)
    module.buffer = module.buffer * 2
    with pytest.raises(monograph.StaleProgramError, match="buffer"):
        program(*args)


def test_arithmetic():
    def compute(a, b):
        z, w = torch.complex(a, b), torch.exp(1j * a)
        y = torch.cat([(z - 2 * w) / z.conj(), z * (2 - 1j) + a, -w / 3]).split(4)[1]
        return y.real, y.imag.sum(), y.abs(), y.angle(), torch.view_as_real(y.sum())

    torch.manual_seed(0)
    agree(compute, (torch.randn(3), torch.randn(3)))


def test_in_a_loop():
    def spin(x):
        table = turns(8).to(x.device)
        for i in range(int(x.abs().sum()) % 5):
            x = rotate(x, table[i : i + 3]) if x.sum() > 0 else -x
        return x

    torch.manual_seed(0)
    agree(spin, *torch.randn(4, 1, 3, 1, 8))


def returns_one(x):
    return torch.polar(x, x)  # refused


def carries_one(x):
    z = torch.complex(x, x)
    while z.abs().sum() < 100:  # refused
        z = z * 2
    return z.real


def writes_one(x):
    z = torch.complex(x, x)
    z *= 2  # refused
    return z.real


@pytest.mark.parametrize("function", [returns_one, carries_one, writes_one])
def test_is_refused(function):
    assert "complex" in refusal(function, torch.ones(4))


def test_an_op_with_several_complex_results():
    def function(x):
        q, r = torch.linalg.qr(torch.view_as_complex(x))
        return torch.view_as_real(q @ r)

    agree(function, torch.randn(3, 3, 2))
