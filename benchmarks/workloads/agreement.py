"""Checks a workload's results against PyTorch eager, where rounding may change a decision.

Each check raises an AssertionError. "Rounding error" is four times eager's own distance from a run
in float64, or the type's usual tolerance if that is more.
"""

import copy
import math

import torch
import torch.nn.functional as F
from forward import Forward
from generation import Generation
from loops import Ensemble, KMeans, PortableLoop, State, TorchArrays
from peers_torch import eager
from torch import Tensor, nn
from torch.nn.utils import parametrize
from workloads import (
    AdaptiveOde,
    ConjugateGradient,
    EarlyExit,
    GreedyDecoder,
    Transducer,
    rms_norm,
)

from monograph._quantized.torchao import is_torchao
from monograph._verify import difference, rounding_error

# At the full size, points that change clusters early move the final cost by up to 2e-4 of itself.
KMEANS_TOLERANCE = 5e-4


def in_float64(model, inputs=()):
    wide = (x.double() if x.is_floating_point() else x for x in inputs)
    return copy.deepcopy(model).double(), tuple(wide)


def reference_runs(model, inputs):
    """Returns eager's results, and those of a run in float64."""
    return [eager(*run)(*run[1]) for run in ((model, inputs), in_float64(model, inputs))]


def require_close(name, ours, expected, exact):
    problem = difference(ours, expected, exact)
    assert problem is None, f"{name} {problem}"


def require_similar_trips(ours, expected):
    assert abs(ours - expected) <= 0.02 * expected, f"{ours} trips, but eager takes {expected}"


def is_near_top(scores, exact, dim=-1):
    """Says for each token whether rounding could have made it the best."""
    top = scores.double().amax(-1, keepdim=True)
    return top - scores.double() <= rounding_error(scores, exact, dim).amax(-1, keepdim=True)


def require_near_top(tokens, scores, exact, dim=-1):
    is_possible = is_near_top(scores, exact, dim).gather(-1, tokens[..., None])
    assert is_possible.all(), f"eager would not choose the token at {(~is_possible).nonzero()[0]}"


def check_conjugate_gradient(model, inputs, results):
    def residual(x):
        q, b = F.pad(x.double(), (1, 1, 1, 1)), inputs[0].double()
        product = 4 * x.double() - q[:-2, 1:-1] - q[2:, 1:-1] - q[1:-1, :-2] - q[1:-1, 2:]
        return float((b - product).norm() / b.norm())

    x, trips = eager(model, inputs)(*inputs)
    require_similar_trips(int(results[1]), int(trips))
    # The loop tests a residual that it updates, from which rounding parts the true one.
    goal = 1e-4
    allowed = goal + 4 * max(residual(x) - goal, 0) + 0.02 * goal
    assert residual(results[0]) <= allowed, f"the residual is {residual(results[0])} > {allowed}"


def check_ode(model, inputs, results):
    expected, exact = reference_runs(model, inputs)
    require_similar_trips(int(results[1]), int(expected[1]))
    require_close("the state", results[0], expected[0], exact[0])


def check_early_exit(model, inputs, results):
    for name, *values in zip(
        ("x", "confidence"), results, *reference_runs(model, inputs), strict=True
    ):
        require_close(name, *values)


def check_transducer(model, inputs, results):
    """The labels do not say which frames they came from, so this tries every way they may have."""
    out, count = results[0], int(results[1])
    assert (out[:count] >= 0).all() and (out[count:] == -1).all(), "the count does not fit the list"
    wide, wide_inputs = in_float64(model, inputs)
    runs = (model, inputs[0]), (wide, wide_inputs[0])
    pending = [[run.start(frames)[1:] for run, frames in runs]]
    while pending:
        states = pending.pop()
        n, t, in_a_row = (int(counter) for counter in states[0][-3:])
        if t == len(inputs[0]):
            if n == count:
                return
            continue
        pairs = list(zip(runs, states, strict=True))
        possible = is_near_top(*(run.joint(torch.relu(x[t] + s[2][0])) for (run, x), s in pairs))
        if in_a_row == 3 or possible[model.blank]:
            pending.append([run.skip(None, *state) for (run, _), state in pairs])
        if in_a_row < 3 and n < count and out[n] != model.blank and possible[out[n]]:
            pending.append([run.emit(out[n : n + 1], *state) for (run, _), state in pairs])
    raise AssertionError("eager would not choose these labels")


