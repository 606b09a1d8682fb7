"""Bound calls and graphs, and the tensors that they watch."""

import gc
import re
import sys

import numpy as np
import pytest
import torch
from runtime_helpers import AFFINE, SAMPLES, affine_weights, load_text, needs_gpu, vector

from monograph import DeadInputError, DeviceFault, runtime


def test_replay_reads_its_inputs_again_and_reuses_its_results(samples, device):
    x = vector(device)
    bound = samples.bind(x, x)
    first = bound.replay()
    assert first.tolist() == [2, 4, 6, 8]
    x.fill_(5)
    assert samples(first, first).tolist() == [4, 8, 12, 16]
    assert bound.replay() is first and first.tolist() == [10] * 4


def free(holder):
    holder.clear()


def replace_at_the_same_address(holder):
    device = holder.pop().device
    holder += [torch.empty(4, device=device) for _ in range(8)]


def assign_data(holder):
    holder[0].data = holder[0].clone()


def point_elsewhere(holder):
    holder.append(holder[0].untyped_storage())
    holder[0].set_(holder[0].clone())


def grow(holder):
    holder[0].resize_(1 << 16)


def empty_storage(holder):
    holder[0].untyped_storage().resize_(0)


@pytest.mark.parametrize(
    "kill", [free, replace_at_the_same_address, assign_data, point_elsewhere, grow, empty_storage]
)
def test_a_dead_input_stops_the_launch(samples, device, kill):
    holder = [vector(device)]
    address = holder[0].data_ptr()
    bound = samples.entry("accumulate").bind(holder[0])
    bound.replay()
    kill(holder)
    for _ in range(2):
        with pytest.raises(DeadInputError, match=f"input 0 of @accumulate at {address:#x}"):
            bound.replay()
    assert samples.get_state()["total"].tolist() == [11, 22, 33, 44]


def test_a_dropped_view_of_live_storage_is_not_dead(samples, device):
    base = torch.ones(8, device=device)
    bound = samples.bind(base[:4], base.detach()[4:])
    gc.collect()
    for _ in range(2):
        assert bound.replay().tolist() == [2] * 4
    base.resize_(1 << 16)
    with pytest.raises(DeadInputError, match="resized or moved"):
        bound.replay()


def test_empty_tensors_and_out_are_watched(samples, device):
    x = vector(device)
    with pytest.raises(DeadInputError, match="input 0 of @empty"):
        samples.entry("empty").bind(torch.empty(0, 2, device=device), x).replay()
    bound = samples.bind(x, x, out=torch.empty_like(x))
    bound.replay().resize_(1 << 16)
    with pytest.raises(DeadInputError, match="result 0 of @main"):
        bound.replay()


def test_numpy_arrays_are_watched():
    base = np.ones(8, np.float32)
    bound = load_text(SAMPLES, "cpu").bind(base[:4], base[4:])
    assert bound.replay().tolist() == [2] * 4
    del base
    with pytest.raises(DeadInputError, match="2 of the tensors"):
        bound.replay()


def test_memory_of_the_programs_own_pool_is_not_dead(samples, device):
    square, _ = samples.entry("pooled")(vector(device))
    bound = samples.bind(square, square)
    del square
    samples.entry("pooled")(vector(device) * 0)
    assert bound.replay().tolist() == [2, 8, 18, 32]


def this_line():
    return sys._getframe(1).f_lineno


@pytest.mark.parametrize("is_debugging", [False, True])
def test_the_message_says_where(samples, device, is_debugging):
    runtime.set_debug(is_debugging)
    try:
        x, created = vector(device), this_line()
        bound, bound_at = samples.entry("accumulate").bind(x), this_line()
        x, freed = None, this_line()
        with pytest.raises(DeadInputError) as caught:
            replayed = this_line() + 1
            bound.replay()
    finally:
        runtime.set_debug(False)
    sections = re.split(r"(\w+) at:\n", str(caught.value))
    stacks = dict(zip(sections[1::2], sections[2::2], strict=True))
    lines = {"bound": bound_at, "freed": freed, "called": replayed}
    lines |= {"created": created} if is_debugging else {}
    assert stacks.keys() == lines.keys()
    assert all(f"{__file__}:{line}" in stacks[verb] for verb, line in lines.items())
    assert ("+0x" in stacks["freed"]) == is_debugging


