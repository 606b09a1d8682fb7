"""Attention agrees with eager in each of the ways that it may run."""

import math

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch_helpers import DEVICE, called_libraries, compile_and_verify, compile_for_library, moved

import monograph
from monograph import _compiler
from monograph.runtime._loaded import Artifact


def operands(batch=2, heads=4, key_heads=2, queries=72, keys=72, width=128, dtype=torch.bfloat16):
    torch.manual_seed(0)
    shapes = [(queries, heads), (keys, key_heads), (keys, key_heads)]
    return [torch.randn(batch, *shape, width).to(dtype) for shape in shapes]


def attend(q, k, v, mask=None, **options):
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True, **options)


def distances(q, k):
    return torch.arange(k.shape[1], device=k.device) - positions(q)[:, None]


def positions(x):
    return torch.arange(x.shape[1], device=x.device)


def as_bias(visible, hidden, like):
    return torch.where(visible, like.new_zeros(()), hidden)


# Each takes the distances, and a mask of keys as batch, 1, 1, key.
MASKS = {
    "causal": lambda d, keys: d <= 0,
    "window": lambda d, keys: (d <= 0) & (d > -9),
    "both_sides": lambda d, keys: d.abs() <= 5,
    "behind_only": lambda d, keys: d >= -3,
    "padded": lambda d, keys: keys,
    "causal_and_padded": lambda d, keys: (d <= 0) & keys,
    "dense": lambda d, keys: (d % 3 == 0) & keys,
    "ones": lambda d, keys: d >= -1000,
}


def padding(batch, keys):
    mask = torch.ones(batch, 1, 1, keys, dtype=torch.bool)
    mask[0, ..., keys // 2 :] = mask[-1, ..., 1:4] = False
    return mask


@pytest.mark.parametrize("keys", [72, 101])
@pytest.mark.parametrize("name", MASKS)
def test_masks(name, keys):
    def masked(q, k, v, visible):
        return attend(q, k, v, MASKS[name](distances(q, k), visible)).nan_to_num()

    program = compile_for_library(masked, (*operands(keys=keys), padding(2, keys)))
    assert called_libraries(program) == {"fused_attention": 1}
    # Beside the call there is a kernel for the result, and any that make a bias.
    assert (program.report()["nodes"]["kernel"] == 1) == ("pad" not in name and name != "dense")


# Each takes a test for each query and key, and one for each key.
ADDED_MASKS = {
    "sum": lambda a, b, q: as_bias(a, -math.inf, q) + as_bias(b, -math.inf, q),
    "tested_floats": lambda a, b, q: (torch.where(a, 0.0, -1.0) == 0) & b,
    "tested_integers": lambda a, b, q: ~(torch.where(a, 3, 5) > 4) & b,
    "always_true": lambda a, b, q: (torch.where(a, 3, 5) > 2) & b,
}


@pytest.mark.parametrize("name", ADDED_MASKS)
def test_masks_that_pass_through_numbers(name):
    def masked(q, k, v, visible):
        return attend(q, k, v, ADDED_MASKS[name](distances(q, k) <= 0, visible, q))

    program = compile_for_library(masked, (*operands(), padding(2, 72)))
    assert called_libraries(program) == {"fused_attention": 1}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_bias_for_each_head(dtype):
    bias = torch.randn(1, 4, 72, 77).to(dtype)
    program = compile_for_library(attend, (*operands(keys=77, dtype=dtype), bias))
    assert called_libraries(program) == {"fused_attention": 1}


def test_keys_and_values_with_different_numbers_of_heads():
    (q, k, _), (_, _, v) = operands(key_heads=2), operands(key_heads=1)
    compile_and_verify(attend, (q.float(), k.float(), v.float()))


def spelled_out(q, k, v, hide):
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    k, v = (x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2) for x in (k, v))
    scores = hide(q @ k.transpose(-2, -1) / math.sqrt(q.shape[-1]))
    return scores.softmax(-1, torch.promote_types(v.dtype, torch.float32)).to(v.dtype) @ v


