"""Quantized weights agree with eager, and stay small. So do tensors of 8-bit floats."""

import copy
import re

import pytest
import torch
import transformers
from quantized_models import (
    GROUP,
    WIDTH,
    checkpoint,
    layers,
    llama,
    torchao_config,
    with_compressed_tensors,
    with_torchao,
)
from torch.testing._internal.two_tensor import TwoTensor
from torch_helpers import DEVICE, TARGETS, build, compile_and_verify, needs_gpu, trace

import monograph

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2]
GROUPS = {"strategy": "group", "group_size": GROUP}
ASYMMETRIC, FLOATS = {"symmetric": False}, {"type": "float", "num_bits": 8}
PER_TOKEN = {"num_bits": 8, "strategy": "token", "dynamic": True}
# The format, how it quantizes weights, and how activations.
SCHEMES = {
    "int4": ("pack-quantized", GROUPS | {"num_bits": 4}),
    "int4_zeros": ("pack-quantized", GROUPS | ASYMMETRIC | {"num_bits": 4}),
    "int4_rows": ("pack-quantized", ASYMMETRIC | {"num_bits": 4, "strategy": "channel"}),
    "int4_ordered": ("pack-quantized", GROUPS | {"num_bits": 4, "actorder": "weight"}),
    "int2": ("pack-quantized", GROUPS | {"num_bits": 2}),
    "int8_rows": ("pack-quantized", {"num_bits": 8, "strategy": "channel"}),
    "int8_zeros": ("pack-quantized", GROUPS | ASYMMETRIC | {"num_bits": 8}),
    "int8_naive": ("naive-quantized", ASYMMETRIC | {"num_bits": 8, "strategy": "tensor"}),
    "w8a8": ("int-quantized", {"num_bits": 8, "strategy": "channel"}, PER_TOKEN),
    "fp8": ("float-quantized", FLOATS | {"strategy": "channel"}),
    "fp8_blocks": ("float-quantized", FLOATS | {"strategy": "block", "block_structure": [16, 32]}),
    "fp8_dynamic": ("float-quantized", FLOATS | {"strategy": "tensor"}, PER_TOKEN | FLOATS),
}
SLOW_SCHEMES = ("int4_ordered", "int2", "int8_rows", "fp8", "w8a8")


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.full)


def require_close(result, expected):
    tolerance = 4 * torch.finfo(expected.dtype).eps * expected.abs().max().item()
    torch.testing.assert_close(result, expected, rtol=0, atol=max(tolerance, 1e-5))


def outline(model):
    """Returns what tracing must leave as it was."""
    return [
        (
            type(module),
            list(vars(module)),
            id(vars(module).get("forward")),
            [(name, id(t)) for name, t in (*module._parameters.items(), *module._buffers.items())],
            list(module._forward_pre_hooks),
        )
        for module in model.modules()
    ]


def quantized_layers(name, dtype=F32, **options):
    model, tokens = layers(dtype, **options)
    return with_torchao(model.to(DEVICE), name), tokens.to(DEVICE)


def prompt():
    return torch.tensor([[5, 17, 3, 60]], device=DEVICE)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("int8", BF16),
        ("int8_groups", F16),
        ("intx8_rows", F32),
        ("int4", BF16),
        ("int4_zeros", BF16),
        ("int4_rows", F16),
        ("fp8", BF16),
        ("fp8_e5m2", F32),
    ],
)
def test_torchao(name, dtype):
    model, tokens = layers(dtype)
    before = outline(with_torchao(model, name))
    module = trace(model, (tokens,))
    assert outline(model) == before
    for target in TARGETS:
        require_close(build(module, target)(tokens), model(tokens))


def test_an_odd_number_of_nibbles():
    model, tokens = quantized_layers("int4_rows", width=7)
    monograph.verify(monograph.compile(model, (tokens,)), model, (tokens,))


@pytest.mark.parametrize(
    ("name", "widening"),
    [
        ("int8", "mg.load arith.sitofp mg.yield"),
        ("fp8", "mg.load arith.extf mg.yield"),
        (
            "int4",
            "mg.load mg.index arith.index_cast arith.shrui arith.andi arith.uitofp arith.subf"
            " mg.load arith.mulf mg.yield",
        ),
    ],
)
def test_weights_are_widened_in_the_form_that_products_take_in(name, widening):
    layer = with_torchao(torch.nn.Linear(WIDTH, 8, dtype=BF16), name)
    text = monograph.to_mlir(layer, (torch.ones(1, WIDTH, dtype=BF16),))
    assert widening in " ".join(re.findall(r"(?:mg\.|arith\.(?!constant))\w+", text))


