"""Random Python programs must compile, and give what eager does."""

import runpy

import pytest
import torch
from flow_helpers import agree
from random_flow.generator import Generator

CALLS = 12
QUICK = [(seed, 2) for seed in range(8)]
FULL = [pytest.param(seed, 2 + seed % 2, marks=pytest.mark.full) for seed in range(8, 120)]


@pytest.mark.parametrize(("seed", "depth"), QUICK + FULL)
def test_agrees_with_eager(seed, depth, tmp_path):
    (file := tmp_path / f"program_{seed}.py").write_text(source := Generator(seed, depth).source())
    print(source)
    function = runpy.run_path(str(file))["function"]
    torch.manual_seed(seed)
    agree(function, *(tuple(pair) for pair in torch.randint(0, 9, (CALLS, 2, 3))))
