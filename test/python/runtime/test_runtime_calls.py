"""Arguments and results of a plain call."""

import collections
import random
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from runtime_helpers import SAMPLES, compile_text, load_text, needs_gpu, run_python, vector

import monograph
from monograph import runtime


def test_results_belong_to_the_caller(samples, device):
    inputs = [vector(device) * i for i in range(50)]
    results = [samples(x, x) for x in inputs]
    assert [r.tolist() for r in results] == [(2 * x).tolist() for x in inputs]


def test_out_is_written_and_returned(samples, device):
    out = torch.empty(4, device=device)
    assert samples(vector(device), vector(device), out=out) is out
    assert out.tolist() == [2, 4, 6, 8]


def test_out_may_be_an_input(samples, device):
    x = torch.randn(64, 64, device=device)
    expected = x.T.clone()
    samples.entry("transpose")(x, out=x)
    assert torch.equal(x, expected)


LAYOUTS = {
    "permuted": lambda base: base[:24].view(4, 2, 3).permute(1, 2, 0),
    "sliced": lambda base: base[:120].view(3, 5, 8)[1:, 1:4, 2:6],
    "stepped": lambda base: base[:48:2].view(2, 3, 4),
    "misaligned": lambda base: base[1:25].view(2, 3, 4),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("is_bound", [False, True])
def test_any_layout(samples, device, layout, is_bound):
    double = samples.entry("double")
    x = LAYOUTS[layout](torch.arange(200.0, device=device))
    memory, expected = torch.zeros(2, 200, device=device)
    out = LAYOUTS[layout](memory)
    LAYOUTS[layout](expected).copy_(2 * x)
    double.bind(x, out=out).replay() if is_bound else double(x, out=out)
    assert torch.equal(memory, expected)


def test_broadcast_input(samples, device):
    x = vector(device).expand(2, 3, 4)
    assert torch.equal(samples.entry("double")(x), 2 * x)
    assert torch.equal(samples.entry("double").bind(x).replay(), 2 * x)
    with pytest.raises(ValueError, match=r"result 0 .* its elements share memory"):
        samples.entry("double")(x.clone(), out=x)


def test_lazily_negated_input(samples, device):
    x = torch._neg_view(vector(device))
    assert samples(x, x).tolist() == [-2, -4, -6, -8]
    with pytest.raises(ValueError, match="negated"):
        samples.bind(x, x)


def test_mutated_input(samples, device):
    memory = torch.zeros(8, device=device)
    assert samples.entry("add_to")(memory[::2], vector(device)) == ()
    assert memory.tolist() == [1, 0, 2, 0, 3, 0, 4, 0]


@pytest.mark.parametrize("other", [slice(0, 4), slice(2, 6), slice(0, 8, 2)])
def test_a_mutated_input_overlaps_nothing(samples, device, other):
    memory = torch.ones(8, device=device)
    with pytest.raises(ValueError, match=r"input 0 of @add_to is written, and overlaps input 1"):
        samples.entry("add_to")(memory[:4], memory[other])
    assert memory.tolist() == [1] * 8


def test_results_may_not_overlap(samples, device):
    out = torch.empty(4, device=device)
    with pytest.raises(ValueError, match=r"result 0 .* overlaps result 1"):
        samples.entry("pooled")(vector(device), out=(out, out))


def test_scalars(samples):
    values = [True, -128, 2**40 + 1, -1.5, 0.1]
    scalars = samples.entry("scalars")
    assert [r.item() for r in scalars(*values)] == values
    assert [r.item() for r in scalars.bind(*values).replay()] == values
    assert scalars(np.bool_(False), torch.tensor(5, dtype=torch.int8), 0, 1, 2)[1] == 5
    with pytest.raises(ValueError, match=r"input 1 .* 128 is out of the range of i8"):
        scalars(True, 128, 0, 0.0, 0.0)
    with pytest.raises(ValueError, match=r"input 2 .* expected i64, got the float 1.5"):
        scalars(True, 1, 1.5, 0.0, 0.0)


def test_empty_tensors(samples, device):
    nothing, copy = samples.entry("empty")(torch.empty(0, 2, device=device), vector(device))
    assert nothing.shape == (0, 2) and copy.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x[:3], "input 1 ('y') of @main: expected 4xf32, got 3xf32"),
        (lambda x: x[None], "expected 4xf32, got 1x4xf32"),
        (lambda x: x.double(), "expected 4xf32, got 4xf64"),
        (lambda x: x.bool(), "expected 4xf32, got 4xi1"),
        (lambda x: x.cfloat(), "expected 4xf32, got 4xcomplex64"),
        (lambda x: x.to(torch.float8_e5m2), "expected 4xf32, got 4xf8E5M2"),
        (lambda x: x.to(torch.float8_e5m2fnuz), "tensors of float8_e5m2fnuz are not supported"),
        (lambda x: x.to("meta"), "expected a tensor with data, got one on meta"),
        (lambda x: x.to_sparse(), "expected a dense tensor"),
        (lambda x: 1.0, "expected 4xf32, got f32"),
        (lambda x: x.tolist(), "input 1 ('y') of @main: expected a tensor, got list"),
    ],
)
def test_wrong_argument(samples, device, change, message):
    x = vector(device)
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        samples(x, change(x))
    assert samples(x, x).tolist() == [2, 4, 6, 8]


