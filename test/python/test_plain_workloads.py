"""A workload in plain Python is the same program as with torch.while_loop and torch.cond."""

import agreement
import plain
import pytest
from torch_helpers import TARGETS, build, trace

import monograph

# The two decoders are the same at the tiny size.
NAMES = [name for name in plain.NAMES if name != "decode_1b"]


@pytest.mark.parametrize("name", NAMES)
def test_agrees_with_eager(name):
    model, spelled, inputs = plain.make(name, "tiny")
    agreement.check(model, inputs, build(trace(spelled, inputs), TARGETS[0])(*inputs))


@pytest.mark.parametrize("size", ["tiny", pytest.param("full", marks=pytest.mark.full)])
@pytest.mark.parametrize("name", NAMES)
def test_gets_the_same_graph(name, size):
    *models, inputs = plain.make(name, size)
    reports = [monograph.compile(model, inputs, target="sm_90").report() for model in models]
    assert reports[1]["nodes"] == reports[0]["nodes"]
    assert reports[1]["peak_bytes"] <= reports[0]["peak_bytes"]
