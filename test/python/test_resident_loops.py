"""Loops that stay in one kernel end, fault and spill as those of a graph do."""

import numpy as np
import pytest
import torch
from mlir_helpers import SHARED_CONDS, TARGETS, Compiled

import monograph

# The last target is a GPU, or its emulation.
MODES = [(target, "resident") for target in TARGETS] + [(TARGETS[-1], c) for c in SHARED_CONDS]


def compile_resident(function, args, target, cond):
    class Model(torch.nn.Module):
        forward = staticmethod(function)

    compiled = Compiled(monograph.to_mlir(Model(), args), target, cond)
    nodes = compiled.program.report()["nodes"]
    assert (nodes["resident"], nodes["while"]) == (1, 0)
    return compiled


def smooth(x, trips):
    def step(i, x):
        return i + 1, (x.flip(0) + x.roll(1)) / 2 - x.mean()

    return torch.while_loop(lambda i, x: i < trips, step, (torch.zeros_like(trips), x))[1]


# The carry and its copy fit in shared memory, then one of them does, and then neither.
@pytest.mark.parametrize("size", [1, 33, 12_000, 12_500, 25_000])
@pytest.mark.parametrize(("target", "cond"), MODES)
def test_sizes_around_the_room_on_chip(target, cond, size):
    x = torch.randn(size, generator=torch.Generator().manual_seed(size))
    run = compile_resident(smooth, (x, torch.tensor(1)), target, cond)
    for trips in map(torch.tensor, (0, 3)):
        (result,) = run("main", x.numpy(), trips.numpy())
        torch.testing.assert_close(torch.from_numpy(result), smooth(x, trips))


def chase(table, limit):
    """Nothing but a fault ends the outer loop."""

    def inner(j, row):
        return j + 1, table[row]

    def outer(i, row):
        start = torch.zeros_like(i), row
        return i + 1, torch.while_loop(lambda j, row: j < limit, inner, start)[1]

    start = torch.zeros_like(limit), torch.arange(40)
    return torch.while_loop(lambda i, row: i >= 0, outer, start)[1]


@pytest.mark.parametrize(("target", "cond"), MODES)
def test_a_fault_in_an_inner_loop_ends_the_outer(target, cond):
    table = torch.arange(1, 201)
    run = compile_resident(chase, (table, torch.tensor(3)), target, cond)
    with pytest.raises(monograph.DeviceFault, match="200"):
        run("main", table.numpy(), np.array(3))


@pytest.mark.parametrize(("inner_trips", "offset"), [(3, 11), (131, 8)])
@pytest.mark.parametrize(("target", "cond"), MODES)
def test_each_loop_has_the_trip_limit(target, cond, inner_trips, offset):
    table = torch.zeros(40, dtype=torch.int64)
    run = compile_resident(chase, (table, torch.tensor(3)), target, cond)
    run.program.trip_limit = 130
    line = chase.__code__.co_firstlineno + offset
    with pytest.raises(monograph.DeviceFault, match=rf"loops.py:{line}.*trip limit of 130"):
        run("main", table.numpy(), np.array(inner_trips))


def relax(x, w, trips):
    """Rows keep to themselves, but for a norm over all and a branch on it."""

    def step(i, x, scale):
        y = torch.tanh((x[:, None, :] * w).sum(-1)) + x * scale
        norm = y.square().mean()
        y = torch.cond(norm > 1, lambda y: y / norm, lambda y: y.roll(1, 0) * 2, (y,))
        return i + 1, y, 1 / (1 + norm)

    start = torch.zeros_like(trips), x, x.new_ones(())
    return torch.while_loop(lambda i, x, scale: i < trips, step, start)[1]


# There are fewer rows than blocks, as many, and some over.
@pytest.mark.parametrize("rows", [3, 8, 67, 128, 1001])
@pytest.mark.parametrize("cond", SHARED_CONDS)
def test_blocks_share_rows(cond, rows):
    torch.manual_seed(rows)
    x, w = torch.randn(rows, 24), torch.randn(24, 24) / 5
    run = compile_resident(relax, (x, w, torch.tensor(1)), TARGETS[-1], cond)
    assert f"resident in a {cond} of" in str(run.program.report()["decisions"])
    for trips in map(torch.tensor, (0, 4)):
        (result,) = run("main", x.numpy(), w.numpy(), trips.numpy())
        torch.testing.assert_close(torch.from_numpy(result), relax(x, w, trips))
