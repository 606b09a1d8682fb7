"""The JAX programs of the benchmarks, and PyTorch's loops as their JAX peers write them."""

import jax
import jax_programs
import pytest
from jax_helpers import TARGETS

import monograph.jax

pytestmark = pytest.mark.full


@pytest.mark.parametrize("name", jax_programs.PROGRAMS)
def test_programs(name):
    function, inputs = jax_programs.PROGRAMS[name]()
    values, steps = monograph.jax.jit(function, target=TARGETS[0])(*inputs)
    jax_programs.check(function, inputs, (values, steps))
    with pytest.raises(AssertionError, match="are off by"):
        jax_programs.check(function, inputs, (values * 1.01, steps))


@pytest.mark.parametrize("name", ["kmeans", "viterbi", "ensemble", "value_iteration"])
def test_a_loop_has_the_same_nodes_as_from_pytorch(name):
    import loops
    import peers_jax

    model, tensors = loops.make(name)
    arrays = [jax.numpy.asarray(tensor.numpy()) for tensor in tensors]
    ours = monograph.jax.compile(
        lambda *inputs: peers_jax.portable(model, {}, *inputs), arrays, target="sm_90"
    )
    theirs = monograph.compile(model, tensors, target="sm_90")
    assert ours.report()["nodes"] == theirs.report()["nodes"]
