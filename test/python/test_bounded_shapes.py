"""One graph serves every size up to a bound, and refuses the others."""

import itertools

import pytest
import torch
import transformers
from torch import nn
from torch.export import Dim
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from torch_helpers import DEVICE, HAS_GPU, called_libraries

import monograph

ROWS, COLUMNS = Dim("rows", max=6), Dim("columns", max=20)
BOTH = {0: ROWS, 1: COLUMNS}
SHAPES = list(itertools.product((0, 1, 2, 6), (0, 1, 7, 20)))
GPU_OR_EMULATOR = None if HAS_GPU else "sm_90-emulated"


@pytest.fixture(autouse=True)
def poisoned_padding(monkeypatch):
    monkeypatch.setenv("MONOGRAPH_CHECK", "1")
    torch.manual_seed(0)


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, device=DEVICE)


def count_entries(program):
    return len(program.describe()["entries"])


def check_at_all_shapes(function, shapes=SHAPES):
    program = monograph.compile(function, (randn(3, 8), randn(3, 8)), dynamic_shapes=(BOTH, BOTH))
    for shape in shapes:
        monograph.verify(program, function, (randn(*shape), randn(*shape)))
    return program


def test_one_entry_serves_every_size():
    def function(x, y):
        flat = torch.cat([x.T.reshape(-1), y.flatten()])
        return x @ y.T, x.softmax(1), y.mean(0), flat.cumsum(0), x.sort(0).values / x.shape[1]

    assert count_entries(check_at_all_shapes(function)) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: (x[y > 0], x[y > 0].mean(), x[y.sum(1) > 0]),
        lambda x, y: (x[y > 9].var(correction=-1), x[y > 0].var(correction=-1)),
        lambda x, y: ((x > y).nonzero(), torch.where(x > 0), x.masked_select(y > 1)),
        lambda x, y: torch.unique((x * 2).long(), return_inverse=True, return_counts=True),
        lambda x, y: torch.unique_consecutive(
            (x > 0).long(), return_inverse=True, return_counts=True
        ),
        lambda x, y: torch.unique_consecutive((x > 0).long().flatten(), dim=0),
        lambda x, y: x.flatten()[: (y > 0).sum().item()] * 2,
        lambda x, y: x.flatten()[(y > 0).sum().item() - 3 :].sum(),
        lambda x, y: x.index_put((y > 0,), y[y > 0]),
    ],
)
def test_sizes_that_depend_on_data(function):
    check_at_all_shapes(function)


def test_a_slice_of_at_most_one_row_is_broadcast():
    def function(x, y):
        rows = x[y.sum(1) > 0]
        first, last, moved = rows[:1], rows[-1:], rows.clone()
        moved -= first
        chosen = torch.where((last < rows) & (first != 0), first, rows / last)
        return moved, chosen, torch.max(first, rows[1:]), first * last

    check_at_all_shapes(function)


def test_static_arguments_give_a_result_whose_size_depends_on_data():
    x = torch.tensor([1.0, -2, 3, -4], device=DEVICE)
    program = monograph.compile(lambda x: x[x > 0], (x,))
    assert program.describe()["entries"][0]["results"][0]["bounds"] == [4]
    bound = program.bind(x)
    assert bound.replay().tolist() == program(x).tolist() == [1, 3]
    x.abs_()
    assert bound.replay().tolist() == [1, 2, 3, 4]
    capture = monograph.runtime.graph(monograph.runtime.Graph())
    with pytest.raises(ValueError, match="depends on data"), capture:
        program(x)


def test_derived_sizes():
    def function(x, y, z):
        return x + y[1:] + z.view(-1, 2).sum(1)

    shapes = {"x": {0: ROWS}, "y": {0: ROWS + 1}, "z": {0: 2 * ROWS}}
    program = monograph.compile(function, (randn(3), randn(4), randn(6)), dynamic_shapes=shapes)
    for n in (1, 2, 6):
        monograph.verify(program, function, (randn(n), randn(n + 1), randn(2 * n)))
    with pytest.raises(ValueError, match=r"input 2 \('z'\) of 7xf32.*z.shape\[0\] is 7"):
        program(randn(3), randn(4), randn(7))


