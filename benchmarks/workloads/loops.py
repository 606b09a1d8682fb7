"""Four everyday loops, each written once for PyTorch and for JAX.

A loop's functions take an array library as `x`, then the inputs, then the state. The first part of
the state is the answer, and the last counts trips.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Array = Any
State = tuple[Array, ...]


class TorchArrays:
    """What the loops need of an array library, with floats of the type and device of `like`."""

    def __init__(self, like: Tensor) -> None:
        self.dtype, self.device = like.dtype, like.device
        self.where, self.sqrt, self.stack = torch.where, torch.sqrt, torch.stack
        self.minimum, self.clip, self.amax = torch.minimum, torch.clamp, torch.amax

    def full(self, shape: tuple[int, ...], value: float) -> Tensor:
        dtype = self.dtype if isinstance(value, float) else torch.int64
        return torch.full(shape, value, dtype=dtype, device=self.device)

    def arange(self, n: int) -> Tensor:
        return torch.arange(n, device=self.device)

    def row(self, table: Tensor, i: Tensor) -> Tensor:
        return table.index_select(0, i[None])[0]

    def put(self, table: Tensor, i: Tensor, row: Tensor) -> Tensor:
        return table.index_copy(0, i[None], row[None])

    def real(self, values: Tensor) -> Tensor:
        return values.to(self.dtype)


class PortableLoop(nn.Module):
    """Has `start`, `keep_going` and `step`. The inputs are read from outside the loop."""

    def forward(self, *inputs: Tensor) -> State:
        x = TorchArrays(inputs[-1])
        state = torch.while_loop(
            lambda *state: self.keep_going(x, *inputs, *state),
            lambda *state: self.step(x, *inputs, *state),
            self.start(x, *inputs),
        )
        return tuple(state)

    def run_eagerly(self, *inputs: Tensor, trips: int | None = None) -> State:
        """Python decides when to stop, unless it is told the number of trips."""
        x = TorchArrays(inputs[-1])
        state = self.start(x, *inputs)
        while self.keep_going(x, *inputs, *state) if trips is None else state[-1] < trips:
            state = self.step(x, *inputs, *state)
        return state


class KMeans(PortableLoop):
    """Lloyd's algorithm, from the first points as centers."""

    def __init__(self, clusters: int) -> None:
        super().__init__()
        self.clusters = clusters

    def start(self, x: Any, points: Array) -> State:
        return points[: self.clusters] * 1, x.full((), 1.0), x.full((), 0)

    def keep_going(self, x: Any, points: Array, centers: Array, moved: Array, i: Array) -> Array:
        return (moved > 1e-4) & (i < 50)

    def step(self, x: Any, points: Array, centers: Array, moved: Array, i: Array) -> State:
        nearest = ((centers * centers).sum(1)[None, :] - 2 * points @ centers.T).argmin(1)
        member = x.real(nearest[:, None] == x.arange(self.clusters)[None, :])
        new = member.T @ points / x.clip(member.sum(0), 1, None)[:, None]
        return new, abs(new - centers).max(), i + 1


class Viterbi(PortableLoop):
    """The best path's score to each state of a hidden Markov model, and where it came from."""

    def start(self, x: Any, emit: Array, move: Array) -> State:
        return x.full((len(move),), 0.0), x.full(tuple(emit.shape), 0), x.full((), 0)

    def keep_going(self, x: Any, emit: Array, move: Array, *state: Array) -> Array:
        return state[-1] < emit.shape[0]

    def step(self, x: Any, emit: Array, move: Array, score: Array, back: Array, i: Array) -> State:
        paths = score[:, None] + move
        return x.amax(paths, 0) + x.row(emit, i), x.put(back, i, paths.argmax(0)), i + 1


class Ensemble(PortableLoop):
    """Van der Pol oscillators, each with its own step size."""

    def start(self, x: Any, mu: Array) -> State:
        n = len(mu)
        return x.full((2, n), 1.0), x.full((n,), 0.0), x.full((n,), 0.01), x.full((), 0)

    def keep_going(self, x: Any, mu: Array, y: Array, t: Array, h: Array, i: Array) -> Array:
        return (t.min() < 10) & (i < 3000)

    def step(self, x: Any, mu: Array, y: Array, t: Array, h: Array, i: Array) -> State:
        def field(y: Array) -> Array:
            return x.stack([y[1], mu * (1 - y[0] * y[0]) * y[1] - y[0]])

        h = x.minimum(h, x.clip(10.00001 - t, 0, None))
        k1 = field(y)
        k2 = field(y + 0.5 * h * k1)
        k3 = field(y + 0.75 * h * k2)
        z = y + h * (2 / 9 * k1 + 1 / 3 * k2 + 4 / 9 * k3)
        gap = h * (-5 / 72 * k1 + 1 / 12 * k2 + 1 / 9 * k3 - 1 / 8 * field(z))
        error = x.sqrt(((gap / (1e-4 + 1e-4 * abs(z))) ** 2).mean(0)) + 1e-9
        ok = error <= 1
        y, t = x.where(ok, z, y), x.where(ok, t + h, t)
        return y, t, h * x.clip(0.9 * error ** (-1 / 3), 0.2, 5.0), i + 1


class ValueIteration(PortableLoop):
    """The value of each state of a decision process, in which each action leads `to` one state."""

    def start(self, x: Any, to: Array, reward: Array) -> State:
        return x.full((len(to),), 0.0), x.full((), 1.0), x.full((), 0)

    def keep_going(self, x: Any, to: Array, reward: Array, v: Array, gap: Array, i: Array) -> Array:
        return gap > 1e-3

    def step(self, x: Any, to: Array, reward: Array, v: Array, gap: Array, i: Array) -> State:
        new = x.amax(reward + 0.97 * v[to], 1)
        return new, abs(new - v).max(), i + 1


NAMES = ("kmeans", "viterbi", "ensemble", "value_iteration")


def normal(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def make(name: str, size: str = "full", device: str = "cpu") -> tuple[PortableLoop, State]:
    full = size == "full"
    if name == "kmeans":
        points, features, clusters = (16384, 32, 64) if full else (60, 3, 4)
        model, inputs = KMeans(clusters), [normal(points, features)]
    elif name == "viterbi":
        steps, states = (1000, 64) if full else (9, 5)
        model, inputs = Viterbi(), [normal(steps, states), normal(states, states, seed=1)]
    elif name == "ensemble":
        model, inputs = Ensemble(), [1 + abs(normal(8192 if full else 7))]
    else:
        states, actions = (50000, 8) if full else (20, 3)
        to = np.random.default_rng(0).integers(0, states, (states, actions))
        model, inputs = ValueIteration(), [to, normal(states, actions)]
    return model.eval(), tuple(torch.from_numpy(array).to(device) for array in inputs)
