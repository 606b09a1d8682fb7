"""Elementwise ops have JAX's meaning, also at the edges of each type."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax_helpers import TARGETS, agrees, normal, reference

import monograph.jax

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOATS = ["bfloat16", "float16", "float32", "float64"]
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, -2.5, 0.3, 7.0, np.inf, -np.inf, np.nan]


@pytest.fixture(autouse=True)
def with_64_bits():
    with jax.enable_x64():
        yield


def edges(dtype):
    info = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, info.bits - 1, info.bits, 100, info.max // 2 + 1, info.max, info.min]
    return np.array(values + [-1, -2, -7] * (info.min < 0), dtype)


def pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def quick_only(quick, dtypes):
    return [d if d in quick else pytest.param(d, marks=pytest.mark.full) for d in dtypes]


@pytest.mark.parametrize("dtype", quick_only(["int32", "uint8", "uint64"], INTEGERS))
def test_integers(dtype):
    names = """add sub mul div rem max min lt le gt ge eq ne bitwise_and bitwise_or bitwise_xor
        shift_left shift_right_logical shift_right_arithmetic"""

    def function(a, b):
        results = {name: getattr(lax, name)(a, b) for name in names.split()}
        results["unary"] = -a, ~a, abs(a), jnp.sign(a), lax.population_count(a), lax.clz(a)
        results["others"] = a // b, a % b, a // 3, a % 5, a**3, lax.clamp(b, a, b + b)
        return results

    agrees(function, *pairs(edges(dtype)))


def test_booleans():
    def function(a, b):
        return a & b, a | b, a ^ b, ~a, a < b, a >= b, a == b, lax.max(a, b), lax.min(a, b), a * b

    agrees(function, *pairs(np.array([False, True])))


@pytest.mark.parametrize("dtype", quick_only(["bfloat16", "float32"], FLOATS))
def test_floats(dtype):
    unary = """abs neg sign floor ceil round exp expm1 log log1p sqrt rsqrt cbrt sin cos tan tanh
        logistic is_finite square asin acos atan sinh cosh asinh acosh atanh erf erfc"""
    binary = "add sub mul div rem max min pow atan2 lt le eq ne"

    def function(a, b):
        results = {name: getattr(lax, name)(a) for name in unary.split()}
        results |= {name: getattr(lax, name)(a, b) for name in binary.split()}
        return results, jnp.round(a), jnp.signbit(lax.sign(a)) & (a == 0), lax.clamp(b, a, b + 1)

    agrees(function, *pairs(np.array(SPECIAL, jnp.dtype(dtype))))


@pytest.mark.full
def test_special_functions():
    def function(x, p):
        gammas = lax.lgamma(x), lax.digamma(x), lax.igamma(x, x + 1)
        return gammas, lax.erf_inv(p), lax.bessel_i1e(x), lax.nextafter(x, p), jnp.exp2(x)

    agrees(function, np.linspace(0.2, 9, 16), np.linspace(-0.99, 0.99, 16))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "uint32", "int64", "uint64", *FLOATS])
def test_conversions(dtype):
    if dtype in FLOATS:
        with np.errstate(over="ignore"):
            large = [127.5, 255.5, 300, -129, 2.0**31, -(2.0**31), 3e9, 2.0**63, 1e19, 1e30, -1e30]
            x = np.array(SPECIAL + large).astype(jnp.dtype(dtype))
    else:
        x = np.array([False, True]) if dtype == "bool" else edges(dtype)
    agrees(lambda x: {to: x.astype(to) for to in ["bool", *INTEGERS, *FLOATS]}, x, tolerance=0)


@pytest.mark.parametrize("dtype", [jnp.float8_e4m3fn, jnp.float8_e5m2])
def test_8_bit_floats(dtype):
    def function(x):
        small = x.astype(dtype)
        return small, small * small, small > 1, jnp.array([1, 2.5], dtype)

    agrees(function, np.array([*SPECIAL, 500, 1e6], np.float32))


def test_bitcasts():
    def function(x):
        narrow = lax.bitcast_convert_type(x, jnp.uint8)
        whole = lax.bitcast_convert_type(x, jnp.uint32), lax.bitcast_convert_type(x, jnp.float64)
        return narrow, lax.bitcast_convert_type(narrow, jnp.float32), whole

    agrees(function, normal(3, 2), tolerance=0)


def test_reduce_precision():
    def function(x):
        return [lax.reduce_precision(x, *bits) for bits in ((5, 10), (8, 7), (4, 3), (8, 23))]

    x = np.array([*SPECIAL, 65519, 65520, 1e-5, 1e-8, 1 + 2**-11, 1 + 3 * 2**-11], np.float32)
    agrees(function, x, tolerance=0)


@pytest.mark.parametrize("dtype", ["bool", "uint32", "int64", "bfloat16", "float32"])
@pytest.mark.parametrize("length", [6, 2000])
def test_constants(dtype, length):
    values = abs(normal(2, length) * 3).astype(int).astype(jnp.dtype(dtype))
    if dtype in FLOATS:
        values[0, :3] = np.nan, -np.inf, 0.1
    agrees(lambda x: jnp.where(x, values, jnp.full_like(values, 3)), normal(2, length) < 9)


@pytest.mark.parametrize("target", TARGETS)
def test_random_bits_are_equal(target):
    def function(key):
        first, second = jax.random.split(jax.random.fold_in(key, 7))
        bits = [jax.random.bits(first, (5, 3), dtype) for dtype in ("uint8", "uint32", "uint64")]
        picks = jax.random.randint(second, (9,), -5, 1000), jax.random.permutation(second, 20)
        return jax.random.key_data(first), bits, picks, jax.random.uniform(key, (99,), jnp.float32)

    key = jax.random.key(3)
    actual = monograph.jax.jit(function, target=target)(key)
    jax.tree.map(np.testing.assert_array_equal, actual, reference(function, key))


@pytest.mark.full
def test_random_distributions():
    def function(key):
        draws = jax.random.normal(key, (99,), jnp.float32), jax.random.gamma(key, 2.0, (4,))
        return draws, jax.random.categorical(key, jnp.zeros((6, 9))), jax.random.split(key)

    agrees(function, jax.random.key(5))
