"""PyTorch's operator samples agree with eager for every op that docs/ops.md claims."""

import collections
import re
import subprocess
import sys
from pathlib import Path

import opinfo
import pytest
import torch
from torch_helpers import TARGETS, build, trace

pytest.importorskip("expecttest", reason="PyTorch's samples need it")

ROOT = Path(__file__).parents[2]
TYPES = [torch.float32, torch.bfloat16, torch.int64, torch.uint8, torch.bool]
# The quick test takes every other op, in two programs.
QUICK_STRIDE = 4
SAMPLES_PER_PROGRAM = 40


def accepted(name, samples):
    return [
        s
        for s in samples
        if not s.is_random() and not (name.endswith("*") and opinfo.is_refused(s))
    ]


@pytest.mark.parametrize("group", [0, 2])
def test_one_sample_of_many_ops(group):
    batch = []
    for name in opinfo.CLAIMED[group::QUICK_STRIDE]:
        samples = opinfo.samples(name, torch.float32) or opinfo.samples(name, torch.int64)
        batch += accepted(name, samples[len(samples) // 2 :][:1])
    assert len(batch) > 75
    assert not opinfo.disagreements(batch, TARGETS[:1])


@pytest.mark.full
@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("name", opinfo.CLAIMED)
def test_all_samples(name, dtype):
    samples = accepted(name, opinfo.samples(name, dtype))
    if not samples:
        pytest.skip("there are no such samples")
    for start in range(0, len(samples), SAMPLES_PER_PROGRAM):
        assert not opinfo.disagreements(samples[start : start + SAMPLES_PER_PROGRAM], TARGETS)


# What may keep an op from compiling when all its sizes vary.
FIXED_SIZES = re.compile(
    "needs a fixed number|has a shape that varies|has the size"
    "|torch.export failed|depends on the value"
)
# With no elements, eager gives the bias's shape or reads memory that it has not set.
WRONG_IN_EAGER = (
    "addmv",
    "nn.functional.multi_margin_loss",
    "nn.functional.multilabel_margin_loss",
)


def check_at_other_sizes(name, count, targets):
    """Returns how many calls were made, and how many were refused."""
    samples = opinfo.samples(name, torch.float32) or opinfo.samples(name, torch.int64)
    samples = [s for s in samples if any(n > 1 for tensor in s.tensors for n in tensor.shape)]
    counts = collections.Counter()
    for sample in accepted(name, samples[len(samples) // 2 :][:count]):
        problems, outcomes = opinfo.try_at_other_sizes(sample, targets)
        assert not [p for p in problems if not (name in WRONG_IN_EAGER and "[0" in p)]
        assert all(FIXED_SIZES.search(text) for text in outcomes.keys() - {"run", "refused"})
        counts += outcomes
    return counts


@pytest.mark.parametrize("target", TARGETS)
def test_some_ops_at_sizes_that_vary(target):
    names = opinfo.CLAIMED[TARGETS.index(target) :: 25]
    counts = sum((check_at_other_sizes(name, 1, [target]) for name in names), collections.Counter())
    assert counts["run"] > 5 * max(len(names) // 2, counts["refused"])


@pytest.mark.full
@pytest.mark.parametrize("name", opinfo.CLAIMED)
def test_each_op_at_sizes_that_vary(name):
    if not check_at_other_sizes(name, 2, TARGETS)["run"]:
        pytest.skip("no sample has a size that can vary")


OUTSIDE = """
    addbmm cholesky_inverse frexp geqrf lu_unpack matrix_exp nanmedian igamma mode ormqr put erfinv
    index_reduce.prod nonzero_static nn.functional.pdist fft.hfftn fft.irfft2 linalg.det linalg.eigh
    linalg.ldl_solve linalg.pinv linalg.qr linalg.svdvals special.zeta
"""


@pytest.mark.full
@pytest.mark.parametrize("name", OUTSIDE.split())
def test_an_op_that_is_not_claimed_runs_outside(name):
    samples = opinfo.samples(name, torch.float32)
    sample = samples[len(samples) // 2]
    assert name not in opinfo.CLAIMED and opinfo.is_refused(sample)
    run = build(trace(lambda tensors: sample(tensors), (sample.tensors,)), "cpu")
    torch.testing.assert_close(run(sample.tensors), sample.eager(), equal_nan=True)


def test_the_table_of_ops_is_current():
    run = subprocess.run(
        [sys.executable, ROOT / "tools/list_ops.py"], capture_output=True, text=True, check=True
    )
    assert run.stdout == (ROOT / "docs/ops.md").read_text(), "run tools/list_ops.py > docs/ops.md"
