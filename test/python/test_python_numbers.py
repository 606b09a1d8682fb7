"""Python numbers that depend on a tensor behave as Python's, or fault, or are refused."""

import logging
import math

import pytest
import torch
from flow_helpers import agree, line_marked, node_counts, refusal
from torch_helpers import DEVICE

import monograph

VECTORS = [torch.tensor(v) for v in ([1.0, -2, 3], [-1.0, 4, 3], [-1.0, -2, -3])]


def halves_by_powers(x):
    for i in range(100):
        x = x + 1 / 2**i
    return x


def hashes_its_counter(x):
    for i in range(100):
        x = x + i * 6364136223846793005 % 7
    return x


def catches_a_division_by_zero(x):
    for i in range(100):
        try:
            weight = 1 / i
        except ZeroDivisionError:
            weight = 0.0
        x = x + weight
    return x


def logs(x):
    logging.debug(f"{x.max().item()} of {x}")
    return x * 2


@pytest.mark.parametrize(
    "function",
    [
        halves_by_powers,
        hashes_its_counter,
        catches_a_division_by_zero,
        logs,
        lambda x: x * isinstance(x.max().item(), float),
        lambda x: x * 2 if isinstance(x.max().item(), float) and x.sum() > 0 else x,
        lambda x: x * 2 if x.sum() > 0 and isinstance(x.argmax().item(), (str, int)) else x,
        lambda x: x * 2 if x.sum() > 0 and not isinstance(x.argmax().item(), float) else x,
        lambda x: x * 2 ** int(x.argmax()),
        lambda x: x if x.argmax().item() in range(2, -5, -2) else -x,
        lambda x: x if x.argmax().item() in {0, 1} else -x,
        lambda x: x if math.isclose(x.max().item(), 3) else -x,
        lambda x: x if (x.max().item() / 2).is_integer() else -x,
        lambda x: x * math.log(x.abs().max().item(), 2),
        lambda x: x * len(f"{torch.tensor(12.5):.2f}"),
        lambda x: x * (x.argmax().item() < x.max().item()),
        lambda x: x * min(x.max().item(), x.argmax().item()),
        lambda x: x * (~x.argmax().item() ^ 5),
        lambda x: x * -((x[0].item() > 0) ^ (x[1].item() > 0)),
        lambda x: x * sum(number > 0 for number in x.tolist()),
        lambda x: x * max(range(3), key=lambda i: x[i]),
        lambda x: x / max((x > 0).sum(), 1e-3),
        lambda x: x * math.pow(math.fabs(x[0].item()), 1.5) + math.hypot(*x.tolist()),
        lambda x: torch.full((2,), math.pow(2, 3)),
        lambda x: torch.as_tensor(x.argmax().item()) + x.new_tensor([x.max().item()]),
        lambda x: x[x > 0].roll(1),
        lambda x: x[x > 0].diff(prepend=x[:1]),
        lambda x: (x > 0).long().bincount(x, minlength=3),
        lambda x: [x, -x, x + 1][x.argmax()] + (1, 2.5, 3)[-1 - x.argmin().item()],
        lambda x: [torch.sin, torch.cos, torch.tanh][x.argmax().item()](x),
        lambda x: x[[x.argmax().item(), 0]],
        lambda x: x * torch.equal(x[x > 0], x[x > 2]),
    ],
)
def test_agrees_with_eager(function):
    agree(function, *VECTORS)


def test_min_and_max_drop_a_nan_that_comes_second():
    def function(x):
        return min(x[0], x[1]), max(x[0], x[1]), max(0, x[1]), max(x)

    agree(function, torch.tensor([1.0, math.nan, 0]), torch.tensor([math.nan, 1, 0]))


def test_a_loop_whose_numbers_fit_stays_a_loop():
    def function(x):
        for i in range(60):
            x = x + 1 / 2**i + 1 / (i + 1) + i * i
        return x

    agree(function, *VECTORS)
    assert node_counts(function, VECTORS[0]) == {"if": 0, "while": 1}


def triples(x):
    n = 1
    while x.min() < -(2.0**-60):
        x = x / 2
        n *= 3  # faults
    return x + n % 5


def adds_up(x):
    a, b = 0, 1
    while x.min() < -(2.0**-100):
        x = x / 2
        a, b = b, a + b  # faults
    return x + a % 5


def divides(x):
    return x / (1 / (x > 0).sum().item())  # faults


def takes_a_root(x):
    return x * math.sqrt(x.max().item())  # faults


def inverts_a_power(x):
    return x * 2 ** int(x.max())  # faults


def truncates_a_nan(x):
    return x * int(x.max().sqrt())  # faults


def rounds_an_infinity(x):
    return x * round((1 / x.max().relu()).item())  # faults


def floors_a_huge_number(x):
    return x * math.floor(x[2].item() * 1e30)  # faults


def makes_a_complex_number(x):
    return x * x.max().item() ** 0.5  # faults


def inverts_zero(x):
    return x * (x > 0).sum().item() ** -1  # faults


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (truncates_a_nan, "ValueError: cannot convert float NaN"),
        (rounds_an_infinity, "OverflowError"),
        (floors_a_huge_number, "more than 64 bits"),
        (makes_a_complex_number, "fractional power"),
        (inverts_zero, "ZeroDivisionError"),
        (triples, "more than 64 bits"),
        (adds_up, "more than 64 bits"),
        (divides, "ZeroDivisionError"),
        (takes_a_root, "ValueError: math domain error"),
        (inverts_a_power, "negative power"),
    ],
)
def test_faults_where_64_bits_would_be_wrong(function, message):
    program = agree(function, torch.tensor([1.0, 2, -(2.0**-50)]))
    with pytest.raises(monograph.DeviceFault, match=message) as caught:
        program(VECTORS[-1].to(DEVICE))
        program.check()
    assert line_marked(function, "faults") in str(caught.value)


def spells_a_number(x):
    return x * len(str(x.argmax().item()))  # refused


def spells_a_tensor(x):
    return x * len(f"{x.max():.1f}")  # refused


def asks_for_a_type(x):
    total = 0
    for value in x:
        if value > 0:
            total = total + value
    return x if torch.is_tensor(total) else -x  # refused


def catches_a_domain_error(x):
    try:
        return x * math.log(x.min().item())  # refused
    except ValueError:
        return x


def unbinds_a_selection(x):
    return x[x > 0].unbind()  # refused


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (spells_a_number, "cannot be made a string"),
        (spells_a_tensor, "cannot be made a string"),
        (asks_for_a_type, "'total' is a number on one path and a tensor on another"),
        (catches_a_domain_error, "whether ValueError is raised depends on a tensor"),
        (unbinds_a_selection, "unbind needs to know a size"),
    ],
)
def test_refusals(function, message):
    assert message in refusal(function, VECTORS[0])
