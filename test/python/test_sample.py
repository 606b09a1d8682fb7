"""`mg.sample` picks what a sort would."""

import functools

import numpy as np
import pytest
import torch
from torch_helpers import DEVICE, TARGETS

import monograph

MLIR = """
func.func @main(%s: {rows}, %n: {rows}, %k: tensor<i64>, %p: tensor<f32>) -> tensor<3xi64> {{
  %r = mg.sample %s, %n top_k %k top_p %p : {rows} -> tensor<3xi64>
  return %r : tensor<3xi64>
}}
"""


@functools.cache
def sampler(length, target):
    program = monograph.compile(
        MLIR.format(rows=f"tensor<3x{length}xf32>"), target=None if target == "gpu" else target
    )
    program.trip_limit = 1

    def run(*arrays):
        return program(*(torch.tensor(array).to(DEVICE) for array in arrays)).tolist()

    return run


def find_picks(scores, noise, k, p):
    """Returns the picks with a little less mass and a little more, as sums may round."""
    order = np.argsort(-scores, kind="stable")
    ranked = scores[order].astype(np.float64)
    is_kept = ranked >= ranked[k - 1 if 0 < k <= len(scores) else -1]
    weights = np.exp(ranked - ranked[0]) * is_kept
    before = (np.cumsum(weights) - weights) / weights.sum()
    for slack in (-1e-5, 1e-5):
        kept = np.sort(order[is_kept & ((before < p + slack) | (before == 0) | (p >= 1))])
        yield kept[np.argmax((scores + noise)[kept])]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("length", [1, 7, 33, 1000, 5003])
def test_against_a_sort(length, target):
    random = np.random.default_rng(length)
    for k in (0, 1, 2, 50, length // 2, length, length + 1):
        for p in (0.0, 0.3, 0.9, 1.0):
            scores = random.normal(size=(3, length)).astype(np.float32)
            scores[1] = scores[1].round()
            scores[2, 1::2] = -np.inf
            noise = random.gumbel(size=scores.shape).astype(np.float32) * 9
            picks = sampler(length, target)(scores, noise, k, np.float32(p))
            for row, pick in enumerate(picks):
                assert pick in find_picks(scores[row], noise[row], k, p), (k, p, row)


@pytest.mark.parametrize("target", TARGETS)
def test_scores_that_are_not_finite_sort_first(target):
    scores = np.zeros((3, 7), np.float32)
    scores[0, 3:5], scores[1, 2], scores[2] = np.nan, np.inf, -np.inf
    assert sampler(7, target)(scores, np.ones_like(scores), 2, np.float32(0.5)) == [3, 2, 0]
