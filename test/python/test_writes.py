"""Writes reach every tensor that they reach in eager, or the program is refused with its line."""

import functools
import io

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_helpers import DEVICE, WRITES_IN_BODIES

import monograph

needs_writes_in_bodies = pytest.mark.skipif(not WRITES_IN_BODIES, reason="needs PyTorch 2.13")


def grid():
    return torch.arange(12.0, device=DEVICE).view(3, 4)


def columns():
    return grid().T.contiguous().T


def assert_agrees(compiled, function, *makers):
    ours, theirs = ([make() for make in makers] for _ in range(2))
    with torch.no_grad():
        torch.testing.assert_close((compiled(*ours), ours), (function(*theirs), theirs))


def where(function, offset):
    return f"test_writes.py:{function.__code__.co_firstlineno + offset}"


def through_overlapping_views(x):
    windows, rows, strided = x + 1, x + 2, x + 3
    windows.unfold(1, 1, 3).mul_(2)
    windows.unfold(1, 3, 1)[:, 1].neg_()
    rows.expand(2, 3, 4)[1, 1:].add_(5)
    rows[0, :1].expand(7).fill_(9)
    strided[1].as_strided((2, 2), (5, 1)).zero_()
    x.diagonal(1).add_(1)
    torch.meshgrid(x[0], x[:, 1], indexing="xy")[0][2].sub_(4)
    return (
        windows,
        rows,
        strided,
        strided.T.as_strided((3,), (2,), 1),
        torch.as_strided_copy(x, [2], [3]),
    )


def through_ops_that_return_their_operand(x):
    y = x * 2
    for same in (
        functional.dropout(y, 0.3, training=False),
        functional.dropout(y, 0.0),
        functional.alpha_dropout(y, 0.3),
        functional.dropout1d(y, training=False),
        y.type_as(x),
        y.to(x.device, torch.float32),
        y.sum_to_size(3, 4),
        torch.einsum("ab->ba", y),
        torch.atleast_3d(y),
        torch.broadcast_tensors(x[0], y)[1],
        y.unsafe_chunk(2, 1)[1],
        y.data,
    ):
        same += 1
    return y


def through_out(x):
    low, high, total = torch.zeros(3, 2, 4, device=x.device)
    places, grown = x.new_zeros(2, 4, dtype=torch.int64), x.new_empty(0)
    torch.max(x, 0, out=(high[1], places[0]))
    torch.mm(x[:2, :3], x, out=low)
    torch.cat([x[0], x[1]], out=grown)
    torch.arange(4, out=total[0])
    torch.gt(x[0], 1, out=total[1])
    wide = torch.sum(x + 2**24 - 12, 0, out=x.new_zeros(4, dtype=torch.float64))
    torch.mul(x, 2, out=x)
    return low, high, total, places, grown, wide - 3 * 2**24


def after_a_change_of_layout(x):
    y = x + 1
    row = y[0]
    y.t_().unsqueeze_(0)
    y[0, 1] = 7
    other = x.new_empty(0).resize_(2).fill_(3)
    return y, row, other, (x + 2).resize_(2, 2)


def at_a_place_that_data_decides(x):
    start = x[0, 1].long().item()
    torch._check(start >= 0)
    torch._check(start <= 1)
    before = x[start]
    x.narrow(0, start, 2).mul_(3)
    x[:, start].add_(1)
    return before


def with_other_types(x):
    narrow = x.half()
    narrow.add_(x / 3)
    x[1:].view(torch.int32).bitwise_xor_(1 << 23)
    return narrow


def between_parts_of_one_tensor(x):
    x[:, 0] += x[:, 1]
    x[:, ::2] = x[:, 1::2] * x[:, ::2]
    x.add_(x)


def in_a_region_that_sets_a_mode(x):
    y = x + 1
    row = y[1]
    with torch.enable_grad():
        y.unfold(0, 1, 2).add_(1)
    with torch.autocast(DEVICE):
        row.mul_(2)
    return y, row


WRITERS = [
    through_overlapping_views,
    through_ops_that_return_their_operand,
    through_out,
    after_a_change_of_layout,
    at_a_place_that_data_decides,
    with_other_types,
    between_parts_of_one_tensor,
    in_a_region_that_sets_a_mode,
]


@pytest.mark.parametrize("function", WRITERS)
def test_a_write(function):
    assert_agrees(monograph.compile(function, (grid(),)), function, grid)


@pytest.mark.parametrize("function", [through_overlapping_views, in_a_region_that_sets_a_mode])
def test_a_write_in_a_saved_program(function):
    module, saved = nn.Module(), io.BytesIO()
    module.forward = function
    torch.export.save(torch.export.export(module, (grid(),)), saved)
    assert_agrees(monograph.compile(torch.export.load(saved)), function, grid)


