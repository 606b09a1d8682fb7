"""The programs of test/EndToEnd on the GPU. lit runs them on the host."""

from pathlib import Path

import pytest
from mlir_helpers import CONDS, HAS_GPU, TARGETS
from run_case import run_case

from monograph._paths import find_tool

CASES = sorted((Path(__file__).parents[1] / "EndToEnd").glob("*.mlir"))


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
@pytest.mark.parametrize("cond", CONDS)
def test_cases(cond):
    assert CASES
    for case in CASES:
        run_case(case, TARGETS[0], cond, find_tool)
