"""Loops that stay in one kernel end, fault and spill as those of a graph do."""

import numpy as np
import pytest
import torch
from mlir_helpers import TARGETS, Compiled

import monograph


def compile_resident(function, args, target):
    class Model(torch.nn.Module):
        forward = staticmethod(function)

    compiled = Compiled(monograph.to_mlir(Model(), args), target, "resident")
    nodes = compiled.program.report()["nodes"]
    assert (nodes["resident"], nodes["while"]) == (1, 0)
    return compiled


def smooth(x, trips):
    def step(i, x):
        return i + 1, (x.flip(0) + x.roll(1)) / 2 - x.mean()

    return torch.while_loop(lambda i, x: i < trips, step, (torch.zeros_like(trips), x))[1]


# The carry and its copy fit in shared memory, then one of them does, and then neither.
@pytest.mark.parametrize("size", [1, 33, 12_000, 12_500, 25_000])
@pytest.mark.parametrize("target", TARGETS)
def test_sizes_around_the_room_on_chip(target, size):
    x = torch.randn(size, generator=torch.Generator().manual_seed(size))
    run = compile_resident(smooth, (x, torch.tensor(1)), target)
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


@pytest.mark.parametrize("target", TARGETS)
def test_a_fault_in_an_inner_loop_ends_the_outer(target):
    table = torch.arange(1, 201)
    run = compile_resident(chase, (table, torch.tensor(3)), target)
    with pytest.raises(monograph.DeviceFault, match="200"):
        run("main", table.numpy(), np.array(3))


@pytest.mark.parametrize(("inner_trips", "line"), [(3, 50), (131, 47)])
@pytest.mark.parametrize("target", TARGETS)
def test_each_loop_has_the_trip_limit(target, inner_trips, line):
    table = torch.zeros(40, dtype=torch.int64)
    run = compile_resident(chase, (table, torch.tensor(3)), target)
    run.program.trip_limit = 130
    with pytest.raises(monograph.DeviceFault, match=rf"loops.py:{line}.*trip limit of 130"):
        run("main", table.numpy(), np.array(inner_trips))
