"""Ways to see inside a program: print, profile and verify."""

import pytest
import torch
from flow_helpers import line_marked
from torch_helpers import DEVICE

import monograph


def chatty(x):
    steps = 0
    while (size := x.abs().max()) > 1:
        x, steps = x / 4, steps + 1
        print(f"step {steps}: {size:.2f}", x, [x.sum() > 3, steps], sep=" | ")
        if steps == 2:
            print("twice", end="!\n")
    print("done", x.long(), size.item())
    return x


def test_print_shows_what_eager_does(capsys):
    inputs = [
        torch.tensor(values, device=DEVICE) for values in ([40.0, 1.5], [0.5, 0.25], [3.0, 0])
    ]
    program = monograph.compile(chatty, inputs[:1])
    assert capsys.readouterr().out == ""
    for x in inputs:
        chatty(x.cpu())
        expected = capsys.readouterr().out
        program(x)
        assert capsys.readouterr().out == expected


def test_the_print_op_of_pytorch(capsys):
    def function(x):
        torch._higher_order_ops.print("x is {} or {twice}", x, twice=x * 2)
        return x

    x = torch.tensor([1, 2], device=DEVICE)
    monograph.compile(function, (x,))(x + 1)
    assert capsys.readouterr().out == "x is tensor([2, 3]) or tensor([4, 6])\n"


def test_print_says_when_it_runs_out_of_room(capsys):
    def count(x):
        for i in range(20_000):
            print(i, x)
        return x + 1

    x = torch.ones((), device=DEVICE)
    program = monograph.compile(count, (x,))
    program(x)
    *lines, last = capsys.readouterr().out.splitlines()
    assert len(lines) > 5000
    assert lines == [f"{i} tensor(1.)" for i in range(len(lines))]
    assert "more than there is room for" in last


class Mixer(torch.nn.Module):
    def forward(self, x):
        return (x @ x).softmax(0)


def settle(x, mixer=Mixer()):  # noqa: B008
    for _ in range(int(x[0, 0])):
        x = mixer(x)
    return x.sort().values


def test_profile_has_totals_by_line_and_module():
    x = torch.full((64, 64), 3.0, device=DEVICE)
    profile = monograph.compile(settle, (x,), cond="graph").profile(x)
    total = sum(node["microseconds"] for node in profile)
    for totals in (profile.by_line(), profile.by_module()):
        assert sum(time for _, time in totals.values()) == pytest.approx(total)
    assert {"Mixer", "settle"} <= profile.by_module().keys()
    assert profile.by_module()["Mixer"][0] >= 3
    assert "return (x @ x).softmax(0)" in str(profile)
    assert str(profile).count("Total") == 2


def drifts(x):
    for i in range(int(x[0])):
        x = x + 1
        if i == 2:
            x = x * (2 if torch.compiler.is_exporting() else 3)  # differs
        x = x - 0.5
    return x.sum()


def test_verify_names_the_first_line_that_differs():
    x = torch.tensor([5.0, 1.0], device=DEVICE)
    with pytest.raises(monograph.VerificationError) as caught:
        monograph.verify(monograph.compile(drifts, (x,)), drifts, (x,))
    assert f"first value to differ is at {line_marked(drifts, 'differs')}" in str(caught.value)


def test_verify_takes_a_function_that_prints(capsys):
    x = torch.tensor([40.0, 1.5], device=DEVICE)
    monograph.verify(monograph.compile(chatty, (x,)), chatty, (x,), calls=1)
    assert "step 3" in capsys.readouterr().out
