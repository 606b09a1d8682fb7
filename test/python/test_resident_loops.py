"""Loops that stay in one kernel end, fault and spill as those of a graph do."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from mlir_helpers import SHARED_CONDS, TARGETS, Compiled
from torch_helpers import needs_gpu

import monograph
from monograph import _compiler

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


def spread(to, values, other, trips):
    """Both carries are read from afar, so neither can be updated in place."""

    def step(i, x, y, gap):
        new = (x[to] + y.flip(0)) / 2
        return i + 1, new, y[to] - 1, (new - x).abs().max()

    start = torch.zeros_like(trips), values, other, values.new_ones(())
    return torch.while_loop(lambda i, x, y, gap: (i < trips) & (gap > 0), step, start)


def make_spread(size):
    generator = torch.Generator().manual_seed(size)
    to = torch.randint(size, (size,), generator=generator)
    return to, *torch.randn((2, size), generator=generator)


@pytest.mark.parametrize("size", [2_000, 2_100, 20_001])
@pytest.mark.parametrize("cond", SHARED_CONDS)
def test_carries_that_take_turns_between_buffers(cond, size):
    tensors = make_spread(size)
    run = compile_resident(spread, (*tensors, torch.tensor(1)), TARGETS[-1], cond)
    for trips in map(torch.tensor, (0, 1, 2, 3, 6)):
        results = run("main", *(tensor.numpy() for tensor in (*tensors, trips)))
        torch.testing.assert_close(tuple(map(torch.as_tensor, results)), spread(*tensors, trips))


@pytest.mark.parametrize("limit", [4, 5])
def test_the_trip_limit_counts_both_turns(limit):
    tensors = make_spread(20_001)
    run = compile_resident(spread, (*tensors, torch.tensor(1)), TARGETS[-1], "grid")
    run.program.trip_limit = limit
    arrays = [tensor.numpy() for tensor in tensors]
    assert run("main", *arrays, np.array(limit))[0] == limit
    with pytest.raises(monograph.DeviceFault, match=f"trip limit of {limit}"):
        run("main", *arrays, np.array(limit + 1))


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


@pytest.mark.parametrize(("inner_trips", "offset"), [(3, 11), (301, 8)])
@pytest.mark.parametrize(("target", "cond"), MODES)
def test_each_loop_has_the_trip_limit(target, cond, inner_trips, offset):
    table = torch.zeros(40, dtype=torch.int64)
    run = compile_resident(chase, (table, torch.tensor(3)), target, cond)
    run.program.trip_limit = 300
    line = chase.__code__.co_firstlineno + offset
    with pytest.raises(monograph.DeviceFault, match=rf"loops.py:{line}.*trip limit of 300"):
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


def recur(x, up, down, trips):
    def step(i, x):
        return i + 1, torch.tanh(torch.tanh(x) @ up) @ down

    return torch.while_loop(lambda i, x: i < trips, step, (torch.zeros_like(trips), x))[1]


# The columns are fewer than a warp, as many, and more. Then the first factor is the most that
# fusion replicates, and a row more.
@pytest.mark.parametrize(
    ("rows", "width", "hidden"),
    [(133, 31, 257), (133, 32, 257), (133, 33, 257), (40, 256, 528), (41, 256, 528)],
)
@pytest.mark.parametrize("cond", SHARED_CONDS)
def test_blocks_share_products(cond, rows, width, hidden):
    torch.manual_seed(rows + width)
    up, down = torch.randn(width, hidden) / width**0.5, torch.randn(hidden, width) / hidden**0.5
    args = torch.randn(rows, width), up, down, torch.tensor(3)
    run = compile_resident(recur, args, TARGETS[-1], cond)
    (result,) = run("main", *(tensor.numpy() for tensor in args))
    torch.testing.assert_close(torch.from_numpy(result), recur(*args))


def diffuse(reach):
    """Each element needs others `reach` away, and a sum over all."""

    def run(x, trips):
        def step(i, x):
            padded = torch.nn.functional.pad(x, (reach, reach))
            y = padded[: len(x)] + padded[2 * reach :] - x
            return i + 1, (y + y.sum(dtype=y.dtype) % 3) % 7

        return torch.while_loop(lambda i, x: i < trips, step, (torch.zeros_like(trips), x))[1]

    return run


# Halos are shorter than a vector, as long as a slice, and longer; slices end anywhere.
@pytest.mark.parametrize(
    ("size", "reach", "dtype"),
    [
        (8192, 1, torch.float32),
        (8192, 64, torch.int64),
        (8192, 65, torch.float32),
        (8192, 512, torch.int16),
        (8192, 513, torch.int32),
        (5003, 3, torch.int8),
        (1500, 700, torch.int16),
    ],
)
@pytest.mark.parametrize("cond", SHARED_CONDS)
def test_blocks_need_their_neighbours(cond, size, reach, dtype):
    x = torch.randint(7, (size,), generator=torch.Generator().manual_seed(reach)).to(dtype)
    run = compile_resident(diffuse(reach), (x, torch.tensor(1)), TARGETS[-1], cond)
    for trips in map(torch.tensor, (3, 1)):
        (result,) = run("main", x.numpy(), trips.numpy())
        assert torch.equal(torch.from_numpy(result), diffuse(reach)(x, trips))


def look_up(table, rows, trips):
    def step(i, x):
        return i + 1, x + table[rows] * i

    start = torch.zeros_like(trips), torch.zeros(len(rows))
    return torch.while_loop(lambda i, x: i < trips, step, start)[1]


@pytest.mark.parametrize("count", [4095, 4096])
def test_indices_that_never_change_fault_only_if_the_loop_runs(count):
    table, rows = torch.rand(9), torch.arange(count) % 10
    run = compile_resident(look_up, (table, rows % 9, torch.tensor(1)), TARGETS[0], "resident")
    assert not run("main", table.numpy(), rows.numpy(), np.array(0))[0].any()
    with pytest.raises(monograph.DeviceFault, match="index 9"):
        run("main", table.numpy(), rows.numpy(), np.array(1))


@needs_gpu
@pytest.mark.parametrize("cond", SHARED_CONDS)
def test_instances_run_at_once_beside_other_work(cond):
    x, trips = torch.randint(7, (1 << 15,), device="cuda").float(), torch.tensor(600).cuda()
    expected = diffuse(5)(x, trips)
    programs = [monograph.compile(diffuse(5), (x, trips), cond=cond) for _ in range(3)]
    other = torch.randn(4096, 4096, device="cuda")
    torch.cuda.synchronize()

    def call(program):
        with torch.cuda.stream(torch.cuda.Stream()):
            results = [(other @ other, program(x, trips))[1] for _ in range(20)]
            return all(torch.equal(result, expected) for result in results)

    with ThreadPoolExecutor(len(programs)) as pool:
        assert all(pool.map(call, programs))


BUSY = """
import torch
x = torch.randn(4096, 4096, device="cuda")
print(flush=True)
while True:
    (x @ x).sum().item()
"""


@needs_gpu
@pytest.mark.parametrize("cond", SHARED_CONDS)
def test_beside_the_kernels_of_another_process(cond):
    x, trips = torch.randint(7, (1 << 15,), device="cuda").float(), torch.tensor(6000).cuda()
    program, expected = monograph.compile(diffuse(5), (x, trips), cond=cond), diffuse(5)(x, trips)
    with subprocess.Popen([sys.executable, "-c", BUSY], stdout=subprocess.PIPE) as other:
        try:
            assert other.stdout.readline()
            assert all(torch.equal(program(x, trips), expected) for _ in range(20))
        finally:
            other.kill()


@needs_gpu
def test_a_grid_for_a_larger_gpu_is_refused_at_load():
    mlir = monograph.to_mlir(diffuse(1), (torch.zeros(1 << 25), torch.tensor(1)))
    target = "sm_{}{}".format(*torch.cuda.get_device_capability())
    artifact = _compiler.compile_mlir(mlir, target, "grid", multiprocessors=1024)
    with pytest.raises(RuntimeError, match=r"needs \d+ blocks to run at once"):
        monograph.Program.from_bytes(artifact)
