"""The ops that other front ends write agree with NumPy, also at the edges of their types."""

import dataclasses
import re

import numpy as np
import pytest
from mlir_helpers import TARGETS, Compiled

NAMES = {"f": "f{}", "i": "i{}", "b": "i1"}
MIN, MAX = np.iinfo(np.int32).min, np.iinfo(np.int32).max
numbers = np.random.default_rng(0)


def data(*shape, dtype=np.float32):
    return numbers.integers(-9, 10, shape).astype(dtype)


def i32(*values):
    return np.array(values, np.int32)


def type_of(array):
    element = NAMES[array.dtype.kind].format(8 * array.itemsize)
    return f"tensor<{''.join(f'{extent}x' for extent in array.shape)}{element}>"


@dataclasses.dataclass
class Case:
    """In the body, %a and !a are the first input and its type, and %r is the first result."""

    body: str
    inputs: list
    results: list

    def text(self, name):
        inputs = dict(zip("abcd", map(type_of, self.inputs), strict=False))
        results = dict(zip("rstu", map(type_of, self.results), strict=False))
        arguments = ", ".join(f"%{key}: {type}" for key, type in inputs.items())
        returned = ", ".join(results.values())
        body = re.sub(r"!(\w)\b", lambda match: (inputs | results)[match[1]], self.body)
        return (
            f"func.func @{name}({arguments}) -> ({returned}) {{\n{body}\n"
            f"return {', '.join(f'%{key}' for key in results)} : {returned}\n}}"
        )


CASES = {}


def case(body, *inputs):
    """Adds the case whose results the decorated function computes."""

    def add(reference):
        results = reference(*inputs)
        results = results if isinstance(results, tuple) else (results,)
        CASES[reference.__name__] = Case(body, inputs, [np.asarray(array) for array in results])

    return add


def windows(image, size, stride):
    view = np.lib.stride_tricks.sliding_window_view(image, (size, size), (1, 2))
    return view[:, ::stride, ::stride]


@case(
    """%r = linalg.conv_2d_nhwc_hwcf {strides = dense<2> : tensor<2xi64>}
           ins(%a, %b : !a, !b) outs(%c : !c) -> !c""",
    data(2, 7, 9, 3),
    data(3, 3, 3, 4),
    data(2, 3, 4, 4),
)
def convolution(a, b, c):
    return c + np.einsum("nhwcij,ijcf->nhwf", windows(a, 3, 2), b)


@case(
    """%window = tensor.empty() : tensor<2x2xf32>
    %r = linalg.pooling_nhwc_max ins(%a, %window : !a, tensor<2x2xf32>) outs(%b : !b) -> !b""",
    data(1, 4, 5, 3),
    data(1, 3, 4, 3),
)
def pooling(a, b):
    return np.maximum(b, windows(a, 2, 1).max((-1, -2)))


@case(
    "%r = linalg.batch_matmul ins(%a, %b : !a, !b) outs(%c : !c) -> !c",
    data(2, 3, 40, dtype=np.int8),
    data(2, 40, 5, dtype=np.int8),
    data(2, 3, 5, dtype=np.int32),
)
def widening_product(a, b, c):
    return c + a.astype(np.int32) @ b


@case(
    "%r = linalg.dot ins(%a, %a : !a, !a) outs(%b : !b) -> !b",
    np.ones(5000, np.float16),
    np.zeros((), np.float16),
)
def half_precision_sums_in_f32(a, b):
    return np.float16(5000)


@case("%r = linalg.softmax dimension(0) ins(%a : !a) outs(%a : !a) -> !a", data(5, 3) * 20)
def softmax(a):
    powers = np.exp(a - a.max(0))
    return powers / powers.sum(0)


@case(
    """%r = linalg.reduce { arith.maxnumf } ins(%a : !a) outs(%b : !b) dimensions = [1]
    %s = linalg.reduce { arith.minimumf } ins(%a : !a) outs(%b : !b) dimensions = [1]""",
    np.array([[1, np.nan, 3], [np.nan] * 3, [-1, -2, -np.inf]], np.float32),
    np.array([2, np.nan, -5], np.float32),
)
def reductions_of_nan(a, b):
    return np.fmax(np.fmax.reduce(a, 1), b), np.minimum(a.min(1), b)


