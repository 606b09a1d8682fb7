"""The workloads in JAX, with the PyTorch module's weights and all control flow inside one jit."""

import os

import jax
import jax.numpy as jnp
import loops
import variants
import workloads
from jax import lax

UNROLL = int(os.environ.get("JAX_LOOP_UNROLL", 1))


def select(predicate, a, b):
    return jax.tree.map(lambda x, y: jnp.where(predicate, x, y), a, b)


def while_loop(keep_going, step, start):
    """Unrolled by hand on request: steps past the end are computed and dropped."""

    def several(s):
        s = step(s)
        for _ in range(UNROLL - 1):
            s = select(keep_going(s), step(s), s)
        return s

    return lax.while_loop(keep_going, several, start)


def linear(w, name, x):
    y = x @ w[name + ".weight"].T
    return y + w[name + ".bias"] if name + ".bias" in w else y


def cg(model, w, b):
    def step(s):
        x, r, p, rr, i = s
        q = jnp.pad(p, 1)
        ap = 4 * p - q[:-2, 1:-1] - q[2:, 1:-1] - q[1:-1, :-2] - q[1:-1, 2:]
        alpha = rr / (p * ap).sum()
        r = r - alpha * ap
        rr_next = (r * r).sum()
        return x + alpha * p, r, r + rr_next / rr * p, rr_next, i + 1

    rr = (b * b).sum()
    s = while_loop(
        lambda s: (s[3] > rr * 1e-8) & (s[4] < 5000), step, (jnp.zeros_like(b), b, b, rr, 0)
    )
    return s[0], s[4]


def ode(model, w, y):
    def field(y):
        return 8 * linear(w, "down", jnp.tanh(linear(w, "up", y))) - 0.5 * y

    def step(s):
        y, k1, t, h, i = s
        h = jnp.minimum(h, model.end + 1e-5 - t)
        k2 = field(y + 0.5 * h * k1)
        k3 = field(y + 0.75 * h * k2)
        z = y + h * (2 / 9 * k1 + 1 / 3 * k2 + 4 / 9 * k3)
        k4 = field(z)
        gap = h * (-5 / 72 * k1 + 1 / 12 * k2 + 1 / 9 * k3 - 1 / 8 * k4)
        error = jnp.sqrt(jnp.square(gap / (1e-5 + 1e-5 * jnp.abs(z))).mean())
        ok = error <= 1
        next_h = h * jnp.clip(0.9 * error ** (-1 / 3), 0.2, 5.0)
        return jnp.where(ok, z, y), jnp.where(ok, k4, k1), jnp.where(ok, t + h, t), next_h, i + 1

    s = while_loop(lambda s: (s[2] < model.end) & (s[4] < 5000), step, (y, field(y), 0.0, 0.01, 0))
    return s[0], s[4]


def rnnt(model, w, frames):
    def emit(label, h, c, g, out, n, t, run):
        i, f, u, o = jnp.split(
            linear(w, "gates", jnp.concatenate([w["embed.weight"][label], h])), 4
        )
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(u)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return h, c, 16 * linear(w, "project", h), out.at[n].set(label), n + 1, t, run + 1

    def skip(label, h, c, g, out, n, t, run):
        return h, c, g, out, n, t + 1, 0 * run

    def step(s):
        label = linear(w, "joint", jax.nn.relu(frames[s[5]] + s[2])).argmax()
        is_label = (label != model.blank) & (s[6] < 3)
        if UNROLL > 1:
            return select(is_label, emit(label, *s), skip(label, *s))
        return lax.cond(is_label, emit, skip, label, *s)

    zero = jnp.zeros_like(frames[0])
    s = while_loop(
        lambda s: s[5] < len(frames),
        step,
        (zero, zero, zero, jnp.full(3 * len(frames), -1), 0, 0, 0),
    )
    return s[3], s[4]


def early_exit(model, w, x, threshold):
    def norm(name, x):
        return (
            jax.nn.standardize(x.astype("float32")).astype(x.dtype) * w[name + ".weight"]
            + w[name + ".bias"]
        )

    def layer(i, x, confidence):
        at = f"layers.{i}."
        qkv = linear(w, at + "qkv", norm(at + "norm1", x)).reshape(
            *x.shape[:2], 3, model.layers[i].heads, -1
        )
        seen = jax.nn.dot_product_attention(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2])
        x = x + linear(w, at + "out", seen.reshape(x.shape))
        x = x + linear(
            w,
            at + "down",
            jax.nn.gelu(linear(w, at + "up", norm(at + "norm2", x)), approximate=False),
        )
        return x, confidence + jax.nn.sigmoid(
            0.1 * linear(w, at + "halt", x[0, 0]).astype("float32")
        ).sum()

    state = layer(0, x, 0.0)
    for i in range(1, len(model.layers)):  # in a row: nested as in PyTorch, it took 5 ms
        state = lax.cond(state[1] > threshold, lambda *s: s, lambda *s, i=i: layer(i, *s), *state)
    return state


