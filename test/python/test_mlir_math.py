"""Each elementwise op of the math and arith dialects runs, on each type that it takes."""

import math

import numpy as np
import pytest
from mlir_helpers import TARGETS, Compiled

# These have few enough digits for bf16.
X = np.array([-9.5, -2.5, -0.75, -0.0, 0.0, 0.125, 0.5, 1, 1.5, 7.25, np.inf, -np.inf, np.nan])
Y = np.array([3, -2, 0.5, 1, -1, 0, 2.5, np.nan, -3, 2, 2, 3, 0])

# The largest relative error, which is a few units in the last place.
TOLERANCES = {"bf16": 2**-7, "f16": 2**-10, "f32": 2**-21, "f64": 2**-50}

SAME_NAMES = "cbrt ceil cos cosh exp exp2 expm1 floor log log10 log1p log2 sin sinh sqrt tan tanh"

# An op's text without its type, and what it computes.
FLOAT_OPS = {
    **{f"math.{name} %x": getattr(np, name) for name in SAME_NAMES.split()},
    **{
        f"math.a{name} %x": getattr(np, f"arc{name}")
        for name in ["cos", "cosh", "sin", "sinh", "tan", "tanh"]
    },
    "math.absf %x": np.abs,
    "math.erf %x": np.vectorize(math.erf),
    "math.erfc %x": np.vectorize(math.erfc),
    "math.round %x": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "math.roundeven %x": np.rint,
    "math.rsqrt %x": lambda x: 1 / np.sqrt(x),
    "math.trunc %x": np.trunc,
    "math.atan2 %x, %y": lambda x: np.arctan2(x, Y),
    "math.copysign %y, %y": lambda x: Y,
    "math.fma %x, %y, %y": lambda x: x * Y + Y,
    "math.powf %x, %y": lambda x: x**Y,
    "math.clampf %x to [%minus_one, %one]": lambda x: np.clip(x, -1, 1),
    "math.fpowi %x, %three": lambda x: x**3,
    "math.sincos %x": np.sin,
    "math.isfinite %x": np.isfinite,
    "math.isinf %x": np.isinf,
    "math.isnan %x": np.isnan,
    "math.isnormal %x": lambda x: np.isfinite(x) & (x != 0),
    "arith.divf %x, %y": lambda x: x / Y,
    "arith.remf %x, %y": lambda x: np.fmod(x, Y),
    "arith.maximumf %x, %y": lambda x: np.maximum(x, Y),
    "arith.minimumf %x, %y": lambda x: np.minimum(x, Y),
    "arith.maxnumf %x, %y": lambda x: np.fmax(x, Y),
    "arith.minnumf %x, %y": lambda x: np.fmin(x, Y),
}

A, B = [0, 0, 1, -1, -1, 2, 3, -7, 127, -128], [0, -1, -3, -3, 4, -1, 4, 3, 1, 2]


def power(a, b):
    return a**b if b >= 0 else a ** (-b) * (abs(a) == 1)


# Each takes two signed numbers and the width.
INTEGER_OPS = {
    "math.absi %x": lambda a, b, n: abs(a),
    "math.ctlz %x": lambda a, b, n: n - (a % 2**n).bit_length(),
    "math.cttz %x": lambda a, b, n: (a & -a).bit_length() - 1 if a else n,
    "math.ctpop %x": lambda a, b, n: (a % 2**n).bit_count(),
    "math.ipowi %x, %y": lambda a, b, n: power(a, b),
    "arith.shli %x, %three": lambda a, b, n: a << 3,
    "arith.shrsi %x, %three": lambda a, b, n: a >> 3,
    "arith.shrui %x, %three": lambda a, b, n: a % 2**n >> 3,
    "arith.mulsi_extended %x, %y": lambda a, b, n: a * b >> n,
    "arith.addui_extended %x, %y": lambda a, b, n: (a % 2**n + b % 2**n) >> n,
}


def tensor(size, element):
    return f"tensor<{size}x{element}>"


def float_function(number, op, element):
    own, wide, flags = (tensor(len(X), name) for name in (element, "f64", "i1"))
    integers = tensor(len(X), "i32")
    narrow, widen = ("bitcast", "bitcast") if element == "f64" else ("truncf", "extf")
    results = "%r, %unused" if "sincos" in op else "%r"
    last = f"uitofp %r : {flags}" if "math.is" in op else f"{widen} %r : {own}"
    return f"""func.func @f{number}(%a: {wide}, %b: {wide}) -> {wide} {{
      %x = arith.{narrow} %a : {wide} to {own}
      %y = arith.{narrow} %b : {wide} to {own}
      %one = arith.constant dense<1.0> : {own}
      %minus_one = arith.constant dense<-1.0> : {own}
      %three = arith.constant dense<3> : {integers}
      {results} = {op} : {own}{f", {integers}" if "fpowi" in op else ""}
      %result = arith.{last} to {wide}
      return %result : {wide}
    }}"""


def integer_function(number, op, width):
    own = tensor(len(A), f"i{width}")
    results = "%low, %r" if "extended" in op else "%r"
    result = tensor(len(A), "i1") if "addui" in op else own
    return f"""func.func @f{number}(%x: {own}, %y: {own}) -> {result} {{
      %three = arith.constant dense<3> : {own}
      {results} = {op} : {own}{f", {result}" if "addui" in op else ""}
      return %r : {result}
    }}"""


@pytest.mark.parametrize("element", TOLERANCES)
@pytest.mark.parametrize("target", TARGETS)
def test_floats(target, element):
    functions = (float_function(number, op, element) for number, op in enumerate(FLOAT_OPS))
    compiled = Compiled("\n".join(functions), target)
    smallest = 2**-24 if element == "f16" else 2**-126
    for number, (op, reference) in enumerate(FLOAT_OPS.items()):
        with np.errstate(all="ignore"):
            expected = reference(X).astype(np.float64)
        (actual,) = compiled(f"f{number}", X, Y)
        np.testing.assert_allclose(actual, expected, TOLERANCES[element], smallest, err_msg=op)


@pytest.mark.parametrize("width", [8, 16, 32, 64])
@pytest.mark.parametrize("target", TARGETS)
def test_integers(target, width):
    functions = (integer_function(number, op, width) for number, op in enumerate(INTEGER_OPS))
    compiled = Compiled("\n".join(functions), target)
    for number, (op, reference) in enumerate(INTEGER_OPS.items()):
        (actual,) = compiled(f"f{number}", np.array(A, f"int{width}"), np.array(B, f"int{width}"))
        expected = np.array([reference(a, b, width) for a, b in zip(A, B, strict=True)])
        np.testing.assert_array_equal(actual, expected.astype(actual.dtype), op)
