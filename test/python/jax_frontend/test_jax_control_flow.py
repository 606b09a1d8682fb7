"""Branches and loops, Equinox's errors, and what is refused."""

import functools
import re

import equinox
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, io_callback, pallas
from jax_helpers import TARGETS, agrees, assert_same, line_of, normal, reference
from mlir_helpers import CONDS

import monograph
from monograph.jax import compile, jit, to_mlir


def nested(x, n):
    def step(i, x):
        x = lax.switch(i - 1, [jnp.sin, lambda x: x * 2, lambda x: x[::-1]], x)
        return lax.cond(x[0] > 0, lambda: x - 1, lambda: x)

    return lax.scan(lambda x, y: (lax.fori_loop(0, n, step, x) + y, x.sum()), x, x, reverse=True)


@pytest.mark.parametrize("cond", CONDS)
@pytest.mark.parametrize("target", TARGETS)
def test_nested_control_flow(target, cond):
    fast, x = jit(nested, target=target, cond=cond), normal(4)
    for trips in (0, 1, 5):
        assert_same(fast(x, trips), reference(nested, x, trips))


def test_control_flow_under_vmap_and_grad():
    agrees(jax.vmap(nested), normal(3, 4), np.array([2, 0, 5], np.int32))
    agrees(jax.grad(lambda x: nested(x, 3)[1].sum()), normal(4))


def checked(x, which):
    x = x + 1
    return equinox.branched_error_if(x, x > 5, which, ["too large {}", "far too large"]) * 2


@pytest.mark.parametrize("target", TARGETS)
def test_equinox_errors_are_checks(target):
    fast = jit(checked, target=target)
    assert fast(1.0, 0) == 4
    for which, message in enumerate(["too large { }", "far too large"]):
        with pytest.raises(monograph.DeviceFault) as fault:
            fast(9.0, which)
        assert str(fault.value).endswith(f": {message}")
        assert line_of(checked, "error_if") in str(fault.value)
    assert fast(2.0, 1) == 6
    assert fast.programs[0].report()["nodes"]["kernel"] <= 2


def test_equinox_errors_under_vmap_and_in_a_loop():
    def function(x):
        return lax.fori_loop(0, 4, lambda _, x: equinox.error_if(x * 2, x > 9, "it overflowed"), x)

    fast = jit(jax.vmap(function))
    assert_same(fast(jnp.array([0.0, 1.0])), jnp.array([0.0, 16.0]))
    with pytest.raises(monograph.DeviceFault, match="it overflowed"):
        fast(jnp.array([0.0, 2.0]))


def test_dead_code_is_neither_run_nor_refused():
    def function(unused, x):
        jax.pure_callback(np.sin, x, x)
        equinox.error_if(x, x < 99, "nothing reads this")
        return lax.scan(lambda total, y: (total + y, checked(y + 9, 0)), 0.0, x)[0]

    agrees(function, normal(2), normal(3))


def test_a_debug_check_does_nothing():
    agrees(lambda x: (checkify.debug_check(x > 0, "it is negative"), x), -1.0)


def test_an_endless_loop_is_named():
    def function(x):
        x = x + 1
        return lax.while_loop(lambda x: x[0] > 0, lambda x: x[::-1], x)

    program = compile(function, (np.ones(9, np.float32),))
    program.trip_limit = 100
    with pytest.raises(monograph.DeviceFault, match=re.escape(line_of(function, "while_loop"))):
        program(np.ones(9, np.float32))
        program.check()


REFUSED = {
    "the call of 'pure_callback'": lambda x: jax.pure_callback(np.sin, x, x),
    "the call of 'io_callback'": lambda x: io_callback(print, None, x, ordered=True),
    "the call of 'debug_print'": lambda x: jax.debug.print("{}", x),
    "the call of 'debug_callback'": lambda x: jax.debug.callback(print, x),
    "the call of 'my_kernel'": lambda x: jax.ffi.ffi_call("my_kernel", x)(x),
    "the call of 'eigh'": lambda x: jnp.linalg.eigh(x),
    "the call of 'svd'": lambda x: jnp.linalg.svd(x),
    "'rng_bit_generator'": lambda x: jax.random.bits(jax.random.key(0, impl="rbg")),
    "complex<f32>": lambda x: jnp.fft.fft(x).real,
    "'pallas_call'": lambda x: pallas.pallas_call(lambda *refs: None, x)(x),
    "'platform_index'": lambda x: lax.platform_dependent(x, cpu=jnp.sin, cuda=jnp.cos),
    "the call of 'check'": lambda x: checkify.check(x.sum() > 0, "it is negative"),
    "has elements of complex": lambda x: abs(1j * x),
    "elements of i4": lambda x: x.astype(jnp.int4).astype(jnp.int8),
}


@pytest.mark.parametrize("subject", REFUSED)
def test_refusals_give_the_name_and_the_line(subject):
    def function(x):
        return lax.cond(x[0, 0] > 0, REFUSED[subject], REFUSED[subject], x)

    with pytest.raises(monograph.CompileError) as error:
        to_mlir(function, (normal(2, 2),))
    code = REFUSED[subject].__code__
    assert f"{code.co_filename}:{code.co_firstlineno}: " in str(error.value)
    assert subject in str(error.value)


def test_a_ref_is_refused_unless_it_is_local():
    outer = jax.new_ref(jnp.zeros(2))

    def accumulate(ref, x):
        ref[...] += x
        return ref[...]

    agrees(lambda x: accumulate(jax.new_ref(x), x), normal(2))
    message = re.escape(line_of(accumulate, "def ")) + r": .* jax\.Ref"
    with pytest.raises(monograph.CompileError, match=message):
        to_mlir(functools.partial(accumulate, outer), (normal(2),))
    with pytest.raises(monograph.CompileError, match=message):
        jit(accumulate)(outer, normal(2))


def test_a_refusal_with_no_line_names_the_function():
    class Model:
        def __call__(self, x):
            return x.real

    line = re.escape(line_of(Model.__call__, "def "))
    for function in (Model(), Model().__call__, functools.partial(Model())):
        with pytest.raises(monograph.CompileError, match=line):
            to_mlir(function, (1j,))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("func.func @main(", "not valid StableHLO"),
        ("func.func @other() { return }", "no function @main"),
        ("func.func @main(%x: tensor<?xf32>) { return }", "use tensors of fixed shapes"),
        ("func.func @main() {\n call @main() : () -> ()\n return }", ":2: .* recursive"),
        (b"nonsense", "not a serialized jax.export"),
    ],
)
def test_bad_sources(source, message):
    with pytest.raises(monograph.CompileError, match=message):
        compile(source)
