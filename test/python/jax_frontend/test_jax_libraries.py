"""Solvers, optimizers, samplers and a decoder from JAX's libraries, as their users write them.

They run in 64 bits where rounding could change a decision, so that the counts of steps are equal.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy.sparse import linalg
from jax_helpers import TARGETS, agrees, line_of, normal

import monograph.jax

full = pytest.mark.full

# Rounding errors of 1e-16 grow over the steps of an iteration.
ITERATED = 1e-9


@pytest.fixture
def with_64_bits():
    with jax.enable_x64():
        yield


def regression_loss():
    x, y = normal(60, 5, dtype=np.float64), normal(60) > 0
    return lambda w: jnp.sum(jnp.logaddexp(0, x @ w) - y * (x @ w)) + 0.5 * w @ w


def rosenbrock(x, _=None):
    return jnp.sum(10 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize(
    ("solver", "options"),
    [
        (linalg.cg, {}),
        (linalg.bicgstab, {}),
        (linalg.gmres, {"restart": 5, "solve_method": "batched"}),
        (linalg.gmres, {"restart": 5, "solve_method": "incremental"}),
    ],
)
def test_krylov_solvers(solver, options, with_64_bits):
    def solve(a, b):
        return solver(a, b, tol=1e-8, **options)[0]

    root, b = normal(24, 24, dtype=np.float64), normal(24, dtype=np.float64)
    a = root @ root.T / 24 + 2 * np.eye(24)
    program = agrees(solve, a, b, tolerance=ITERATED)
    np.testing.assert_allclose(a @ np.asarray(program(a, b)), b, atol=1e-7)


def van_der_pol(solver, max_steps=4096):
    import diffrax

    def solve(mu):
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, _: jnp.stack([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]])),
            getattr(diffrax, solver)(),
            t0=0.0,
            t1=4.0,
            dt0=None,
            y0=jnp.ones(2),
            stepsize_controller=diffrax.PIDController(rtol=1e-6, atol=1e-8),
            saveat=diffrax.SaveAt(ts=jnp.linspace(0, 4, 5)),
            max_steps=max_steps,
        )
        return solution.ys, solution.stats["num_steps"]

    return solve


@pytest.mark.parametrize(
    ("solver", "is_batched"),
    [
        ("Tsit5", False),
        pytest.param("Tsit5", True, marks=full),
        pytest.param("Kvaerno5", False, marks=full),
        pytest.param("Kvaerno5", True, marks=full),
    ],
)
def test_diffrax(solver, is_batched, with_64_bits):
    solve, mu = van_der_pol(solver), np.array([1.0, 5.0, 30.0])
    agrees(*((jax.vmap(solve), mu) if is_batched else (solve, mu[1])), tolerance=ITERATED)


@full
def test_diffrax_reports_too_many_steps():
    with pytest.raises(monograph.DeviceFault, match="maximum number of solver steps") as fault:
        monograph.jax.jit(van_der_pol("Tsit5", max_steps=3), target=TARGETS[0])(2.0)
    assert line_of(van_der_pol, "diffeqsolve") in str(fault.value)


@full
def test_optax_lbfgs(with_64_bits):
    import optax

    solver, value_and_grad = optax.lbfgs(), optax.value_and_grad_from_state(rosenbrock)

    def step(carry):
        x, state = carry
        value, grad = value_and_grad(x, state=state)
        update, state = solver.update(grad, state, x, value=value, grad=grad, value_fn=rosenbrock)
        return x + update, state

    def keep_going(carry):
        count, grad = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
        return (count == 0) | (optax.tree.norm(grad) > 1e-6)

    def minimize(x):
        x, state = lax.while_loop(keep_going, step, (x, solver.init(x)))
        return x, optax.tree.get(state, "count")

    agrees(minimize, np.zeros(6), tolerance=ITERATED)


@full
def test_optimistix_lbfgs(with_64_bits):
    import optimistix

    def minimize(x):
        solution = optimistix.minimise(rosenbrock, optimistix.LBFGS(rtol=1e-6, atol=1e-6), x)
        return solution.value, solution.stats["num_steps"]

    agrees(minimize, np.zeros(6), tolerance=ITERATED)


def test_optimistix_least_squares(with_64_bits):
    import optimistix

    def residuals(p, data):
        return p[0] * jnp.exp(-p[1] * jnp.arange(8)) - data

    def fit(data):
        solver = optimistix.LevenbergMarquardt(rtol=1e-4, atol=1e-4)
        solution = optimistix.least_squares(residuals, solver, jnp.ones(2), data)
        return solution.value, solution.stats["num_steps"]

    agrees(fit, 2 * np.exp(-np.arange(8) / 4) + normal(8) / 20, tolerance=ITERATED)


@full
def test_numpyro_nuts(with_64_bits):
    from numpyro.infer.hmc import hmc

    def sample(key):
        start, step = hmc(regression_loss(), algo="NUTS")
        state = start(jnp.zeros(5), num_warmup=10, rng_key=key)
        return lax.scan(lambda s, _: (n := step(s), (n.z, n.num_steps)), state, length=20)[1]

    agrees(sample, jax.random.key(0), tolerance=ITERATED)


@full
def test_blackjax_nuts(with_64_bits):
    import blackjax

    loss = regression_loss()
    sampler = blackjax.nuts(lambda w: -loss(w), step_size=0.1, inverse_mass_matrix=np.ones(5))

    def step(state, key):
        state, info = sampler.step(key, state)
        return state, (state.position, info.num_integration_steps)

    def sample(key):
        return lax.scan(step, sampler.init(jnp.zeros(5)), jax.random.split(key, 20))[1]

    agrees(sample, jax.random.key(0), tolerance=ITERATED)


@full
def test_flax_decoder_with_a_cache():
    from flax import linen

    length, vocabulary = 12, 50

    class Decoder(linen.Module):
        @linen.compact
        def __call__(self, tokens):
            x = linen.Embed(vocabulary, 32)(tokens)
            for _ in range(2):
                x += linen.MultiHeadAttention(num_heads=4, decode=True)(linen.LayerNorm()(x))
                x += linen.Dense(32)(linen.gelu(linen.Dense(64)(linen.LayerNorm()(x))))
            return linen.Dense(vocabulary)(x)

    def generate(variables, first):
        def step(carry, _):
            token, cache = carry
            logits, cache = Decoder().apply(variables | cache, token[:, None], mutable="cache")
            token = logits[:, 0].argmax(-1)
            return (token, cache), (token, logits)

        return lax.scan(step, (first, {"cache": variables["cache"]}), length=length)[1]

    variables = jax.device_get(Decoder().init(jax.random.key(0), np.zeros((2, length), np.int32)))
    # Sums of up to 64 terms, in another order.
    agrees(generate, variables, np.array([3, 7], np.int32), tolerance=1e-5)