def test_wrong_count_or_name(samples, device):
    x = vector(device)
    with pytest.raises(TypeError, match="expected 2, got 1"):
        samples(x)
    with pytest.raises(TypeError, match="no keyword arguments"):
        samples(x, y=x)
    with pytest.raises(TypeError, match="out: expected 1 tensors, got 2"):
        samples(x, x, out=(x, x))
    with pytest.raises(ValueError, match=r"no entry named 'mian'; it has \[.*'double'"):
        samples.entry("mian")


class Foreign:
    """An array of a library that we know only through DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    def __array_namespace__(self):
        return np


def test_numpy_and_dlpack():
    samples = load_text(SAMPLES, "cpu")
    x = np.arange(4, dtype=np.float32)
    result = samples(x[::-1], x.astype(">f4"))
    assert type(result) is np.ndarray and result.flags.writeable and result.tolist() == [3] * 4
    assert samples(Foreign(x), x).tolist() == [0, 2, 4, 6]
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        samples(x, x, out=x)


def test_runs_without_torch(tmp_path):
    (tmp_path / "p.mgx").write_bytes(compile_text(SAMPLES, "cpu"))
    script = """
        import numpy as np
        program, x = monograph.load(sys.argv[1]), np.ones(4, np.float32)
        kept = program(x, x), program.bind(x, x).replay(), program.get_state()["total"]
        print(*kept, "torch" in sys.modules)
    """
    printed = run_python(script, tmp_path / "p.mgx")
    assert printed == "[2. 2. 2. 2.] [2. 2. 2. 2.] [10. 20. 30. 40.] False\n"


class Nested(torch.nn.Module):
    def forward(self, pair, times, *, named):
        total = (pair[0] + pair[1]) * times + named["a"] - named["b"]
        return collections.OrderedDict(total=total, rest=[pair[0] * 2, None])


def test_nested_arguments_and_results(device):
    x, y = vector(device), vector(device) * 10
    args, kwargs = ([x, y], 3), {"named": {"a": x + 1, "b": y + 1}}
    program, expected = monograph.compile(Nested(), args, kwargs), Nested()(*args, **kwargs)
    reordered = {"b": y + 1, "a": x + 1}
    torch.testing.assert_close(program((x, y), 3, named=reordered), expected)

    out = collections.OrderedDict(total=torch.empty_like(x), rest=[None, None])
    assert program(*args, **kwargs, out=out)["total"] is out["total"]
    assert torch.equal(out["total"], expected["total"])
    for other in (4, 3.0, x):
        with pytest.raises(ValueError, match=r"args\[1\]: .* compiled for the constant 3"):
            program([x, y], other, **kwargs)
    with pytest.raises(TypeError, match=r"args\[0\]: expected 2 items, got 1"):
        program([x], 3, **kwargs)
    with pytest.raises(TypeError, match=r"kwargs\['named'\]: expected the keys \['a', 'b'\]"):
        program(*args, named={"a": x})


Bounds = collections.namedtuple("Bounds", "least most")


class FindBounds(torch.nn.Module):
    def forward(self, x):
        return Bounds(x.min(), x.max())


def test_an_unknown_container_is_a_tuple(tmp_path):
    program = monograph.compile(FindBounds(), (vector("cpu"),))
    assert program(vector("cpu")).most == 4
    program.save(tmp_path / "p.mgx")
    script = """
        import numpy
        bounds = monograph.load(sys.argv[1])(numpy.arange(4, dtype="f4"))
        print(type(bounds).__name__, *bounds)
    """
    assert run_python(script, tmp_path / "p.mgx") == "tuple 0.0 3.0\n"


def test_a_call_picks_the_entry_that_fits(device):
    module = torch.nn.Softmax(-1)
    examples = [torch.randn(size, device=device) for size in (3, 5)]
    program = monograph.compile(module, entries=[monograph.Entry((x,)) for x in examples])
    for x in examples:
        torch.testing.assert_close(program(x), module(x))
    with pytest.raises(ValueError, match=r"(?s)fit no version.*\(3xf32\).*\(5xf32\).*shape \[4\]"):
        program(vector(device))


@pytest.mark.parametrize("shares_instance", [False, True])
def test_eight_threads_give_the_results_of_one(samples, device, shares_instance):
    def work(number):
        spin = (samples if shares_instance else samples.instance()).entry("spin")
        with runtime.stream(runtime.Stream(device)):
            x = torch.full((64, 64), float(number), device=device)
            for _ in range(20):
                x = spin(x, 7)
            return x.unique().tolist()

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, range(8))) == [[number + 140] for number in range(8)]


@pytest.mark.parametrize("cond", ["graph", "native"])
def test_profile(device, cond):
    spin = load_text(SAMPLES, device, cond).entry("spin")
    x, out = torch.zeros(2, 64, 64, device=device)
    nodes = spin.profile(x, 64, out=out)
    assert out.unique().tolist() == [64]
    assert sum(node["runs"] for node in nodes) >= 64
    assert all((node["microseconds"] > 0) == (node["runs"] > 0) for node in nodes)
    assert any(re.search(r":\d+:\d+", node["location"]) for node in nodes)


@needs_gpu
def test_wrong_device():
    on_host, on_gpu = vector("cpu"), vector("cuda")
    with pytest.raises(ValueError, match=r"input 1 .* expected a tensor on cuda:0, got one on cpu"):
        load_text(SAMPLES, "cuda")(on_gpu, on_host)
    with pytest.raises(ValueError, match=r"input 1 .* expected a tensor on cpu, got one on cuda:0"):
        load_text(SAMPLES, "cpu")(on_host, on_gpu)
    with pytest.raises(ValueError, match="pinned"):
        load_text(SAMPLES, "cuda").entry("pick").bind(on_gpu, torch.tensor(1))
    with pytest.raises(ValueError, match="cannot run on cuda:0"):
        monograph.Program.from_bytes(compile_text(SAMPLES, "cpu"), device="cuda")


@needs_gpu
def test_pinned_tensors_are_used_in_place():
    samples, x = load_text(SAMPLES, "cuda"), vector("cpu").pin_memory()
    for _ in range(3):
        samples.entry("add_to")(x, vector("cpu").pin_memory())
    samples.check()
    assert x.tolist() == [4, 8, 12, 16]


@needs_gpu
def test_cupy():
    cupy = pytest.importorskip("cupy")
    samples = load_text(SAMPLES, "cuda")
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.arange(8, dtype=cupy.float32)
        result = samples(x[::2], x[::-2])
        assert type(result) is cupy.ndarray and result.tolist() == [7] * 4
        samples.entry("add_to")(result, x[:4])
        assert result.tolist() == [7, 8, 9, 10]


@needs_gpu
def test_calls_are_ordered_on_the_current_torch_stream():
    spin, x = load_text(SAMPLES, "cuda").entry("spin"), torch.zeros(64, 64, device="cuda")
    torch.cuda.synchronize()
    results = []
    for stream in (torch.cuda.Stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(10_000_000)
            results.append(spin(x + 1, 2001) + 1)
    torch.cuda.synchronize()
    assert [result.unique().tolist() for result in results] == [[2003]] * 2


def test_a_written_input_is_refused_only_if_it_shares_an_element(samples, device):
    rng, outcomes = random.Random(0), set()
    for _ in range(200):
        memory = torch.arange(40.0, device=device)
        x, y = (memory[rng.randrange(8) :: rng.randrange(1, 9)][:4] for _ in range(2))
        sums, is_shared = (x + y).tolist(), bool(set(x.tolist()) & set(y.tolist()))
        outcomes.add(is_shared)
        if is_shared:
            with pytest.raises(ValueError, match="is written, and overlaps"):
                samples.entry("add_to")(x, y)
        else:
            samples.entry("add_to")(x, y)
            assert x.tolist() == sums
    assert outcomes == {False, True}


def test_versioned_capsules_say_what_is_read_only():
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    program, x = load_text(SAMPLES, "cpu"), np.ones(4, np.float32)
    x.flags.writeable = False
    assert np.from_dlpack(program(Foreign(x), Foreign(x))).tolist() == [2] * 4
    with pytest.raises(ValueError, match="is written, but the array is read-only"):
        program.entry("add_to")(Foreign(x), np.ones(4, np.float32))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
def test_only_the_compiler_decodes_a_file(device, tmp_path, encoding):
    path = tmp_path / "-samples.mlir"
    path.write_text("// 5 µs\r\n" + SAMPLES, encoding=encoding)
    x = vector(device)
    assert monograph.compile(path, (x, x))(x, x).tolist() == [2, 4, 6, 8]
