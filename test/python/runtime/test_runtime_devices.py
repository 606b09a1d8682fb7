"""The lazy start, devices, streams, events and random state."""

import subprocess

import pytest
import torch
from runtime_helpers import SAMPLES, compile_text, needs_gpu, run_python

from monograph import runtime

TWO_CPUS = {"MONOGRAPH_CPU_DEVICES": "2", "CUDA_VISIBLE_DEVICES": ""}


def test_calls_wait_for_the_start_and_run_in_order():
    script = """
        import threading
        runtime.manual_seed(1)
        runtime.lazy_call(lambda: print(runtime.initial_seed()))
        runtime.manual_seed_all(2)
        runtime.lazy_call(lambda: (runtime.manual_seed(3), print(runtime.initial_seed())))
        runtime.manual_seed(4)
        print(runtime.is_initialized(), "libmonograph" in open("/proc/self/maps").read())
        seeds = []
        threads = [
            threading.Thread(target=lambda: seeds.append(runtime.initial_seed())) for _ in range(8)
        ]
        for action in ("start", "join"):
            for thread in threads:
                getattr(thread, action)()
        print(runtime.is_initialized(), set(seeds), len(seeds))
    """
    assert run_python(script) == "False False\n1\n3\nTrue {4} 8\n"


def test_a_queued_call_that_fails_is_reported_once():
    script = """
        def configure():
            runtime.set_rng_state(bytes(16), device=99)
        configure()
        runtime.manual_seed(5)
        try:
            runtime.init()
        except runtime.DeferredCallError as error:
            print("no device" in str(error), "in configure" in str(error))
        runtime.init()
        print(runtime.initial_seed())
    """
    assert run_python(script) == "True True\n5\n"


def test_two_devices(tmp_path):
    (tmp_path / "p.mgx").write_bytes(compile_text(SAMPLES, "cpu"))
    script = """
        import threading
        assert runtime.device_count() == len(runtime.default_generators) == 2
        with runtime.device(1):
            assert runtime.current_device() == 1 and monograph.load(sys.argv[1]).device == "cpu:1"
            for nothing in (None, -1):
                with runtime.device(nothing):
                    assert runtime.current_device() == 1
            thread = threading.Thread(target=lambda: print(runtime.current_device()))
            thread.start()
            thread.join()
        assert runtime.current_device() == 0

        first, second = runtime.Stream(0), runtime.Stream(1)
        runtime.set_stream(first)
        with runtime.stream(second):
            assert (runtime.current_device(), runtime.current_stream()) == (1, second)
            runtime.set_stream(runtime.Stream(0))
        assert (runtime.current_device(), runtime.current_stream()) == (0, first)
        assert runtime.current_stream(1) == runtime.default_stream(1) != runtime.default_stream(0)

        seeds = lambda: [generator.initial_seed() for generator in runtime.default_generators]
        runtime.manual_seed_all(7)
        states = runtime.get_rng_state_all()
        runtime.manual_seed(8)
        print(seeds())
        runtime.set_rng_state_all(states)
        print(seeds())
        runtime.seed_all()
        assert seeds()[0] == seeds()[1] != 7
    """
    assert run_python(script, tmp_path / "p.mgx", **TWO_CPUS) == "0\n[8, 7]\n[7, 7]\n"


def test_a_pool_or_a_graph_keeps_to_one_device(tmp_path):
    (tmp_path / "p.mgx").write_bytes(compile_text(SAMPLES, "cpu"))
    script = """
        import pytest
        first = monograph.load(sys.argv[1])
        with runtime.device(1):
            second, pool = monograph.load(sys.argv[1]), runtime.MemPool()
        with pytest.raises(ValueError, match="expected memory on cpu, got memory on cpu:1"):
            first.instance(pools={"default": pool})
        with pytest.raises(ValueError, match="one device"), runtime.graph(runtime.Graph()):
            first.entry("draw")()
            second.entry("draw")()
    """
    run_python(script, tmp_path / "p.mgx", **TWO_CPUS)


def test_properties(device):
    properties = runtime.get_device_properties(torch.device(device))
    assert properties.total_memory > 0 and properties.multi_processor_count > 0
    expected = torch.cuda.get_device_capability() if device == "cuda" else (0, 0)
    assert runtime.get_device_capability(device) == expected
    assert runtime.is_bf16_supported(device) and runtime.is_available()
    assert runtime.device_count("cuda") == torch.cuda.device_count()


def test_handles_know_their_device(device):
    stream, pool = runtime.Stream(device), runtime.MemPool(device=device)
    for handle in (stream, pool):
        assert handle.device.startswith(device) and handle.device in repr(handle)
    assert len({stream, pool, runtime.default_stream(device), runtime.default_stream(device)}) == 3
    assert not runtime.has_cudnn("cpu")


def test_wrong_devices():
    with pytest.raises(RuntimeError, match=r"no device \w+:99"):
        runtime.set_device(99)
    with pytest.raises(ValueError, match="got 'tpu'"):
        runtime.synchronize("tpu")
    with pytest.raises(ValueError, match="got 'tpu'"):
        runtime.device_count("tpu")