def test_an_exported_program_and_its_artifact(tmp_path):
    module = nn.Linear(4, 3).to(DEVICE)
    exported = torch.export.export(module, (randn(2, 4),), dynamic_shapes=({0: ROWS},))
    torch.export.save(exported, tmp_path / "linear.pt2")
    monograph.compile(tmp_path / "linear.pt2").save(tmp_path / "linear.mgx")
    program = monograph.load(tmp_path / "linear.mgx")
    (described,) = program.describe()["entries"][0]["inputs"]
    assert (described["type"], described["bounds"]) == ("?x4xf32", [6, 4])
    assert [6, 3] in [buffer.get("bounds") for buffer in program.report()["buffers"]]
    for rows in (0, 1, 5, 6):
        monograph.verify(program, module, (randn(rows, 4),))


def test_entries_and_examples_of_one_row():
    entry = monograph.Entry(kwargs={"x": randn(1, 2)}, dynamic_shapes={"x": {0: ROWS}})
    assert "mg.bounds = [6, 2]" in monograph.to_mlir(lambda x: -x, entries=[entry])


def test_a_dim_with_no_max_is_refused():
    with pytest.raises(monograph.CompileError, match=r"'x' has no bound on dimension 0.*max=32"):
        monograph.compile(lambda x: -x, (randn(3),), dynamic_shapes=({0: Dim("n")},))


def test_wrong_sizes_are_refused_before_anything_runs():
    program = check_at_all_shapes(lambda x, y: x + y, shapes=[])
    out = torch.zeros(3, 8, device=DEVICE)
    for shapes, message in [
        (((7, 8), (7, 8)), r"input 0 \('x'\) of @main: dimension 0 is 7, past its bound of 6"),
        (((3, 8), (3, 9)), r"input 0 \('x'\) of 3x8xf32 with input 1 \('y'\) of 3x9xf32"),
        (((3,), (3, 8)), r"input 0 \('x'\) of @main: expected \?x\?xf32, got 3xf32"),
        (((2, 8), (2, 8)), "result 0 of @main: expected 2x8xf32, got 3x8xf32"),
    ]:
        with pytest.raises(ValueError, match=message):
            program(*(randn(*shape) for shape in shapes), out=out)
    assert not out.any()


def test_nothing_beyond_the_tensors_is_touched():
    program = check_at_all_shapes(lambda x, y: (x * y).softmax(0), shapes=[])
    memory = torch.full((3, 4, 10), torch.nan, device=DEVICE)
    x, y, out = memory[:, 1:3, :5]
    x.normal_(), y.normal_()
    program(x, y, out=out)
    torch.testing.assert_close(out, (x * y).softmax(0))
    assert memory.isnan().sum() == memory.numel() - 30


def test_bound_calls_of_different_sizes_take_turns():
    program = check_at_all_shapes(lambda x, y: x.sum(0) * y, shapes=[])
    arguments = [(randn(*shape), randn(*shape)) for shape in ((2, 3), (6, 20), (1, 1))]
    calls = [program.bind(*pair) for pair in arguments]
    for call, (x, y) in itertools.chain(*[list(zip(calls, arguments, strict=True))] * 2):
        x.normal_()
        torch.testing.assert_close(call.replay(), x.sum(0) * y)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x + 1 if x.shape[0] > 1 else y,
        lambda x, y: x.sum() if x.numel() else y.new_ones(()),
        lambda x, y: x.squeeze(1),
        lambda x, y: torch.cat([x[1:], y.sum(0, keepdim=True)]),
    ],
)
def test_what_the_trace_assumed_of_small_sizes_is_not_relied_on(function):
    assert count_entries(check_at_all_shapes(function)) > 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum() / max(len(x), 1) + min(1, x.shape[0]),
        lambda x: x.sum() + abs(len(x) - 1),
        lambda x: x.sum() + (1 if len(x) in (0, 1) else 2),
        lambda x: x.sum() + (1 if len(x) / 2 < 1 else 2),
        lambda x: x.sum() + (1 if x.shape[0] % 2 else 2) + isinstance(x.shape[0], int),
        lambda x: x.sum() + (1 if torch.equal(x, x[:1]) else 2),
        lambda x: x.sum() + len(x[:2]),
        lambda x: x.sum() + x.squeeze().dim(),
        lambda x: x[2:] - x[:-2],
        lambda x: x[-4:] * 2,
        lambda x: x * torch.linspace(-1, 2, x.shape[0], device=x.device),
        lambda x: x[x > 0].logsumexp(0),
    ],
)
def test_python_on_sizes_holds_at_every_size(function):
    program = monograph.compile(function, (randn(5),), dynamic_shapes=({0: ROWS},))
    for size in range(ROWS.max + 1):
        monograph.verify(program, function, (randn(size),), calls=1)