@case(
    """%r = linalg.reduce { arith.maxui } ins(%a : !a) outs(%b : !b) dimensions = [0]
    %s = linalg.reduce { arith.minui } ins(%a : !a) outs(%b : !b) dimensions = [0]""",
    data(4, 6, dtype=np.int8),
    data(6, dtype=np.int8),
)
def unsigned_reductions(a, b):
    rows = np.vstack([a, b]).view(np.uint8)
    return rows.max(0).view(np.int8), rows.min(0).view(np.int8)


@case(
    """%r = linalg.matmul ins(%a, %b : !a, !b) outs(%c : !c) -> !c
    %s = linalg.matmul ins(%b, %c : !b, !c) outs(%b : !b) -> !b""",
    data(2, 0),
    data(0, 2),
    data(2, 2),
)
def no_elements(a, b, c):
    return c, b


@case(
    """%r, %s = linalg.generic {iterator_types = ["parallel", "reduction", "parallel"],
        indexing_maps = [affine_map<(i, k, j) -> (i, k, j)>, affine_map<(i, k, j) -> (i, j)>,
                         affine_map<(i, k, j) -> (j, 0, i)>]}
        ins(%a : !a) outs(%b, %c : !b, !c) {
    ^bb0(%x: f32, %best: f32, %where: i32):
      %k = linalg.index 1 : index
      %here = arith.index_cast %k : index to i32
      %wins = arith.cmpf ogt, %x, %best : f32
      %value = arith.select %wins, %x, %best : f32
      %place = arith.select %wins, %here, %where : i32
      linalg.yield %value, %place : f32, i32
    } -> (!b, !c)""",
    data(2, 7, 3),
    np.full((2, 3), -99, np.float32),
    data(3, 1, 2, dtype=np.int32),
)
def outputs_that_depend_on_each_other(a, b, c):
    return a.max(1), a.argmax(1).T[:, None].astype(np.int32)


@case(
    """%r, %s = linalg.generic {iterator_types = ["parallel", "reduction"],
        indexing_maps = [affine_map<(i, k) -> (k, i)>, affine_map<(i, k) -> (i)>]}
        outs(%a, %b : !a, !b) {
    ^bb0(%x: f32, %total: f32):
      %square = arith.mulf %x, %x : f32
      %sum = arith.addf %square, %total : f32
      linalg.yield %square, %sum : f32, f32
    } -> (!a, !b)""",
    data(4, 3),
    data(3),
)
def independent_outputs(a, b):
    return a * a, b + (a * a).sum(0)


@case(
    """%r = linalg.generic {iterator_types = ["parallel"],
        indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i, i)>]}
        ins(%a : !a) outs(%b : !b) {
    ^bb0(%x: f32, %old: f32):
      %sum = arith.addf %x, %old : f32
      linalg.yield %sum : f32
    } -> !b""",
    data(4),
    data(4, 4),
)
def output_on_a_diagonal(a, b):
    return b + np.diag(a)


@case(
    """%filler = arith.constant 7.0 : f32
    %tiles = tensor.empty() : !r
    %r = linalg.pack %a padding_value(%filler : f32) outer_dims_perm = [2, 0, 1]
        inner_dims_pos = [2, 0] inner_tiles = [4, 2] into %tiles : !a -> !r
    %blank = tensor.empty() : !a
    %s = linalg.unpack %r outer_dims_perm = [2, 0, 1]
        inner_dims_pos = [2, 0] inner_tiles = [4, 2] into %blank : !r -> !a""",
    data(6, 5, 7),
)
def pack_and_unpack(a):
    padded = np.pad(a, [(0, 0), (0, 0), (0, 1)], constant_values=7)
    return padded.reshape(3, 2, 5, 2, 4).transpose(3, 0, 2, 4, 1), a


@case(
    """%r = tensor.gather %a[%b] gather_dims([0, 2]) : (!a, !b) -> !r
    %negated = arith.negf %r : !r
    %s = tensor.scatter %negated into %a[%b] scatter_dims([0, 2]) unique : (!r, !a, !b) -> !a""",
    data(3, 4, 5),
    i32([2, 4], [0, 1]),
)
def gather_and_scatter(a, b):
    changed = a.copy()
    changed[b[:, 0], :, b[:, 1]] *= -1
    return a[b[:, 0], :, b[:, 1]], changed


