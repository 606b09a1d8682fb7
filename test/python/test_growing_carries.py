"""Tensors that grow from trip to trip."""

import pytest
import torch
from flow_helpers import agree, node_counts
from torch.export import Dim
from torch_helpers import DEVICE

import monograph

STARTS = [torch.tensor([value]) for value in (100.0, 0.1, 3.0)]


def is_bounded_by_its_test(x):
    while len(x) < 6 and x[-1] > 1:
        x = torch.cat([x, x[-1:] / 2])
    return x


def is_bounded_by_a_check(x):
    while x[-1] > 1:
        x = torch.cat([x, x[-1:] / 2])
        torch._check(len(x) <= 8)
    return x


def is_bounded_by_a_range(x):
    for _ in range(300):
        if x[-1] < 1:
            break
        x = torch.cat([x, x[-1:] / 2])
    return x


def is_bounded_by_a_counter(x):
    trips = 0
    while x[-1] > 1 and trips < 4:
        trips += 1
        if x.sum() > 4:
            x = torch.cat([x, x[-1:] / 2, x[-1:] / 3])
    return x


def doubles(x):
    while x[-1] > 1 and len(x) < 9:
        x = torch.cat([x, x / 2])
    return x


@pytest.mark.parametrize(
    "function",
    [
        is_bounded_by_its_test,
        is_bounded_by_a_check,
        is_bounded_by_a_range,
        is_bounded_by_a_counter,
        doubles,
    ],
)
def test_agrees_with_eager(function):
    agree(function, *STARTS)


def test_grows_beside_another_from_a_size_that_varies():
    def function(x):
        end, mask = len(x) + 4, torch.ones_like(x)
        while len(x) < end and x[-1] > 1:
            x, mask = torch.cat([x, x[-1:] / 2]), torch.cat([mask, -mask[-1:]])
        return x * mask

    calls = torch.full((3,), 9.0), torch.full((8,), 1e9), *STARTS
    agree(function, *calls, dynamic_shapes=({0: Dim("length", max=8)},))


def test_attends_to_what_it_has_made():
    def function(x):
        while len(x) < 5 and x[-1].sum() > 1:
            rows = x[None]
            seen = torch.nn.functional.scaled_dot_product_attention(
                rows, rows, rows, is_causal=len(x) > 1
            )
            x = torch.cat([x, seen[0].mean(0, keepdim=True) / 2])
        return x

    agree(function, *(torch.tensor([[value, 1.0]]) for value in (9.0, -3.0, 1.5)))
    assert node_counts(function, torch.ones(1, 2))["while"] == 1


def test_faults_past_a_room_that_was_guessed():
    def function(x):
        while x[-1] > 1:
            x = torch.cat([x, x[-1:] / (2 if len(x) < 4 else 3)])
        return x

    program = agree(function, STARTS[-1])
    with pytest.raises(monograph.DeviceFault, match="'x' has outgrown its room"):
        program(torch.tensor([1e9], device=DEVICE))
