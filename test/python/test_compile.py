"""`monograph.compile`: what it takes, state, entry points, pools, and `verify`."""

import collections
import copy
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch_helpers import DEVICE, compile_and_verify

import monograph

Pair = collections.namedtuple("Pair", ["low", "high"])


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)
        self.register_buffer("total", torch.ones(3))

    def forward(self, x):
        self.total += self.linear(x).sum(0)
        return self.total * 2

    def reset(self):
        self.total.zero_()


def rows(count):
    return torch.randn(count, 3, device=DEVICE)


def test_importing_the_package_does_not_import_torch():
    code = "import monograph, sys; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_nested_and_keyword_arguments_and_results():
    def function(parts, flag, *, scale, table):
        x = parts[0] * scale + parts[1][0] if flag else parts[0]
        return {"pair": Pair(x.min(), x.max()), "same": table["bias"], "rest": [None, 3, x.sort()]}

    compile_and_verify(
        function, ([rows(2), (rows(1),)], True), {"scale": 0.5, "table": {"bias": rows(1)}}
    )


def test_one_example_for_two_arguments():
    x, y = rows(2), rows(2)
    assert torch.equal(monograph.compile(torch.sub, (x, x))(x, y), x - y)


def test_mutated_inputs():
    def function(x, factor, y):
        x[1:].mul_(factor)
        y.copy_(x[0])
        return x.sum()

    compile_and_verify(function, (rows(3), 2.0, rows(2)))


def test_a_mutated_buffer_is_state():
    module, x = Accumulator().to(DEVICE), rows(2)
    program = monograph.compile(module, (x,))
    with torch.no_grad():
        for _ in range(2):
            torch.testing.assert_close(program(x), module(x))
    program.reset_state()
    monograph.verify(program, module, (x,))


def test_entries_and_sizes_share_state(tmp_path):
    module = Accumulator().to(DEVICE).requires_grad_(False)
    eager = copy.deepcopy(module)
    entries = [
        monograph.Entry((rows(1),)),
        monograph.Entry((rows(4),)),
        monograph.Entry(method="reset"),
    ]
    monograph.compile(module, entries=entries).save(tmp_path / "program.mgx")
    program = monograph.load(tmp_path / "program.mgx")
    for count in (4, 1, 0, 1):
        if count:
            x = rows(count)
            torch.testing.assert_close(program(x), eager(x))
        else:
            assert program.entry("reset")() is eager.reset()


def test_tied_weights_are_stored_once():
    module = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5, bias=False))
    module[1].weight = module[0].weight
    assert monograph.to_mlir(module, (torch.tensor([1]),)).count("ml_program.global private") == 1


def test_the_modules_own_weights_are_used():
    module, x = nn.Linear(3, 2).to(DEVICE).requires_grad_(False), rows(2)
    program = monograph.compile(module, (x,))
    module.weight.mul_(2)
    monograph.verify(program, module, (x,))


def test_exported_program_and_saved_file(tmp_path):
    module, args = Accumulator().to(DEVICE), (rows(2),)
    exported = torch.export.export(copy.deepcopy(module), args)
    torch.export.save(exported, tmp_path / "model.pt2")
    for source in (tmp_path / "model.pt2", str(tmp_path / "model.pt2"), exported):
        monograph.verify(monograph.compile(source), module, args)


def test_examples_fix_the_shapes_of_a_dynamic_export():
    module = nn.Linear(3, 2).to(DEVICE)
    exported = torch.export.export(module, (rows(2),), dynamic_shapes=[{0: torch.export.Dim("n")}])
    with pytest.raises(monograph.CompileError, match="argument 'input' has no bound"):
        monograph.compile(exported)
    monograph.verify(monograph.compile(exported, (rows(5),)), module, (rows(5),))


def test_mlir_text():
    x = rows(2)
    assert torch.equal(monograph.compile(monograph.to_mlir(torch.neg, (x,)), (x,))(x), -x)


def test_pools():
    def function(x):
        def arm(x):
            with monograph.pool("scratch"):
                y = x.sort(0).values
            return y.cumsum(0)

        with monograph.pool("kv"):
            kept = x @ x.T
        return torch.cond(x.sum() > 0, arm, arm, (kept,))

    report = compile_and_verify(function, (torch.randn(300, 3),)).report()
    assert report["pools"]["kv"]["bytes"] >= 300 * 300 * 4
    assert report["pools"]["scratch"]["bytes"] > 0


def test_a_pool_and_a_buffer_may_have_one_name():
    class Pooled(Accumulator):
        def forward(self, x):
            with monograph.pool("total"):
                return super().forward(x)

    assert "total" in compile_and_verify(Pooled(), (rows(2),)).report()["pools"]


def test_verify_reports_the_first_result_that_differs():
    module, args = Accumulator().to(DEVICE), (rows(2),)
    program = monograph.compile(copy.deepcopy(module), args)
    module.register_forward_hook(lambda module, *_: module.reset())
    with pytest.raises(monograph.VerificationError, match=r"in call 2, result differs in 3 of 3"):
        monograph.verify(program, module, args)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda x: (x, x + 1e-3), r"result\[1\] differs in 6 of 6 elements: at \[0, 0\]"),
        (lambda x: (x, x.half()), r"result\[1\] is torch.float32 \[2, 3\], but eager gives"),
        (lambda x: (x, x * torch.nan), "but eager gives nan"),
        (lambda x: (x.clone(), x.clone(), x.neg_())[:2], r"args\[0\] differs"),
        (lambda x: x, "the program gives"),
    ],
)
def test_verify_finds_differences(other, message):
    args = (rows(2),)
    with pytest.raises(monograph.VerificationError, match=message):
        monograph.verify(monograph.compile(lambda x: (x * 1, x + 0), args), other, args)


def test_a_masked_element_does_not_widen_the_tolerance_of_others():
    def masked(function):
        return lambda x: torch.cat([function(x), x - 1e9])

    args = (rows(2),)
    program = monograph.compile(masked(torch.tanh), args)
    monograph.verify(program, masked(torch.tanh), args)
    with pytest.raises(monograph.VerificationError, match="differs in 6 of 12"):
        monograph.verify(program, masked(torch.cos), args)


def test_verify_refuses_random_numbers():
    args = (rows(2),)
    with pytest.raises(ValueError, match="draws random numbers"):
        monograph.verify(monograph.compile(torch.rand_like, args), torch.rand_like, args)


def test_a_file_of_mlir(tmp_path):
    x, path = rows(2), tmp_path / "negate.mlir"
    path.write_text(monograph.to_mlir(torch.neg, (x,)))
    for source in (path, str(path)):
        assert torch.equal(monograph.compile(source, (x,))(x), -x)


def test_running_sums_that_cancel():
    x = torch.tensor([2.0**24, 1, 1, -(2.0**24), 0.5] * 20)
    assert torch.equal(monograph.compile(lambda x: x.cumsum(0), (x,))(x), x.cumsum(0))


def test_arguments_go_by_position_or_by_name():
    def function(x, y, z=None):
        return x - 2 * y + 3 * z

    x, y, z = torch.randn(3, 4, device=DEVICE)
    program = monograph.compile(function, (x, y), {"z": z})
    for result in (program(x, y, z), program(x, z=z, y=y), program(z=z, y=y, x=x)):
        torch.testing.assert_close(result, function(x, y, z))
    with pytest.raises(TypeError, match="two values for 'x'"):
        program(x, y, x=x)
