"""Generated kernels are right at the shapes where their mapping to threads changes.

Inputs are small integers, so that every order of summation gives the same result exactly.
"""

import pytest
import torch
import torch.nn.functional as F
from torch_helpers import TARGETS, build, needs_gpu, trace

import monograph


def integers(*shape, dtype=torch.float32, limit=2):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randint(-limit, limit + 1, shape, generator=generator).to(dtype)


def check(function, *inputs, **tolerances):
    module = trace(function, inputs)
    for target in TARGETS:
        actual, expected = build(module, target)(*inputs), function(*inputs)
        torch.testing.assert_close(actual, expected, **({"rtol": 0, "atol": 0} | tolerances))


def nodes(function, *inputs):
    return monograph.compile(function, inputs).report()["nodes"]


SHAPES = [(1, 5), (3, 33), (7, 576), (133, 64), (600, 10), (2, 4099), (40, 1024), (4099, 3)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64, torch.int8])
def test_rows_and_columns(dtype):
    def reduce_all(*matrices):
        wide = torch.float32 if dtype == torch.bfloat16 else dtype
        return [(x.sum(1, dtype=wide), x.sum(0, dtype=wide), x.amax(0)) for x in matrices]

    check(reduce_all, *(integers(*shape, dtype=dtype) for shape in SHAPES))


def test_long_reductions_are_split():
    def reduce_all(*vectors):
        return [(x.sum(-1), x.argmax(-1), (x > 1).any(-1)) for x in vectors]

    check(reduce_all, integers(50257), integers(65536), integers(3, 40000))


def test_middle_dimensions():
    check(lambda x: (x.sum(1), x.sum((0, 2)), x.permute(2, 0, 1).sum(2)), integers(6, 50, 24))


@pytest.mark.parametrize("rows", [1, 5, 140, 301])
def test_stages_that_share_rows(rows):
    def network(x, up, down):
        hidden = F.linear(x - x.amax(-1, keepdim=True), up).relu()
        return x + hidden @ down, hidden.sum()

    check(network, integers(rows, 24), integers(40, 24, limit=1), integers(40, 24, limit=1))


def test_gates_with_a_replicated_prologue():
    def cell(x, h, weight):
        i, f, u = F.linear(torch.cat([x, h - h.amax()]), weight).chunk(3)
        return i * u + f

    inputs = integers(100), integers(156), integers(3 * 150, 256)
    check(cell, *inputs)
    assert nodes(cell, *inputs)["kernel"] == 1


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("m", "n", "k"), [(8, 160, 256), (3, 301, 328), (37, 50, 1160)])
def test_tensor_cores(m, n, k, dtype):
    def layer(x, weight, bias, residual):
        gate, up = F.linear(x, weight, bias).chunk(2, -1)
        return gate.relu() * up.sign() + residual

    shapes = (m, k), (2 * n, k), (2 * n,), (m, n)
    inputs = [integers(*shape, dtype=dtype, limit=1) for shape in shapes]
    check(layer, *inputs)
    counts = nodes(layer, *inputs)
    assert (counts["kernel"], counts["library"]) == (1, 0)


@pytest.mark.parametrize(("m", "n", "k"), [(17, 793, 4128), (32, 1600, 2048)])
def test_a_batch_whose_sums_are_split(m, n, k):
    def layer(x, weight, residual):
        y = F.linear(x, weight)
        return y.flip(1) + residual, y.float().sum(1), y

    shapes = (m, k), (n, k), (m, n)
    inputs = [integers(*shape, dtype=torch.bfloat16, limit=1) for shape in shapes]
    check(layer, *inputs)
    (product,) = monograph.compile(layer, inputs, target="sm_90").report()["products"]
    assert "sums are split" in product["reason"]


# A block has all its weights in flight, or loops over them.
@pytest.mark.parametrize(("rows", "depth"), [(1001, 528), (2200, 4112), (3171, 8208)])
@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8])
def test_rows_of_bytes_that_share_a_vector(rows, depth, dtype):
    def layer(x, weight):
        return F.linear(x - x.amax(), weight.float())

    weight = integers(rows, depth, dtype=torch.int16, limit=128).to(dtype)
    check(layer, integers(1, depth), weight)


@pytest.mark.parametrize(("m", "n", "k"), [(70, 250, 264), (5, 1030, 1024)])
def test_tiles_of_f32(m, n, k):
    def layer(x, weight, residual):
        return F.linear(x, weight).relu() + residual

    inputs = integers(m, k), integers(n, k), integers(m, n)
    check(layer, *inputs)
    counts = nodes(layer, *inputs)
    assert (counts["kernel"], counts["library"]) == (1, 0)


