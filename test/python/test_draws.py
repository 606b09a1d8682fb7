"""Random numbers follow Philox exactly, whatever the control flow's lowering."""

import numpy as np
import pytest
from mlir_helpers import CONDS, TARGETS, Compiled
from random_programs.philox import Generator, philox

import monograph

DISTRIBUTIONS = """
func.func @bits() -> tensor<1xi64> {
  %r = mg.random bits : tensor<1xi64>
  return %r : tensor<1xi64>
}
func.func @uniform() -> (tensor<3x999xf16>, tensor<3x999xf32>, tensor<3x999xf64>) {
  %a = mg.random uniform : tensor<3x999xf16>
  %b = mg.random uniform : tensor<3x999xf32>
  %c = mg.random uniform : tensor<3x999xf64>
  return %a, %b, %c : tensor<3x999xf16>, tensor<3x999xf32>, tensor<3x999xf64>
}
func.func @normal() -> (tensor<20000xf32>, tensor<20000xf64>) {
  %a = mg.random normal : tensor<20000xf32>
  %b = mg.random normal : tensor<20000xf64>
  return %a, %b : tensor<20000xf32>, tensor<20000xf64>
}
func.func @integers(%low: i64, %high: i64) -> tensor<100xi64> {
  %r = mg.random_integer %low, %high : tensor<100xi64>
  return %r : tensor<100xi64>
}
func.func @bytes(%low: i64, %high: i64) -> tensor<100xi8> {
  %r = mg.random_integer %low, %high : tensor<100xi8>
  return %r : tensor<100xi8>
}
func.func @categorical(%weights: tensor<10000x4xf32>) -> tensor<10000xi64> {
  %r = mg.random_categorical %weights : tensor<10000x4xf32> -> tensor<10000xi64>
  return %r : tensor<10000xi64>
}
"""

# Row i is drawn if taken[i], and one more draw is made but never used.
LOOP = """
!rows = tensor<6x5xi64>
func.func @main(%taken: tensor<6xi1>) -> !rows {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c6 = arith.constant 6 : index
  %zeros = tensor.empty() : !rows
  %r = scf.for %i = %c0 to %c6 step %c1 iter_args(%rows = %zeros) -> !rows {
    %p = tensor.extract %taken[%i] : tensor<6xi1>
    %next = scf.if %p -> !rows {
      %row = mg.random bits : tensor<5xi64>
      %new = tensor.insert_slice %row into %rows[%i, 0] [1, 5] [1, 1] : tensor<5xi64> into !rows
      scf.yield %new : !rows
    } else {
      scf.yield %rows : !rows
    }
    scf.yield %next : !rows
  }
  %unused = mg.random normal : tensor<2xf32>
  return %r : !rows
}
"""


@pytest.fixture(scope="module", params=TARGETS)
def draw(request):
    return Compiled(DISTRIBUTIONS, request.param)


def seeded(seed=0xFEDCBA9876543210):
    monograph.runtime.manual_seed(seed)
    return Generator(seed)


def fraction(bits, precision):
    return (bits >> (64 - precision)) * 2.0**-precision


def test_the_reference_gives_the_known_answers_of_random123():
    assert philox([0] * 4, [0] * 2) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    ones = 0xFFFFFFFF
    assert philox([ones] * 4, [ones] * 2) == (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)
    digits_of_pi = [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344], [0xA4093822, 0x299F31D0]
    assert philox(*digits_of_pi) == (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1)


def test_the_first_draw_of_seed_zero_is_the_first_known_answer(draw):
    seeded(0)
    assert draw("bits")[0].view(np.uint64) == 0xE169C58D6627E8D5


def test_uniform(draw):
    reference = seeded()
    for actual, precision in zip(draw("uniform"), [11, 24, 53], strict=True):
        np.testing.assert_array_equal(actual, fraction(reference.bits(actual.shape)[0], precision))


def test_normal(draw):
    reference = seeded()
    for actual, precision in zip(draw("normal"), [24, 53], strict=True):
        first, second = (fraction(half, precision) for half in reference.bits(actual.shape))
        expected = np.sqrt(-2 * np.log(1 - first)) * np.cos(2 * np.pi * second)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=2.0 ** (7 - precision))
        assert abs(actual.mean()) < 0.03
        assert abs(actual.std() - 1) < 0.03


@pytest.mark.parametrize(("low", "high"), [(1, 7), (-3, -2), (-(2**63), 2**63 - 1), (0, 3 << 61)])
def test_integers(draw, low, high):
    reference = seeded()
    (actual,) = draw("integers", np.array(low), np.array(high))
    np.testing.assert_array_equal(actual, reference.integers(low, high, actual.shape))


@pytest.mark.parametrize(
    ("low", "high", "message"),
    [(3, 3, "empty range that ends at 3"), (-129, 0, "bound -129"), (0, 257, "bound 257")],
)
def test_bad_ranges(draw, low, high, message):
    with pytest.raises(monograph.DeviceFault, match=message):
        draw("bytes", np.array(low), np.array(high))


def test_categorical(draw):
    seeded()
    (choices,) = draw("categorical", np.tile(np.float32([0, 1, 6, 3]), (10000, 1)))
    counts = np.bincount(choices, minlength=4)
    assert counts[0] == 0
    np.testing.assert_allclose(counts[1:], [1000, 6000, 3000], atol=4 * 50)


@pytest.mark.parametrize(
    ("row", "message"),
    [([0, 0, 0, 0], "are zero"), *(([1, bad, 1, 1], "negative") for bad in (-1, np.inf, np.nan))],
)
def test_bad_weights(draw, row, message):
    weights = np.ones((10000, 4), np.float32)
    weights[7777] = row
    with pytest.raises(monograph.DeviceFault, match=message):
        draw("categorical", weights)


@pytest.mark.parametrize("cond", CONDS)
@pytest.mark.parametrize("target", TARGETS)
def test_each_trip_and_call_draws_anew_and_an_untaken_arm_does_not(target, cond):
    compiled = Compiled(LOOP, target, cond)
    for seed in (1, 2):
        reference = seeded(seed)
        for taken in ([1, 0, 0, 1, 1, 0], [0] * 6, [1] * 6):
            expected = [reference.bits([5])[0] if p else np.zeros(5, np.uint64) for p in taken]
            reference.bits([2])
            (actual,) = compiled("main", np.array(taken, bool))
            np.testing.assert_array_equal(actual.view(np.uint64), expected)