def decoder_states(model, tokens):
    """Runs a decoder on all positions of each sequence at once, up to its head."""
    x, (batch, length) = model.embed(tokens), tokens.shape
    cos, sin = model.cos[:length], model.sin[:length]

    def rotate(a):
        left, right = a.chunk(2, -1)
        return torch.cat([left * cos - right * sin, right * cos + left * sin], -1)

    for layer in model.layers:
        heads = layer.qkv(rms_norm(x, layer.norm1)).view(batch, length, sum(layer.split), -1)
        q, k, v = heads.transpose(1, 2).split(layer.split, 1)
        seen = F.scaled_dot_product_attention(
            rotate(q), rotate(k), v, is_causal=True, enable_gqa=True
        )
        x = x + layer.out(seen.transpose(1, 2).flatten(2))
        gate, up = layer.gate_up(rms_norm(x, layer.norm2)).chunk(2, -1)
        x = x + layer.down(F.silu(gate) * up)
    return rms_norm(x, model.norm)


def check_decoder(model, inputs, results):
    (first, stop), out, count = inputs, results[0].view(len(results[0]), -1), int(results[1])
    fed = torch.cat([first[None], out[:count]]).T
    assert (fed[0, :-1] != stop).all(), "it went on after the stop token"
    assert count == len(out) or fed[0, -1] == stop, f"it ended after {count} tokens"
    assert (out[count:] == -1).all(), "it wrote past its last token"
    runs = model, in_float64(model)[0]
    states = [decoder_states(run, fed[:, :-1]).flatten(0, 1).split(256) for run in runs]
    for tokens, *parts in zip(fed[:, 1:].flatten().split(256), *states, strict=True):
        require_near_top(tokens, *(run.head(x) for run, x in zip(runs, parts, strict=True)))


def require_same_stop(model: PortableLoop, inputs: State, results: State, expected: State) -> None:
    require_similar_trips(int(results[-1]), int(expected[-1]))
    assert not model.keep_going(TorchArrays(inputs[-1]), *inputs, *results), "it stopped too soon"


def check_portable_loop(model: PortableLoop, inputs: State, results: State) -> None:
    """Compares the whole state with eager's after as many trips."""
    require_same_stop(model, inputs, results, model.run_eagerly(*inputs))
    runs = inputs, in_float64(model, inputs)[1]
    references = (model.run_eagerly(*run, trips=int(results[-1])) for run in runs)
    # What a loop measures of its last step is a small difference of large numbers.
    for place, values in enumerate(zip(results, *references, strict=True)):
        if values[0].dim():
            require_close(f"result {place}", *values)


def check_ensemble(model: Ensemble, inputs: State, results: State) -> None:
    """Rounding changes the steps that are taken, but not where they lead."""
    expected, exact = reference_runs(model, inputs)
    require_same_stop(model, inputs, results, expected)
    ours, theirs = ((run[0].double() - exact[0]).abs() for run in (results, expected))
    # A few oscillators accept a step that eager rejects, which costs the solver's own tolerance.
    allowed = rounding_error(expected[0], exact[0]) + 4e-4 * (1 + exact[0].abs())
    assert (ours <= allowed).all(), f"an oscillator is off by {ours.max()}"
    assert ours.median() <= max(4 * theirs.median(), 1e-5), f"most are off by {ours.median()}"


