"""Random programs that write through views agree with eager, in their results and their inputs."""

from unittest import mock

import pytest
import torch
from random_writes.generator import SHAPES, generate
from torch_helpers import DEVICE, WRITES_IN_BODIES

import monograph


def while_loop(test, body, carries):
    while test(*carries):
        carries = body(*carries)
    return carries


def eager(program, args):
    """Branches and loops run as Python's own, which takes no tracing."""
    with (
        mock.patch("torch.cond", lambda flag, yes, no, _: yes() if flag else no()),
        mock.patch("torch.while_loop", while_loop),
    ):
        return program.function()(*args)


def compare(program, compiled, call, orders=None, has_views=False):
    ours, theirs = (program.arguments(call, DEVICE, orders) for _ in range(2))
    actual, expected = (compiled(*ours), ours), (eager(program, theirs), theirs)
    options = {"rtol": 0, "atol": 0, "msg": lambda text: f"{program.source}\n{text}"}
    torch.testing.assert_close(actual, expected, **options)
    if has_views:
        for results, _ in (actual, expected):
            for number, result in enumerate(results):
                result[(0,) * result.ndim] = number
        torch.testing.assert_close(actual, expected, **options)


def check_compile(program):
    compiled = monograph.compile(program.function(), program.arguments(0, DEVICE))
    for call in range(4):
        compare(program, compiled, call)
    backwards = [list(range(len(shape)))[::-1] for shape in SHAPES.values()]
    try:
        compare(program, compiled, 2, backwards)
    except ValueError as refusal:
        assert f"at program_{program.seed}.py:" in str(refusal)


def check_backend(program):
    torch._dynamo.reset()
    compiled = torch.compile(program.function(), backend="monograph", fullgraph=True, dynamic=False)
    with torch.no_grad():
        for call in range(4):
            compare(program, compiled, call, has_views=True)


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(3, 200))]
)
@pytest.mark.parametrize("check", [check_compile, check_backend])
def test_program(check, seed):
    check(generate(2 * seed + (check is check_backend), WRITES_IN_BODIES))