@case(
    """%number = tensor.extract %b[] : !b
    %stride = arith.index_cast %number : i32 to index
    %r = tensor.extract_slice %a[1, 6] [1, 3] [1, %stride] : !a to !r
    %s = tensor.insert_slice %r into %a[0, 7] [1, 3] [1, %stride] : !r into !a""",
    data(2, 8),
    np.array(-2, np.int32),
)
def slices_with_a_varying_stride(a, b):
    changed = a.copy()
    changed[0, 7:1:-2] = a[1, 6:0:-2]
    return a[1, 6:0:-2], changed


@case(
    """%r = tensor.pad %a low[2] high[0] {
    ^bb0(%i: index):
      %v = tensor.extract %b[%i] : !b
      tensor.yield %v : f32
    } : !a to !r""",
    data(5),
    data(2),
)
def padding_is_computed_only_where_it_is_used(a, b):
    return np.concatenate([b, a])


@case(
    f"%r = tensor.concat dim(1) {', '.join(['%a, %b'] * 5)} : ({', '.join(['!a, !b'] * 5)}) -> !r",
    data(2, 3),
    data(2, 1),
)
def many_pieces(a, b):
    return np.hstack([a, b] * 5)


@case(
    """%one = arith.constant 1 : index
    %rank = tensor.rank %a : !a
    %size = tensor.dim %a, %one : !a
    %half = affine.apply affine_map<(i)[s] -> ((s - i * 4) floordiv 2)>(%rank)[%size]
    %least = affine.min affine_map<(i) -> (i, 3, 4)>(%size)
    %most = scf.execute_region -> index {
      %v = affine.max affine_map<(i) -> (i mod 3, 1)>(%half)
      scf.yield %v : index
    }
    %list = tensor.from_elements %rank, %size, %half, %least, %most, %one : tensor<2x3xindex>
    %r = arith.index_cast %list : tensor<2x3xindex> to !r
    %s = tensor.bitcast %a : !a to !s""",
    data(2, 7),
)
def shapes_and_affine_ops(a):
    return i32([2, 7, -1], [3, 2, 1]), a.view(np.int32)


@case(
    """%flat = tensor.collapse_shape %a [[0, 1]] : !a into tensor<12xf32>
    %r = tensor.expand_shape %flat [[0, 1, 2]] output_shape [2, 3, 2] : tensor<12xf32> into !r
    %shape = arith.constant dense<[6, 2]> : tensor<2xi32>
    %reshaped = tensor.reshape %a(%shape) : (!a, tensor<2xi32>) -> !s
    %s = tensor.cast %reshaped : !s to !s""",
    data(3, 4),
)
def reshapes(a):
    return a.reshape(2, 3, 2), a.reshape(6, 2)


@case(
    """%r = scf.forall (%i, %j) = (0, 0) to (2, 6) step (1, 3) shared_outs(%out = %a) -> !a {
      %tile = tensor.extract_slice %out[%i, %j] [1, 2] [1, 1] : !a to tensor<2xf32>
      %square = arith.mulf %tile, %tile : tensor<2xf32>
      scf.forall.in_parallel {
        tensor.parallel_insert_slice %square into %out[%i, %j] [1, 2] [1, 1] : tensor<2xf32> into !a
      }
    }""",
    data(2, 6),
)
def tiles_in_parallel(a):
    return np.where(np.arange(6) % 3 < 2, a * a, a)


@case("%r = ub.poison : !r\n%s = tensor.empty() : !s")
def undefined_values_are_zeros():
    return i32(0, 0), i32(0, 0, 0)


@case(
    """%weights = arith.constant dense_resource<weights> : !a
    %r = arith.addi %a, %weights : !a""",
    data(2, dtype=np.int32),
)
def dense_resource(a):
    return a + i32(1, 258)


RESOURCES = '{-# dialect_resources: { builtin: { weights: "0x040000000100000002010000" } } #-}'

DIVIDENDS, DIVISORS = i32(7, -7, 7, -7, MIN, MIN, MAX, 0), i32(2, 2, -2, -2, -1, 2, MIN, -3)