@pytest.mark.parametrize(("name", "bits"), [("int8", 8), ("int4", 4), ("fp8", 8)])
def test_weights_stay_small(name, bits, tmp_path):
    torch.manual_seed(0)
    table, head = torch.nn.Embedding(1024, 512), torch.nn.Linear(512, 1024, bias=False)
    model = with_torchao(torch.nn.Sequential(table, head).to(DEVICE, BF16), name)
    head.weight, tokens = table.weight, prompt()[0, :1]
    program = monograph.compile(model, (tokens,))
    program.save(tmp_path / "whole.mgx")
    program.save(tmp_path / "bare.mgx", embed_weights=False)
    size = (tmp_path / "whole.mgx").stat().st_size - (tmp_path / "bare.mgx").stat().st_size
    assert 1 <= size / (table.weight.numel() * bits / 8) < 1.2
    assert program.report()["peak_bytes"] < table.weight.numel() / 8
    require_close(monograph.load(tmp_path / "whole.mgx")(tokens), model(tokens))


def test_weights_in_a_loop_and_a_closure():
    torch.manual_seed(0)
    parts = [with_torchao(torch.nn.Linear(WIDTH, WIDTH, device=DEVICE), "int4_zeros")]

    def repeat(x):
        start = x.new_zeros(()), x
        return torch.while_loop(lambda n, _: n < 3, lambda n, x: (n + 1, parts[0](x)), start)[1]

    x = torch.randn(2, WIDTH, device=DEVICE)
    require_close(monograph.compile(repeat, (x,))(x), parts[0](parts[0](parts[0](x))))


@pytest.mark.parametrize("name", ["int8", "int4"])
def test_a_program_follows_quantized_weights(name):
    model, tokens = quantized_layers(name)
    program, layer = monograph.compile(model, (tokens,)), model[1]

    def other():
        return with_torchao(torch.nn.Linear(WIDTH, 96, device=DEVICE), name).weight

    changes = [
        lambda: layer.weight.copy_(other()),
        lambda: layer.weight.qdata.copy_(other().qdata),
        lambda: layer.weight.scale.mul_(2),
        lambda: setattr(layer.weight, "qdata", other().qdata),
        lambda: setattr(layer.weight.qdata, "data", other().qdata),
        lambda: setattr(layer, "weight", other()),
        lambda: torch.utils.swap_tensors(layer.weight, other()),
        lambda: layer.load_state_dict({"weight": other()}, strict=False),
    ]
    for change in changes:
        program(tokens)
        change()
        require_close(program(tokens), model(tokens))


def test_a_weight_that_is_quantized_in_another_way_is_noticed():
    model, tokens = quantized_layers("int4")
    program, weight = monograph.compile(model, (tokens,)), model[1].weight

    def require_stale():
        for _ in range(2):
            with pytest.raises(monograph.StaleProgramError, match=r"self\.1\.weight has"):
                program(tokens)

    for part, wrong in ((weight.zero_point, 1), (weight.qdata, 100)):
        right, part[0, 0] = int(part[0, 0]), wrong
        require_stale()
        part[0, 0] = right
    dense = torch.nn.Linear(WIDTH, 96, device=DEVICE)
    for other in (dense.weight, with_torchao(copy.deepcopy(dense), "int4_rows").weight):
        model[1].weight = other
        require_stale()
    model[1].weight = weight
    require_close(program(tokens), model(tokens))


def test_quantizing_after_compiling_is_noticed():
    layer, x = torch.nn.Linear(WIDTH, 8, device=DEVICE), torch.ones(WIDTH, device=DEVICE)
    program = monograph.compile(layer, (x,))
    with_torchao(layer, "int8")
    with pytest.raises(monograph.StaleProgramError, match=r"self\.weight has changed"):
        program(x)
    with pytest.raises(ValueError, match="Int8Tensor"):
        program.set_weights({"weight": layer.weight})


