"""Deep and long programs run, and those past the limits are refused."""

import numpy as np
import pytest
from mlir_helpers import CONDS, TARGETS, Compiled

import monograph

HEAD = "!t = tensor<4xi32>\nfunc.func @main(%n: i32, %x: !t) -> !t {\n"


def _test(level):
    """The first arm of branch `level` is taken if %n is larger."""
    return (
        f"%c{level} = arith.constant {level} : i32\n"
        f"%p{level} = arith.cmpi sgt, %n, %c{level} : i32\n"
        f"%r{level} = scf.if %p{level} -> !t {{\n"
    )


def nested_branches(depth):
    """Returns a program that gives x * (1 + min(n, depth))."""
    text = HEAD
    for level in range(depth):
        text += _test(level)
    result = "%x"
    for level in reversed(range(depth)):
        text += f"%s{level} = arith.addi {result}, %x : !t\nscf.yield %s{level} : !t\n"
        text += "} else {\nscf.yield %x : !t\n}\n"
        result = f"%r{level}"
    return f"{text}return {result} : !t\n}}"


def branches_in_a_row(count):
    """Returns a program that gives x * (1 + min(n, count))."""
    text, result = HEAD, "%x"
    for level in range(count):
        text += f"{_test(level)}%s = arith.addi {result}, %x : !t\nscf.yield %s : !t\n"
        text += f"}} else {{\nscf.yield {result} : !t\n}}\n"
        result = f"%r{level}"
    return f"{text}return {result} : !t\n}}"


def calls(depth, fan_out):
    text = "func.func private @f0() {\nreturn\n}\n"
    for level in range(1, depth + 1):
        name = "@main" if level == depth else f"private @f{level}"
        text += f"func.func {name}() {{\n" + f"call @f{level - 1}() : () -> ()\n" * fan_out
        text += "return\n}\n"
    return text


@pytest.mark.parametrize("cond", CONDS)
@pytest.mark.parametrize(("write", "count"), [(nested_branches, 64), (branches_in_a_row, 1000)])
def test_many_branches(write, count, cond):
    compiled, x = Compiled(write(count), TARGETS[0], cond), np.int32([1, 2, 3, 4])
    for n in (0, 1, count // 2, count + 1):
        (actual,) = compiled("main", np.array(n, np.int32), x)
        np.testing.assert_array_equal(actual, x * (1 + min(n, count)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param(nested_branches(256), "nest more than 256 deep", id="regions"),
        pytest.param(calls(5000, 1), "nest more than 256 deep", id="calls"),
        pytest.param(calls(100, 2), "more than 1000000 ops", id="ops"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(monograph.CompileError, match=rf":\d+:\d+: error: .*{message}"):
        Compiled(text, TARGETS[0])