@case(
    """%r = arith.divsi %a, %b : !a
    %s = arith.remsi %a, %b : !a
    %t = arith.floordivsi %a, %b : !a
    %u = arith.ceildivsi %a, %b : !a""",
    DIVIDENDS,
    DIVISORS,
)
def signed_division(a, b):
    a, b = a.astype(np.int64), b.astype(np.int64)
    remainder = np.fmod(a, b)
    return tuple(x.astype(np.int32) for x in ((a - remainder) // b, remainder, a // b, -(-a // b)))


@case(
    """%r = arith.divui %a, %b : !a
    %s = arith.remui %a, %b : !a
    %t = arith.ceildivui %a, %b : !a
    %low, %u = arith.mului_extended %a, %b : !a""",
    DIVIDENDS,
    DIVISORS,
)
def unsigned_arithmetic(a, b):
    a, b = (x.view(np.uint32).astype(np.uint64) for x in (a, b))
    return tuple(x.astype(np.int32) for x in (a // b, a % b, (a + b - 1) // b, a * b >> 32))


@case(
    """%r = linalg.map ins(%a : !a) outs(%a : !a) (%x: i64, %unused: i64) {
      %which = arith.index_cast %x : i64 to index
      %y = scf.index_switch %which -> i64
      case 0 {
        scf.yield %x : i64
      }
      case -1 {
        %square = arith.muli %x, %x : i64
        scf.yield %square : i64
      }
      default {
        %big = arith.constant 1000000000000 : i64
        %quotient = arith.divsi %big, %x : i64
        scf.yield %quotient : i64
      }
      linalg.yield %y : i64
    }""",
    np.array([0, -1, 5, 2**32]),
)
def switch_in_a_body(a):
    return np.array([0, 1, 10**12 // 5, 10**12 // 2**32])


def add_arg_reduce_case(name, rows):
    def reference(a):
        return a.argmax(1), a.argmin(1), a.argmax(0)

    reference.__name__ = name
    body = """%r = mg.arg_reduce max %a dim 1 : !a -> !r
    %s = mg.arg_reduce min %a dim 1 : !a -> !s
    %t = mg.arg_reduce max %a dim 0 : !a -> !t"""
    case(body, rows)(reference)


EDGES = [[-0.0, 0, -0.0, 0], [1, np.nan, np.inf, -np.nan], [-np.inf] * 4, [-2, -1, -1, -2]]
for dtype in (np.float16, np.float32, np.float64):
    add_arg_reduce_case(f"extremes_of_{dtype.__name__}", np.array(EDGES, dtype))
for dtype in (np.int8, np.int64):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    add_arg_reduce_case(
        f"extremes_of_{dtype.__name__}", np.array([[0, high, low, high], [low] * 4], dtype)
    )


@case(
    """%r = mg.arg_reduce umax %a dim 0 : !a -> !r
    %s = mg.arg_reduce umin %a dim 0 : !a -> !s""",
    np.array([5, -128, -1, 0, -1], np.int8),
)
def unsigned_extremes(a):
    return a.view(np.uint8).argmax(), a.view(np.uint8).argmin()


@pytest.fixture(scope="module", params=TARGETS)
def compiled(request):
    functions = [case.text(name) for name, case in CASES.items()]
    return Compiled("\n".join([*functions, RESOURCES]), request.param)


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_numpy(compiled, name):
    for actual, expected in zip(
        compiled(name, *CASES[name].inputs), CASES[name].results, strict=True
    ):
        if name == "softmax":
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-30, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("target", TARGETS)
def test_a_small_quotient_less_a_long_integer(target):
    """ptxas loses a borrow here unless it is kept from folding the two."""
    text = """
    func.func @main(%y: tensor<648xi64>) -> tensor<648xi64> {
      %r = mg.map [648] -> tensor<648xi64> {
        %q = mg.index affine_map<(i) -> (i floordiv 9)>
        %wide = arith.index_cast %q : index to i64
        %v = mg.load %y affine_map<(i) -> (i)> : tensor<648xi64>
        %d = arith.subi %wide, %v : i64
        mg.yield %d : i64
      }
      return %r : tensor<648xi64>
    }"""
    y = np.resize(np.array([0, 1 << 32, -(1 << 32), 5, -7]), 648)
    (result,) = Compiled(text, target)("main", y)
    np.testing.assert_array_equal(result, np.arange(648) // 9 - y)
