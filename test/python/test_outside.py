"""Ops that have no lowering run as PyTorch's own kernels, inside a program."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import custom_ops
import pytest
import torch
from custom_ops import above_zero, accumulate, blend, noisy, positive, record, restart, rotate
from flow_helpers import agree, line_marked, refusal
from torch_helpers import CONDS, DEVICE, TARGETS, build, needs_gpu, trace

import monograph


def outside_names(program):
    return {op["name"] for op in program.report()["outside"]}


def stir(x):
    table = x.new_zeros(2, 8)
    while accumulate(rotate(x, 1), table[1, 2:6]) < 50:
        x = rotate(x * 1.5, 2) if x[0] > 2 else x + x.digamma().abs()
    return x, table


@pytest.mark.parametrize("target", TARGETS)
def test_in_loops_and_branches(target):
    x = torch.arange(1.0, 5) / 2
    module = trace(stir, (x,))
    for cond in CONDS:
        run = build(module, target, cond, check=1)
        for given in (x, x * 9, x.flip(0)):
            torch.testing.assert_close(run(given), stir(given))
    assert {"monograph_tests::rotate", "monograph_tests::accumulate"} < outside_names(run.program)


def test_arguments_of_every_kind():
    def mix(x, counts, flags):
        settings = {"function": "tanh", "dtype": torch.bfloat16, "limit": float("inf")}
        first = blend([x, x.T], [counts, flags], None, [0.5, 2.0], **settings)
        return first, blend([x], [], x[0], [-1.0], function="abs", dtype=torch.uint8, limit=3)

    torch.manual_seed(0)
    agree(mix, (torch.randn(3, 3) * 3, torch.arange(2), torch.tensor([100, 3], dtype=torch.uint8)))


def test_writes_state_and_keeps_the_old_value():
    class Total(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(3))

        def forward(self, x):
            before = self.total.clone()
            return accumulate(x, self.total, scale=3), before

    module, x = Total().to(DEVICE), torch.arange(3.0, device=DEVICE)
    monograph.verify(monograph.compile(module, (x,)), module, (x,))


def test_reads_the_memory_that_it_writes():
    def share(x):
        same, viewed, apart = x * 2, x * 3, x.clone()
        restart(same, same)
        restart(viewed[1:], viewed[1:])
        restart(x, apart)
        restart(apart[::2], apart[1::2])
        return same, viewed, apart

    agree(share, torch.arange(4.0))


def test_an_exported_program_that_is_already_functional():
    class Module(torch.nn.Module):
        def forward(self, x, total):
            return accumulate(x, total)

    args = torch.ones(3, device=DEVICE), torch.ones(3, device=DEVICE)
    exported = torch.export.export(Module(), args).run_decompositions()
    monograph.verify(monograph.compile(exported), Module(), args)


def test_an_op_that_only_calls_others_is_decomposed():
    monograph.to_mlir(lambda x: x.lgamma(), (torch.ones(2),))
    with torch.library._scoped_library("monograph_tests", "FRAGMENT") as library:
        library.define("twice(Tensor x) -> Tensor")
        library.impl("twice", lambda x: x * 2, "CompositeImplicitAutograd")
        twice = torch.ops.monograph_tests.twice.default
        agree(lambda x: twice(x), torch.ones(2), outside=False)


def test_transforms():
    def smooth(x):
        while (spectrum := torch.fft.rfft(x).abs())[1:].max() > 0.5:
            x = torch.fft.irfft(torch.fft.rfft(x) / torch.arange(1, 6, device=x.device))
        window = torch.ones(4, device=x.device)
        frames = torch.stft(x, 4, window=window, center=False, return_complex=True)
        return spectrum, (frames.mH @ frames).real, torch.fft.hfft(x)

    torch.manual_seed(0)
    assert "aten::fft_irfft" in outside_names(agree(smooth, *torch.randn(2, 8).double()))


def test_large_factorizations():
    def solve(a, b):
        return torch.linalg.solve(a, b), torch.linalg.cholesky(a @ a.T, upper=True)

    torch.manual_seed(0)
    args = torch.randn(512, 512).double() + 50 * torch.eye(512), torch.randn(512).double()
    names = outside_names(agree(solve, args))
    assert names == {"aten::linalg_cholesky_ex", "aten::linalg_lu_factor_ex"}
    assert "mg.outside" not in monograph.to_mlir(solve, args, outside=False)


def test_an_op_that_wants_its_strides():
    @torch.library.custom_op(
        "monograph_tests::as_stored", mutates_args=(), tags=[torch.Tag.needs_exact_strides]
    )
    def as_stored(x: torch.Tensor) -> torch.Tensor:
        return x.as_strided([x.numel()], [1]).clone()

    as_stored.register_fake(lambda x: x.new_empty(x.numel()))
    x = torch.arange(6.0, device=DEVICE).view(2, 3)
    agree(lambda x: as_stored(x.T), x.cpu())
    for view in (lambda x: x[:, ::2], lambda x: x[0].expand(2, 3)):
        with pytest.raises(monograph.CompileError, match="as_stored needs exact strides"):
            monograph.compile(lambda x, view=view: as_stored(view(x)), (x,))


def test_an_op_that_writes_by_its_strides():
    @torch.library.custom_op(
        "monograph_tests::add_stride", mutates_args=["x"], tags=[torch.Tag.needs_exact_strides]
    )
    def add_stride(x: torch.Tensor) -> None:
        x += x.stride(0)

    x = torch.zeros(4, 6)
    agree(lambda x: (add_stride(x.T), add_stride(x[1:]), x + 0)[-1], x)
    with pytest.raises(monograph.CompileError, match="add_stride needs exact strides"):
        monograph.compile(lambda x: add_stride(x[:, ::2]), (x.to(DEVICE),))


def test_effects_happen_once_each_and_in_order():
    def count(x):
        while x < 3:
            record(x)
            record(x)
            x = x + 1
        return noisy(x), noisy(x)

    program = monograph.compile(count, (torch.tensor(0.0),))
    custom_ops.recorded.clear()
    first, second = program(torch.tensor(1.0))
    assert custom_ops.recorded == [1, 1, 2, 2] and first != second


def test_an_op_on_a_constant_is_left_to_the_program():
    def toss(x):
        record(torch.tensor(3.0))
        return x if noisy(torch.tensor(0.0)) > 0.5 else -x

    custom_ops.recorded.clear()
    program = monograph.compile(toss, (torch.ones(()),))
    assert not custom_ops.recorded
    torch.manual_seed(0)
    assert {program(torch.ones(())).item() for _ in range(20)} == {-1, 1}


def test_a_write_to_a_constant_is_seen():
    def decide(x):
        total = torch.tensor(0.0, device=x.device)
        accumulate(x, total)
        return x + 1 if total > 0 else x * total.item()

    agree(decide, torch.tensor(2.0), torch.tensor(-2.0))


def checked(x):
    return positive(x - 1)  # fails


def test_an_exception_reaches_the_caller():
    program = monograph.compile(checked, (torch.ones(2),))
    with pytest.raises(ArithmeticError, match="a number is negative") as caught:
        program(torch.zeros(2))
    assert line_marked(checked, "fails") in caught.value.__notes__[0]
    assert program(torch.ones(2)).tolist() == [0, 0]


def test_a_result_of_another_shape_is_an_error():
    @torch.library.custom_op("monograph_tests::short", mutates_args=())
    def short(x: torch.Tensor) -> torch.Tensor:
        return x[:1].clone()

    short.register_fake(lambda x: torch.empty_like(x))
    with pytest.raises(RuntimeError, match=r"gave \(float32\[1\]\), but"):
        monograph.compile(lambda x: short(x), (torch.ones(3),))(torch.ones(3))


def test_ctrl_c_ends_a_loop():
    def spin(x):
        while x.sum() > 0:
            x = rotate(x, 1)
        return x

    program = monograph.compile(spin, (torch.ones(2),))
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        program(torch.ones(2))
    assert program(-torch.ones(2)).tolist() == [-1, -1]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_bound_calls_instances_and_profiles():
    x = torch.arange(1.0, 5, device=DEVICE)
    program = monograph.compile(stir, (x,))
    other, bound = program.instance(), program.bind(x)
    assert any("accumulate" in node["name"] for node in program.profile(x))
    del program
    x *= 2
    torch.testing.assert_close((bound.replay(), other(x)), (stir(x), stir(x)))


LOAD = """
import sys, monograph, pytest, torch
with pytest.raises(ValueError, match="test_outside.py.*monograph_tests::rotate.*import"):
    monograph.load(sys.argv[1])
