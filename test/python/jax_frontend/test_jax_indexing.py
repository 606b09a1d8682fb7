"""Slices, gathers and scatters. Indices out of range clamp or drop, as in JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax_helpers import agrees, integers, normal

WILD = np.array([0, 4, -1, 5, 2, -6, 2, 1000, -(2**31), 2**31 - 1], np.int32)


def test_static_moves():
    def function(x):
        return (
            x[1:, ::2, ::-1],
            x.transpose(2, 0, 1).reshape(5, 12),
            lax.broadcast_in_dim(x[:, :1, 0], (2, 3, 4), (1, 2)),
            jnp.concatenate([x, x[:, :0], x[:, :1] * 2, -x, x[:, 1:3]], 1),
            lax.pad(x, 9.0, [(1, 2, 0), (-1, 1, 2), (2, -3, 1)]),
            lax.pad(x[:0], x[0, 0, 0], [(1, 1, 0), (0, 0, 0), (0, 0, 0)]),
            jnp.arange(7, dtype=jnp.bfloat16),
            lax.optimization_barrier(x),
        )

    agrees(function, normal(3, 4, 5))


def test_empty_arrays():
    def function(x, empty):
        totals = empty.sum(0), empty.max(0, initial=2.0), empty.T @ empty, jnp.cumsum(empty, 0)
        return empty + 1, totals, jnp.sort(empty, 0), x.at[jnp.zeros(0, int)].add(empty)

    agrees(function, normal(2, 3), normal(0, 3))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32"])
def test_dynamic_slices(dtype):
    def function(x, starts):
        def at(n):
            options = {"allow_negative_indices": False}
            patched = lax.dynamic_update_slice(x, jnp.ones((2, 3)), (n, n), **options)
            return lax.dynamic_slice(x, (n, n), (2, 3), **options), patched

        return [at(n) for n in starts], jax.vmap(at)(starts)

    agrees(function, normal(5, 200), WILD.astype(dtype))


@pytest.mark.parametrize("mode", ["clip", "fill", "promise_in_bounds"])
def test_gathers(mode):
    def function(x, i):
        return (
            x.at[i].get(mode=mode),
            x.at[:, i.reshape(2, 5)].get(mode=mode),
            x.at[i, 1:, i[::-1]].get(mode=mode),
            jnp.take_along_axis(x, jnp.broadcast_to(i[:, None], (5, 10, 3)), 1, mode=mode),
            jax.vmap(lambda row, n: row.at[n].get(mode=mode), (1, 0), 1)(x, i[:8].reshape(4, 2)),
        )

    agrees(function, normal(5, 4, 3), WILD)


@pytest.mark.parametrize("dtype", ["float32", "int32", "uint8", "bfloat16"])
@pytest.mark.parametrize("mode", ["drop", "clip"])
def test_scatters_that_repeat(dtype, mode):
    def function(x, i, updates):
        names = "add", "subtract", "multiply", "min", "max"
        results = {name: getattr(x.at[i], name)(updates, mode=mode) for name in names}
        return results, x.at[i].apply(lambda old: old * 2 + 1, mode=mode)

    x, updates = (integers(-2, 3, n, 3).astype(jnp.dtype(dtype)) for n in (5, 10))
    agrees(function, x, WILD, updates, tolerance=0)


def test_scatters_to_distinct_places():
    def function(x, i, updates):
        return (
            x.at[i].set(updates),
            x.at[i, 1].set(7.0),
            x.at[i].max(updates, unique_indices=True),
            (x > 0).at[i].max(updates > 0),
            jax.vmap(lambda row, n: row.at[n].set(0.0), (1, 0))(x, i[:3]),
            jax.vmap(lambda row, n: row.at[n].min(-0.5), (1, 0))(x, i[:3]),
        )

    agrees(function, normal(5, 3), np.array([3, 9, -1, 0], np.int32), normal(4, 3))


@pytest.mark.parametrize("scatter", [lax.scatter, lax.scatter_add, lax.scatter_max])
def test_a_window_that_sticks_out_is_dropped_whole(scatter):
    numbers = lax.ScatterDimensionNumbers((1,), (), (0,))
    starts = np.array([[-1], [2], [6], [8]], np.int32)
    agrees(lambda x, i, u: scatter(x, i, u, numbers, mode="drop"), normal(8), starts, normal(4, 3))


def test_64_bit_indices_do_not_wrap():
    def function(x, i):
        rows = i[:, None]
        numbers = lax.ScatterDimensionNumbers((), (0,), (0,))
        added = lax.scatter_add(x, rows, jnp.ones(3, x.dtype), numbers, mode="drop")
        return added, lax.dynamic_slice(x, (i[1],), (2,))

    with jax.enable_x64():
        agrees(function, normal(5), np.array([1, 2**32 + 1, 2**62], np.int64))


def test_segments():
    def function(x, ids):
        return (
            jax.ops.segment_max(x, ids, 40),
            jnp.bincount(ids, length=40),
            jnp.unique(ids, size=9),
        )

    agrees(function, normal(3000), integers(0, 37, 3000))
