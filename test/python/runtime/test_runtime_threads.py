"""Threads, streams, captures and forks."""

import gc
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from runtime_helpers import FOREVER, SAMPLES, load_text, needs_gpu, run_python, vector

import monograph
from monograph import runtime

LONG_SLEEP = 400_000_000


@pytest.mark.parametrize("seconds", [5, pytest.param(180, marks=pytest.mark.full)])
def test_soak(device, seconds):
    script = Path(__file__).with_name("soak.py")
    command = [sys.executable, "-W", "ignore::DeprecationWarning", script, device, str(seconds)]
    run = subprocess.run(command, capture_output=True, text=True, timeout=seconds + 300)
    assert run.returncode == 0, run.stderr
    assert "'swap_weights'" in run.stdout


def test_a_child_forked_during_a_call_is_refused_that_instance_only():
    script = """
        import os, threading, time, warnings
        import numpy as np
        warnings.simplefilter("ignore")
        program, x = monograph.compile(sys.argv[1], target="cpu"), np.zeros((64, 64), np.float32)
        def spin():
            try:
                program.entry("spin")(x, int(sys.argv[2]))
            except monograph.DeviceFault:
                pass
        thread = threading.Thread(target=spin)
        thread.start()
        time.sleep(0.5)
        if (child := os.fork()) == 0:
            try:
                program.entry("spin")(x, 1)
            except RuntimeError as error:
                print(error)
            print(program.instance().entry("spin")(x, 3).max(), flush=True)
            os._exit(0)
        os.waitpid(child, 0)
        program.cancel()
        thread.join()
    """
    refusal, result = run_python(script, SAMPLES, FOREVER).splitlines()
    assert "make a new instance" in refusal and result == "3.0"


@needs_gpu
def test_a_child_forked_after_cuda_has_started_has_the_cpu():
    script = """
        import os, warnings
        import numpy as np
        warnings.simplefilter("ignore")
        runtime.init()
        if (child := os.fork()) == 0:
            runtime.manual_seed(1)
            x = np.ones(4, np.float32)
            print(runtime.is_available("cuda"), monograph.compile(sys.argv[1])(x, x), flush=True)
            os._exit(0)
        os.waitpid(child, 0)
    """
    assert run_python(script, SAMPLES) == "False [2. 2. 2. 2.]\n"


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_loads_and_new_addresses_beside_a_thread_that_synchronizes(dtype, tmp_path):
    module = torch.nn.Linear(512, 512).to("cuda", dtype).requires_grad_(False)
    inputs = [torch.randn(512, 512, device="cuda", dtype=dtype) for _ in range(16)]
    program = monograph.compile(module, (inputs[0],))
    program.save(tmp_path / "linear.mgx")
    expected = [program(x) for x in inputs]
    for x, y in zip(inputs, expected, strict=True):
        torch.testing.assert_close(y, module(x))
    errors, done = [], threading.Event()

    def synchronize():
        while not done.is_set():
            try:
                torch.cuda.synchronize()
            except RuntimeError as error:
                errors.append(error)

    thread = threading.Thread(target=synchronize)
    thread.start()
    try:
        for number in range(1000):
            if number % 20 == 0:
                program = monograph.load(tmp_path / "linear.mgx")
            assert torch.equal(program(inputs[number % 16]), expected[number % 16])
    finally:
        done.set()
        thread.join()
    assert not errors


