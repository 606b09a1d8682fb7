"""`monograph.lowering`."""

import pytest
import torch
from custom_ops import accumulate, restart, rotate
from flow_helpers import agree
from torch_helpers import DEVICE

import monograph
from monograph import lowering
from monograph._importer.functionalize import decompositions
from monograph._importer.registry import USER_LOWERINGS


@pytest.fixture(autouse=True)
def forget_lowerings():
    yield
    USER_LOWERINGS.clear()
    decompositions.cache_clear()


def rotated_element(position, x, steps):
    *others, last = position
    return x[(*others, (last - steps) % x.shape[-1])]


def rotate_between(x):
    return rotate(x * 2, 1) + 1


def test_by_element_fuses():
    lowering.by_element(rotate)(rotated_element)
    report = agree(rotate_between, torch.randn(3, 5), outside=False).report()
    assert report["nodes"]["kernel"] == 1 and not report["outside"]


def test_by_element_at_sizes_that_vary():
    lowering.by_element("monograph_tests::rotate")(rotated_element)
    sizes = ({1: torch.export.Dim("size", max=9)},)
    agree(rotate_between, *(torch.randn(2, n) for n in (4, 9, 1)), dynamic_shapes=sizes)


def test_by_element_with_a_reduction_or_no_position():
    @torch.library.custom_op("monograph_tests::totals", mutates_args=())
    def totals(x: torch.Tensor) -> torch.Tensor:
        return x.sum(-1).float()

    totals.register_fake(lambda x: x.new_empty(x.shape[:-1], dtype=torch.float32))
    lowering.by_element(totals)(lambda position, x: x[position].sum())
    agree(lambda x: (totals(x), totals(x[0])), torch.arange(6).view(2, 3), outside=False)


def test_by_element_with_numbers_or_no_elements():
    @torch.library.custom_op("monograph_tests::scaled", mutates_args=())
    def scaled(x: torch.Tensor, factor: float) -> torch.Tensor:
        return x * factor + 1

    scaled.register_fake(lambda x, factor: torch.empty_like(x))
    lowering.by_element(scaled)(lambda position, x, factor: x[position] * factor + 1)
    agree(lambda x: (scaled(x, 0.3), scaled(x[:0], 2.0)), torch.randn(2, 3), outside=False)


def test_as_ops_reads_the_memory_that_it_writes():
    @lowering.as_ops(restart)
    def _(x, total):
        total.fill_(1).add_(x)

    agree(lambda x: restart(x, x), torch.arange(3.0), outside=False)


def test_as_ops_with_writes_in_a_loop():
    @lowering.as_ops(accumulate)
    def _(x, total, scale):
        total[:1] += x[:1] * scale
        total[1:].add_(x[1:], alpha=scale)
        return total.sum()

    def fill(x, table):
        while accumulate(x, table[:, 1]) < 20:
            x = x + 1
        return x

    agree(fill, (torch.ones(3), torch.zeros(3, 2)), outside=False)


def test_an_op_that_others_decompose_into():
    lowering.as_ops(torch.ops.aten.lgamma)(lambda x: torch.where(x > 2, (x - 1).log(), 0))
    x = torch.tensor([1.0, 2.0, 3.0])
    agree(lambda x: (torch.special.gammaln(x), x.lgamma_()), x, outside=False)


def test_an_exported_program_and_torch_compile():
    class Module(torch.nn.Module):
        forward = staticmethod(rotate_between)

    lowering.as_ops(rotate)(lambda x, steps: x.flip(0))
    x = torch.arange(4.0, device=DEVICE)
    torch._dynamo.reset()
    exported = monograph.compile(torch.export.export(Module(), (x,)))
    for run in (exported, torch.compile(rotate_between, backend="monograph")):
        assert run(x).tolist() == [7, 5, 3, 1]


@pytest.mark.parametrize(
    ("rule", "problem"),
    [
        (lambda x, steps: x.double(), r"but its lowering gives \(torch.float64"),
        (lambda x, steps: x.add_(1), "writes an argument which the op only reads"),
        (lambda x, steps: rotate(x, steps), "calls the op itself"),
        (lambda x, steps: x if len(x) > 5 else -x, "holds only if"),
        (lambda x: x, "the lowering of monograph_tests::rotate failed"),
    ],
)
def test_a_faulty_lowering(rule, problem):
    lowering.as_ops(rotate)(rule)
    sizes = ({0: torch.export.Dim("size", max=9)},)
    with pytest.raises(monograph.CompileError, match=rf"test_user_lowerings.py:\d+: .*{problem}"):
        monograph.compile(rotate_between, (torch.ones(4),), dynamic_shapes=sizes)


def test_a_lowering_cannot_give_a_new_number_or_size():
    @torch.library.custom_op("monograph_tests::count_positive", mutates_args=())
    def count_positive(x: torch.Tensor) -> int:
        return int((x > 0).sum())

    @torch.library.custom_op("monograph_tests::keep_positive", mutates_args=())
    def keep_positive(x: torch.Tensor) -> torch.Tensor:
        return x[x > 0]

    count_positive.register_fake(lambda x: torch.library.get_ctx().new_dynamic_size())
    keep_positive.register_fake(lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size()))
    lowering.as_ops(count_positive)(lambda x: (x > 0).sum().item())
    lowering.as_ops(keep_positive)(lambda x: x[x > 0])
    with pytest.raises(monograph.CompileError, match="count_positive returns a number"):
        monograph.compile(lambda x: x * count_positive(x), (torch.ones(4),))
    with pytest.raises(monograph.CompileError, match="keep_positive gives a shape that depends"):
        monograph.compile(lambda x: keep_positive(x).sum(), (torch.ones(4),))


def test_what_cannot_be_given_one():
    with pytest.raises(ValueError, match="lowering of Monograph's own"):
        lowering.as_ops("aten::sin")
    with pytest.raises(ValueError, match="use as_ops"):
        lowering.by_element(accumulate)
    with pytest.raises(TypeError, match="expected a custom op"):
        lowering.as_ops(torch.lgamma)
    with pytest.raises(LookupError, match="no such op"):
        lowering.as_ops("monograph_tests::missing")
