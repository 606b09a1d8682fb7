"""Under `torch.compile`, an op with no lowering is an outside op, or else runs between programs."""

import pytest
import torch
from custom_ops import above_zero, accumulate, count_and_split, restart, rotate
from torch_helpers import DEVICE

import monograph


@pytest.fixture
def programs(monkeypatch):
    """Collects the names of the outside ops of each program that is called."""
    torch._dynamo.reset()
    called, call = [], monograph.Program.__call__

    def note(program, *args):
        called.append([op["name"] for op in program.report()["outside"]])
        return call(program, *args)

    monkeypatch.setattr(monograph.Program, "__call__", note)
    return called


def check(function, *args, **options):
    fast, outcomes = torch.compile(function, backend="monograph", fullgraph=True, **options), []
    for run in (fast, function):
        torch.manual_seed(0)
        copies = [x.to(DEVICE, copy=True) for x in args]
        outcomes.append((run(*copies), copies))
    torch.testing.assert_close(*outcomes)


def spectrum(x):
    return torch.fft.rfft(x * 2).abs() + 1


def test_outside_ops_stay_in_the_program(programs):
    check(spectrum, torch.randn(16))
    check(lambda x, t: accumulate(rotate(x, 1), t[1:]) * 2, torch.randn(3), torch.randn(4))
    assert list(map(len, programs)) == [1, 2]


def test_an_option_leaves_them_to_eager(programs):
    check(lambda x: rotate(x * 2, 1) + 1, torch.randn(4), options={"outside": False})
    assert programs == [[], []]


def test_a_random_op(programs):
    check(lambda x: torch.poisson(x.exp()) + x, torch.randn(4))
    assert programs == [[], []]


@pytest.mark.parametrize(
    "write",
    [
        lambda x: restart(x[:1], x),
        count_and_split,
        torch.ops.monograph_tests.increment_,
    ],
    ids=["overlap", "list", "alias"],
)
def test_a_write_that_is_refused(write, programs):
    def function(x):
        y = x * 2
        write(y)
        return y + 1

    check(function, torch.zeros(4))
    assert programs == [[], []]


def test_a_complex_result(programs):
    check(lambda x: (torch.fft.fft(x.sin()), x.cos()), torch.randn(4))
    assert programs == [[], []]


def test_a_shape_that_depends_on_data(programs):
    for x in torch.tensor([[1.0, 2, -3, 4], [1, 2, -3, -4], [-1, -2, -3, -4]]):
        check(lambda x: above_zero(x * 2).sqrt().sum(), x)
    assert programs == [[], []] * 3


def test_sizes_that_vary_share_their_programs(programs, monkeypatch):
    def function(x):
        return rotate(x * 2, 1) + 1

    check(function, torch.randn(5), dynamic=True)
    monkeypatch.delattr(monograph.Program, "from_bytes")
    check(function, torch.randn(7), dynamic=True)
    assert programs == [[], []] * 2


def test_a_branch_that_holds_one(programs):
    check(lambda x: torch.cond(x.sum() > 0, torch.poisson, torch.neg, (x.exp(),)), torch.randn(4))
    assert programs == [[]]


def test_writes_and_views_on_both_sides(programs):
    def function(x):
        row, (values, order) = x[0], x.mul_(2).sort()
        with torch.autocast(DEVICE, torch.bfloat16):
            square = x @ torch.poisson(values.abs()) @ x
        row.add_(1)
        return square, order, row

    check(function, torch.arange(9.0).view(3, 3))
    assert len(programs) >= 2


def test_gradients(programs):
    x = torch.rand(4, device=DEVICE, requires_grad=True)

    def loss(x):
        return (x.lgamma() * torch.poisson(x.detach() * 0).add(x)).sum()

    fast = torch.compile(loss, backend="monograph")
    torch.testing.assert_close(*(torch.autograd.grad(run(x), x) for run in (fast, loss)))
    assert len(programs) >= 3
