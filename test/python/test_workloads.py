"""The benchmark programs agree with PyTorch eager."""

import functools
import json
import subprocess
import sys

import agreement
import decoding
import forward
import generation
import loops
import pytest
import run as runner
import torch
import variants
import workloads
from peers_torch import eager
from run_case import SHARED_CONDS
from torch_helpers import CONDS, DEVICE, TARGETS, build, needs_gpu, trace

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


@functools.cache
def tiny_loop(name):
    model, inputs = loops.make(name, "tiny")
    return model, inputs, trace(model, inputs)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", loops.NAMES)
def test_tiny_loop(name, target):
    model, inputs, module = tiny_loop(name)
    agreement.check(model, inputs, build(module, target)(*inputs))


@pytest.mark.parametrize("cond", SHARED_CONDS)
@pytest.mark.parametrize("name", [*TINY, *loops.NAMES])
def test_tiny_in_several_blocks(name, cond):
    model, inputs, module = tiny(name) if name in TINY else tiny_loop(name)
    agreement.check(model, inputs, build(module, TARGETS[-1], cond)(*inputs))


@pytest.mark.parametrize("name", loops.NAMES)
def test_the_checks_refuse_a_wrong_loop(name):
    model, inputs = loops.make(name, "tiny")
    results = model.run_eagerly(*inputs)
    agreement.check(model, inputs, results)
    with pytest.raises(AssertionError):
        agreement.check(model, inputs, model.run_eagerly(*inputs, trips=int(results[-1]) - 1))
    results[0].view(-1)[1] += 0.01
    with pytest.raises(AssertionError):
        agreement.check(model, inputs, results)


@pytest.mark.full
@pytest.mark.parametrize("name", forward.PASSES)
def test_tiny_forward(name):
    model, inputs = forward.make(name, "tiny", DEVICE)
    result = monograph.compile(model, inputs)(*inputs)
    agreement.check(model, inputs, result)
    result[(0,) * result.dim()] += result.abs().max() / 4
    with pytest.raises(AssertionError):
        agreement.check(model, inputs, result)


# The others are the same as one of these at the tiny size.
@pytest.mark.full
@pytest.mark.parametrize(
    "name",
    [
        "generate_gpt2",
        "first_token_of_2000",
        "batch_32",
        "top_p",
        "experts",
        "llama_8b_int8",
        "llama_8b_int4_batch8",
    ],
)
def test_tiny_generation(name):
    if generation.REQUESTS[name].bits:
        pytest.importorskip("torchao")
    task, (prompt,) = generation.make(name, "tiny", DEVICE)
    generate = monograph.hf.compile_generate(task.model, task.max_length, batch_size=len(prompt))
    tokens = generate(prompt, **task.options)
    agreement.check(task, (prompt,), tokens)
    tokens[-1, -1] = task.model(tokens[-1:, :-1]).logits[0, -1].argmin()
    with pytest.raises(AssertionError):
        agreement.check(task, (prompt,), tokens)


@pytest.mark.full
@pytest.mark.parametrize("name", decoding.BENCHMARKS)
def test_tiny_decoding(name):
    assert min(decoding.BENCHMARKS[name]("tiny", DEVICE).values()) > 0


@pytest.mark.full
def test_the_check_of_sampling_refuses_greedy_tokens():
    task, inputs = generation.make("top_p", "tiny")
    agreement.check(task, inputs, generation.hf_eager(task, inputs)(*inputs))
    greedy = task.model.generate(*inputs, **task.options | {"do_sample": False})
    with pytest.raises(AssertionError, match="ahead of a draw"):
        agreement.check(task, inputs, greedy)


def test_a_model_that_is_quantized_layer_by_layer_is_whole():
    pytest.importorskip("torchao")
    small, wide = (generation.make(name, "tiny")[0].model for name in ("llama_8b_int4", "llama_8b"))
    torch.testing.assert_close(dict(small.named_buffers()), dict(wide.named_buffers()))
    for ours, theirs in zip(small.parameters(), wide.parameters(), strict=True):
        sizes = (agreement.Widen()(weight).norm() for weight in (ours, theirs))
        torch.testing.assert_close(*sizes, rtol=0.2, atol=0)


def test_large_workloads_share_rounds_as_far_as_they_fit():
    pairs = [(name, "monograph") for name in ("cg", *generation.SMALL_WEIGHTS, "llama_8b")]
    assert list(map(len, runner.rounds(pairs, jobs=16))) == [1, 5, 1]
    assert list(map(len, runner.rounds(pairs, jobs=2))) == [1, 2, 2, 2]


def test_small_weights_are_compared_with_bf16_at_their_batch():
    times = {"llama_8b_int8": 1.0, "llama_8b_batch8": 3.0, "llama_8b_int4_batch8": 2.0}
    rows = [{"workload": name, "system": "monograph", "ms": ms} for name, ms in times.items()]
    (line,) = runner.gains_from_quantizing(rows)
    assert line.startswith("llama_8b_int4_batch8")
    assert line.endswith("1.50 times as fast as llama_8b_batch8")


@needs_gpu
@pytest.mark.parametrize("name", workloads.NAMES)
def test_full_size(name):
    model, inputs = workloads.make(name, "full", "cuda")
    program = monograph.compile(model, inputs)
    results = program(*inputs)
    program.check()
    agreement.check(model, inputs, results)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "system"),
    [("cg", "eager"), ("viterbi", "eager"), ("bert_1x128", "eager"), ("top_p", "hf_eager")],
)
def test_benchmark_command(name, system, tmp_path):
    command = [sys.executable, workloads.__file__.replace("workloads.py", "run.py"), name]
    options = ["--device=cpu", "--size=tiny", f"--output={tmp_path}"]
    subprocess.run([*command, *options, "--systems", "monograph", system], check=True)
    ours, peer = json.loads((tmp_path / "results.json").read_text())
    assert ours["agrees"] and ours.get("work") == peer.get("work")
    assert ("work" in ours) == (name not in forward.PASSES)
    assert system in (tmp_path / "results.svg").read_text()