def decode(model, w, token, stop):
    _, kv_heads, length, size = model.cache_shape

    def norm(name, x):
        f = x.astype("float32")
        return (f * lax.rsqrt(jnp.square(f).mean() + 1e-5)).astype(x.dtype) * w[name]

    def advance(token, i, caches):
        x, cos, sin, written = w["embed.weight"][token], w["cos"][i], w["sin"][i], []

        def rotate(a):
            left, right = jnp.split(a, 2, -1)
            return jnp.concatenate([left * cos - right * sin, right * cos + left * sin], -1)

        for n, (keys, values) in enumerate(caches):
            at = f"layers.{n}."
            qkv = linear(w, at + "qkv", norm(at + "norm1", x)).reshape(-1, size)
            q, k, v = qkv[: -2 * kv_heads], qkv[-2 * kv_heads : -kv_heads], qkv[-kv_heads:]
            keys, values = keys.at[:, i].set(rotate(k)), values.at[:, i].set(v)
            scores = jnp.einsum("kgd,kld->kgl", rotate(q).reshape(kv_heads, -1, size), keys).astype(
                "float32"
            )
            weights = jax.nn.softmax(
                jnp.where(jnp.arange(length) <= i, scores / size**0.5, -jnp.inf)
            )
            x = x + linear(
                w, at + "out", jnp.einsum("kgl,kld->kgd", weights.astype(x.dtype), values).ravel()
            )
            gate, up = jnp.split(linear(w, at + "gate_up", norm(at + "norm2", x)), 2)
            x = x + linear(w, at + "down", jax.nn.silu(gate) * up)
            written.append((keys, values))
        return linear(w, "head", norm("norm", x)).argmax(), written

    batch = token.shape if len(token) > 1 else ()
    advance_all = jax.vmap(advance, (0, None, 0)) if batch else advance

    def step(s):
        token, i, out, caches = s
        token, written = advance_all(token, i, caches)
        return token, i + 1, out.at[i].set(token), written

    empty = jnp.zeros((*batch, kv_heads, length, size), w["norm"].dtype)
    out = jnp.full((length, *batch), -1)
    start = (token.reshape(batch), 0, out, [(empty, empty)] * len(model.layers))
    s = lax.while_loop(lambda s: (s[1] < length) & (s[0].ravel()[0] != stop), step, start)
    return s[2], s[1]


class JaxArrays:
    """The counterpart of `loops.TorchArrays`."""

    def __init__(self) -> None:
        self.where, self.sqrt, self.stack = jnp.where, jnp.sqrt, jnp.stack
        self.minimum, self.clip, self.amax = jnp.minimum, jnp.clip, jnp.amax
        self.full, self.arange = jnp.full, jnp.arange

    def row(self, table: jax.Array, i: jax.Array) -> jax.Array:
        return table[i]

    def put(self, table: jax.Array, i: jax.Array, row: jax.Array) -> jax.Array:
        return table.at[i].set(row)

    def real(self, values: jax.Array) -> jax.Array:
        return values.astype("float32")


def portable(model: loops.PortableLoop, w: dict[str, jax.Array], *inputs: jax.Array) -> loops.State:
    x = JaxArrays()
    return while_loop(
        lambda s: model.keep_going(x, *inputs, *s),
        lambda s: model.step(x, *inputs, *s),
        model.start(x, *inputs),
    )


PROGRAMS = {
    workloads.ConjugateGradient: cg,
    workloads.AdaptiveOde: ode,
    workloads.Transducer: rnnt,
    workloads.EarlyExit: early_exit,
    workloads.GreedyDecoder: decode,
    variants.BatchDecoder: decode,
    **dict.fromkeys(loops.PortableLoop.__subclasses__(), portable),
}


def jit(model, inputs, jit=jax.jit):
    def convert(t):
        return jnp.from_dlpack(t if t.is_floating_point() else t.int()).copy()

    if not isinstance(model, (workloads.EarlyExit, workloads.GreedyDecoder)):
        jax.config.update(
            "jax_default_matmul_precision", "highest"
        )  # as in PyTorch: f32 is not TF32
    weights = {name: convert(t) for name, t in model.state_dict().items()}
    arguments = [convert(t) for t in inputs]
    program = jit(lambda w, *a: PROGRAMS[type(model)](model, w, *a))
    return lambda *_: jax.block_until_ready(program(weights, *arguments))
