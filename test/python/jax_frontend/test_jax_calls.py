"""`jit` is called as `jax.jit` is, and `compile` takes functions, exports and StableHLO."""

import copy
import dataclasses
import re
import subprocess
import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax_helpers import TARGETS, agrees, assert_same, line_of, normal, reference
from mlir_helpers import HAS_GPU

import monograph
from monograph._paths import find_tool
from monograph.jax import compile, jit


class Pair(NamedTuple):
    first: jax.Array
    second: jax.Array | None


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Scaled:
    values: jax.Array
    factor: int = dataclasses.field(metadata={"static": True})


def halve(x):
    return lax.while_loop(lambda s: abs(s[0]).max() > 1, lambda s: (s[0] / 2, s[1] + 1), (x, 0))


def test_pytrees():
    def function(pair, *, table):
        scaled = table["b"]
        return {
            "z": Pair(pair.first + table["a"], None),
            "y": [scaled.values * scaled.factor, scaled],
        }

    fast, x = jit(function), jnp.arange(3.0)
    for factor in (2, 3):
        table = {"b": Scaled(x, factor), "a": 1.5}
        results = fast(Pair(x, None), table=table)
        assert_same(results, jax.jit(function)(Pair(x, None), table=table))
        assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(results))


def test_each_kind_of_arguments_compiles_once():
    fast = jit(lambda x: x * 2)
    for x in (np.ones(2), jnp.zeros(2), np.ones(3), np.ones(2, np.int8), 1.0, 2.0, np.float32(2)):
        assert_same(fast(x), jnp.asarray(x) * 2)
    assert len(fast.programs) == 5
    with jax.enable_x64():
        assert fast(np.ones(2)).dtype == np.float64
    fast.clear_cache()
    assert not fast.programs


@pytest.mark.parametrize(
    "static", [{"static_argnames": "how"}, *({"static_argnums": n} for n in (1, (1,), np.int64(1)))]
)
def test_static_arguments(static):
    @jit(**static, donate_argnums=0)
    def function(x, how):
        return x.sum() if how == "sum" else x * how

    x = np.arange(3, dtype=np.int32)
    assert function(x, "sum") == function(x, how="sum") == 3
    assert [function(x, how).dtype for how in (1, 1.0)] == [np.int32, np.float32]
    with pytest.raises(ValueError, match="Non-hashable static arguments"):
        function(x, [1])


def test_weak_types_are_kept():
    def function(x, number):
        return x * number, number + 1

    arguments = jnp.ones(2, jnp.bfloat16), 2.0
    actual, expected = jit(function)(*arguments), jax.jit(function)(*arguments)
    assert_same(actual, expected)
    assert [x.weak_type for x in actual] == [x.weak_type for x in expected] == [False, True]


def test_odd_signatures():
    assert_same(jit(lambda: jnp.arange(3))(), jnp.arange(3))
    assert jit(lambda x: None)(1) is None
    agrees(lambda unused, x: (x, x, 7), normal(2), normal(3))
    gradient = jit(jax.grad(lambda n, x: x * n, (0, 1), allow_int=True))(3, 2.0)
    assert (gradient[0].dtype, gradient[1]) == (jax.dtypes.float0, 3)


def test_a_method():
    class Model:
        @jit(static_argnums=0)
        def apply(self, x):
            return x + 1

    assert Model().apply(1) == 2


def test_it_is_inspected_and_copied_as_a_function():
    fast = jit(halve)
    assert fast.eval_shape(normal(3)) == jax.jit(halve).eval_shape(normal(3))
    assert not fast.programs
    assert "halve" in repr(fast)
    fast(normal(3))
    assert copy.deepcopy([fast]) == [fast]


def test_it_is_traced_into_a_transformation():
    inner = jit(lambda x: x * x)
    assert jax.grad(inner)(3.0) == 6
    assert_same(jit(jax.vmap(inner))(jnp.arange(3.0)), jnp.array([0.0, 1, 4]))
    with jax.disable_jit():
        assert inner(3) == 9
    assert not inner.programs


