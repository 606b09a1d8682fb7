"""PyTorch's branches, loops, numbers and checks stay on the device."""

import pytest
import torch
from torch import _higher_order_ops as higher_order
from torch_helpers import DEVICE, compile_and_verify

import monograph


def on_device(*values):
    return tuple(torch.as_tensor(value, device=DEVICE) for value in values)


def agrees_on(function, *calls):
    program = compile_and_verify(function, on_device(*calls[0]))
    for call in calls[1:]:
        monograph.verify(program, function, on_device(*call), calls=1)


def test_cond():
    def function(x):
        pair = torch.cond(x.sum() > 0, lambda: (x.sin(), x + 1), lambda: (x.cos(), x * 2))
        return pair[0] - pair[1]

    agrees_on(function, ([1.0, 2.0],), ([-1.0, -2.0],))


@pytest.mark.skipif(not hasattr(higher_order, "switch"), reason="needs PyTorch 2.14")
def test_switch_clamps_its_index():
    def function(index, x):
        return higher_order.switch(index, [lambda x: x + 1, lambda x: x * 3, lambda x: -x], (x,))

    agrees_on(function, *((index, [1.0, 2.0]) for index in (1, 0, 2, -4, 2**32)))


def test_while_loop_with_an_integer_carry():
    def collatz(start):
        def step(trips, n):
            return trips + 1, torch.where(n % 2 == 0, n // 2, 3 * n + 1)

        return torch.while_loop(lambda _, n: n != 1, step, (0, start))[0]

    program = monograph.compile(collatz, on_device(27))
    assert [int(program(*on_device(start))) for start in (27, 1, 6)] == [111, 0, 8]


def test_scan():
    def function(start, rows, weight):
        def step(state, row):
            state = torch.tanh(state @ weight + row)
            return state, state.sum()

        return higher_order.scan(step, start, rows, dim=1, reverse=True)

    compile_and_verify(function, (torch.randn(4), torch.randn(4, 6), torch.randn(4, 4)))


def test_an_exported_scan():
    class Scan(torch.nn.Module):
        def forward(self, start, rows):
            return higher_order.scan(lambda sum, row: (sum + row, sum * row), start, rows)

    args = on_device([1.0, 2], [[3.0, 4], [5, 6], [7, 8]])
    program = monograph.compile(torch.export.export(Scan(), args))
    torch.testing.assert_close(program(*args), Scan()(*args))


def test_a_constrained_range_is_checked():
    def function(count):
        torch.sym_constrain_range(count := count.item(), min=2, max=5)
        return torch.ones(count, device=DEVICE).sum()

    program = compile_and_verify(function, on_device(3))
    for count in (1, 6):
        with pytest.raises(monograph.DeviceFault):
            program(*on_device(count))
            program.check()


def test_map_with_a_branch():
    def function(rows, scale):
        def each(row, scale):
            return torch.cond(row.sum() > 0, lambda: row * scale, lambda: row.flip(0))

        return higher_order.map(each, rows, scale)

    compile_and_verify(function, (torch.randn(5, 3), torch.tensor(2.0)))


def test_item():
    def function(x, position, scale):
        i, s = position.item(), scale.item()
        torch._check(i >= 0)
        torch._check(i + 2 <= len(x))
        mixed = x.half() * (s / 2 + i) + (i // 2 - i % 3) + torch.sym_max(i, 2)
        return x[i], x.narrow(0, i, 2), mixed, torch.full((2,), i, device=x.device), i * 2

    agrees_on(function, (torch.randn(6), 1, 0.5), (torch.randn(6), 4, -3.0))


def test_a_failed_check_names_its_line():
    def function(x, n):
        torch._check(n.item() < 10)
        return x + n

    program = monograph.compile(function, on_device([1.0], 3))
    line = function.__code__.co_firstlineno + 1
    with pytest.raises(monograph.DeviceFault, match=f"test_control_flow.py:{line}"):
        program(*on_device([1.0], 12))
        program.check()
    assert program(*on_device([1.0], 4)).tolist() == [5.0]


@pytest.mark.parametrize(
    ("function", "valid", "invalid"),
    [
        (lambda x, i: x[i], -3, -4),
        (lambda x, i: x.index_put((i,), x[0]), -3, 3),
        (lambda x, i: x.index_select(0, i), 2, -1),
        (lambda x, i: x.scatter_add(0, i, x), 0, 2**32),
    ],
)
def test_an_index_out_of_range_is_a_fault(function, valid, invalid):
    program = compile_and_verify(function, on_device([1.0, 2.0, 3.0], [valid]))
    with pytest.raises(monograph.DeviceFault, match=f"index {invalid} is out of range"):
        program(*on_device([1.0, 2.0, 3.0], [invalid]))
        program.check()


class Tally(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(4, 2))
        self.register_buffer("count", torch.zeros(()))

    def forward(self, x):
        def count(row):
            self.count.add_(1)
            return row * self.count

        def step(i):
            row = x.index_select(0, i[None])
            self.rows.index_add_(0, i[None], torch.cond(row.sum() > 0, count, torch.neg, (row,)))
            return (i + 1,)

        torch.while_loop(lambda i: i < len(x), step, (x.new_zeros((), dtype=torch.int64),))
        return self.rows + self.count


@pytest.mark.skipif(torch.__version__ < "2.13", reason="PyTorch cannot yet trace it")
def test_buffers_mutated_inside_a_loop_and_a_branch():
    compile_and_verify(Tally(), (torch.tensor([[1.0, 2.0], [-3.0, 1.0], [4.0, 5.0]]),))
