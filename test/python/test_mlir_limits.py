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


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("rows", "columns", "steps"), [(5, 6, 45), (2, 500, 8), (2, 8192, 8)])
def test_reshapes_that_never_cancel(rows, columns, steps, target):
    text = f"!a = tensor<{rows}x{columns}xi32>\n!b = tensor<{columns}x{rows}xi32>\n"
    text += "func.func @main(%x0: !a) -> !a {\n%empty = tensor.empty() : !b\n"
    x = expected = np.arange(rows * columns, dtype=np.int32).reshape(rows, columns)
    for n in range(steps):
        text += f"%t{n} = linalg.transpose ins(%x{n} : !a) outs(%empty : !b) permutation = [1, 0]\n"
        text += f"%r{n} = mg.reshape %t{n} : !b -> !a\n%x{n + 1} = arith.addi %r{n}, %x0 : !a\n"
        expected = expected.T.reshape(rows, columns) + x
    (actual,) = Compiled(f"{text}return %x{steps} : !a\n}}", target)("main", x)
    np.testing.assert_array_equal(actual, expected)


def test_a_long_list_of_elements():
    text = "func.func @main(%v0: i32) -> tensor<10x100xi32> {\n"
    text += "".join(f"%v{n + 1} = arith.addi %v{n}, %v0 : i32\n" for n in range(999))
    text += f"%r = tensor.from_elements {', '.join(f'%v{n}' for n in range(1000))}"
    text += " : tensor<10x100xi32>\nreturn %r : tensor<10x100xi32>\n}"
    (actual,) = Compiled(text, TARGETS[0])("main", np.array(3, np.int32))
    np.testing.assert_array_equal(actual, 3 * np.arange(1, 1001).reshape(10, 100))


def test_long_counted_loops_on_scalars_obey_the_trip_limit():
    text = """func.func @main(%x: i64) -> i64 {
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %end = arith.constant 1000000 : index
      %outer = scf.for %i = %zero to %end step %one iter_args(%a = %x) -> i64 {
        %inner = scf.for %j = %zero to %end step %one iter_args(%b = %a) -> i64 {
          %square = arith.muli %b, %b : i64
          %next = arith.addi %square, %x : i64
          scf.yield %next : i64
        }
        scf.yield %inner : i64
      }
      return %outer : i64
    }"""
    compiled = Compiled(text, TARGETS[0])
    compiled.program.trip_limit = 1000
    with pytest.raises(monograph.DeviceFault, match="trip"):
        compiled("main", np.array(3))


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