def test_wrong_arguments():
    with pytest.raises(TypeError, match=r"kwargs\['name'\] is a str, not an array"):
        compile(lambda name: 0, (), {"name": "x"})
    with pytest.raises(TypeError, match="at path name"):
        jit(lambda name: 0)(name="x")
    program = compile(lambda x: x[0] + 1, ([np.ones(2, np.float32)],))
    with pytest.raises(TypeError, match="was compiled for"):
        program(np.ones(2, np.float32))
    with pytest.raises(
        ValueError, match=r"args\[0\]\[0\]: expected float32\[2\], got float32\[3\]"
    ):
        program([np.ones(3, np.float32)])
    with pytest.raises(TypeError, match="cannot be traced"):
        jax.jit(program)([np.ones(2, np.float32)])


def test_errors_of_tracing_name_the_function_and_its_argument():
    def function(x, count):
        return x if count else -x

    message = f"function at {re.escape(line_of(function, 'def '))} .* the argument count"
    with pytest.raises(jax.errors.TracerBoolConversionError, match=message):
        jit(function)(1.0, 2)


def test_each_compile_traces_again():
    def function(x):
        return x * factors.pop()

    factors = [2, 3]
    assert [compile(function, (1,))(1) for _ in range(2)] == [3, 2]


def test_results_outlive_later_calls():
    fast = jit(lambda x: x + 1)
    results = [fast(jnp.full(5, n)) for n in range(20)]
    del fast
    assert [int(result[4]) for result in results] == list(range(1, 21))


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_calls_keep_their_order_with_jaxs_own_work():
    @jax.jit
    def slowly(x, busy):
        for _ in range(10):
            busy = jnp.tanh(busy @ busy)
        return x + jnp.minimum(abs(busy[0, 0]), 0).astype(x.dtype)

    fast, busy = jit(lambda x: x + 1), jnp.ones((4096, 4096))
    x, late_reads = jnp.zeros(1 << 20, jnp.int32), []
    for n in range(8):
        x = fast(slowly(x, busy))
        # JAX drops this result while its reader still waits, and the next call may reuse it.
        late_reads.append(slowly(fast(jnp.full_like(x, n)), busy))
        fast(jnp.full_like(x, -1))
    assert (x == 8).all()
    assert [(int(y.min()), int(y.max())) for y in late_reads] == [(n, n) for n in range(1, 9)]


@pytest.mark.skipif(HAS_GPU, reason="needs a machine with no GPU")
def test_a_program_for_a_gpu_can_only_be_saved(tmp_path):
    program = compile(lambda x: x * np.arange(2000.0), (1.0,), target="sm_90")
    program.save(tmp_path / "p.mgx")
    assert (tmp_path / "p.mgx").stat().st_size > 8000
    with pytest.raises(RuntimeError, match="compiled for a GPU, but JAX has none"):
        program(1.0)


def test_a_saved_program_runs_without_python(tmp_path):
    weights = np.arange(2000, dtype=np.float32)
    program = compile(lambda p: halve(p["x"] * weights[::-1].copy())[1], ({"x": np.float32(1)},))
    assert sum(program.report()["nodes"][kind] for kind in ("while", "resident")) == 1
    assert program.instance()({"x": np.float32(2)}) == 12
    program.save(tmp_path / "p.mgx")
    command = [find_tool("monograph-run"), tmp_path / "p.mgx", "--input=f32=4"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "i32=13\n"
    assert monograph.load(tmp_path / "p.mgx")(jnp.float32(4)) == 13


def test_the_report_names_python_lines():
    def function(x):
        sums = jnp.cumsum(x, 0)
        more = jnp.cumsum(sums * sums, 0)
        return jnp.sort(more, 0)

    report = compile(function, (jax.ShapeDtypeStruct((5000, 9), jnp.float32),)).report()
    lines = {step["location"].rpartition(":")[0] for step in report["profile"]}
    assert {line_of(function, text) for text in ("sums =", "more =", "return")} <= lines
    assert all(line.startswith(__file__) for line in lines)


def mixed(x):
    sums = jnp.cumsum(lax.erf(x), 1) + jax.random.uniform(jax.random.key(0), x.shape)
    return {"best": lax.top_k(sums, 2), "halved": halve(lax.erf_inv(jnp.tanh(x) / 2) * 9)}


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_exports(platform, tmp_path):
    x = normal(3, 5)
    exported = jax.export.export(jax.jit(mixed), platforms=[platform])(x)
    (tmp_path / "f.jax").write_bytes(exported.serialize())
    for source in (exported, tmp_path / "f.jax"):
        assert_same(compile(source)(x), reference(mixed, x))


def test_an_export_for_any_shape():
    kind = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 2"), jnp.float32)
    exported = jax.export.export(jax.jit(lambda x: x.reshape(-1) / x.shape[0]))(kind)
    x = normal(4, 2)
    assert_same(compile(exported, (x,))(x), x.reshape(-1) / 4)
    with pytest.raises(monograph.CompileError, match="give example arguments"):
        compile(exported)


@pytest.mark.parametrize("platforms", [["cpu"], ["tpu", "cuda"]])
def test_an_export_that_a_function_calls(platforms):
    kind = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), jnp.float32)
    exported = jax.export.export(jax.jit(lambda x: x.cumsum() / x.size), platforms=platforms)(kind)
    fast = jit(lambda x: lax.fori_loop(0, 2, lambda _, x: exported.call(x), x))
    assert_same(fast(jnp.array([4.0, 8.0])), jnp.array([1.0, 4.0]))


