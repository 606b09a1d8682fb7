"""`torch.use_deterministic_algorithms` is obeyed."""

import pytest
import torch
from torch_helpers import DEVICE, TARGETS, build, trace

import monograph


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def updates(target, index, values):
    spread = index[:, None].expand_as(values) // torch.arange(1, 4, device=index.device)
    return (
        target.index_add(0, index, values),
        target.index_put((index,), values),
        target.scatter_add(0, spread, values),
        target[:, 0].index_put((index,), values[:, 0], accumulate=True),
    )


def operands(count):
    generator = torch.Generator().manual_seed(count)
    index = torch.randint(0, 7, (count,), generator=generator)
    return torch.ones(7, 3), index, torch.randint(-9, 9, (count, 3), generator=generator).float()


@pytest.mark.parametrize("count", [2, 32, 33, 129, 1025])
def test_ordered_scatters_agree_with_eager(deterministic, count):
    inputs = operands(count)
    module = trace(updates, inputs)
    for target in TARGETS:
        torch.testing.assert_close(build(module, target)(*inputs), updates(*inputs), rtol=0, atol=0)


def test_sums_repeat_in_any_order_of_blocks(deterministic, tmp_path):
    target, index, values = (x.to(DEVICE) for x in operands(100_000))
    values = torch.randn_like(values)
    monograph.compile(lambda *x: updates(*x)[0], (target, index, values)).save(tmp_path / "p.mgx")
    seeds = [None] * 4 if DEVICE == "cuda" else range(4)
    results = [monograph.load(tmp_path / "p.mgx", check=s)(target, index, values) for s in seeds]
    assert all(torch.equal(result, results[0]) for result in results)


def test_a_program_from_before_the_flag_raises(request):
    inputs = [x.to(DEVICE) for x in operands(9)]
    unordered, plain = monograph.compile(updates, inputs), monograph.compile(torch.neg, inputs[:1])
    request.getfixturevalue("deterministic")
    plain(inputs[0])
    with pytest.raises(RuntimeError, match=r"test_determinism.py:\d+.*compile it again"):
        unordered(*inputs)
    torch.use_deterministic_algorithms(True, warn_only=True)
    with pytest.warns(UserWarning, match="in no set order"):
        unordered(*inputs)
