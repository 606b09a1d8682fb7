"""A long sum is about as accurate as eager's, however it is laid out."""

import numpy as np
import pytest
import torch
from mlir_helpers import TARGETS, Compiled
from torch_helpers import TARGETS as TORCH_TARGETS
from torch_helpers import build, trace

HALF_SUM = """
func.func @main(%x: tensor<LENGTHxf16>) -> tensor<f16> {
  %sum = mg.reduce add [LENGTH] -> tensor<f16> {
    %v = mg.load %x affine_map<(k) -> (k)> : tensor<LENGTHxf16>
    mg.yield %v : f16
  }
  return %sum : tensor<f16>
}"""


@pytest.mark.parametrize("target", TARGETS)
def test_the_parts_of_a_half_sum_do_not_overflow(target):
    x = np.repeat(np.float16([128, -128]), 1 << 16)
    assert Compiled(HALF_SUM.replace("LENGTH", str(x.size)), target)("main", x) == [0]


@pytest.mark.parametrize("target", TORCH_TARGETS)
@pytest.mark.parametrize(
    ("shape", "dim"), [((133, 20011), 1), ((20011, 133), 0), ((1, 1000003), 1), ((140, 4160), 1)]
)
def test_equal_terms(target, shape, dim):
    """They all round the same way, so the error of a plain loop grows with their number."""
    x = torch.full(shape, 0.1)
    actual = build(trace(lambda x: x.sum(dim), (x,)), target)(x)
    torch.testing.assert_close(actual, x.double().sum(dim).float(), rtol=1.3e-6, atol=0)
