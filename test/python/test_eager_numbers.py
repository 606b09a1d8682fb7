"""Types and values are eager's under autocast, and in the corners of arithmetic."""

import contextlib
import itertools
import math
import operator

import pytest
import torch
from torch.nn import functional
from torch_helpers import DEVICE, compile_and_verify

import monograph


def on_device(*values, dtype=None):
    return tuple(torch.as_tensor(value, dtype=dtype, device=DEVICE) for value in values)


def assert_same(function, *args):
    """Unlike a comparison of values, it tells the two zeros apart."""
    results = zip(monograph.compile(function, args)(*args), function(*args), strict=True)
    for number, (ours, theirs) in enumerate(results):
        torch.testing.assert_close(
            ours,
            theirs,
            rtol=0,
            atol=0,
            equal_nan=True,
            msg=lambda text, n=number: f"result {n}: {text}",
        )
        assert torch.equal((ours == 0) & ours.signbit(), (theirs == 0) & theirs.signbit()), number


def many_ops(x, w):
    """Has ops from each of autocast's lists, and ops that are made of those."""
    low, image = x @ w, x.view(1, 2, 4, 4)
    return [
        low,
        functional.linear(x, w, w[0]),
        functional.conv2d(image, w.view(2, 2, 4, 4)),
        functional.scaled_dot_product_attention(image, image, image, w[:4, :4]),
        functional.prelu(x, w[0, :1]),
        torch.einsum("ab,cb->ac", x, w),
        torch.tensordot(x, w, 1),
        torch.inner(x, w),
        torch.linalg.multi_dot([x, w, w]),
        torch.mv(x, w[0]),
        torch.addmm(x, x, w),
        x.double() @ w.double(),
        low.softmax(1),
        low.sum(1),
        low.cumsum(1),
        low.prod(1),
        low.pow(2),
        low.norm(dim=1),
        functional.layer_norm(low, [8]),
        functional.mse_loss(low, x),
        functional.pad(low[None], (1, 1), "reflect"),
        functional.cross_entropy(low, x.argmax(1)),
        torch.cat([low, x]),
        torch.addcmul(low, x, x),
        low + x,
    ]


@pytest.mark.parametrize("is_inside", [True, False], ids=["inside", "around"])
def test_autocast_gives_eagers_types(is_inside):
    def region(is_here):
        return torch.autocast(DEVICE, torch.bfloat16) if is_here else contextlib.nullcontext()

    def function(x, w):
        with region(is_inside):
            return many_ops(x, w)

    # Their products are exact, but only after autocast has rounded the offset away.
    x, w = (torch.randint(1, 3, (rows, 8), device=DEVICE) + 2**-10 for rows in (4, 8))
    with region(not is_inside):
        ours, theirs = monograph.compile(function, (x, w))(x, w), function(x, w)
    torch.testing.assert_close(ours, theirs)


def test_autocast_regions_nest_with_each_other_and_with_branches():
    def function(x):
        with torch.autocast(DEVICE, torch.bfloat16):
            picked = torch.cond(x.sum() > 0, lambda: x @ -x, lambda: x @ x, ())
            with torch.autocast(DEVICE, enabled=False):
                plain = torch.inner(x, x)
            with torch.enable_grad():
                low = x @ x
        return picked, plain, low, x @ x

    assert_same(function, torch.full((2, 2), 1 + 2**-9, device=DEVICE))


def test_signs_of_zeros():
    def function(a, b):
        divisions = [torch.div(a, b, rounding_mode=mode) for mode in ("floor", "trunc", None)]
        roundings = [f(a) for f in (torch.round, torch.ceil, torch.trunc, torch.frac, torch.sign)]
        return *divisions, *roundings, a // -3, a.fmod(b), a - b, 0 - a, a + 0, a * 0, -a

    values = [-0.0, 0.0, -0.25, 0.25, -3.0, 3.0, math.inf, -math.inf]
    assert_same(function, *on_device(*zip(*itertools.product(values, values), strict=True)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_scalars_are_rounded_to_16_bits_where_eager_rounds_them(dtype):
    def function(x, scalar):
        ops = operator.add, operator.sub, operator.mul, operator.mod, operator.eq, torch.fmod
        others = 0.1, scalar, torch.tensor(0.1, dtype=torch.float64)
        large = x / 1024 * (scalar * 1e6)
        return *(op(x, y) for op in ops for y in others), scalar * x, scalar % x, x // 0.3, large

    x = torch.tensor([-0.5, 0.1, 1.0, 7.0, 100.0], dtype=dtype, device=DEVICE)
    assert_same(function, x, *on_device(0.1, dtype=torch.float64))


def test_negative_indices():
    def function(x, index):
        return (
            x.index_fill(1, index, 7.0),
            x.index_fill(0, index[0], x[0, 1]),
            x.clone().index_fill_(-1, index, 2.0),
            x.take(index),
            x.index_put((index, index), x[0, :2], accumulate=True),
        )

    assert_same(function, torch.arange(12.0, device=DEVICE).view(3, 4), *on_device([-1, -3]))


def test_python_arithmetic_on_items():
    def function(integer, real):
        n, r = integer.item(), real.item()
        numbers = [round(n, -1), round(n, -2), round(n, 1), n // -4, n % -4, n / 4, abs(n), n**2]
        numbers += [round(r), r // 0.1, 7 // r, r % -0.3, n // r, math.floor(r), math.trunc(r)]
        numbers += [r * 1e300 // 3]
        return [real.new_ones(()) * number for number in numbers]

    def arguments(n, r):
        return *on_device(n), *on_device(r, dtype=torch.float64)

    program = monograph.compile(function, arguments(1, 1.0))
    for call in ((17, 1.0), (25, 2.5), (35, -3.5), (-25, 0.1), (-151, -0.7), (250, 6.0)):
        torch.testing.assert_close(program(*arguments(*call)), function(*arguments(*call)))


def interpolations(x, modes):
    scales = 1.05, (1.5, 2.05), (1.05, 1.5), 1.004, 2.004
    planes = [functional.interpolate(x, None, s, mode) for s in scales for mode in modes]
    lines = [functional.interpolate(x[0], None, 1.004, mode) for mode in ("nearest", "linear")]
    return planes + lines


@pytest.mark.parametrize(
    ("width", "modes"),
    [
        (14, ["nearest", "bilinear"]),
        pytest.param(14, ["nearest-exact", "bicubic"], marks=pytest.mark.full),
        pytest.param(200, ["nearest", "nearest-exact"], marks=pytest.mark.full),
    ],
)
def test_a_scale_factor_that_keeps_or_doubles_a_size(width, modes):
    compile_and_verify(interpolations, (torch.randn(1, 4, 3, width), modes))


def test_such_a_scale_factor_in_the_back_end():
    def function(x):
        return functional.interpolate(x, scale_factor=2.05), functional.interpolate(x, None, 1.05)

    x = torch.randn(1, 1, 3, 14, device=DEVICE)
    torch.testing.assert_close(torch.compile(function, backend="monograph")(x), function(x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int32])
def test_vmap_of_single_elements_with_python_numbers(dtype):
    compile_and_verify(torch.vmap(lambda x: (x * 0.1, 3 - x)), (torch.arange(5).to(dtype),))
