"""What cannot be compiled is refused, with its line and what would work."""

import pickle

import pytest
import torch
from torch import nn

import monograph

X = torch.randn(3, 3)


def message(source, *args, **options):
    with pytest.raises(monograph.CompileError) as caught:
        monograph.compile(source, args, **options)
    return str(caught.value)


def line(function, offset):
    return f"test_compile_errors.py:{function.__code__.co_firstlineno + offset}: "


def test_all_unsupported_ops_are_listed_at_once():
    def function(x):
        def body(i, x):
            return i + 1, x.matrix_exp()

        x = x.digamma()
        return torch.while_loop(lambda i, x: i < 3, body, (torch.tensor(0), x))[1].erfinv()

    text = message(function, X, outside=False)
    for offset, op in ((2, "linalg_matrix_exp"), (4, "digamma"), (5, "erfinv")):
        assert f"{line(function, offset)}aten::{op}" in text
    assert len(text.splitlines()) == 4


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x.index_put((i,), x[:, :2]),
        lambda x, i: x.index_copy(0, i, x[:2, :2]),
        lambda x, i: x.index_put((x[0] > 0,), x[0, :2]),
        lambda x, i: x.index_put((i > 0,), x[0]),
    ],
)
def test_values_that_do_not_fit_their_places(function):
    assert f"{line(function, 0)}" in message(function, X, torch.tensor([0, 1]))


def test_an_unsupported_type():
    assert "torch.uint16; use one of bool" in message(torch.clone, X.to(torch.uint16))


@pytest.mark.parametrize("layer", [nn.Dropout(0.5), nn.BatchNorm1d(3)], ids=type)
def test_training_mode(layer):
    assert "call model.eval()" in message(nn.Sequential(layer), X)
    assert "func.func" in monograph.to_mlir(nn.Sequential(layer).eval(), (X,))


def test_a_result_that_is_no_tensor():
    assert "torch.export failed" in message(lambda x: object(), X)


def test_a_damaged_file(tmp_path):
    (tmp_path / "cut.pt2").write_bytes(b"PK")
    assert "cut.pt2 is not a whole file" in message(tmp_path / "cut.pt2")


def test_errors_of_the_compiler():
    assert "sm_5" in message(torch.neg, X, target="sm_5")
    assert "error" in message("func.func @main(")


@pytest.mark.parametrize(
    ("source", "args", "error", "text"),
    [
        (nn.ReLU(), X, TypeError, r"write \(x,\)"),
        (nn.ReLU(), None, TypeError, "expected example arguments"),
        (3, (X,), TypeError, "but got a int"),
        ("missing.pt2", None, FileNotFoundError, "missing.pt2"),
    ],
)
def test_bad_arguments(source, args, error, text):
    with pytest.raises(error, match=text):
        monograph.compile(source, args)


class Overlapping(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("whole", torch.zeros(4))
        self.register_buffer("part", self.whole[1:])

    def write(self):
        self.whole.add_(1)

    def read(self):
        return self.part * 2

    def forward(self):
        self.write()
        return self.read()


def test_state_that_overlaps_another_tensor():
    for methods in (["forward"], ["write", "read"]):
        entries = [monograph.Entry(method=method) for method in methods]
        with pytest.raises(monograph.CompileError, match="shares memory"):
            monograph.compile(Overlapping(), entries=entries)


def test_an_error_can_leave_a_worker_process():
    with pytest.raises(monograph.CompileError) as caught:
        monograph.compile(torch.erfinv, (X,), outside=False)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
