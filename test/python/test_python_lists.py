"""Lists whose lengths depend on tensors."""

import pytest
import torch
from flow_helpers import agree, refusal
from torch.export import Dim

VECTORS = [torch.tensor(v) for v in ([1.0, -2, 3], [1.0, 4, 3], [-1.0, -2, -3])]


def positives(x):
    found = [7]
    for position, value in enumerate(x):
        if value > 0:
            found.append(position)
    return found


def is_sliced(x):
    found = positives(x)
    parts = found[::-1], found[1:], found[-3:-1], found[5:0:-2], found[9:], found.copy()
    return [torch.tensor(part, dtype=torch.long) for part in parts]


def is_rearranged(x):
    found = positives(x)
    found.insert(1, 8)
    found.reverse()
    found[-1] = found.pop(0)
    return torch.tensor(found)


def is_joined(x):
    return torch.tensor(positives(x) + [5, 6])  # noqa: RUF005


def is_folded(x):
    found = positives(x)
    return sum(found), min(found), max(found), 2 in found


def is_an_index(x):
    return x[positives(x)[1:]]


def is_a_queue(x):
    work, total = [0], x[0] * 0
    for _ in range(40):
        if not work:
            break
        node = work.pop(0)
        total = total * 2 + x[node]
        if node < 1 and x[node] > 0:
            work += [node + 1, node + 2]
    return total


def is_a_window(x):
    window = [x]
    for _ in range(40):
        window.append(window[-1] / 2 + 1)
        if len(window) > 3:
            del window[0]
    return torch.hstack(window), torch.vstack(tensors=window)


def bounds_another(x):
    doubled = []
    for position in reversed(positives(x)):
        doubled.append(position * 2)
    return torch.tensor(doubled)


def is_a_comprehension(x):
    pairs = [i * 3 + j for i, a in enumerate(x[:2]) if a > 0 for j in range(3) if x[j] > a if j]
    return torch.tensor(pairs, dtype=torch.long), torch.stack([x * n for n in positives(x)])


@pytest.mark.parametrize(
    "function",
    [
        *(is_sliced, is_rearranged, is_joined, is_folded, is_an_index, is_a_queue, is_a_window),
        *(bounds_another, is_a_comprehension),
    ],
)
def test_agrees_with_eager(function):
    agree(function, *VECTORS)


def test_items_have_the_shape_of_an_argument():
    def function(x):
        state, states = torch.zeros_like(x[0]), []
        for row in x:
            state = (state + row).tanh()
            states.append(state)
        return torch.stack(states, 1)

    calls = [torch.linspace(-1, 1, n * m).view(n, m) for n, m in ((5, 3), (1, 1), (8, 4), (2, 0))]
    agree(function, *calls, dynamic_shapes=({0: Dim("time", max=8), 1: Dim("batch", max=4)},))


def is_sorted(x):
    positives(x).sort()  # refused


def is_compared(x):
    return x * (positives(x) == [7])  # refused


@pytest.mark.parametrize("function", [is_sorted, is_compared])
def test_other_uses_are_refused(function):
    assert "torch.tensor(found)" in refusal(function, VECTORS[0])