def test_the_rank_of_a_squeezed_selection_is_checked():
    def function(x):
        return x * x.nonzero().squeeze().dim()

    program = monograph.compile(function, (randn(3),))
    monograph.verify(program, function, (randn(3),))
    with pytest.raises(monograph.DeviceFault, match="would be squeezed"):
        program(torch.tensor([0.0, 1, 0], device=DEVICE))
        program.check()


def test_a_written_tensor_is_cut_to_a_size_that_depends_on_data():
    def function(x):
        out, keep = torch.zeros_like(x), x > 0
        out[keep] = x[keep] * 2
        return out[:, : keep.sum(1).max().item()]

    monograph.verify(monograph.compile(function, (randn(2, 5),)), function, (randn(2, 5),))


def test_a_test_of_a_size_that_changes_nothing_needs_no_entry():
    def function(x, y):
        return x * (2 if x.shape[0] > 1 and x.dim() > 5 else 3) + y

    assert count_entries(check_at_all_shapes(function)) == 1


def test_a_size_past_its_bound_on_the_device_is_a_fault():
    def function(n):
        count = n.item()
        torch._check(count >= 0)
        torch._check(count <= 5)
        return torch.arange(count, device=n.device)

    program = monograph.compile(function, (torch.tensor(3, device=DEVICE),))
    line = function.__code__.co_firstlineno
    with pytest.raises(
        monograph.DeviceFault, match=f"test_bounded_shapes.py:({line + 1}|{line + 3})"
    ):
        program(torch.tensor(1 << 40, device=DEVICE))
    assert program(torch.tensor(5, device=DEVICE)).tolist() == [0, 1, 2, 3, 4]


def test_a_size_that_can_only_be_one_is_broadcast():
    def function(x, n):
        count = n.item()
        torch._check(count >= 1)
        torch._check(count <= 8)
        text = x[:, :count]
        last = text[:, -1:]
        return (text - last).sum(1), x * last, last.squeeze(1)

    x = randn(3, 8)
    program = monograph.compile(function, (x, torch.tensor(3, device=DEVICE)))
    for count in (1, 5, 8):
        monograph.verify(program, function, (x, torch.tensor(count, device=DEVICE)))


def test_the_end_of_a_text_is_compared_in_a_branch():
    def function(x, n):
        count = n.item()
        torch._check(count >= 1)
        torch._check(count <= 8)
        text = x[None, :count]
        return x + 1 if count >= 3 and torch.equal(text[0, -3:], x[2:5]) else x - 1

    x = randn(8)
    program = monograph.compile(function, (x, torch.tensor(3, device=DEVICE)))
    for count in (1, 4, 5, 8):
        monograph.verify(program, function, (x, torch.tensor(count, device=DEVICE)))


def test_branches_and_loops():
    def function(x, y):
        z = torch.cond(y.sum() > 0, lambda: x.sin(), lambda: x.cumsum(1))
        start = torch.zeros((), device=x.device), z
        return torch.while_loop(lambda n, z: n < 3, lambda n, z: (n + 1, z.softmax(0) * y), start)

    check_at_all_shapes(function)


@pytest.mark.skipif(torch.__version__ < "2.12", reason="its trace of pooling holds for even sizes")
def test_a_convolutional_network_takes_images_of_any_size():
    module = nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1), nn.GroupNorm(2, 8), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1)
    ).to(DEVICE)
    dims = {0: ROWS, 2: Dim.DYNAMIC(max=40), 3: Dim.DYNAMIC(max=33)}
    program = monograph.compile(module, (randn(2, 3, 16, 16),), dynamic_shapes=(dims,))
    for shape in ((1, 3, 9, 33), (6, 3, 40, 8), (3, 3, 21, 22)):
        monograph.verify(program, module, (randn(*shape),))