def in_bodies(x, flag):
    y = x + 1
    row, column = y[1], x[:, 2]

    def write():
        torch.add(column[:1].expand(4), 5, out=row)
        row[0] = 2
        return row.sum()

    def step(trip):
        torch.cond(flag, write, lambda: column.neg_().sum(), ())
        column.unfold(0, 1, 2).add_(trip)
        return (trip + 1,)

    torch.while_loop(lambda trip: trip < 3, step, (flag.long() * 0,))
    return y


@needs_writes_in_bodies
def test_writes_in_a_branch_whose_result_is_unused_in_a_loop():
    flags = [functools.partial(torch.tensor, value, device=DEVICE) for value in (True, False)]
    program = monograph.compile(in_bodies, (grid(), flags[0]()))
    for flag in flags:
        assert_agrees(program, in_bodies, grid, flag)


def test_a_loop_that_writes_to_its_own_tensors():
    def function(x):
        def step(x):
            y = x[[2, 0, 1]] * torch.tensor([0.5, 0.25, 0.5, 0.25], device=x.device)
            y.unfold(1, 1, 2)[0] = 0
            return (y,)

        return torch.while_loop(lambda x: x.sum() > 3, step, (x,))[0]

    assert_agrees(monograph.compile(function, (grid(),)), function, grid)


def test_a_negated_view_of_a_weight_is_not_tied_to_it():
    class Twins(nn.Module):
        def __init__(self):
            super().__init__()
            number = torch.complex(grid(), grid())
            self.register_buffer("plain", number.imag)
            self.register_buffer("negated", number.conj().imag)

        def forward(self, x):
            return x + self.plain, x + self.negated

    assert_agrees(monograph.compile(Twins(), (grid(),)), Twins(), grid)


def test_a_negated_example():
    def function(x):
        return x.T.logsumexp(0), x.clone().add_(1)

    def negated():
        return torch.complex(grid(), grid()).conj().imag

    program = monograph.compile(function, (negated(),))
    for make in (negated, grid):
        assert_agrees(program, function, make)


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (lambda x: x.unfold(1, 2, 1).add_(1), "elements that share their memory"),
        (lambda x: x[:, 1:].add_(x[:, :-1]), "elements that it has already written"),
        (lambda x: x.t_(), "changes the shape or strides of an input"),
        (lambda x: torch.add(x, 1, out=x.new_zeros(2)), "resizes its output"),
        (lambda x: x.view(torch.int16).zero_(), "elements of another size"),
    ],
)
@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
def test_a_write_that_is_refused(function, problem):
    with pytest.raises(monograph.CompileError, match=f"{where(function, 0)}: .*{problem}"):
        monograph.compile(function, (grid(),))


@needs_writes_in_bodies
def test_a_write_to_a_carry():
    def count_up(x):
        def step(trip, y):
            return trip + 1, y.add_(1) * 2

        return torch.while_loop(lambda trip, _: trip < 3, step, (x[0, 0].long(), x))[1]

    def on_a_copy(x):
        return count_up(x + 1)

    assert_agrees(monograph.compile(on_a_copy, (grid(),)), on_a_copy, grid)
    with pytest.raises(monograph.CompileError, match=f"{where(count_up, 4)}: .*only for some data"):
        monograph.compile(count_up, (grid(),))


def test_a_write_to_what_only_one_arm_returns_is_refused():
    def function(x):
        y = torch.cond(x.sum() > 0, lambda: functional.dropout(x, 0.5, False), lambda: -x, ())
        return y.add_(1)

    with pytest.raises(monograph.CompileError, match=f"{where(function, 1)}: .*only for some data"):
        monograph.compile(function, (grid(),))


@needs_writes_in_bodies
def test_a_write_in_the_test_of_a_loop():
    def function(x):
        def test(total):
            return x.add_(1).sum() > total

        return torch.while_loop(test, lambda total: (total * 2,), (x.sum(),))

    def plain(x):
        total = x.sum()
        while x.add_(1).sum() > total:
            total = total * 2
        return (total,)

    def positive():
        return grid().abs()

    assert_agrees(monograph.compile(function, (positive(),)), plain, positive)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.reshape(-1)[:2].zero_(),
        lambda x: x.contiguous().add_(1),
        lambda x: x.to(memory_format=torch.contiguous_format).add_(1),
        lambda x: (y := x + 1, y.flatten(), y.mul_(2))[1],
        lambda x: (x * 2).as_strided((5,), (2,)),
    ],
)
def test_a_program_whose_meaning_depends_on_strides_takes_only_its_examples(function):
    for example, other in ((grid, columns), (columns, grid)):
        program = monograph.compile(function, (example(),))
        assert_agrees(program, function, example)
        with pytest.raises(ValueError, match=f"expected the strides .*{where(function, 0)}"):
            program(other())


