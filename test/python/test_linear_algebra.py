"""Factorizations and solves agree with eager, on both sides of the size that is unrolled."""

import pytest
import torch
from torch_helpers import DEVICE, TARGETS, build, trace

import monograph


def factorize_and_solve(a, b):
    positive = a @ a.mT + torch.eye(a.shape[-1], device=a.device)
    return *torch.linalg.lu_factor(a), torch.linalg.solve(a, b), torch.linalg.cholesky(positive)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("size", [1, 3, 16, 17, 40])
def test_sizes(size, target):
    torch.manual_seed(size)
    a, b = torch.randn(3, size, size).double(), torch.randn(3, size, 2).double()
    run = build(trace(factorize_and_solve, (a, b)), target)
    torch.testing.assert_close(run(a, b), factorize_and_solve(a, b))


@pytest.mark.parametrize(
    ("function", "message"),
    [(torch.linalg.inv, "singular: pivot 2"), (torch.linalg.cholesky, "minor of order 2")],
)
def test_a_matrix_without_factors_is_a_fault(function, message):
    ones = torch.ones(3, 3, device=DEVICE)
    program = monograph.compile(lambda a: function(a), (ones,))
    with pytest.raises(monograph.DeviceFault, match=message):
        program(ones)
        program.check()


def test_a_separate_check_of_errors_is_a_fault():
    def factorize(a):
        lower, info = torch.linalg.cholesky_ex(a)
        torch.ops.aten._linalg_check_errors(info, "factorize", is_matrix=True)
        return lower

    identity = torch.eye(3, device=DEVICE)
    program = monograph.compile(factorize, (identity,))
    torch.testing.assert_close(program(4 * identity), 2 * identity)
    with pytest.raises(monograph.DeviceFault, match="factorize has failed with the code 2"):
        program(torch.ones_like(identity))
        program.check()
