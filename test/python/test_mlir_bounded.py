"""Upstream's ops agree with NumPy at every size of a tensor with `?` extents."""

import itertools
import random

import numpy as np
import pytest
from mlir_helpers import TARGETS, Compiled

import monograph

SHAPES = list(itertools.product((0, 1, 3, 5), (0, 1, 2, 6)))
PRELUDE = """
!matrix = tensor<?x?xf32>
!vector = tensor<?xf32>
"""


def function(name, result, body):
    """In the body, %x has %m rows and %n columns, and %r is the result."""
    return f"""
    func.func @{name}(%x: !matrix {{mg.bounds = [5, 6]}}) -> {result} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %zero = arith.constant 0.0 : f32
      %m = tensor.dim %x, %c0 : !matrix
      %n = tensor.dim %x, %c1 : !matrix
      {body}
      return %r : {result}
    }}"""


def matrix(shape):
    return np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape)


FLAT = "%flat = tensor.collapse_shape %x [[0, 1]] : !matrix into !vector"


def neighbours(count):
    """Adds each of `count` columns to the next."""
    return f"""
    %out = tensor.empty(%m, {count}) : !matrix
    %r = linalg.generic {{
        indexing_maps = [affine_map<(i, j) -> (i, j + 1)>, affine_map<(i, j) -> (i, j)>],
        iterator_types = ["parallel", "parallel"]}} ins(%x : !matrix) outs(%out : !matrix) {{
    ^bb0(%next: f32, %unused: f32):
      %i = linalg.index 0 : index
      %j = linalg.index 1 : index
      %own = tensor.extract %x[%i, %j] : !matrix
      %sum = arith.addf %own, %next : f32
      linalg.yield %sum : f32
    }} -> !matrix"""


def first_row_from(source):
    return f"""
    %rows = arith.constant dense<0> : tensor<1x1xindex>
    %r = tensor.scatter {source} into %x[%rows] scatter_dims([0]) unique
        : (tensor<1x1x?xf32>, !matrix, tensor<1x1xindex>) -> !matrix"""


CASES = {
    "collapse": (
        "!vector",
        "%r = tensor.collapse_shape %x [[0, 1]] : !matrix into !vector",
        lambda x: x.ravel(),
    ),
    "expand": (
        "!matrix",
        f"""{FLAT}
        %r = tensor.expand_shape %flat [[0, 1]] output_shape [%n, %m] : !vector into !matrix""",
        lambda x: x.reshape(x.shape[::-1]),
    ),
    "reshape": (
        "tensor<?x1x?xf32>",
        """%shape = tensor.from_elements %n, %c1, %m : tensor<3xindex>
        %r = tensor.reshape %x(%shape) : (!matrix, tensor<3xindex>) -> tensor<?x1x?xf32>""",
        lambda x: x.reshape(x.shape[1], 1, x.shape[0]),
    ),
    "stencil": (
        "!matrix",
        f"""%less = arith.subi %n, %c1 : index
        %count = arith.maxsi %less, %c0 : index
        {neighbours("%count")}""",
        lambda x: x[:, 1:] + x[:, :-1],
    ),
    "widened_product": (
        "tensor<?x?xf64>",
        """%wide = arith.constant 0.0 : f64
        %start = tensor.splat %wide[%m, %m] : tensor<?x?xf64>
        %r = linalg.matmul indexing_maps = [affine_map<(i, j, k) -> (i, k)>,
            affine_map<(i, j, k) -> (j, k)>, affine_map<(i, j, k) -> (i, j)>]
            ins(%x, %x : !matrix, !matrix) outs(%start : tensor<?x?xf64>) -> tensor<?x?xf64>""",
        lambda x: x.astype(np.float64) @ x.T,
    ),
    "scalar_loop_reads_it": (
        "tensor<f32>",
        """%sum = scf.for %i = %c0 to %n step %c1 iter_args(%old = %zero) -> f32 {
          %element = tensor.extract %x[%c0, %i] : !matrix
          %new = arith.addf %old, %element : f32
          scf.yield %new : f32
        }
        %r = tensor.from_elements %sum : tensor<f32>""",
        lambda x: x[0].sum(),
    ),
    "loop_in_the_test_of_a_loop": (
        "!vector",
        f"""{FLAT}
        %r = scf.while (%i = %c0) : (index) -> !vector {{
          %doubled:2 = scf.while (%v = %flat, %j = %c0) : (!vector, index) -> (!vector, index) {{
            %more = arith.cmpi slt, %j, %i : index
            scf.condition(%more) %v, %j : !vector, index
          }} do {{
          ^bb0(%v: !vector, %j: index):
            %twice = arith.addf %v, %v : !vector
            %next = arith.addi %j, %c1 : index
            scf.yield %twice, %next : !vector, index
          }}
          %go = arith.cmpi slt, %i, %m : index
          scf.condition(%go) %doubled#0 : !vector
        }} do {{
        ^bb0(%unused: !vector):
          scf.yield %m : index
        }}""",
        lambda x: x.ravel() * 2 ** len(x),
    ),
    "scatter": (
        "!matrix",
        f"""%row = tensor.splat %zero[%n] : tensor<1x1x?xf32>
        {first_row_from("%row")}""",
        lambda x: x * (np.arange(len(x)) > 0)[:, None],
    ),
}
NEED_A_ROW = {"scalar_loop_reads_it", "scatter"}