import custom_ops
print(monograph.load(sys.argv[1])(torch.arange(3.0, device=sys.argv[2])).tolist())
"""


def test_another_process_finds_the_op_by_name(tmp_path):
    program = monograph.compile(lambda x: rotate(x, 1) * 2, (torch.ones(3, device=DEVICE),))
    program.save(tmp_path / "p.mgx")
    command = [sys.executable, "-c", LOAD, tmp_path / "p.mgx", DEVICE]
    assert subprocess.check_output(command, cwd=Path(__file__).parent) == b"[4.0, 0.0, 2.0]\n"


def mlir_calling(name, attributes=""):
    return f"""
    func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {{
      %y = mg.outside "{name}" (%x) {{{attributes}}} : (tensor<2xf32>) -> (tensor<2xf32>)
      return %y : tensor<2xf32>
    }}"""


def test_mlir_calls_an_op():
    x, text = torch.tensor([1.0, 2.0], device=DEVICE), mlir_calling("aten::lgamma")
    torch.testing.assert_close(monograph.compile(text, (x,))(x), x.lgamma())
    with pytest.raises(monograph.CompileError, match="aten::lgamma"):
        monograph.compile(text, (x,), outside=False)
    with pytest.raises(ValueError, match="cannot supply the outside op 'aten::lgamma'"):
        monograph.compile(mlir_calling("aten::lgamma", 'config = "exit()"'), (x,))


def draws(x):
    return torch.poisson(x)  # refused


def selects(x):
    return above_zero(x).sum()  # refused


def fits_a_line(x):
    return torch.linalg.lstsq(x[:, None], x[:, None]).solution  # refused


def overlaps(x):
    restart(x[1:], x[:-1])  # refused


def returns_its_argument(x):
    return torch.ops.monograph_tests.increment_(x)  # refused


def writes_and_returns_a_list(x):
    return custom_ops.count_and_split(x)  # refused


def takes_a_number(x):
    return rotate(x, x.argmax().item())  # refused


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (draws, "aten::poisson draws random numbers"),
        (selects, "monograph_tests::above_zero gives a shape that depends on data"),
        (fits_a_line, "gives a shape that depends on data"),
        (overlaps, "monograph_tests::restart writes a tensor that overlaps another argument"),
        (returns_its_argument, "monograph_tests::increment_ returns an argument"),
        (writes_and_returns_a_list, "monograph_tests::count_and_split writes an argument"),
        (takes_a_number, "monograph_tests::rotate takes a number"),
    ],
)
def test_is_refused(function, problem):
    assert problem in refusal(function, torch.ones(4, device=DEVICE))


@pytest.mark.parametrize("function", [lambda x: rotate(x, 1), lambda x: torch.fft.fft(x).abs()])
def test_an_option_or_a_varying_size_refuses_them(function):
    args, sizes = (torch.ones(4),), ({0: torch.export.Dim("size", max=8)},)
    with pytest.raises(monograph.CompileError, match=r"outside.py:\d+: \S*(rotate|fft) has no low"):
        monograph.compile(function, args, outside=False)
    with pytest.raises(monograph.CompileError, match="has a shape that varies"):
        monograph.compile(function, args, dynamic_shapes=sizes)


def waits(x):
    return positive(x)  # refused


def hides_a_draw(x):
    return noisy(x)  # refused


@needs_gpu
@pytest.mark.parametrize(
    ("function", "problem"), [(waits, "waits for the GPU"), (hides_a_draw, "draws random numbers")]
)
def test_what_a_graph_cannot_hold_is_refused(function, problem):
    assert problem in refusal(function, torch.ones(4, device="cuda"))


@needs_gpu
def test_temporaries_last_as_long_as_the_graph():
    x = torch.arange(1.0, 5, device="cuda")
    program, expected = monograph.compile(stir, (x,)), stir(x)
    torch.cuda.empty_cache()
    bystanders = [torch.full((4,), 7.0, device="cuda") for _ in range(1000)]
    torch.testing.assert_close(program(x), expected)
    assert torch.stack(bystanders).eq(7).all()