class Attend(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.project = kind, nn.Linear(512, 1536)

    def forward(self, x, visible):
        q, k, v = self.project(x).unflatten(-1, (3, 8, 64)).permute(2, 0, 3, 1, 4)
        mask = {"keys": visible[:, None, None], "added": x[:, None, None, :, 0]}.get(self.kind)
        y = scaled_dot_product_attention(q, k, v, mask, is_causal=self.kind == "causal")
        return y.transpose(1, 2).flatten(2)


@pytest.mark.parametrize("kind", ["dense", "causal", "keys", "added"])
def test_attention_on_packed_sequences(kind):
    def make(*shape):
        visible = randn(*shape) > 0
        visible[:, :1] = True
        return randn(*shape, 512, dtype=torch.bfloat16), visible

    module = Attend(kind).to(DEVICE, torch.bfloat16)
    dims = {0: Dim("batch", max=8), 1: Dim("length", max=300 if HAS_GPU else 60)}
    program = monograph.compile(
        module, make(2, 9), dynamic_shapes=(dims, dims), target=GPU_OR_EMULATOR
    )
    assert called_libraries(program)["fused_attention"]
    for shape in (
        (1, 1),
        (0, 5),
        (3, 0),
        (5, 7),
        (1, 37),
        (8, 3),
        (3, dims[1].max - 1),
        (8, dims[1].max),
    ):
        # The other kernels of eager give None for no elements.
        with sdpa_kernel(SDPBackend.MATH):
            monograph.verify(program, module, make(*shape))


@pytest.mark.parametrize("kind", ["keys", "added"])
def test_attention_on_sequences_too_short_for_the_library(kind):
    def make(*shape):
        return randn(*shape, 512, dtype=torch.bfloat16), (randn(*shape) > 0).cumsum(1) < 2

    module = Attend(kind).to(DEVICE, torch.bfloat16)
    dims = {0: Dim("batch", max=8), 1: Dim("length", max=9)}
    program = monograph.compile(
        module, make(2, 5), dynamic_shapes=(dims, dims), target=GPU_OR_EMULATOR
    )
    assert "fused_attention" not in called_libraries(program)
    for shape in ((1, 1), (5, 7), (8, 9)):
        monograph.verify(program, module, make(*shape))


def test_draws_of_a_varying_shape():
    def function(x):
        return torch.rand_like(x), torch.randint(3, 9, x.shape, device=x.device)

    program = monograph.compile(function, (randn(3, 8),), dynamic_shapes=(BOTH,))
    for shape in SHAPES:
        reals, integers = program(randn(*shape))
        assert reals.shape == integers.shape == shape
        assert len(reals.unique()) == reals.numel()
        assert ((reals >= 0) & (reals < 1) & (integers >= 3) & (integers < 9)).all()


def test_bert_is_one_graph_with_a_switch_among_buckets():
    config = transformers.BertConfig(
        num_hidden_layers=1, hidden_size=128, num_attention_heads=2, intermediate_size=256
    )
    model = transformers.BertModel(config).eval().to(DEVICE)

    def make(*shape):
        return torch.randint(99, shape, device=DEVICE), (randn(*shape) > -1).long()

    dims = {0: Dim("batch", min=1, max=16), 1: Dim("length", min=1, max=256)}
    program = monograph.compile(model, make(2, 9), dynamic_shapes=(dims, dims))
    nodes = program.report()["nodes"]
    assert count_entries(program) == 1 and nodes["switch"] == 1
    for shape in ((1, 1), (1, 256), (16, 1), (5, 77), (16, 256)):
        ids, mask = make(*shape)
        mask[:, 0] = 1
        monograph.verify(program, model, (ids, mask))


def test_writes_through_views_of_a_varying_shape():
    def function(x):
        y = x * 2
        y[:, 1:].add_(1)
        y.t()[0] = 5
        x.mul_(3)
        return y

    shapes = ({0: Dim("n", max=8)},)
    program = monograph.compile(
        function, (torch.randn(4, 3, device=DEVICE),), dynamic_shapes=shapes
    )
    for size in (0, 1, 5, 8):
        monograph.verify(program, function, (torch.randn(size, 3, device=DEVICE),))