def test_the_message_names_five_and_counts_the_rest(samples, device):
    inputs, graph = [vector(device) for _ in range(7)], runtime.Graph()
    with runtime.graph(graph, runtime.MemPool(device=device)):
        list(map(samples.entry("accumulate"), inputs))
    inputs.clear()
    with pytest.raises(DeadInputError, match="and 2 more") as caught:
        graph.replay()
    assert str(caught.value).count("its memory was freed") == 5


def test_a_moved_weight_is_dead(device):
    weights, x = affine_weights(device), vector(device)
    program = load_text(AFFINE, device, weights=weights)
    bound = program.bind(x)
    weights["scale"].data = vector(device)
    for run in (bound.replay, lambda: program(x)):
        with pytest.raises(DeadInputError, match="weight 'scale'"):
            run()
    program.set_weights(weights)
    assert bound.replay().tolist() == [11, 24, 39, 56]


def test_a_graph_of_several_programs(samples, device):
    affine = load_text(AFFINE, device, weights=affine_weights(device))
    x, graph, pool = vector(device), runtime.Graph(), runtime.MemPool(device=device)
    with runtime.graph(graph, pool):
        result = affine(samples.entry("accumulate")(samples(x, x))[:])
    assert samples.get_state()["calls"].tolist() == [0] * 3
    del affine
    graph.replay()
    assert result.tolist() == [34, 68, 102, 136]
    graph.replay()
    assert result.tolist() == [38, 76, 114, 152]
    assert graph.pool() is pool and pool.use_count() == 4

    with pytest.raises(RuntimeError, match="reset it first"), runtime.graph(graph):
        pass
    graph.reset()
    assert pool.use_count() == 2
    with pytest.raises(RuntimeError, match="empty"):
        graph.replay()


def test_pytorch_cannot_read_a_result_that_was_only_recorded(samples, device):
    x, graph = vector(device), runtime.Graph()
    with pytest.raises(RuntimeError, match="has not run"), runtime.graph(graph):
        samples(x, x) + 1
    with pytest.raises(ValueError, match="at least one call"), runtime.graph(graph):
        pass
    assert samples(x, x).tolist() == [2, 4, 6, 8]


@needs_gpu
def test_pinned_tensors_are_watched():
    x = vector("cpu").pin_memory()
    bound = load_text(SAMPLES, "cuda").bind(x, x)
    assert bound.replay().tolist() == [2, 4, 6, 8]
    del x
    with pytest.raises(DeadInputError):
        bound.replay()


@needs_gpu
@pytest.mark.parametrize("cond", ["auto", "native"])
def test_a_call_joins_a_torch_capture(cond):
    program, graph = load_text(SAMPLES, "cuda", cond), torch.cuda.CUDAGraph()
    x, y = torch.zeros(64, 64, device="cuda"), vector("cuda")
    trips = torch.tensor(3, device="cuda")
    bound = program.bind(y, y)
    with torch.cuda.graph(graph):
        spun = program.entry("spin")(program.entry("spin")(x + 1, trips).T, 10) * 2
        square, _ = program.entry("pooled")(bound.replay())
        picked = program.entry("pick")(square, trips)
    graph.replay()
    assert spun.unique().tolist() == [28] and picked == 64

    trips.fill_(4)
    graph.replay()
    with pytest.raises(DeviceFault, match=r"model.py:12"):
        program.check()

    # The graph keeps what it needs of the program, and lets go of it when it is gone.
    del program, bound, square
    runtime.empty_cache()
    trips.fill_(0)
    graph.replay()
    assert spun.unique().tolist() == [22] and picked == 4
    runtime.synchronize()


def test_a_replay_is_not_recorded(samples, device):
    x = vector(device)
    bound = samples.bind(x, x)
    with pytest.raises(RuntimeError, match="cannot be recorded"), runtime.graph(runtime.Graph()):
        bound.replay()
