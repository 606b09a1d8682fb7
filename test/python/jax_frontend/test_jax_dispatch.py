"""XLA calls a program as a custom call, whose instance, errors and order are still ours."""

import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax_helpers import TARGETS, agrees, assert_same, normal

import monograph
from monograph.jax import _custom_call, compile, jit


def count_down(n):
    """It never ends if `n` is negative."""
    return lax.while_loop(lambda n: n != 0, lambda n: jnp.where(n > 0, n - 1, n), n)


def run_script(script, **environment):
    command = [sys.executable, "-c", script]
    subprocess.run(command, check=True, timeout=120, env=os.environ | environment)


@pytest.mark.parametrize("target", TARGETS)
def test_a_second_call_takes_jaxs_fast_path(target, monkeypatch):
    fast = jit(lambda x, key: (x + 1, key), target=target)
    arguments = jnp.ones(3), jax.random.key(0)
    expected = fast(*arguments)
    monkeypatch.setattr("jax._src.pjit._run_python_pjit", None)
    results = fast(*arguments)
    monkeypatch.undo()
    assert_same(results, expected)
    assert results[0].committed


def test_empty_arrays():
    agrees(lambda x, y: (x * 2, y + x.sum()), normal(0, 3), normal(2))


def test_float0_arguments():
    assert jit(lambda zero, x: x + 1)(np.zeros(2, jax.dtypes.float0), 1) == 2


def test_subnormal_numbers_are_not_flushed():
    x = np.full(3, 1e-40, np.float32)
    assert np.asarray(jit(lambda x: x + x, target="cpu")(x)).tobytes() == (x + x).tobytes()


def test_a_program_runs_while_jit_is_disabled():
    program = compile(lambda x: x + 1, (1.0,))
    with jax.disable_jit():
        assert program(2.0) == 3


def test_nans_are_debugged():
    fast, program = jit(lambda x: jnp.log(x) + 1), compile(jnp.log, (1.0,))
    with jax.debug_nans(True):
        assert (fast(1.0), program(1.0)) == (1, 0)
        with pytest.raises(FloatingPointError, match="encountered in log"):
            fast(-1.0)
        with pytest.raises(FloatingPointError, match="returned a NaN"):
            program(-1.0)
    assert len(fast.programs) == 1


def test_a_program_is_profiled_on_pytrees():
    arguments = {"key": jax.random.key(0), "scale": 2.0}
    program = compile(lambda p: jax.random.normal(p["key"], (4,)) * p["scale"], (arguments,))
    assert program.profile(arguments)


def test_threads():
    fast = jit(lambda x: x * 2)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: fast(np.full(100, n, np.int32)), range(200)))
    assert [set(result.tolist()) for result in results] == [{2 * n} for n in range(200)]


@pytest.mark.parametrize("make", [jit, lambda function: compile(function, (1,))])
def test_dropping_a_function_releases_its_instance(make):
    fast = make(lambda x: x + 1)
    results = [fast(1), fast(2)]
    instance = weakref.ref(getattr(fast, "programs", [fast])[0]._instance)
    del fast
    gc.collect()
    assert instance() is None
    assert results == [2, 3]


def test_a_call_of_a_released_instance_fails():
    program = compile(lambda x: x + 1, (1,))
    executable = jax.jit(lambda x: program._stager(x)[0]).lower(1).compile()
    assert executable(1) == 2
    _custom_call._library().mgXlaRemoveCallee(program._callee._number)
    with pytest.raises(_custom_call.XLA_ERRORS, match="no program that is still loaded"):
        executable(1).block_until_ready()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("waits", [True, False])
def test_a_fault_is_raised_once(target, waits):
    """Without waiting, the CPU stands in for a GPU."""
    program = compile(count_down, (0,), target=target)
    program.trip_limit = 100
    program._callee._waits = waits
    assert program(5) == 0
    faults = 0
    for step in (lambda: program(-1), lambda: program(5), program.check, program.check):
        try:
            step()
        except monograph.DeviceFault as fault:
            assert "Monograph error" not in str(fault)
            faults += 1
    assert faults == 1
    assert program(5) == 0


def test_each_device_has_its_program():
    script = """
import jax, monograph.jax
first, second = jax.devices()
fast = monograph.jax.jit(lambda x: x + 1)
for device in (second, first, second):
    assert fast(jax.device_put(1, device)).devices() == {device}
assert fast(1).devices() == {first} and len(fast.programs) == 2
assert fast.programs[0](jax.device_put(1, first)).devices() == {second}
"""
    run_script(script, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2")


def test_ctrl_c_ends_a_loop():
    script = """
import os, signal, threading, jax, monograph.jax
signal.signal(signal.SIGINT, signal.default_int_handler)
fast = monograph.jax.jit(
    lambda x: jax.lax.while_loop(lambda x: x[0] > 0, lambda x: x[::-1], x), target="cpu"
)
zeros, ones = jax.numpy.zeros(9), jax.numpy.ones(9)
fast(zeros)
fast.programs[0].trip_limit = 2**62
threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    fast(ones)
except KeyboardInterrupt:
    assert fast(zeros)[0] == 0
else:
    raise AssertionError("the loop ended by itself")
"""
    run_script(script)
