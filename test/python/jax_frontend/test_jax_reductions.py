"""Reductions, windows, running totals and sorts, and the ops that they become."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax_helpers import agrees, integers, normal

from monograph.jax import to_mlir

NAN, INF = np.nan, np.inf
AWKWARD = np.array(
    [[1, NAN, 3, -NAN, 3], [-INF] * 5, [0, -0.0, 0, -0.0, -1], [2, INF, 2, INF, -INF]], np.float32
)


def sample(dtype, *shape):
    return integers(-3, 4, *shape).astype(jnp.dtype(dtype))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "bfloat16", "float32"])
def test_plain_reductions(dtype):
    def function(x):
        names = "sum", "max", "min", "any", "all"
        results = [getattr(x, name)(axis) for name in names for axis in (None, 1, (0, 2))]
        return results, x.prod(0), x.argmax(1), x.argmin(2), x.argmax()

    agrees(function, sample(dtype, 3, 4, 5))


def test_initial_values_count_once():
    def function(x, start):
        return lax.reduce(x, start, lax.add, (0,)), lax.reduce(x, 2, lax.max, (1,))

    x = integers(-9, 9, 4, 3)
    program = agrees(function, x, np.int32(0))
    np.testing.assert_array_equal(program(x, np.int32(5))[0], x.sum(0) + 5)


def test_extremes_of_awkward_floats():
    agrees(lambda x: (x.argmax(1), x.argmin(1), x.argmax(0), x.max(1), x.min(0)), AWKWARD)


@pytest.mark.parametrize("length", [1, 2, 37, 1000])
def test_reductions_of_several_values(length):
    def last_best(a, b):
        takes_b = (b[0] > a[0]) | ((b[0] == a[0]) & (b[1] > a[1]))
        return jnp.where(takes_b, b[0], a[0]), jnp.where(takes_b, b[1], a[1]), a[2] + b[2]

    def function(x):
        operands = x, lax.broadcasted_iota(jnp.int32, x.shape, 0), x * x
        separate = lax.reduce(
            (x, x), (0, 99), lambda a, b: (a[0] + b[0], lax.min(a[1], b[1])), (0,)
        )
        return lax.reduce(operands, (-99, -1, 0), last_best, (0,)), separate

    x = integers(-5, 5, length, 3)
    agrees(function, x)
    assert "scf.for" not in to_mlir(function, (x,))


@pytest.mark.parametrize("dtype", ["int32", "uint8", "bfloat16", "float32"])
def test_running_totals(dtype):
    def function(x):
        totals = lax.cumsum, lax.cummax, lax.cummin
        results = [f(x, axis, reverse) for f in totals for axis, reverse in ((0, False), (1, True))]
        return results, lax.cumprod(x, 0), lax.associative_scan(lax.add, x, axis=1)

    agrees(function, sample(dtype, 3, 37))


def test_running_totals_of_any_function():
    agrees(lambda x: (lax.cumlogsumexp(x, 1), lax.cumlogsumexp(x, 1, True)), normal(2, 37))


@pytest.mark.parametrize("padding", ["VALID", "SAME", ((0, 0), (3, -1), (1, 2))])
def test_windows(padding):
    def function(x):
        steps = (1, 3, 2), (1, 2, 1), padding
        return (
            lax.reduce_window(x, 0.0, lax.add, *steps),
            lax.reduce_window(x, -INF, lax.max, *steps, window_dilation=(1, 2, 2)),
            lax.reduce_window(x, INF, lax.min, *steps, base_dilation=(1, 2, 1)),
            lax.reduce_window(x, 0.0, lambda a, b: lax.max(abs(a), abs(b)), *steps),
        )

    agrees(function, normal(2, 9, 6))


@pytest.mark.parametrize("padding", ["VALID", "SAME"])
def test_derivatives_of_pooling(padding):
    def pool(x):
        return lax.reduce_window(x, -INF, lax.max, (1, 3, 2), (1, 2, 1), padding)

    agrees(lambda x: jax.grad(lambda x: (pool(x) ** 2).sum())(x), sample("float32", 2, 9, 6))
    agrees(lambda x: jax.jvp(pool, (x,), (x * x,)), normal(2, 9, 6))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "bfloat16", "float32"])
def test_sorts(dtype):
    def function(x):
        by_two_keys = lax.sort((x[0], x[1], jnp.arange(37)), num_keys=2)
        return jnp.sort(x, 0), jnp.argsort(x), jnp.argsort(x, descending=True), by_two_keys

    agrees(function, sample(dtype, 3, 37))


@pytest.mark.parametrize("dtype", ["int8", "uint32", "bfloat16", "float32"])
def test_top_k(dtype):
    agrees(lambda x: (lax.top_k(x, 5), lax.top_k(x, 1, axis=0)), sample(dtype, 3, 37))


def test_sorts_of_awkward_floats():
    agrees(lambda x: (jnp.argsort(x), jnp.signbit(jnp.sort(x)), lax.top_k(x, 4)), AWKWARD)


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (lambda x: x.argmax(1), "mg.arg_reduce max"),
        (lambda x: x.astype(jnp.uint32).argmin(0), "mg.arg_reduce umin"),
        (lambda x: jnp.cumsum(x, 1), "mg.scan add"),
        (lambda x: lax.cummax(x, 0, reverse=True), "mg.scan max"),
        (lambda x: jnp.argsort(x), "mg.sort"),
        (lambda x: lax.top_k(x, 3), "-> tensor<4x3xi32>, tensor<4x3xi64>"),
    ],
)
def test_the_dialects_own_ops_are_used(function, op):
    assert op in to_mlir(function, (normal(4, 9),))