@needs_gpu
def test_replays_and_calls_that_are_launched_at_once_take_turns():
    accumulate = (program := load_text(SAMPLES, "cuda")).entry("accumulate")
    x, graphs = vector("cuda", 1, 1, 1, 1), [torch.cuda.CUDAGraph() for _ in range(4)]
    for graph in graphs:
        with torch.cuda.graph(graph):
            accumulate(x)

    def launch(action):
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(2000):
                action()

    actions = [graph.replay for graph in graphs] + [lambda: accumulate(x)] * 4
    threads = [threading.Thread(target=launch, args=(action,)) for action in actions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    torch.cuda.synchronize()
    assert program.get_state()["total"].tolist() == [16010, 16020, 16030, 16040]


@needs_gpu
def test_calls_on_parallel_branches_of_one_capture_take_turns():
    spin, trips = load_text(SAMPLES, "cuda").entry("spin"), torch.tensor(200, device="cuda")
    x, y = torch.zeros(64, 64, device="cuda"), torch.ones(64, 64, device="cuda")
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            first = spin(x, trips)
        second = spin(y, trips)
        torch.cuda.current_stream().wait_stream(side)
    graph.replay()
    assert (first.unique().tolist(), second.unique().tolist()) == ([200], [201])


@needs_gpu
def test_threads_on_their_own_default_streams_take_turns():
    program = load_text(SAMPLES, "cuda")
    trips, results = torch.tensor(5000, device="cuda"), {}
    inputs = [torch.full((64, 64), float(start), device="cuda") for start in range(4)]
    torch.cuda.synchronize()

    def call(start):
        with torch.cuda.stream(torch.cuda.ExternalStream(2)):
            results[start] = program.entry("spin")(inputs[start], trips)

    threads = [threading.Thread(target=call, args=(start,)) for start in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    program.check()
    assert [results[start].unique().item() for start in range(4)] == [5000, 5001, 5002, 5003]


@needs_gpu
@pytest.mark.parametrize("is_bound", [False, True], ids=["call", "replay"])
@pytest.mark.parametrize("kind", ["pinned array", "pinned tensor", "other stream"])
def test_an_input_lives_until_its_call_has_run(kind, is_bound):
    def make(value):
        place = {"device": "cuda"} if kind == "other stream" else {"pin_memory": True}
        tensor = torch.full((4,), value, **place)
        return tensor.numpy() if kind == "pinned array" else tensor

    program, x, y, side = load_text(SAMPLES, "cuda"), make(1.0), vector("cuda"), torch.cuda.Stream()
    spare = [make(0.0) for _ in range(4)]
    run = program.bind(x, y).replay if is_bound else lambda: program(x, y)
    del spare
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(LONG_SLEEP)
        result = run()
    x = None
    successors = [make(7.0) for _ in range(8)]
    torch.cuda.synchronize()
    assert result.tolist() == [2, 3, 4, 5] and len(successors) == 8


@needs_gpu
def test_a_capture_survives_drops_and_new_weights():
    module, x = torch.nn.Linear(4, 2).cuda(), torch.ones(3, 4, device="cuda")
    program, side = monograph.compile(module, (x,)), torch.cuda.Stream()
    memory = torch.empty(1 << 16, dtype=torch.uint8, device="cuda")
    doomed = [load_text(SAMPLES, "cuda", pools={"default": memory})]
    with torch.cuda.stream(side):
        program(x), doomed[0].entry("draw")()
    program.set_weights({"bias": torch.zeros(2, device="cuda")})

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        y = program(x)
        doomed.clear()
        gc.collect()
        with pytest.raises(RuntimeError, match="graph is capturing"):
            program.set_weights({"bias": module.bias})
        y += 1
    graph.replay()
    torch.testing.assert_close(y, x @ module.weight.T + 1)


@needs_gpu
@pytest.mark.skipif("PYTEST_XDIST_WORKER" in os.environ, reason="takes all of the GPU's memory")
def test_pytorch_gives_up_its_cache_before_memory_runs_out():
    torch.cuda.empty_cache()
    free, _ = torch.cuda.mem_get_info()
    torch.empty(free * 3 // 4, dtype=torch.uint8, device="cuda")
    x = torch.ones(1, device="cuda")
    grow = monograph.compile(lambda x: x.expand(free // 8) + 1, (x,))
    with runtime.use_mem_pool(runtime.MemPool()):
        assert grow(x)[-1] == 2
