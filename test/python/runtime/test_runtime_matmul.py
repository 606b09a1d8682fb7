"""The library node, against float64 PyTorch."""

import pytest
import torch
from runtime_helpers import load_text

TYPES = {"f16": torch.half, "bf16": torch.bfloat16, "f32": torch.float, "f64": torch.double}


def spell(tensor):
    (element,) = (name for name, dtype in TYPES.items() if dtype == tensor.dtype)
    return f"tensor<{'x'.join(map(str, tensor.shape))}x{element}>"


def layout(matrix):
    return [matrix.storage_offset(), *matrix.stride()]


def make_operand(batch, rows, columns, form, dtype, device):
    """Returns a dense tensor, and the batch of matrices in it."""
    padding = 3 if "padded" in form else 0
    shape = (columns, rows + padding) if "transposed" in form else (rows, columns + padding)
    memory = torch.randn(1 if "shared" in form else batch, *shape, device=device).to(dtype)
    matrices = memory[..., padding:].expand(batch, -1, -1)
    return memory, matrices.mT if "transposed" in form else matrices


# batch, m, n, k, and the forms of the operands.
PROBLEMS = [
    (1, 64, 64, 64, "", "transposed"),
    (1, 101, 133, 300, "transposed padded", "padded"),
    (3, 17, 40, 24, "", "shared"),
    (1, 1, 32, 48, "transposed", ""),
    (2, 9, 1, 1, "", "transposed"),
    (1, 16, 16, 8192, "", "transposed"),
    (1, 512, 768, 256, "", "transposed"),
]


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(
    ("operand", "result"), [*zip(TYPES, TYPES, strict=True), ("bf16", "f32"), ("f16", "f32")]
)
def test_products(device, operand, result, has_bias):
    def make(batch, m, n, k, lhs_form, rhs_form):
        lhs = make_operand(batch, m, k, lhs_form, TYPES[operand], device)
        rhs = make_operand(batch, k, n, rhs_form, TYPES[operand], device)
        return lhs, rhs, torch.randn(n, device=device).to(TYPES[result]) * has_bias

    text = ""
    for number, problem in enumerate(PROBLEMS):
        (x, lhs), (w, rhs), bias = make(*problem)
        types = [spell(tensor) for tensor in (x, w, bias)]
        out = f"tensor<{'x'.join(map(str, problem[:3]))}x{result}>"
        text += f"""
        func.func @f{number}(%x: {types[0]}, %w: {types[1]}, %b: {types[2]}) -> {out} {{
          %y = mg.gemm {list(problem[:4])} %x {layout(lhs)}, %w {layout(rhs)}
              {"bias %b" * has_bias} : ({", ".join(types[: 2 + has_bias])}) -> {out}
          return %y : {out}
        }}"""
    program = load_text(text, device, level="fused")

    # Each call has new addresses, as the earlier tensors are kept.
    calls = [(number, make(*problem)) for number, problem in enumerate(PROBLEMS) for _ in range(2)]
    results = [program.entry(f"f{n}")(x, w, bias) for n, ((x, _), (w, _), bias) in calls]
    for (_, ((_, lhs), (_, rhs), bias)), actual in zip(calls, results, strict=True):
        expected = lhs.double() @ rhs.double() + bias.double()
        # One rounding of the result, and the error of a sum in f32 or f64, which rules out TF32.
        sum_error = torch.finfo(TYPES["f64" if result == "f64" else "f32"]).eps
        bound = 8 * sum_error * (lhs.double().abs() @ rhs.double().abs() + bias.double().abs())
        bound += torch.finfo(actual.dtype).eps * (
            expected.abs() / 2 + torch.finfo(actual.dtype).tiny
        )
        assert ((actual.double() - expected).abs() <= bound).all()


IN_BODIES = """
!t = tensor<512x512xbf16>
func.func @main(%x: !t, %w: !t, %trips: index, %arm: index) -> !t {
  %zeros = arith.constant dense<0.0> : !t
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %r = scf.for %i = %zero to %trips step %one iter_args(%a = %x) -> !t {
    %next = scf.index_switch %arm -> !t
    case 0 {
      %y = linalg.matmul ins(%a, %w : !t, !t) outs(%zeros : !t) -> !t
      scf.yield %y : !t
    }
    case 1 {
      %y = linalg.matmul ins(%w, %a : !t, !t) outs(%zeros : !t) -> !t
      %negated = arith.negf %y : !t
      scf.yield %negated : !t
    }
    default {
      scf.yield %a : !t
    }
    scf.yield %next : !t
  }
  return %r : !t
}
"""


@pytest.mark.parametrize("cond", ["auto", "native", "paired"])
def test_products_in_bodies_follow_their_addresses(device, cond):
    program = load_text(IN_BODIES, device, cond)
    assert program.report()["nodes"]["library"] >= 2
    x = torch.randn(512, 512, device=device).bfloat16()
    calls = [(torch.eye(512).to(x)[torch.randperm(512)], 3, arm % 3) for arm in range(6)]
    plain = [program(x, *call) for call in calls]
    bound = [program.bind(x, *call).replay() for call in calls]
    for (w, trips, arm), *results in zip(calls, plain, bound, strict=True):
        power = torch.linalg.matrix_power(w.float(), trips)
        expected = [x.float() @ power, -power @ x.float(), x.float()][arm]
        assert all(torch.equal(result.float(), expected) for result in results)