def test_torchao_plain_int4():
    """Making and running this format takes a GPU, so here it is built from its definition."""
    torch.manual_seed(0)
    numbers = torch.randint(-8, 8, (8, WIDTH), dtype=torch.int8)
    scale, offset = torch.rand(2, WIDTH // GROUP, 8)
    packed = numbers[:, ::2] & 15 | numbers[:, 1::2] << 4
    kind = pytest.importorskip("torchao.quantization").Int4Tensor
    layer, x = torch.nn.Linear(WIDTH, 8, bias=False), torch.randn(3, WIDTH)
    layer.weight = torch.nn.Parameter(kind(packed, scale, offset, [1, GROUP], numbers.shape), False)
    dense = numbers.T * scale.repeat_interleave(GROUP, 0) + offset.repeat_interleave(GROUP, 0)
    require_close(monograph.compile(layer, (x,))(x), x @ dense)


@needs_gpu
@pytest.mark.parametrize("name", ["int4_tiled", "int4_plain"])
def test_torchao_formats_for_gpus(name):
    if name == "int4_plain":
        pytest.importorskip("mslk")
    torch.manual_seed(0)
    layer = with_torchao(torch.nn.Linear(1280, 128, device=DEVICE, dtype=BF16), name)
    x = torch.randn(3, 1280, device=DEVICE, dtype=BF16)
    require_close(monograph.compile(layer, (x,))(x), layer(x))


def test_autocast_agrees_or_is_refused():
    with torch.autocast(DEVICE, BF16):
        model, tokens = quantized_layers("int4")
        require_close(monograph.compile(model, (tokens,))(tokens), model(tokens))
        with pytest.raises(monograph.CompileError, match="do not follow autocast"):
            monograph.compile(quantized_layers("int8")[0], (tokens,))


def test_other_subclasses_are_refused():
    layer, x = torch.nn.Linear(WIDTH, 8), torch.ones(2, WIDTH)
    with pytest.raises(monograph.CompileError, match=r"self\.weight .*Int8Tensor.* activations"):
        monograph.compile(with_torchao(copy.deepcopy(layer), "dynamic"), (x,))
    exported = torch.export.export(with_torchao(copy.deepcopy(layer), "int8"), (x,))
    with pytest.raises(monograph.CompileError, match="'weight' is of class Int8Tensor"):
        monograph.compile(exported)
    layer.weight = torch.nn.Parameter(TwoTensor(layer.weight.data, layer.weight.data.clone()))
    with pytest.raises(monograph.CompileError, match=r"small_weights.py:\d+: .*TwoTensor"):
        monograph.compile(lambda x: layer(x), (x,))


@pytest.mark.parametrize("name", ["int8", *map(slow, ["int4_zeros", "fp8", "int8_groups"])])
@torch.no_grad()
def test_torch_compile(name):
    model, tokens = quantized_layers(name, BF16)
    torch._dynamo.reset()
    require_close(torch.compile(model, backend="monograph", fullgraph=True)(tokens), model(tokens))


@pytest.mark.parametrize("name", ["int8", "int4", "fp8"])
@pytest.mark.full
def test_generation_with_torchao(name, tmp_path):
    config = transformers.TorchAoConfig(torchao_config(name))
    llama().save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, quantization_config=config, device_map=DEVICE
    )
    generate = monograph.hf.compile_generate(model, 16)
    assert torch.equal(generate(prompt(), max_length=16), model.generate(prompt(), max_length=16))
    names = [weight["name"] for weight in generate.programs[0].describe()["globals"]]
    assert "model.layers.0.mlp.up_proj.weight.numbers" in names


@pytest.mark.parametrize("name", [slow(n) if n in SLOW_SCHEMES else n for n in SCHEMES])
def test_compressed_tensors(name):
    model, tokens = layers(F32 if len(SCHEMES[name]) > 2 else BF16)
    with_compressed_tensors(model, *SCHEMES[name])
    before = outline(model)
    module = trace(model, (tokens,))
    assert outline(model) == before
    own = {weight.data_ptr() for weight in model.parameters()}
    assert all(weight.data_ptr() in own for weight in module.weights.values())
    expected = copy.deepcopy(model)(tokens)
    for target in TARGETS:
        require_close(build(module, target)(tokens), expected)


def test_columns_in_the_order_of_their_activations():
    model, tokens = layers()
    try:
        with_compressed_tensors(model, "pack-quantized", SCHEMES["int4"][1] | {"actorder": "group"})
    except ValueError:
        pytest.skip("this version of compressed-tensors no longer has g_idx")
    model, tokens = model.to(DEVICE), tokens.to(DEVICE)
    monograph.verify(monograph.compile(model, (tokens,)), model, (tokens,))


def test_a_program_follows_compressed_weights():
    model, tokens = layers()
    with_compressed_tensors(model, *SCHEMES["int8_zeros"])
    model, tokens = model.to(DEVICE), tokens.to(DEVICE)
    program = monograph.compile(model, (tokens,))
    model[1].weight_packed.bitwise_not_()
    model[3].weight_packed = torch.nn.Parameter(~model[3].weight_packed, requires_grad=False)
    monograph.verify(program, model, (tokens,))
    expected = model(tokens)
    with pytest.raises(monograph.StaleProgramError):
        program(tokens)
    require_close(monograph.compile(model, (tokens,))(tokens), expected)


def test_other_compressed_formats_are_refused():
    model, tokens = layers()
    with_compressed_tensors(model, "pack-quantized", GROUPS | {"num_bits": 4})
    model[3].quantization_scheme = model[3].quantization_scheme.model_copy(deep=True)
    model[3].quantization_scheme.format = "nvfp4-pack-quantized"
    before = outline(model)
    with pytest.raises(monograph.CompileError, match=r"self\.3 has the format nvfp4"):
        monograph.compile(model, (tokens,))
    assert outline(model) == before


