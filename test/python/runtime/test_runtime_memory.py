"""Pools, statistics and the memory history."""

import gc
import pickle
import threading

import pytest
import torch
from runtime_helpers import SAMPLES, load_text, needs_gpu, vector
from torch.cuda import _memory_viz

from monograph import runtime


def pool_of(tensor, device):
    """Returns the id of the pool that holds a tensor, or None."""
    for segment in runtime.snapshot(device)["segments"]:
        if 0 <= tensor.data_ptr() - segment["address"] < segment["total_size"]:
            return segment["segment_pool_id"][1]
    return None


def get_arena_bytes(program):
    return max(entry["arena_bytes"]["default"] for entry in program.describe()["entries"])


def test_a_result_comes_from_its_pool_which_outlives_the_program(device):
    program = load_text(SAMPLES, device)
    square, twice = program.entry("pooled")(vector(device))
    kv = program.pools["kv"].id
    assert pool_of(square, device) == kv != pool_of(twice, device)
    del program
    runtime.empty_cache(device)
    assert square.tolist() == [1, 4, 9, 16]
    del square
    assert all(s["segment_pool_id"][1] != kv for s in runtime.snapshot(device)["segments"])


def test_use_mem_pool_nests_and_belongs_to_its_thread(samples, device):
    outer, inner, x = runtime.MemPool(device=device), runtime.MemPool(device=device), vector(device)
    assert outer.id != inner.id and outer.use_count() == 1
    results = []
    with runtime.use_mem_pool(outer):
        with runtime.use_mem_pool(inner):
            results.append(samples(x, x))
        results.append(samples(x, x))
        thread = threading.Thread(target=lambda: results.append(samples(x, x)))
        thread.start()
        thread.join()
    assert [pool_of(result, device) for result in results] == [inner.id, outer.id, None]
    assert outer.use_count() == 2
    results.clear()
    assert outer.use_count() == 1


SMALL = SAMPLES.replace("64x64", "32x32")


def test_programs_share_one_arena_as_it_grows(device):
    pool = runtime.MemPool(device=device)
    with runtime.use_mem_pool(pool):
        small, x = load_text(SMALL, device), torch.zeros(32, 32, device=device)
    bound = small.entry("spin").bind(x, 5)
    assert bound.replay()[0, 0] == 5
    large = load_text(SAMPLES, device, pools={"default": pool})
    before = runtime.memory_allocated(device)
    other = large.instance(pools={"default": pool})
    assert (
        runtime.memory_allocated(device) - before < get_arena_bytes(small) < get_arena_bytes(large)
    )

    runtime.empty_cache(device)
    y = torch.zeros(64, 64, device=device)
    assert other.entry("spin")(large.entry("spin")(y, 3), 4).unique().tolist() == [7]
    x.fill_(1)
    assert bound.replay().unique().tolist() == [6]


def test_graph_pool_handle():
    assert runtime.graph_pool_handle() != runtime.graph_pool_handle()


def test_a_pool_in_the_callers_buffer_runs_out_and_recovers(device):
    memory = torch.empty(2048, dtype=torch.uint8, device=device)
    start = memory.data_ptr()
    pool = runtime.MemPool(memory, name="mine")
    pooled = load_text(SAMPLES, device, pools={"kv": pool}).entry("pooled")
    del memory
    seen, results, x = [], [], vector(device)
    runtime.attach_out_of_memory_observer(lambda *facts: seen.append(facts), device)
    failures = runtime.memory_stats(device)["num_ooms"]
    with pytest.raises(runtime.OutOfMemoryError, match=r"pool 'mine' .* 16 bytes were asked for"):
        while True:
            results.append(pooled(x)[0])
    assert len(results) >= 7 and all(0 <= r.data_ptr() - start < 2048 for r in results)
    assert [facts[:2] for facts in seen] == [(0, 16)]
    assert runtime.memory_stats(device)["num_ooms"] == failures + 1

    # What one stream has freed serves another.
    results.clear()
    with runtime.stream(runtime.Stream(device)):
        assert pooled(x)[0].tolist() == [1, 4, 9, 16]