HIDING = {
    "nothing": lambda s, visible: s,
    "infinity": lambda s, visible: s.masked_fill(~visible, -math.inf),
    "billion": lambda s, visible: s.masked_fill(visible == 0, -1e9),
    "lowest": lambda s, visible: s + as_bias(visible, torch.finfo(s.dtype).min, s),
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("name", HIDING)
def test_product_softmax_product(name, dtype):
    """Some queries see nothing, which gives NaN or the mean of all the values."""

    def function(q, k, v, keys):
        return spelled_out(q, k, v, lambda s: HIDING[name](s, (distances(q, k) <= 0) & keys))

    keys = padding(2, 72)
    keys[1, ..., 0] = False
    program = compile_for_library(function, (*operands(dtype=dtype), keys))
    assert ("fused_attention" in called_libraries(program)) == (dtype == torch.bfloat16)


def test_a_softmax_that_gives_zeros_where_nothing_is_seen():
    def function(q, k, v, keys):
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        scores = (q @ k.transpose(-2, -1) * 0.1).masked_fill(~keys, -math.inf)
        return torch._safe_softmax(scores, -1) @ v

    keys = padding(2, 72)
    keys[1] = False
    program = compile_for_library(function, (*operands(key_heads=4), keys))
    assert called_libraries(program) == {"fused_attention": 1}


def test_weights_that_are_returned_are_not_computed_twice():
    def function(q, k, v):
        weights = (q.transpose(1, 2) @ k.permute(0, 2, 3, 1) * 0.1).softmax(-1)
        return weights @ v.transpose(1, 2), weights

    program = compile_for_library(function, tuple(operands(key_heads=4)))
    assert "fused_attention" not in called_libraries(program)


def cached(q, k, v, keys, offset, window=None):
    visible = (positions(k) <= (positions(q) + offset)[:, None]) & keys
    if window:
        visible = visible & (positions(k) > (positions(q) + offset)[:, None] - window)
    return attend(q, k, v, visible).nan_to_num()


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ({"queries": 1, "keys": 700}, {}),
        ({"queries": 1, "keys": 1100, "width": 16}, {"cudnn": False}),
        ({"queries": 3, "keys": 530, "width": 8, "dtype": torch.float32}, {}),
        ({"queries": 40, "keys": 300}, {}),
    ],
    ids=str,
)
def test_an_offset_that_is_read_on_the_device(sizes, options):
    tensors, length = operands(**sizes), sizes["keys"]
    args = (*tensors, torch.ones(2, 1, 1, length, dtype=torch.bool), torch.tensor(0))
    program = compile_for_library(cached, args, **options)
    assert len(program.report()["decisions"]) == (length > 512)
    for offset in (-2, 255, 256, 511, 512, length - 1):
        args = moved((*tensors, padding(2, length) | (offset == 256), torch.tensor(offset)), DEVICE)
        monograph.verify(program, cached, args)


@pytest.mark.parametrize("queries", [4, 5])
def test_the_library_would_not_split_the_keys_of_a_few_queries(queries):
    def function(q, k, v):
        return attend(q, k, v, is_causal=True)

    program = compile_for_library(function, tuple(operands(queries=queries, keys=2048)))
    assert ("fused_attention" in called_libraries(program)) == (queries > 4)


def test_a_long_cache_gets_only_a_few_arms():
    length = 33000
    tensors = operands(1, 2, 1, 1, length, 8, torch.float32)
    args = (*tensors, torch.ones(1, 1, 1, length, dtype=torch.bool))
    program = compile_and_verify(cached, (*args, torch.tensor(0)))
    for offset in (255, 256, 1023, 1024, 4096, 16383, 16384, length - 1):
        monograph.verify(program, cached, moved((*args, torch.tensor(offset)), DEVICE))