def test_tensor_cores_take_nothing_from_past_the_end_of_a_row():
    x, weight = integers(8, 264, dtype=torch.bfloat16), integers(130, 264, dtype=torch.bfloat16)
    x[1, 0] = weight[1, 0] = torch.nan
    check(F.linear, x, weight, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_library_products(dtype):
    def products(x, weight, bias, batch):
        return F.linear(x, weight, bias), x.T @ weight[:400], batch @ weight[:, 8:200].T

    shapes = (400, 416), (408, 416), (408,), (3, 300, 192)
    inputs = [integers(*shape, dtype=dtype, limit=1) for shape in shapes]
    check(products, *inputs)
    assert nodes(products, *inputs)["library"] == 3


@pytest.mark.parametrize(
    "dtype",
    [torch.float32, torch.bfloat16, torch.float64, torch.int64, torch.int8, torch.uint8],
)
def test_scatters_that_keep_an_extreme(dtype):
    def extremes(x, places, values):
        return [
            x.scatter_reduce(0, places, values, reduction, include_self=include_self)
            for reduction in ("amax", "amin")
            for include_self in (True, False)
        ]

    x, values = (integers(n, 3, dtype=torch.int8, limit=127).to(dtype) for n in (701, 2000))
    if dtype.is_floating_point:
        x[5], values[7], values[8] = torch.nan, torch.nan, -torch.inf
    check(
        extremes, x, integers(2000, 3, dtype=torch.int64, limit=600).abs(), values, equal_nan=True
    )


# Around the sizes at which the library is given the parts of a sum as a batch.
@pytest.mark.parametrize(
    ("m", "n", "k"), [(64, 32, 4096), (17, 50, 33792), (128, 100, 8192), (130, 128, 4096)]
)
def test_small_products_with_long_sums(m, n, k):
    def products(x, y, bias):
        return x.T @ y + bias, (x.T.contiguous() @ (y + 1)).relu()

    check(products, integers(k, m), integers(k, n), integers(n))


@pytest.mark.parametrize("trips", [0, 1, 5, 9])
def test_a_library_product_in_copies_of_a_body_that_do_not_run(trips):
    def power(x, weight, count):
        def step(i, x):
            return i + 1, (x @ weight + i) % 5

        return torch.while_loop(lambda i, x: i < count, step, (torch.zeros_like(count), x))

    inputs = integers(1024, 96), integers(96, 96), torch.tensor(trips)
    check(power, *inputs)
    assert build(trace(power, inputs), TARGETS[-1]).program.report()["nodes"]["library"] > 1


@pytest.mark.parametrize("length", [16, 256, 1280])
@pytest.mark.parametrize("position", [0, 9, -1])
def test_attention_over_an_updated_cache(length, position):
    def step(query, key, keys, values, position):
        keys, values = keys.index_copy(2, position, key), values.index_copy(2, position, -key)
        visible = (torch.arange(length) <= position)[None]
        seen = F.scaled_dot_product_attention(query, keys, values, visible, enable_gqa=True)
        return seen, keys, values

    torch.manual_seed(0)
    tensors = [torch.randn(1, heads, n, 16) for heads, n in [(4, 1), (2, 1), *[(2, length)] * 2]]
    check(step, *tensors, torch.tensor([position % length]), rtol=1e-5, atol=1e-5)


@needs_gpu
def test_more_than_two_billion_elements():
    def program(x, index):
        y = x.flip(0) + 1
        return y, y.sum(), x.view(-1, 4096).amax(1)[-1], x[index]

    size = 2**31 + 8192
    x = torch.zeros(size, dtype=torch.int8, device="cuda")
    x[[3, 2**31 + 5, size - 1]] = torch.tensor([7, 11, 13], dtype=torch.int8, device="cuda")
    inputs = x, torch.tensor([2**31 + 5], device="cuda")
    y, total, last, picked = monograph.compile(program, inputs)(*inputs)
    assert torch.equal(y, x.flip(0) + 1)
    assert (total.item(), last.item(), picked.item()) == (size + 31, 13, 11)


@pytest.mark.parametrize("shape", [(9000, 16), (9001, 3), (2, 20011, 8), (6000, 520)])
def test_long_columns_are_split(shape):
    check(lambda x: (x.sum(-2), x.argmax(-2)), integers(*shape))


@pytest.mark.parametrize(("m", "k", "n"), [(130, 256, 256), (130, 260, 252), (33, 515, 512)])
def test_products_of_bytes(m, k, n):
    def multiply(a, b, transposed):
        return a.int() @ b.int(), a.int() @ transposed.int().T

    shapes = (m, k), (k, n), (n, k)
    check(multiply, *(integers(*shape, dtype=torch.int8, limit=127) for shape in shapes))


@pytest.mark.parametrize("keys", [511, 512, 513, 1021])
def test_attention_at_any_length(keys):
    def attend(query, key, value, visible):
        return [F.scaled_dot_product_attention(query, key, value, m) for m in (None, visible)]

    shapes = (1, 2, 1, 8), (1, 2, keys, 8), (1, 2, keys, 8)
    visible = (torch.arange(keys) % 3 != 1)[None]
    check(attend, *(integers(*shape) for shape in shapes), visible, atol=1e-5)