def test_an_entry_for_each_set_of_strides():
    def function(x):
        x.flatten()[1] = 9
        return x.as_strided((3,), (1,), 1)

    entries = [monograph.Entry((make(),)) for make in (grid, columns)]
    program = monograph.compile(function, entries=entries)
    for make in (grid, columns):
        assert_agrees(program, function, make)
    with pytest.raises(ValueError, match="expected the storage offset 0, got 4"):
        program(torch.zeros(4, 4, device=DEVICE)[1:])


def test_other_programs_take_any_strides():
    def function(x):
        total = x.reshape(-1).cumsum(0) + x.contiguous().view(-1)
        x[1:].add_(1)
        return total, (x + 1).flatten().mul_(2), x.reshape(-1)

    assert_agrees(monograph.compile(function, (grid(),)), function, columns)


class TestBackend:
    @pytest.fixture(autouse=True)
    def fresh_dynamo(self):
        torch._dynamo.reset()

    @pytest.mark.parametrize("function", WRITERS[:3])
    def test_a_write(self, function):
        assert_agrees(torch.compile(function, backend="monograph"), function, grid)

    @needs_writes_in_bodies
    def test_writes_in_bodies(self):
        compiled = torch.compile(in_bodies, backend="monograph", fullgraph=True)
        assert_agrees(compiled, in_bodies, grid, lambda: torch.tensor(True, device=DEVICE))

    def test_inputs_that_overlap_in_later_calls(self):
        def function(x, y):
            return x.mul_(2) + y

        compiled = torch.compile(function, backend="monograph")
        compiled(grid()[0], grid()[1])
        for start in (2, 1, 4):

            def on_parts(run, start=start):
                return lambda x: run(x.view(-1)[:4], x.view(-1)[start : start + 4])

            assert_agrees(on_parts(compiled), on_parts(function), grid)

    @torch.no_grad()
    def test_an_offset_that_matters_is_checked(self):
        def function(x):
            return x.as_strided((2,), (1,), 5) + 1

        compiled = torch.compile(function, backend="monograph")
        assert_agrees(compiled, function, lambda: grid()[:2])
        with pytest.raises(ValueError, match=f"storage offset 0, got 4.*{where(function, 1)}"):
            compiled(grid()[1:])

    def test_changing_sizes_and_numbers(self):
        def function(x, rate):
            x[1:].add_(x[:1] * 2, alpha=rate)
            return functional.layer_norm(x, x.shape[1:], eps=rate)

        compiled = torch.compile(function, backend="monograph")
        for rows, rate in ((3, 0.5), (2, 0.25), (3, 2.0)):
            assert_agrees(compiled, function, lambda n=rows: grid()[:n], lambda n=rate: n)

    def test_an_idle_dropout_before_a_graph_break(self):
        def function(x):
            y = functional.dropout(x, training=False)
            torch._dynamo.graph_break()
            y += 1

        assert_agrees(torch.compile(function, backend="monograph"), function, grid)

    def test_writes_with_gradients(self):
        def function(weight, x, y):
            hidden = weight * y
            functional.dropout(hidden, training=False)[1:].mul_(3)
            return hidden.sum() + x.add_(1).sum()

        def gradient(run, x, y):
            weight = torch.ones(4, device=DEVICE, requires_grad=True)
            return torch.autograd.grad(run(weight, x, y), weight), x

        compiled = torch.compile(function, backend="monograph")
        torch.testing.assert_close(
            *(gradient(f, grid()[0], grid()[1]) for f in (compiled, function))
        )
        x = grid().view(-1)
        with pytest.raises(ValueError, match="overlaps another"):
            gradient(compiled, x[:4], x[2:6])

    def test_a_write_through_unfold_with_gradients_is_refused(self):
        def function(x):
            y = x + 1
            y.unfold(0, 2, 2).mul_(2)
            return y

        with pytest.raises(monograph.CompileError, match=f"{where(function, 2)}: .*unfold"):
            torch.compile(function, backend="monograph")(grid().requires_grad_())


def test_as_strided_scatter():
    def function(x, y):
        return torch.as_strided_scatter(x, y, (2, 2), (5, 2), 1)

    args = torch.arange(12.0, device=DEVICE).view(3, 4), -torch.ones(2, 2, device=DEVICE)
    monograph.verify(monograph.compile(function, args), function, args)
