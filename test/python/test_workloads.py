"""The six benchmark programs agree with PyTorch eager."""

import functools
import json
import subprocess
import sys

import agreement
import pytest
import torch
import variants
import workloads
from peers_torch import eager
from torch_helpers import CONDS, TARGETS, build, needs_gpu, trace

import monograph

# The two decoders are the same at the tiny size.
TINY = [name for name in workloads.NAMES if name != "decode_1b"]


@functools.cache
def tiny(name):
    model, inputs = workloads.make(name, "tiny")
    return model, inputs, trace(model, inputs)


@pytest.mark.parametrize("cond", CONDS)
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", TINY)
def test_tiny(name, target, cond):
    model, inputs, module = tiny(name)
    run = build(module, target, cond)
    for _ in range(2):
        agreement.check(model, inputs, run(*inputs))


@pytest.mark.parametrize("target", TARGETS)
def test_decoder_ends_at_the_stop_token(target):
    model, (first, _), module = tiny("decode_135m")
    inputs = first, eager(model, None)(first, torch.tensor(-1))[0][3].clone()
    results = build(module, target)(*inputs)
    assert results[1] <= 4
    agreement.check(model, inputs, results)


@pytest.mark.parametrize("target", TARGETS)
def test_batch_of_sequences(target):
    torch.manual_seed(0)
    model = variants.BatchDecoder(2, 32, 4, 2, 48, 97, 12).eval()
    inputs = torch.arange(8), torch.tensor(-1)
    agreement.check(model, inputs, build(trace(model, inputs), target)(*inputs))


@pytest.mark.parametrize("name", TINY)
def test_the_checks_accept_eager_and_refuse_a_wrong_result(name):
    model, inputs = workloads.make(name, "tiny")
    first, second = eager(model, inputs)(*inputs)
    agreement.check(model, inputs, (first, second))
    first.view(-1)[1] += 0.01 if first.is_floating_point() else 1
    with pytest.raises(AssertionError):
        agreement.check(model, inputs, (first, second))


@needs_gpu
@pytest.mark.parametrize("name", workloads.NAMES)
def test_full_size(name):
    model, inputs = workloads.make(name, "full", "cuda")
    program = monograph.compile(model, inputs)
    results = program(*inputs)
    program.check()
    agreement.check(model, inputs, results)


@pytest.mark.full
def test_benchmark_command(tmp_path):
    command = [sys.executable, workloads.__file__.replace("workloads.py", "run.py"), "cg"]
    options = ["--device=cpu", "--size=tiny", f"--output={tmp_path}"]
    subprocess.run([*command, *options, "--systems", "monograph", "eager"], check=True)
    ours, peer = json.loads((tmp_path / "results.json").read_text())
    assert ours["agrees"] and ours["work"] == peer["work"]
    assert "eager" in (tmp_path / "results.svg").read_text()