@pytest.mark.parametrize("name", ["int4_zeros", *map(slow, ["int8_rows", "fp8_blocks", "w8a8"])])
def test_generation_from_a_compressed_checkpoint(name, tmp_path):
    model = checkpoint(tmp_path, *SCHEMES[name])
    before = outline(model)
    tokens = monograph.hf.compile_generate(model, 16)(prompt(), max_length=16)
    assert outline(model) == before
    matrices = (w for n, w in model.model.layers.named_parameters() if w.shape[-1:] == (WIDTH,))
    assert all(weight.ndim == 1 or weight.itemsize == 1 for weight in matrices)
    assert torch.equal(tokens, model.generate(prompt(), max_length=16))


@pytest.mark.full
def test_generation_rehearses_and_outlasts_decompression(tmp_path):
    model = checkpoint(tmp_path, *SCHEMES["int4_zeros"])
    # This has the steps compared with an eager run of `generate`.
    model._can_compile_fullgraph = False
    generate = monograph.hf.compile_generate(model, 16)
    assert not hasattr(model.model.layers[0].mlp.up_proj, "weight")
    expected = model.generate(prompt(), max_length=16)
    assert torch.equal(generate(prompt(), max_length=16), expected)


def require_same_floats(results, expected):
    for ours, theirs in zip(results, expected, strict=True):
        assert ours.dtype == theirs.dtype
        torch.testing.assert_close(ours.double(), theirs.double(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", FLOAT8)
def test_float8_casts(dtype):
    every = torch.arange(256, dtype=torch.uint8).view(dtype)
    finite = every.float()[every.float().isfinite()].sort().values
    ties = (finite[1:] + finite[:-1]) / 2
    edges = torch.tensor([463.9, 464, 465, 480, 61439, 61440, 1e9, torch.inf, torch.nan, 1e-9])
    wide = torch.cat([finite, ties, ties * 1.0001, ties * 0.9999, edges, -edges])
    other = FLOAT8[dtype == FLOAT8[0]]

    def casts(small, wide):
        narrowed = [wide.to(kind).to(dtype) for kind in (F32, BF16, F16, torch.float64)]
        widened = [small.to(kind) for kind in (F32, BF16, F16, torch.float64, other, torch.bool)]
        return *narrowed, *widened, small.view(torch.uint8), small.view(torch.int8).to(dtype)

    module = trace(casts, (every, wide))
    for target in TARGETS:
        require_same_floats(build(module, target)(every, wide), casts(every, wide))


class Float8Cache(torch.nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(6, 8).to(dtype), requires_grad=False)
        self.register_buffer("cache", torch.zeros(4, 6, dtype=dtype))

    def forward(self, x, at):
        self.cache[at] = (x.float() @ self.weight.float().T + self.cache[:2].float()).to(x.dtype)
        halves = torch.full_like(x, 0.5)
        picked = torch.where(x.float() > 0, x, halves)
        return self.cache.T[1:], self.weight[at], torch.cat([picked, x.flatten()[None, 3:11]])


@pytest.mark.parametrize("dtype", FLOAT8)
def test_float8_storage(dtype, tmp_path):
    torch.manual_seed(0)
    model = Float8Cache(dtype).to(DEVICE)
    inputs = torch.randn(2, 8, device=DEVICE).to(dtype), torch.tensor([3, 0], device=DEVICE)
    program = monograph.compile(model, inputs)
    monograph.verify(program, model, inputs)
    program.save(tmp_path / "cache.mgx", embed_weights=False)
    pytest.importorskip("safetensors.torch").save_file(model.state_dict(), tmp_path / "weights")
    loaded = monograph.load(tmp_path / "cache.mgx", weights=tmp_path / "weights")
    require_same_floats(loaded(*inputs), model(*inputs))
    require_same_floats([loaded.get_state()["cache"]], [model.cache])


@pytest.mark.parametrize(
    "compute",
    [lambda x: x + x, torch.exp, torch.sum, torch.sort, lambda x: x.cumsum(0), lambda x: x @ x],
)
def test_float8_arithmetic_is_refused(compute):
    with pytest.raises(monograph.CompileError, match=r"computes in float8_e4m3fn; convert"):
        monograph.compile(compute, (torch.ones(4, 4).to(FLOAT8[0]),))


@pytest.mark.parametrize("has_zero", [False, True])
def test_the_dequantization_op_of_torchao(has_zero):
    dequantize_affine = pytest.importorskip("torchao.quantization").dequantize_affine

    def function(numbers, scale, zero):
        return dequantize_affine(numbers, (1, 4), scale, zero if has_zero else None, torch.int8)

    numbers, zero = (torch.randint(-8, 8, (3, n), dtype=torch.int8) for n in (8, 2))
    compile_and_verify(function, (numbers, torch.rand(3, 2), zero), outside=False)
