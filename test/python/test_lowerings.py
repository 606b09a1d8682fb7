"""What PyTorch's operator samples leave out: long rows, ties, NaN, promotion and random draws."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch_helpers import DEVICE, TARGETS, build, compile_and_verify, trace

import monograph
from monograph._verify import difference

SPECIAL = torch.tensor([0.0, -0.0, 1.0, -1.0, 2.5, -2.5, math.inf, -math.inf, math.nan])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def agrees(function, *args):
    expected = function(*args)
    exact = function(*(x.double() if x.is_floating_point() else x for x in args))
    module = trace(function, args)
    for target in TARGETS:
        results = zip(build(module, target)(*args), expected, exact, strict=True)
        assert not {
            n: problem for n, values in enumerate(results) if (problem := difference(*values))
        }


@pytest.mark.parametrize("length", [129, 1100])
def test_sorting_is_stable_across_merges(length):
    def function(x, n):
        rising, falling = x.sort(stable=True), n.sort(dim=0, descending=True, stable=True)
        return *rising, *falling, x.topk(5).values, x.topk(length - 1, largest=False).values

    extremes = torch.tensor([-(2**63), 2**63 - 1, 0, 1, -1])
    x = torch.cat([SPECIAL, torch.randn(20)])[torch.randint(29, (2, length))]
    agrees(function, x, extremes[torch.randint(5, (length, 2))])


def test_scans_cross_blocks():
    def function(x, n):
        return x.cumsum(1), n.cumsum(0), (1 + x / 99).cumprod(-1), *x.round().cummax(1)

    x = torch.randn(2, 1100)
    x[1, 700] = math.nan
    agrees(function, x, torch.randint(-9, 9, (65, 2)))


def test_special_floats():
    def function(a, b):
        arithmetic = a.fmod(b), a % b, a // b, a**0.5, a.maximum(b), a.fmin(b), a.clamp(-1, 1)
        reductions = (a * b).amax(1), (a + b).argmin(0), *(a - b).max(1), (a / b).softmax(1)
        return (
            *arithmetic,
            *reductions,
            a.relu(),
            a.sign(),
            a.bool(),
            a != b,
            a.nan_to_num(0, 1, -1),
        )

    agrees(function, SPECIAL[:, None].clone(), SPECIAL)


def test_type_promotion():
    def function(byte, small, flag, half, scalar):
        integers = byte + small, byte // 7, byte > small, byte.amax(), byte.argmax(), small % -3
        booleans = flag + flag, flag * 2.5, flag.sum(), flag.amax(), flag > ~flag, small**byte
        return *integers, *booleans, small / 2, half * scalar, small + half, byte >> 3, small << 9

    byte, small = torch.tensor([3, 200, 255, 0]).byte(), torch.tensor([-128, -7, 5, 127]).char()
    agrees(function, byte, small, byte > 100, torch.randn(4).bfloat16(), torch.tensor(0.3))


def test_numbers_on_either_side():
    def function(n):
        bits = (
            n | 2,
            n ^ 5,
            torch.bitwise_and(6, n),
            torch.bitwise_left_shift(3, n),
            n << n,
            64 >> n,
        )
        quotients = torch.remainder(-7, n), torch.div(n, -2, rounding_mode="trunc")
        return *bits, *quotients, torch.bucketize(2, n), (n > 1) | (n < 0), n.clone().fill_(n[1])

    agrees(function, torch.tensor([1, 2, 5]))


def test_reinterpreting_bits():
    agrees(lambda x: [x.view(torch.int32), x.half().view(torch.int16)], SPECIAL[:-1].clone())


def test_grouped_and_integer_products():
    def function(x, weights, ends, small):
        return [torch._grouped_mm(x, weights, ends), torch._int_mm(small, small)]

    x, weights = torch.randint(-4, 4, (6, 8)).bfloat16(), torch.randint(-4, 4, (3, 8, 8)).bfloat16()
    args = x, weights, torch.tensor([2, 2, 6]).int(), torch.randint(-128, 128, (24, 24)).char()
    for ours, expected in zip(
        build(trace(function, args), TARGETS[0])(*args), function(*args), strict=True
    ):
        assert torch.equal(ours, expected)


def test_advanced_indexing():
    def function(x, i, j):
        written, added, masked = x.clone(), x.clone(), x.clone()
        written[:, j, 1:3] = -x[:, :2, :2]
        added[1, ::2] += x[0, 1]
        masked[x[:, :, 0] > 0] = x[0, 0]
        return x[i, :, j], x[:, i, j], x[None, ..., j], x[-1, i], written, added, masked

    agrees(function, torch.randn(3, 4, 5), torch.tensor([[-1], [0], [2]]), torch.tensor([-4, 3]))


def test_empty_tensors():
    def function(x, y):
        return x.sum(0), x.prod(0), x.T @ x, torch.cat([x, y]), x + 1, x.any(), x.cumsum(0)

    agrees(function, torch.randn(0, 3), torch.randn(2, 3))


def test_many_parts_are_joined():
    agrees(lambda x: [torch.cat([x[:, :n] * n for n in range(12)], 1)], torch.randn(2, 12))


def test_attention():
    def function(q, k, v, mask):
        attend = F.scaled_dot_product_attention
        return (
            attend(q, k, v, mask, enable_gqa=True),
            attend(q, k, v, is_causal=True, scale=0.3, enable_gqa=True),
            attend(q[:, :2], k, v, q[0, :2, :, :7]),
            attend(q[0, 0], k[0, 0], v[0, 0]),
        )

    mask = torch.rand(2, 1, 5, 7) > 0.4
    mask[0, 0, 2] = False
    agrees(
        function, torch.randn(2, 6, 5, 8), torch.randn(2, 2, 7, 8), torch.randn(2, 2, 7, 4), mask
    )


def test_repeated_heads_stay_grouped():
    def function(q, k):
        repeated = k[:, :, None].expand(1, 2, 3, 7, 8).reshape(1, 6, 7, 8)
        return [F.scaled_dot_product_attention(q, repeated, repeated)]

    args = torch.randn(1, 6, 5, 8), torch.randn(1, 2, 7, 8)
    [line] = [x for x in monograph.to_mlir(function, args).splitlines() if "mg.attention" in x]
    assert line.count("tensor<1x2x7x8xf32>") == 2
    agrees(function, *args)


def test_random_numbers_have_their_distributions():
    count = 4000

    def function(x, weights):
        return {
            (0.5, 1 / 12): torch.rand_like(x),
            (0.0, 1.0): torch.randn_like(x),
            (3.0, 4.0): torch.normal(x + 3, 2.0),
            (1.0, 4 / 3): x.clone().uniform_(-1, 3),
            (0.5, 0.25): x.clone().exponential_(2),
            (0.2, 0.16): torch.bernoulli(x + 0.2),
            (3.5, 35 / 12): torch.randint_like(x, 1, 7),
            (1.5, 1 / 12): torch.rand(count, device=x.device) + 1,
            (2.0, 1.0): torch.randn(count, device=x.device) + 2,
            (-1.0, 9.0): x.clone().normal_(-1, 3),
            (5.0, 1.0): torch.normal(5.0, x + 1),
            (0.7, 0.21): x.clone().bernoulli_(0.7),
            (1.0, 2 / 3): torch.randint(3, (count,), device=x.device),
            (-1.5, 5 / 4): torch.randint(-3, 1, (count,), device=x.device),
            (1.5, 0.75): torch.multinomial(weights, count, replacement=True),
            (0.5, 0.75): torch.multinomial(weights.expand(count, 3), 2)[:, 1],
        }

    args = torch.zeros(count, device=DEVICE), torch.tensor([1.0, 0.0, 3.0], device=DEVICE)
    program = monograph.compile(lambda *a: list(function(*a).values()), args)
    monograph.runtime.manual_seed(0)
    for (mean, variance), draws, again in zip(
        function(*args), program(*args), program(*args), strict=True
    ):
        assert draws.double().mean().item() == pytest.approx(
            mean, abs=4 * (variance / count) ** 0.5
        )
        assert draws.double().var().item() == pytest.approx(variance, rel=0.2)
        assert not torch.equal(draws, again)


def test_random_permutation():
    drawn = monograph.compile(lambda: torch.randperm(200), ())().tolist()
    assert drawn != sorted(drawn) == list(range(200))


def on_temporaries(x, wide):
    y = x * 2
    before = y.transpose(0, 1) + 1
    y += x
    y -= 1
    y *= x
    y /= 3
    return before, y.relu_(), y


def seen_through_a_view(x, wide):
    y = x * 2
    view = y.contiguous().transpose(0, 1)
    y += 1
    return [view]


def seen_in_the_base(x, wide):
    y = x * 2
    y.chunk(2)[1].mul_(3)
    return [y]


def with_promotion(x, wide):
    return [(x * 0 - 2**30).add_(wide + 2**30)]


@pytest.mark.parametrize(
    "function", [on_temporaries, seen_through_a_view, seen_in_the_base, with_promotion]
)
def test_ops_in_place(function):
    agrees(function, torch.randn(2, 3), torch.randn(3).double())


def test_python_arithmetic_on_items():
    def function(count, scale):
        n, s = count.item(), scale.item()
        whole = [
            -n,
            abs(n - 9),
            n // 2,
            n % 3,
            n**2,
            n << 2,
            n >> 1,
            n & 6,
            n | 8,
            torch.sym_min(n, 3),
        ]
        rounded = [math.floor(s), math.ceil(s), math.trunc(s), torch.sym_sum([n, n, 1])]
        whole += [
            round(s),
            *(torch.sym_ite(test, n, -n) for test in (n == 5, n != 5, s > 0)),
        ]
        chosen = torch.sym_ite(torch.sym_not(n >= 3) | (s < 0), n, n + 1)
        numbers = [*whole, *rounded, chosen, n / 4, torch.sym_float(n) * s, torch.sym_sqrt(n)]
        return [torch.ones(1, dtype=torch.float64) * number for number in numbers]

    agrees(function, torch.tensor(5), torch.tensor(-2.5))


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = torch.nn.LSTMCell(3, 4), torch.nn.GRUCell(4, 4, bias=False)
        self.layer, self.norm = torch.nn.LSTM(4, 2), torch.nn.RMSNorm(2)

    def forward(self, x):
        hidden, cell = self.lstm(x, self.lstm(x))
        return self.norm(self.layer(self.gru(hidden, cell))[0])


def test_recurrent_modules():
    compile_and_verify(Recurrent().eval(), (torch.randn(2, 3),))
