"""Checks a workload's results against PyTorch eager, where rounding may change a decision.

Each check raises an AssertionError. "Rounding error" is four times eager's own distance from a run
in float64, or the type's usual tolerance if that is more.
"""

import copy

import torch
import torch.nn.functional as F
from peers_torch import eager
from workloads import (
    AdaptiveOde,
    ConjugateGradient,
    EarlyExit,
    GreedyDecoder,
    Transducer,
    rms_norm,
)

from monograph._verify import difference, rounding_error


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


def is_near_top(scores, exact):
    """Says for each token whether rounding could have made it the best."""
    top = scores.double().amax(-1, keepdim=True)
    return top - scores.double() <= rounding_error(scores, exact, dim=-1).amax(-1, keepdim=True)


def require_near_top(tokens, scores, exact):
    is_possible = is_near_top(scores, exact).gather(-1, tokens[..., None])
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


def check_generation(model, prompt, tokens, banned=()):
    """Checks greedy generation by a Hugging Face decoder."""
    length = prompt.shape[1]
    assert torch.equal(tokens[:, :length], prompt), "the tokens do not start with the prompt"
    scores = [run(tokens[:, :-1]).logits[:, length - 1 :] for run in (model, in_float64(model)[0])]
    for table in scores:
        table[..., list(banned)] = table.min()
    require_near_top(tokens[:, length:], *scores)


CHECKS = {
    ConjugateGradient: check_conjugate_gradient,
    AdaptiveOde: check_ode,
    Transducer: check_transducer,
    EarlyExit: check_early_exit,
    GreedyDecoder: check_decoder,
}


@torch.no_grad()
def check(model, inputs, results):
    next(check for kind, check in CHECKS.items() if isinstance(model, kind))(model, inputs, results)
