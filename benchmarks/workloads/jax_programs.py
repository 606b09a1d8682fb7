"""Programs from JAX's libraries, as their users write them.

Each maker returns a function and its arguments. The function's second result counts steps, to show
that two systems did the same work.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Program = tuple[Callable[..., tuple[jax.Array, jax.Array]], tuple[Any, ...]]


def regression(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    x = random.standard_normal((rows, columns)).astype("float32")
    scores = x @ random.standard_normal(columns) + 3 * random.standard_normal(rows)
    return x, (scores > 0).astype("float32")


def loss(w: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    scores = x @ w
    return jnp.sum(jnp.logaddexp(0, scores) - y * scores) + 0.5 * w @ w


def nuts() -> Program:
    """200 draws of NumPyro's sampler for a logistic regression."""
    from numpyro.infer.hmc import hmc

    def sample(x: jax.Array, y: jax.Array, seed: jax.Array) -> tuple[jax.Array, jax.Array]:
        start, step = hmc(lambda w: loss(w, x, y), algo="NUTS")
        state = start(
            jnp.zeros(25),
            0,
            step_size=0.02,
            adapt_step_size=False,
            adapt_mass_matrix=False,
            rng_key=jax.random.key(seed),
        )
        _, (draws, steps) = jax.lax.scan(
            lambda s, _: (n := step(s), (n.z, n.num_steps)), state, length=200
        )
        return draws, steps.sum()

    return sample, (*regression(1000, 25), np.int32(0))


def tsit5() -> Program:
    """Diffrax's adaptive solver on 256 Van der Pol oscillators."""
    import diffrax

    def solve(mu: jax.Array) -> tuple[jax.Array, jax.Array]:
        result = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, _: jnp.stack([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]])),
            diffrax.Tsit5(),
            t0=0.0,
            t1=20.0,
            dt0=0.01,
            y0=jnp.ones(2),
            stepsize_controller=diffrax.PIDController(1e-5, 1e-6),
            saveat=diffrax.SaveAt(ts=jnp.linspace(0, 20, 16)),
            throw=False,
        )
        return result.ys, result.stats["num_steps"]

    def solve_all(mu: jax.Array) -> tuple[jax.Array, jax.Array]:
        ys, steps = jax.vmap(solve)(mu)
        return ys, steps.max()

    return solve_all, (np.linspace(1, 4, 256, dtype="float32"),)


def lbfgs() -> Program:
    """Optax's L-BFGS, with its line search, for 15 steps or until the gradient is small."""
    import optax

    def fit(x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        def objective(w: jax.Array) -> jax.Array:
            return loss(w * jnp.linspace(0.02, 1, 100), x, y)

        solver, value_and_grad = optax.lbfgs(), optax.value_and_grad_from_state(objective)

        def step(carry: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
            w, state = carry
            value, grad = value_and_grad(w, state=state)
            update, state = solver.update(
                grad, state, w, value=value, grad=grad, value_fn=objective
            )
            return w + update, state

        def keep_going(carry: tuple[jax.Array, Any]) -> jax.Array:
            count, grad = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
            return (count == 0) | ((count < 15) & (optax.tree.norm(grad) > 1e-2))

        start = jnp.zeros(100), solver.init(jnp.zeros(100))
        w, state = jax.lax.while_loop(keep_going, step, start)
        return w, optax.tree.get(state, "count")

    return fit, regression(4000, 100)


PROGRAMS = {"nuts": nuts, "tsit5": tsit5, "lbfgs": lbfgs}


def check(function: Callable[..., Any], inputs: tuple[Any, ...], results: tuple[Any, Any]) -> None:
    """Compares with JAX on the CPU, allowing for what one rounding of the inputs does to JAX."""
    exact = [np.asarray(x) for x in inputs]
    nudged = [np.nextafter(x, x * 2) if x.dtype.kind == "f" else x for x in exact]
    with jax.default_device(jax.devices("cpu")[0]):
        reference = jax.jit(function)
        (expected, steps), (moved, _) = jax.device_get([reference(*exact), reference(*nudged)])
    assert abs(int(results[1]) - steps) <= 0.02 * steps, f"{results[1]} steps, and not {steps}"
    # Rounding changes a few decisions, and so a few of the values by more.
    ours, theirs = (np.quantile(abs(np.asarray(x) - expected), 0.9) for x in (results[0], moved))
    assert ours <= max(4 * theirs, 1e-5), f"a tenth of the values are off by {ours} or more"
