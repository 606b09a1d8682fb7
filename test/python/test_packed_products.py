"""A product widens weights of 4 and 8 bits as it reads them, at the sizes of decoding."""

import pytest
import torch
from torch_helpers import DEVICE, HAS_GPU

import monograph

COLUMNS, GROUP = 1072, 32
MLIR = """
func.func @main(%x: {x}, %q: {q}, %s: {s}) -> {y} {{
  %w = mg.map [{n}, {k}] -> {w} {{
    %word = mg.load %q affine_map<(n, k) -> (n, k floordiv {each})> : {q}
    {field}
    %whole = arith.{conversion} %field : {word} to {t}
    %zero = arith.constant 3.0 : {t}
    %centered = arith.subf %whole, %zero : {t}
    %scale = mg.load %s affine_map<(n, k) -> (n, k floordiv {group})> : {s}
    %weight = arith.mulf %centered, %scale : {t}
    mg.yield %weight : {t}
  }}
  %y = mg.reduce add [{k}] -> {y} {{
    %a = mg.load %x affine_map<(m, n, k) -> (m, k)> : {x}
    %b = mg.load %w affine_map<(m, n, k) -> (n, k)> : {w}
    %wide_a = arith.extf %a : {t} to f32
    %wide_b = arith.extf %b : {t} to f32
    %term = arith.mulf %wide_a, %wide_b : f32
    mg.yield %term : f32
  }}
  return %y : {y}
}}
"""
NIBBLE = """%place = mg.index affine_map<(n, k) -> (k mod {each} * 4)>
    %shift = arith.index_cast %place : index to {word}
    %moved = arith.shrui %word, %shift : {word}
    %mask = arith.constant 15 : {word}
    %field = arith.andi %moved, %mask : {word}"""
BYTE = "%nothing = arith.constant 0 : i8\n%field = arith.ori %word, %nothing : i8"
# The type of a word, its fields, and whether they are signed.
FORMATS = {
    "int8": (torch.int8, 1, True),
    "uint8": (torch.int8, 1, False),
    "bytes_of_int4": (torch.int8, 2, False),
    "words_of_int4": (torch.int32, 8, False),
}


@pytest.mark.parametrize(
    ("name", "dtype", "rows", "depth"),
    [
        ("int8", torch.bfloat16, 1, 288),
        ("int8", torch.float16, 3, 288),
        ("uint8", torch.bfloat16, 17, 96),
        ("uint8", torch.float16, 1, 288),
        ("bytes_of_int4", torch.bfloat16, 8, 160),
        ("words_of_int4", torch.float16, 64, 64),
        pytest.param("words_of_int4", torch.bfloat16, 1, 24608, marks=pytest.mark.full),
        pytest.param("int8", torch.bfloat16, 40, 4128, marks=pytest.mark.full),
    ],
    ids=str,
)
def test_tiles(name, dtype, rows, depth):
    word, each, is_signed = FORMATS[name]
    torch.manual_seed(0)
    x, scales = torch.randn(rows, depth).to(dtype), torch.rand(COLUMNS, depth // GROUP).to(dtype)
    stored = torch.randint(256, (COLUMNS, depth // min(each, 2)), dtype=torch.uint8)
    fields = stored.view(torch.int8) if is_signed else stored
    if each > 1:
        fields = torch.stack([stored & 15, stored >> 4], -1).flatten(1)
    weights = (fields.to(dtype) - 3) * scales.repeat_interleave(GROUP, 1)

    t, word_type = "bf16" if dtype == torch.bfloat16 else "f16", f"i{8 * word.itemsize}"
    shapes = {
        "x": (rows, depth, t),
        "q": (COLUMNS, depth // each, word_type),
        "s": (*scales.shape, t),
        "w": (COLUMNS, depth, t),
        "y": (rows, COLUMNS, "f32"),
    }
    words = {key: "tensor<{}x{}x{}>".format(*shape) for key, shape in shapes.items()}
    words |= {"n": COLUMNS, "k": depth, "t": t, "each": each, "group": GROUP, "word": word_type}
    field = (NIBBLE if each > 1 else BYTE).format(**words)
    text = MLIR.format(**words, field=field, conversion="sitofp" if is_signed else "uitofp")
    program = monograph.compile(text, target=None if HAS_GPU else "sm_90-emulated")
    assert [product["lowering"] for product in program.report()["products"]] == ["tiles"]
    assert program.report()["pools"]["default"]["bytes"] == 0

    result = program(*(tensor.to(DEVICE) for tensor in (x, stored.view(word), scales)))
    expected = x.double() @ weights.double().T
    atol = 1e-5 * float(expected.abs().max())
    torch.testing.assert_close(result.cpu().double(), expected, rtol=0, atol=atol)