# Each is wrong for a matrix of 3 by 2, and is followed by what the error says.
MISTAKES = {
    "expand": (
        f"""{FLAT}
        %r = tensor.expand_shape %flat [[0, 1]] output_shape [%n, %n] : !vector into !matrix""",
        "dimension 0",
    ),
    "stencil": (neighbours("%n"), "index 2 is out of range"),
    "scatter": (
        f"""%row = tensor.splat %zero[%m] : tensor<1x1x?xf32>
        {first_row_from("%row")}""",
        "dimension 2",
    ),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_op(name, target):
    result, body, expected = CASES[name]
    compiled = Compiled(PRELUDE + function(name, result, body), target)
    for x in map(matrix, SHAPES):
        if len(x) or name not in NEED_A_ROW:
            np.testing.assert_array_equal(compiled(name, x)[0], expected(x))


@pytest.mark.parametrize("name", MISTAKES)
def test_sizes_that_do_not_fit(name):
    body, message = MISTAKES[name]
    compiled = Compiled(PRELUDE + function(name, "!matrix", body), TARGETS[0])
    with pytest.raises((ValueError, monograph.DeviceFault), match=message):
        compiled(name, matrix((3, 2)))


def test_a_draw_never_takes_padding():
    body = "%r = mg.random_categorical %x : !matrix -> tensor<?xi64>"
    compiled = Compiled(PRELUDE + function("draw", "tensor<?xi64>", body), TARGETS[0])
    for rows, columns in itertools.product((0, 1, 5), (1, 2, 6)):
        wanted = np.arange(rows) % columns
        weights = np.eye(columns, dtype=np.float32)[wanted]
        np.testing.assert_array_equal(compiled("draw", weights)[0], wanted)


def unsigned(number):
    return number % 2**64


ARITHMETIC = {
    "addi": lambda a, b: a + b,
    "subi": lambda a, b: a - b,
    "muli": lambda a, b: a * b,
    "minsi": min,
    "maxsi": max,
    "minui": lambda a, b: min(a, b, key=unsigned),
    "maxui": lambda a, b: max(a, b, key=unsigned),
}
COMPARISONS = {
    "eq": lambda a, b: a == b,
    "sgt": lambda a, b: a > b,
    "ule": lambda a, b: unsigned(a) <= unsigned(b),
    "ugt": lambda a, b: unsigned(a) > unsigned(b),
    "uge": lambda a, b: unsigned(a) >= unsigned(b),
}


def draw_size(rng):
    """Returns ops that compute a %size from %m and %n, and its value at each of the shapes."""
    m, n = zip(*SHAPES, strict=True)
    values = {"%m": m, "%n": n, "%c1": [1] * len(m), "%c2": [2] * len(m)}
    lines = []
    for step in range(5):
        name, last = f"%v{step}", list(values)[-1 if step else 0]
        operands = [last, *rng.choices(list(values), k=3)]
        rng.shuffle(operands)
        a, b, c, d = operands
        columns = list(zip(*(values[operand] for operand in operands), strict=True))
        if rng.random() < 0.3:
            test = rng.choice(list(COMPARISONS))
            lines.append(f"{name}t = arith.cmpi {test}, {a}, {b} : index")
            lines.append(f"{name} = arith.select {name}t, {c}, {d} : index")
            values[name] = [x[2] if COMPARISONS[test](*x[:2]) else x[3] for x in columns]
        else:
            op = rng.choice(list(ARITHMETIC))
            lines.append(f"{name} = arith.{op} {a}, {b} : index")
            values[name] = [ARITHMETIC[op](*x[:2]) for x in columns]
    lines.append("%most = arith.constant 50 : index")
    lines.append(f"%size = arith.minui {name}, %most : index")
    return "\n".join(lines), [min(unsigned(size), 50) for size in values[name]]


@pytest.mark.parametrize("seed", range(4))
def test_arithmetic_on_sizes(seed):
    rng = random.Random(seed)
    sizes = {f"f{number}": draw_size(rng) for number in range(40)}
    splat = "\n%r = tensor.splat %zero[%size] : !vector"
    text = "".join(function(name, "!vector", ops + splat) for name, (ops, _) in sizes.items())
    compiled = Compiled(PRELUDE + text, TARGETS[0])
    for name, (ops, expected) in sizes.items():
        assert [len(compiled(name, matrix(shape))[0]) for shape in SHAPES] == expected, ops