@pytest.mark.parametrize("target", TARGETS)
def test_stablehlo_text(target):
    x = normal(3, 5)
    text = jax.jit(mixed).lower(x).as_text()
    assert_same(compile(text, target=target)(x), tuple(jax.tree.leaves(reference(mixed, x))))


def test_stablehlo_that_jax_does_not_write(tmp_path):
    (tmp_path / "f.mlir").write_text("""
    func.func @main(%p: tensor<i1>, %x: tensor<4xi32>) -> tensor<4xi32> {
      %r = "stablehlo.if"(%p) ({
        %exponents = stablehlo.constant dense<[3, -1, -3, 0]> : tensor<4xi32>
        %powers = stablehlo.power %x, %exponents : tensor<4xi32>
        stablehlo.return %powers : tensor<4xi32>
      }, {
        %sorted = "stablehlo.sort"(%x) ({
        ^bb0(%a: tensor<i32>, %b: tensor<i32>):
          %before = stablehlo.compare GT, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
          stablehlo.return %before : tensor<i1>
        }) : (tensor<4xi32>) -> tensor<4xi32>
        stablehlo.return %sorted : tensor<4xi32>
      }) : (tensor<i1>) -> tensor<4xi32>
      return %r : tensor<4xi32>
    }""")
    program, x = compile(str(tmp_path / "f.mlir")), np.array([-3, 2, -1, 5], np.int32)
    assert program(True, x).tolist() == [-27, 0, -1, 1]
    assert program(False, x).tolist() == [5, 2, -1, -3]


def test_the_dot_and_map_of_older_stablehlo():
    program = compile("""
    func.func @main(%a: tensor<2x3xi32>, %x: tensor<3xi32>, %y: tensor<2xi32>) -> tensor<2xi32> {
      %product = stablehlo.dot %a, %x : (tensor<2x3xi32>, tensor<3xi32>) -> tensor<2xi32>
      %r = "stablehlo.map"(%product, %y) ({
      ^bb0(%first: tensor<i32>, %second: tensor<i32>):
        %gap = stablehlo.subtract %first, %second : tensor<i32>
        stablehlo.return %gap : tensor<i32>
      }) {dimensions = array<i64: 0>} : (tensor<2xi32>, tensor<2xi32>) -> tensor<2xi32>
      return %r : tensor<2xi32>
    }""")
    a = np.arange(6, dtype=np.int32).reshape(2, 3)
    assert program(a, a[1], a[:, 2]).tolist() == (a @ a[1] - a[:, 2]).tolist()


def test_64_bit_results_are_not_narrowed():
    program = compile("""
    func.func @main(%x: tensor<i32>) -> tensor<i64> {
      %wide = stablehlo.convert %x : (tensor<i32>) -> tensor<i64>
      %square = stablehlo.multiply %wide, %wide : tensor<i64>
      return %square : tensor<i64>
    }""")
    assert np.asarray(program(2**20)) == 2**40


def test_pytorch_is_not_imported():
    script = """
import sys, monograph.jax
assert monograph.jax.jit(lambda x: x + 1)(1) == 2 and monograph.jax.jit(lambda: 3)() == 3
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