# The first two become heads of one query. The others have a query too many, or a key too few.
@pytest.mark.parametrize(("queries", "keys"), [(7, 1030), (64, 1024), (65, 1024), (20, 1023)])
@pytest.mark.parametrize("window", [None, 100])
def test_a_few_queries_of_many_keys(queries, keys, window):
    def function(*args):
        return cached(*args, window)

    tensors = operands(queries=queries, keys=keys)
    program = compile_for_library(function, (*tensors, padding(2, keys), torch.tensor(700)))
    assert called_libraries(program) == {"fused_attention": 1}
    for offset in (-2, keys - queries):
        args = moved((*tensors, padding(2, keys), torch.tensor(offset)), DEVICE)
        monograph.verify(program, function, args)


@pytest.mark.full
@pytest.mark.parametrize("window", [None, 100])
def test_a_branch_finds_out_if_a_mask_is_a_band(window):
    def function(*args):
        return cached(*args, window=window)

    tensors, whole = operands(queries=512, keys=1027), torch.ones(2, 1, 1, 1027, dtype=torch.bool)
    program = compile_for_library(function, (*tensors, whole, torch.tensor(0)))
    assert called_libraries(program) == {"fused_attention": 2}
    for keys, offset in [(whole, 77), (whole, 600), (whole, -3), (padding(2, 1027), 200)]:
        monograph.verify(program, function, moved((*tensors, keys, torch.tensor(offset)), DEVICE))


def test_in_a_loop_and_a_branch():
    def function(q, k, v, count):
        def step(i, q):
            mixed = torch.cond(
                i % 2 == 0,
                lambda: attend(q, k, v, is_causal=True).transpose(1, 2).contiguous(),
                lambda: q * 2,
            )
            return i + 1, mixed

        return torch.while_loop(lambda i, q: i < count, step, (torch.zeros_like(count), q))[1]

    program = compile_for_library(function, (*operands(), torch.tensor(3)))
    assert called_libraries(program) == {"fused_attention": 1}


def test_without_cudnn():
    program = compile_for_library(attend, tuple(operands()), cudnn=False)
    assert "fused_attention" not in called_libraries(program)


def test_tiles_of_queries_escape_the_trip_limit():
    def function(q, k, v):
        return attend(q, k, v, is_causal=True)

    args = tuple(operands(1, 4, 2, 2101, 2101, 8, torch.float32))
    program = compile_and_verify(function, args)
    assert program.report()["nodes"]["while"] == 1
    program.trip_limit = 1
    monograph.verify(program, function, moved(args, DEVICE))


@pytest.mark.parametrize("target", [("cpu", True), ("sm_90", True), ("sm_90", False)], ids=str)
@pytest.mark.parametrize("is_dense", [False, True])
def test_memory_is_linear_in_the_length(target, is_dense):
    def function(q, k, v, segments):
        same = (segments[:, None] == segments) | (not is_dense)
        return attend(q, k, v, (distances(q, k) <= 0) & same)

    def find_arena(length):
        args = (*operands(1, 32, 8, length, length, 64), torch.zeros(length))
        artifact = _compiler.compile_mlir(
            monograph.to_mlir(function, args), target[0], "auto", cudnn=target[1]
        )
        return Artifact.from_bytes(artifact).report()["pools"]["default"]["bytes"]

    short, long = find_arena(8192), find_arena(16384)
    assert short < 320 << 20 and long <= 2.1 * short


@pytest.mark.parametrize("implementation", ["sdpa", "eager"])
def test_the_masks_of_transformers(implementation):
    config = transformers.MistralConfig(
        vocab_size=50,
        hidden_size=64,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=128,
        sliding_window=30,
        attn_implementation=implementation,
    )
    torch.manual_seed(0)
    model = transformers.MistralModel(config).eval().bfloat16()

    class Hidden(torch.nn.Sequential):
        def forward(self, tokens, mask):
            return self[0](tokens, mask, use_cache=False)[0] * mask[..., None]

    args = torch.randint(50, (2, 72)), padding(2, 72)[:, 0, 0].long()
    assert called_libraries(compile_for_library(Hidden(model), args))["fused_attention"] == 1
