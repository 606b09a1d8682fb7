"""Faults on the device, trip limits and cancellation."""

import threading

import pytest
import torch
from runtime_helpers import (
    FOREVER,
    SAMPLES,
    compile_text,
    load_text,
    needs_gpu,
    run_python,
    target_of,
    vector,
)

from monograph import DeviceFault, runtime


@pytest.mark.parametrize("how", ["check", "synchronize", "stream", "next call", "after release"])
def test_a_fault_is_raised_once(device, how):
    program, x = load_text(SAMPLES, device), vector(device)
    with pytest.raises(DeviceFault, match=r"^model.py:12:3: .*\b7\b"):
        program.entry("pick")(x, 7)
        if how == "check":
            program.check()
        elif how == "stream":
            runtime.current_stream(device).synchronize()
        elif how == "next call":
            runtime.current_stream(device).record_event().synchronize()
            program(x, x)
        else:
            program = None if how == "after release" else program
            runtime.synchronize(device)
    runtime.synchronize(device)
    assert (program or load_text(SAMPLES, device)).entry("pick")(x, 2) == 3


def test_a_fault_in_a_replay(samples, device):
    x, index = vector(device), torch.tensor(-5, device=device)
    bound = samples.entry("pick").bind(x, index)
    with pytest.raises(DeviceFault, match="-5"):
        bound.replay()
        samples.check()
    index.fill_(1)
    assert bound.replay() == 2


def test_instances_have_their_own_faults(samples, device):
    other = samples.instance()
    with pytest.raises(DeviceFault):
        other.entry("pick")(vector(device), 9)
        assert samples.entry("pick")(vector(device), 0) == 1
        samples.check()
        other.check()


@pytest.mark.parametrize("cond", ["auto", "native", "resident", "cluster", "grid"])
def test_trip_limit(device, cond):
    program, x = load_text(SAMPLES, device, cond), torch.zeros(64, 64, device=device)
    program.trip_limit = 20
    with pytest.raises(DeviceFault, match=r"^model.py:34:5: .*trip"):
        program.entry("spin")(x, 21)
        program.check()
    assert program.entry("spin")(x, 20)[0, 0] == 20
    assert program.instance().trip_limit == 20
    with pytest.raises(ValueError, match="got -1"):
        program.trip_limit = -1


@pytest.mark.parametrize("cond", ["graph", "resident", "cluster", "grid"])
@pytest.mark.parametrize("has_own_stream", [False, True])
def test_cancel_from_another_thread(device, has_own_stream, cond):
    samples = load_text(SAMPLES, device, cond)
    spin, is_done = samples.entry("spin"), threading.Event()

    def cancel():
        while not is_done.wait(0.02):
            samples.cancel()

    thread = threading.Thread(target=cancel)
    thread.start()
    with runtime.stream(runtime.Stream(device) if has_own_stream else None):
        x = torch.zeros(64, 64, device=device)
        try:
            with pytest.raises(DeviceFault, match="cancelled"):
                spin(x, FOREVER)
                samples.check()
        finally:
            is_done.set()
            thread.join()
        # With no call under way, it does nothing.
        samples.cancel()
        assert spin(x, 30)[0, 0] == 30


def test_ctrl_c(device, tmp_path):
    (tmp_path / "p.mgx").write_bytes(compile_text(SAMPLES, target_of(device)))
    script = f"""
        import contextlib, os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if {device == "cuda"}:
            import torch
            x = torch.zeros(64, 64, device="cuda")
        else:
            import numpy
            x = numpy.zeros((64, 64), "f4")
        program = monograph.load(sys.argv[1])
        signal.alarm(15)  # It ends the process if the loop goes on.
        try:
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            program.entry("spin")(x, {FOREVER}).tolist()
        except KeyboardInterrupt:
            print("interrupted")
        with contextlib.suppress(monograph.DeviceFault):
            program.check()
        print(program.entry("spin")(x, 3).tolist()[0][0])
    """
    assert run_python(script, tmp_path / "p.mgx") == "interrupted\n3.0\n"


@needs_gpu
def test_calls_queued_behind_a_fault_are_right():
    program, x = load_text(SAMPLES, "cuda"), vector("cuda")
    start = torch.zeros(64, 64, device="cuda")
    pick, spin = program.entry("pick").bind(x, 9), program.entry("spin").bind(start, 30)
    torch.cuda._sleep(200_000_000)
    pick.replay()
    assert spin.replay()[0, 0] == 30
    with pytest.raises(DeviceFault):
        program.check()