def check_kmeans(model: KMeans, inputs: State, results: State) -> None:
    """A point that rounding puts in another cluster leads to other centers, but to as good ones."""
    points, expected = inputs[0].double(), model.run_eagerly(*inputs)
    require_same_stop(model, inputs, results, expected)

    def cost(centers: Tensor) -> float:
        return float(torch.cdist(points, centers.double()).amin(1).square().sum())

    def next_move(state: State) -> float:
        return float(model.step(TorchArrays(points), points, state[0].double(), *state[1:])[1])

    ours, theirs = cost(results[0]), cost(expected[0])
    assert abs(ours - theirs) <= KMEANS_TOLERANCE * theirs, f"the cost is {ours}, not {theirs}"
    allowed = max(4 * next_move(expected), 1e-4)
    assert next_move(results) <= allowed, f"another trip moves a center by {next_move(results)}"


def check_forward(model: Forward, inputs: tuple[Tensor], result: Tensor) -> None:
    require_close("the last hidden state", result, *reference_runs(model, inputs))


class Widen(nn.Module):
    def forward(self, weight: Tensor) -> Tensor:
        return (weight.dequantize() if is_torchao(weight) else weight).double()


def widened_at_each_use(model: nn.Module) -> nn.Module:
    """Returns a model in float64 that shares the weights, as a GPU may have no room for a copy."""
    shared = {id(weight): nn.Parameter(weight.detach(), False) for weight in model.parameters()}
    wide = copy.deepcopy(model, shared)
    if has_experts(wide):
        wide.set_experts_implementation("eager")  # Grouped products take no float64.
    for module in list(wide.modules()):
        for name, _ in list(module.named_parameters(recurse=False)):
            parametrize.register_parametrization(module, name, Widen(), unsafe=True)
    return wide


def has_experts(model: nn.Module) -> bool:
    return hasattr(model.config, "num_local_experts")


def require_drawn_from_nucleus(tokens: Tensor, scores: Tensor, error: Tensor, top_p: float) -> None:
    chances, own = scores.softmax(-1), scores.gather(-1, tokens[:, None])
    surely_ahead = (chances * (scores > own + error)).sum(-1)
    assert (surely_ahead < top_p).all(), "a token is from outside the nucleus"
    # The chance of a likelier token is uniform up to top_p, and five deviations are allowed.
    ahead = float((chances * ((scores > own) + 0.5 * (scores == own))).sum(-1).mean())
    allowed = 5 * top_p / math.sqrt(12 * len(tokens))
    assert abs(ahead - top_p / 2) <= allowed, (
        f"on average, {ahead} of the chance is ahead of a draw"
    )


def check_generation(task: Generation, inputs: tuple[Tensor], tokens: Tensor) -> None:
    (prompt,), model, new = inputs, task.model, task.options["max_new_tokens"]
    assert tokens.shape[1] == prompt.shape[1] + new, f"there are {tokens.shape[1]} tokens"
    assert torch.equal(tokens[:, :-new], prompt), "the tokens do not start with the prompt"
    runs = model, widened_at_each_use(model)
    for row in tokens:
        scores, exact = (run(row[None, :-1], logits_to_keep=new).logits[0] for run in runs)
        for table in (scores, exact):
            table[:, model.generation_config.eos_token_id] = table.min()
        if task.options.get("do_sample"):
            error = rounding_error(scores, exact, dim=-1).amax(-1, keepdim=True)
            require_drawn_from_nucleus(row[-new:], scores.double(), error, task.options["top_p"])
        else:
            # Rounding can pick another expert, and at other positions than it does for eager.
            require_near_top(row[-new:], scores, exact, dim=None if has_experts(model) else -1)


CHECKS = {
    ConjugateGradient: check_conjugate_gradient,
    AdaptiveOde: check_ode,
    Transducer: check_transducer,
    EarlyExit: check_early_exit,
    GreedyDecoder: check_decoder,
    KMeans: check_kmeans,
    Ensemble: check_ensemble,
    PortableLoop: check_portable_loop,
    Forward: check_forward,
    Generation: check_generation,
}


@torch.no_grad()
def check(model, inputs, results):
    next(check for kind, check in CHECKS.items() if isinstance(model, kind))(model, inputs, results)