def test_streams_and_events(samples, device):
    first, second = runtime.Stream(device), runtime.Stream(device)
    start, end = runtime.Event(enable_timing=True), runtime.Event(enable_timing=True)
    assert first != second and start.query()
    with runtime.stream(first):
        assert runtime.current_stream(device) == first
        start.record(first)
        result = samples.entry("spin")(torch.zeros(64, 64, device=device), 1000)
        first.record_event(end)
    assert runtime.current_stream(device) == runtime.default_stream(device)
    second.wait_stream(first)
    second.synchronize()
    assert second.query() and end.query() and result[0, 0] == 1000
    assert start.elapsed_time(end) > 0
    with pytest.raises(ValueError, match="enable_timing"):
        start.elapsed_time(first.record_event())
    with pytest.raises(ValueError, match="recorded"):
        start.elapsed_time(runtime.Event(enable_timing=True))


def test_random_state(samples, device):
    draw = samples.entry("draw")
    bound = draw.bind()
    runtime.manual_seed(-3)
    assert runtime.initial_seed() == 2**64 - 3
    first = draw().tolist()
    state = runtime.get_rng_state(device)
    second = draw().tolist()
    assert first != second
    runtime.set_rng_state(state, device)
    assert samples.instance().entry("draw")().tolist() == second
    runtime.manual_seed(-3)
    assert [bound.replay().tolist(), bound.replay().tolist()] == [first, second]
    runtime.seed()
    assert draw().tolist() != first

    generator = runtime.default_generators[0]
    assert generator.seed() == generator.initial_seed() == runtime.initial_seed()
    with pytest.raises(ValueError, match="64 bits"):
        runtime.manual_seed(2**64)
    with pytest.raises(ValueError, match="16 bytes, got 3"):
        generator.set_state(b"abc")


FORK = """
    import os, warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    sys.stdout.flush()
    if os.fork() == 0:
        for use in uses:
            try:
                print(use())
            except RuntimeError as error:
                print("spawn" if "'spawn'" in str(error) else error)
        del uses
        sys.exit()
    print("exit", os.wait()[1])
"""


def test_the_cpu_works_in_a_forked_child(tmp_path):
    (tmp_path / "p.mgx").write_bytes(compile_text(SAMPLES.replace("2x3x4", "1000000"), "cpu"))
    script = """
    import numpy
    double, x = monograph.load(sys.argv[1]).entry("double"), numpy.ones(1_000_000, "f4")
    double(x)
    uses = [lambda: int(double(x).sum())]
    """
    printed = run_python(script + FORK, tmp_path / "p.mgx", MONOGRAPH_CPU_THREADS="3")
    assert printed == "2000000\nexit 0\n"


@needs_gpu
@pytest.mark.parametrize("start", ["stream = runtime.Stream()", "import torch; torch.cuda.init()"])
def test_cuda_is_refused_in_a_forked_child(start):
    script = f"""
    {start}
    functions = runtime.synchronize, runtime.Stream, runtime.memory_allocated, runtime.set_device
    uses = [lambda function=function: function("cuda") for function in functions]
    """
    assert run_python(script + FORK) == "spawn\n" * 4 + "exit 0\n"


@needs_gpu
def test_the_current_stream_is_shared_with_pytorch():
    ours, theirs = runtime.Stream(), torch.cuda.Stream()
    with runtime.stream(ours):
        assert torch.cuda.current_stream().cuda_stream == ours.cuda_stream
        with torch.cuda.stream(theirs):
            assert runtime.current_stream().cuda_stream == theirs.cuda_stream
    with runtime.stream(theirs):
        assert torch.cuda.current_stream().cuda_stream == theirs.cuda_stream
    assert torch.cuda.current_stream() == torch.cuda.default_stream()


def test_a_stream_is_a_context_that_can_be_entered_again(device):
    stream, outer = runtime.Stream(device), runtime.current_stream(device)
    for _ in range(2):
        with stream:
            assert runtime.current_stream(device) == stream
        assert runtime.current_stream(device) == outer
    with pytest.raises(ValueError, match="priority 0"):
        runtime.Stream(device, priority=-1)


DRIVERS = {
    "supports CUDA 12.2, and CUDA 12.4 is needed": 12020,
    "no GPU can be used: initialization error": 13000,
}
DRIVER = """
#include <string.h>
static int fail(void) { return 3; }
static int explain(int error, const char **text) { *text = "initialization error"; return 0; }
int cuDriverGetVersion(int *version) { *version = VERSION; return 0; }
int cuGetProcAddress_v2(const char *name, void **function) {
  *function = strcmp(name, "cuGetErrorString") == 0 ? (void *)explain : (void *)fail;
  return 0;
}
"""


@pytest.mark.parametrize("cause", DRIVERS)
def test_a_driver_that_cannot_serve_is_named_and_leaves_the_cpu(tmp_path, cause):
    flags = ["-shared", "-fPIC", f"-DVERSION={DRIVERS[cause]}", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(["cc", *flags, "-xc", "-"], input=DRIVER, text=True, check=True)
    script = """
        class OnGpu:
            def __dlpack_device__(self):
                return 2, 0
        print(runtime.is_available("cuda"), monograph.compile(sys.argv[1]).device)
        try:
            monograph.compile(sys.argv[1], (OnGpu(),))
        except RuntimeError as error:
            print(error)
    """
    first, refusal = run_python(script, SAMPLES, LD_LIBRARY_PATH=str(tmp_path)).splitlines()
    assert first == "False cpu"
    assert cause in refusal or "built without the CUDA toolkit" in refusal