def test_wrong_pools(samples, device):
    with pytest.raises(ValueError, match="no pool named 'vk'; it has 'default', 'kv'"):
        samples.instance(pools={"vk": runtime.MemPool(device=device)})
    with pytest.raises(runtime.OutOfMemoryError):
        samples.instance(pools={"default": torch.empty(256, device=device)})
    with pytest.raises(ValueError, match="dense"):
        runtime.MemPool(torch.empty(8, device=device)[::2])
    with pytest.raises(TypeError, match="got <class 'str'>"):
        runtime.MemPool("kv")


def test_statistics(samples, device):
    gc.collect()
    runtime.empty_cache(device)
    runtime.reset_peak_memory_stats(device)
    before, reserved = runtime.memory_allocated(device), runtime.memory_reserved(device)
    assert runtime.max_memory_allocated(device) == before
    results = [samples.entry("pooled")(vector(device)) for _ in range(3)]
    assert runtime.memory_allocated(device) == before + 3 * 256
    results.clear()
    assert runtime.memory_allocated(device) == before
    assert runtime.max_memory_allocated(device) == before + 3 * 256
    assert runtime.memory_reserved(device) > reserved
    runtime.empty_cache(device)
    assert runtime.memory_reserved(device) == reserved


def test_loads_and_calls_leak_nothing(device):
    def work():
        program, x = load_text(SAMPLES, device), vector(device)
        program.entry("pooled").bind(x).replay()
        program.entry("add_to")(torch.zeros(8, device=device)[::2], x)

    work()
    gc.collect()
    before = runtime.memory_allocated(device)
    gc.disable()
    try:
        for _ in range(10):
            work()
        assert runtime.memory_allocated(device) == before
    finally:
        gc.enable()


def test_pytorch_reads_the_snapshot(device, tmp_path):
    runtime.record_memory_history(device=device)
    try:
        program = load_text(SAMPLES, device)
        results = [program.entry("pooled")(vector(device)) for _ in range(3)]
        del results[1]
        runtime.dump_snapshot(tmp_path / "s.pickle", device)
        runtime.record_memory_history(max_entries=2, device=device)
        assert len(runtime.snapshot(device)["device_traces"][0]) == 2
    finally:
        runtime.record_memory_history(None, device=device)
    assert runtime.snapshot(device)["device_traces"] == [[]]

    snapshot = pickle.loads((tmp_path / "s.pickle").read_bytes())
    (segment,) = (
        s for s in snapshot["segments"] if s["segment_pool_id"][1] == program.pools["kv"].id
    )
    states = [block["state"] for block in segment["blocks"]]
    assert states == ["active_allocated", "inactive"] * 2
    assert sum(block["size"] for block in segment["blocks"]) == segment["total_size"]
    assert segment["blocks"][0]["frames"][0]["filename"] == __file__
    assert "total_allocated" in _memory_viz.segsum(snapshot)
    assert "del " in _memory_viz.trace(snapshot)
    assert "test_pytorch_reads_the_snapshot" in _memory_viz.memory(snapshot, lambda text: text)
    assert "<html>" in _memory_viz.trace_plot(snapshot)


@needs_gpu
def test_a_torch_pool_backs_ours():
    theirs = torch.cuda.MemPool()
    program = load_text(SAMPLES, "cuda", pools={"kv": theirs})
    square, _ = program.entry("pooled")(vector("cuda"))
    assert square.tolist() == [1, 4, 9, 16]
    assert any(0 <= square.data_ptr() - s["address"] < s["total_size"] for s in theirs.snapshot())
    del program, square
    assert sum(segment["allocated_size"] for segment in theirs.snapshot()) == 0
