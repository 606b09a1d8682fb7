"""However a module keeps state between calls, the program has it too or is refused."""

import types

import pytest
import torch
from torch import nn
from torch_helpers import DEVICE, compile_and_verify

import monograph

X = torch.tensor([1.0, 2.0, 3.0], device=DEVICE)


class Keeper(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("a", torch.ones(3))
        self.register_buffer("b", torch.zeros(3))
        self.register_buffer("lazy", None)
        self.windows = [types.SimpleNamespace(position=0)]
        self.plain, self.last = torch.zeros(3, device=DEVICE), None
        self.history, self.is_first = [], True

    def forward(self, x):
        self.a = self.a + x
        return self.a

    def return_the_old_value(self, x):
        old, self.a = self.a, self.a + x
        return old

    def keep_the_input(self, x):
        change, self.a = x - self.a, x
        return change

    def swap(self, x):
        self.a, self.b = self.b + x, self.a
        return self.a - self.b

    def write_through_data(self, x):
        self.a.data.add_(x)
        return self.a * 2

    def only_record(self, x):
        self.last = x + 1
        self.history.append(x.sum())
        return x * 2

    def count(self, x):
        self.windows[0].position += 1
        return x * self.windows[0].position

    def accumulate(self, x):
        self.plain = self.plain + x
        return self.plain

    def start_from_none(self, x):
        self.last = x if self.last is None else self.last + x
        return self.last

    def start_a_buffer(self, x):
        self.lazy = x if self.lazy is None else self.lazy + x
        return self.lazy

    def grow_a_list(self, x):
        self.history.append(x)
        return sum(self.history)

    def flip_a_flag(self, x):
        result, self.is_first = x + self.is_first, False
        return result

    def change_the_type(self, x):
        self.a = self.a.double() + x

    def change_the_shape(self, x):
        self.a = torch.cat([self.a, x])

    def assign_data(self, x):
        self.a.data = x

    def set_plain(self, x):
        self.plain = x + 1

    def read_plain(self, x):
        return self.plain + x


def keeper():
    return Keeper().to(DEVICE)


@pytest.mark.parametrize(
    "method",
    ["return_the_old_value", "keep_the_input", "swap", "write_through_data", "only_record"],
)
def test_state_agrees_with_eager(method):
    bound = getattr(keeper(), method)
    monograph.verify(monograph.compile(bound, (X,)), bound, (X,))


def test_an_assigned_buffer_at_any_depth():
    compile_and_verify(Keeper(), (X,))
    compile_and_verify(nn.Sequential(Keeper(), nn.Sequential(Keeper())), (X,))


def test_a_module_that_a_function_names():
    module = keeper()
    program = monograph.compile(lambda x: module(x), (X,))
    assert [program(X)[2].item() for _ in range(2)] == [4, 7]
    assert module.a.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("method", "problem"),
    [
        ("count", r"a call changes self.windows\[0\].position,.*register_buffer"),
        ("accumulate", "a call changes self.plain,"),
        ("start_from_none", "a call changes self.last,"),
        ("start_a_buffer", "a call changes self.lazy,"),
        ("grow_a_list", r"a call changes self.history\[0\],"),
        ("flip_a_flag", "a call changes self.is_first,"),
        ("change_the_type", r"'a' is torch.float32 \[3\], but a call makes it torch.float64"),
        ("change_the_shape", r"makes it torch.float32 \[6\]"),
        ("assign_data", r"an assignment to .data cannot be traced; write t.copy_"),
    ],
)
def test_state_that_a_trace_would_freeze(method, problem):
    with pytest.raises(monograph.CompileError, match=rf"test_module_state.py:\d+: .*{problem}"):
        monograph.compile(getattr(keeper(), method), (X,))


def test_state_that_one_entry_leaves_for_another():
    entries = [monograph.Entry((X,), method=name) for name in ("set_plain", "read_plain")]
    with pytest.raises(monograph.CompileError, match=r"a call changes self\.plain"):
        monograph.compile(keeper(), entries=entries)


def test_state_in_an_argument_or_a_variable():
    total = X

    def in_an_argument(state):
        state["h"] = state["h"] + 1

    def in_a_variable(x):
        nonlocal total
        total = total + x
        return total

    with pytest.raises(monograph.CompileError, match=r"a call changes args\[0\]\['h'\]"):
        monograph.compile(in_an_argument, ({"h": X},))
    with pytest.raises(monograph.CompileError, match="a call changes the variable total"):
        monograph.compile(in_a_variable, (X,))


def test_training_mode_behind_a_function():
    dropout = nn.Dropout()
    for source in (dropout.forward, lambda x: dropout(x)):
        with pytest.raises(monograph.CompileError, match=r"call model\.eval"):
            monograph.compile(source, (X,))


def test_a_strided_weight_is_followed():
    layer = nn.Conv2d(2, 2, 2).to(DEVICE, memory_format=torch.channels_last)
    image = torch.randn(1, 2, 3, 3, device=DEVICE)
    program = monograph.compile(layer, (image,))
    layer.load_state_dict(nn.Conv2d(2, 2, 2).state_dict())
    monograph.verify(program, layer, (image,))
    layer.weight.data.mul_(2)
    monograph.verify(program, layer, (image,))


def test_autograd_notices_a_mutated_input():
    weight, x = X.clone().requires_grad_(), X.clone()
    loss = (weight * x).sum()
    monograph.compile(lambda x: x.add_(1), (x,))(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
