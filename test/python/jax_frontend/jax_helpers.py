"""Compares compiled functions with JAX on the CPU, on every target that this machine has."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
from mlir_helpers import TARGETS

import monograph.jax

__all__ = ["TARGETS", "agrees", "assert_same", "integers", "line_of", "normal", "reference"]

# A few units in the last place of each type.
TOLERANCES = {"float64": 1e-13, "float32": 2e-6, "float16": 2e-3, "bfloat16": 1.6e-2}


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def integers(low, high, *shape, dtype=np.int32, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def reference(function, *args):
    with jax.default_device(jax.devices("cpu")[0]):
        return jax.jit(function)(*args)


def assert_same(actual, expected, tolerance=None):
    """Floats may differ by the tolerance, both relative and absolute. All else must be equal."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for (path, ours), theirs in zip(
        jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
    ):
        where = f"result{jax.tree_util.keystr(path)}"
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), where
        if jnp.issubdtype(ours.dtype, jax.dtypes.prng_key):
            ours, theirs = jax.random.key_data(ours), jax.random.key_data(theirs)
        if not jnp.issubdtype(ours.dtype, jnp.floating):
            np.testing.assert_array_equal(ours, theirs, err_msg=where)
            continue
        limit = TOLERANCES.get(ours.dtype.name, 0) if tolerance is None else tolerance
        ours, theirs = (np.asarray(x).astype(np.float64) for x in (ours, theirs))
        np.testing.assert_allclose(ours, theirs, rtol=limit, atol=limit, err_msg=where)


def agrees(function, *args, tolerance=None):
    """Checks every target, and returns the last one's program."""
    expected = reference(function, *args)
    for target in TARGETS:
        program = monograph.jax.compile(function, args, target=target)
        assert_same(program(*args), expected, tolerance)
        program.check()
    return program


def line_of(function, text):
    """Returns `file:line` for the first line of a function that holds the text."""
    lines, first = inspect.getsourcelines(function)
    offset = next(n for n, line in enumerate(lines) if text in line)
    return f"{function.__code__.co_filename}:{first + offset}"
