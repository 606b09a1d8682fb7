"""Cholesky, LU and QR factors, and triangular solves."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax_helpers import agrees, assert_same, normal, reference

from monograph.jax import compile


def well_conditioned(*shape):
    """Its largest elements lie off the diagonal, so that LU must exchange rows."""
    return normal(*shape) / 4 + 3 * np.roll(np.eye(*shape[-2:], dtype=np.float32), 1, 0)


def positive_definite(*shape):
    a = well_conditioned(*shape)
    return a @ a.mT


@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_cholesky(batch):
    def function(a):
        return jnp.linalg.cholesky(a), jax.scipy.linalg.cholesky(a), jnp.linalg.cholesky(-a)

    agrees(function, positive_definite(*batch, 5, 5))


@pytest.mark.parametrize("shape", [(5, 5), (2, 3, 6), (2, 6, 3)])
def test_lu(shape):
    agrees(lax.linalg.lu, well_conditioned(*shape))


def test_lu_of_a_singular_matrix():
    agrees(lambda a: (lax.linalg.lu(a), jnp.linalg.det(a)), np.ones((4, 4), np.float32))


@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (2, 3, 6), (2, 6, 3)])
def test_qr(shape):
    def function(a):
        return [jnp.linalg.qr(a, mode) for mode in ("reduced", "complete", "raw")]

    agrees(function, well_conditioned(*shape))


def test_qr_of_columns_that_are_already_clear():
    a = well_conditioned(4, 4)
    agrees(jnp.linalg.qr, np.stack([np.triu(a), 0 * a, a * np.float32([1, 0, 1, 1])]))


@pytest.mark.parametrize("scale", [2.0**-80, 2.0**80])
def test_qr_of_elements_that_cannot_be_squared(scale):
    def function(a):
        q, r = jnp.linalg.qr(a)
        return q, r / scale

    agrees(function, well_conditioned(4, 3) * np.float32(scale))


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_qr_that_was_exported(platform):
    a = well_conditioned(5, 3)
    exported = jax.export.export(jax.jit(lambda a: tuple(jnp.linalg.qr(a))), platforms=[platform])
    assert_same(compile(exported(a))(a), tuple(reference(jnp.linalg.qr, a)))


def test_triangular_solves():
    names = "left_side", "lower", "transpose_a", "unit_diagonal"

    def function(a, b):
        flags = itertools.product([False, True], repeat=len(names))
        cases = [dict(zip(names, values, strict=True)) for values in flags]
        return [lax.linalg.triangular_solve(a, b if c["left_side"] else b.mT, **c) for c in cases]

    agrees(function, normal(2, 4, 4) / 4 + 2 * np.eye(4, dtype=np.float32), normal(2, 4, 3))


def solves(a, b):
    symmetric = jax.scipy.linalg.solve(a @ a.T, b, assume_a="pos")
    return jnp.linalg.solve(a, b), jnp.linalg.inv(a), jnp.linalg.slogdet(a), symmetric


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_solves(dtype):
    with jax.enable_x64():
        agrees(solves, well_conditioned(6, 6).astype(dtype), normal(6).astype(dtype))


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_solves_that_were_exported(platform):
    args = well_conditioned(6, 6), normal(6)
    exported = jax.export.export(jax.jit(solves), platforms=[platform])(*args)
    assert_same(compile(exported)(*args), reference(solves, *args))
