"""`torch.compile(backend="monograph")`, and the pools that only Dynamo's graphs have."""

import copy
import re

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch_helpers import DEVICE, build

from monograph import _compile
from monograph._importer.module import ModuleBuilder


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch._dynamo.reset()


def compiled(function, **options):
    return torch.compile(function, backend="monograph", **options)


@torch.no_grad()
def test_a_module_at_several_sizes():
    module = nn.Sequential(nn.Linear(4, 5), nn.GELU(), nn.LayerNorm(5)).to(DEVICE)
    fast = compiled(module, options={"cond": "paired"})
    for count in (2, 3, 5, 3):
        x = torch.randn(count, 4, device=DEVICE)
        torch.testing.assert_close(fast(x), module(x))


def test_a_branch_and_changing_numbers():
    def function(x, scale, shift):
        return torch.cond(x.sum() > 0, lambda x: x.cos(), lambda x: -x, (x * scale + shift,))

    fast, x = compiled(function, fullgraph=True), torch.ones(3, device=DEVICE)
    for numbers in ((2.0, 1), (-3.0, 2), (0.5, 3)):
        torch.testing.assert_close(fast(x, *numbers), function(x, *numbers))


def test_views_and_mutation_across_a_graph_break():
    def function(x):
        row, transposed = x[0], (x + 1).T.sin()
        x.mul_(2)
        torch._dynamo.graph_break()
        row.add_(1)
        return transposed.T.view(-1)

    ours = torch.randn(2, 3, device=DEVICE)
    theirs = ours.clone()
    torch.testing.assert_close((compiled(function)(ours), ours), (function(theirs), theirs))


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_attention(needs_gradient):
    def function(x, mask):
        attend = nn.functional.scaled_dot_product_attention
        return attend(x, x, x, mask) + attend(x, x, x, is_causal=True, scale=0.2)

    x = torch.randn(1, 2, 8, 16, device=DEVICE, requires_grad=needs_gradient)
    mask = torch.ones(8, 8, dtype=torch.bool, device=DEVICE).triu()
    torch.testing.assert_close(compiled(function)(x, mask), function(x, mask))


def test_gradients():
    ours = nn.Sequential(nn.Linear(4, 5), nn.Tanh()).to(DEVICE)
    theirs, x = copy.deepcopy(ours), torch.randn(3, 4, device=DEVICE)
    for run in (compiled(ours), theirs):
        run(x).square().sum().backward()
    torch.testing.assert_close(ours[0].weight.grad, theirs[0].weight.grad)


def markers_and_ops(graph, x):
    builder = ModuleBuilder([])
    builder.add_graph(graph, [x])
    module = builder.finish()
    torch.testing.assert_close(build(module, "cpu")(x), [x.sin().cos().tan()])
    return re.findall(r'mg.mempool\S* @"\w+" device \d|math\.\w+', module.mlir)


EXPECTED_REGION = [
    'mg.mempool @"torch_pool_7" device 0',
    "math.sin",
    'mg.mempool.begin @"torch_pool_7" device 0',
    "math.cos",
    'mg.mempool.end @"torch_pool_7" device 0',
    "math.tan",
]


def three_ops(x):
    graph = make_fx(lambda x: [x.sin().cos().tan()])(x)
    return graph, graph.graph.find_nodes(op="call_function", target=torch.ops.aten.cos.default)[0]


def test_pool_annotations_in_a_hand_built_graph():
    x = torch.randn(3)
    graph, cos = three_ops(x)
    cos.meta["custom"] = {"mempool": 7, "mempool_device": 0}
    assert markers_and_ops(graph, x) == EXPECTED_REGION


def test_pool_markers_in_a_hand_built_graph():
    x = torch.randn(3)
    graph, cos = three_ops(x)
    with torch.library._scoped_library("mempool", "FRAGMENT") as library:
        for name, place in (
            ("begin", graph.graph.inserting_before),
            ("end", graph.graph.inserting_after),
        ):
            if not hasattr(torch.ops.mempool, name):
                library.define(f"{name}(int device_index, int pool_index) -> ()")
            with place(cos):
                graph.graph.call_function(getattr(torch.ops.mempool, name).default, (0, 7))
        assert markers_and_ops(graph, x) == EXPECTED_REGION


@pytest.fixture
def compiles(monkeypatch):
    """Lists the modules that reach the compiler."""
    seen, compile_mlir = [], _compile.compile_mlir
    monkeypatch.setattr(_compile, "compile_mlir", lambda *a: seen.append(a) or compile_mlir(*a))
    return seen


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_a_dynamic_size_compiles_a_few_times(mode, compiles):
    module = nn.Sequential(nn.Linear(4, 5), nn.Softmax(0)).to(DEVICE)
    fast = compiled(module)
    with mode():
        for count in (*range(2, 70, 3), 5, 200):
            x = torch.randn(count, 4, device=DEVICE)
            ours, theirs = fast(x), module(x)
            torch.testing.assert_close(ours, theirs)
    assert 1 < len(compiles) <= 4
    if theirs.requires_grad:
        gradients = (
            torch.autograd.grad(y.square().sum(), module[0].weight) for y in (ours, theirs)
        )
        torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_dynamic_results_keep_their_strides_and_sharing(mode, compiles):
    def function(x, count):
        y = x.T.sin()
        return y, y[1:], x[:, 1], x.shape[0] * 2, torch.ones(count, device=x.device).cumsum(0)

    fast = compiled(function, dynamic=True)
    with mode():
        for rows, columns in ((5, 7), (6, 3), (9, 11), (3, 2)):
            x = torch.randn(rows, columns, device=DEVICE)
            ours = fast(x, rows + 8)
            torch.testing.assert_close(ours, function(x, rows + 8), check_stride=True)
            assert ours[1].data_ptr() == ours[0][1:].data_ptr()
            assert ours[2].data_ptr() == x[:, 1].data_ptr()
    assert len(compiles) <= 2
