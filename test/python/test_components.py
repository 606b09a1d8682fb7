"""A system whose few components are stacked and taken apart agrees with eager."""

import pytest
import torch
from torch_helpers import TARGETS, build, trace

import monograph


class System(torch.nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.dim = dim

    def field(self, y):
        parts = y.unbind(self.dim)
        return torch.stack([a.sin() * parts[i - 1] - i for i, a in enumerate(parts)], self.dim)

    def forward(self, y):
        k1 = self.field(y)
        k2 = self.field(y + k1 / 2)
        z = y + (k1 + k2) / 4
        return z, (z - self.field(z)).square().mean(self.dim)


def make(components, size, dim):
    torch.manual_seed(size)
    return System(dim), (torch.randn(components, size).movedim(0, dim).contiguous(),)


# Up to four components of at least 32 elements are split.
@pytest.mark.parametrize(("components", "size"), [(2, 31), (2, 32), (3, 101), (4, 64), (5, 64)])
@pytest.mark.parametrize("dim", [0, 1])
def test_sizes_around_the_limits(components, size, dim):
    system, args = make(components, size, dim)
    module = trace(system, args)
    for target in TARGETS:
        torch.testing.assert_close(build(module, target)(*args), system(*args))


@pytest.mark.parametrize("dim", [0, 1])
def test_the_rounds_share_a_kernel(dim):
    program = monograph.compile(*make(3, 4096, dim), target="sm_90-emulated")
    assert program.report()["nodes"]["kernel"] <= 2


class Steps(System):
    def forward(self, y):
        while y.abs().mean() < 4:
            y = y + self.field(y) / 2
        return y


@pytest.mark.parametrize(("components", "size"), [(2, 31), (2, 32), (3, 101), (5, 64)])
@pytest.mark.parametrize("dim", [0, 1])
def test_a_stack_as_a_carry(components, size, dim):
    steps, (_, args) = Steps(dim), make(components, size, dim)
    module = trace(steps, args)
    for target in TARGETS:
        torch.testing.assert_close(build(module, target)(*args), steps(*args), rtol=1e-4, atol=1e-4)
