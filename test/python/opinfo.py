"""Runs PyTorch's own operator samples (OpInfo), many in one program."""

import collections
import dataclasses
import functools
import warnings
from pathlib import Path

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch_helpers import build, trace

from monograph import CompileError, DeviceFault
from monograph._verify import difference

# A name that ends in * is claimed for some arguments only: its other samples must be refused.
CLAIMED = [
    line
    for line in Path(__file__).with_name("claimed_ops.txt").read_text().splitlines()
    if not line.startswith("#")
]
# How far the bound of a size that varies is above the sample's.
SPARE = 3


@functools.cache
def database():
    from torch.testing._internal.common_methods_invocations import op_db

    return {info.full_name: info for info in op_db}


class DrawDetector(TorchDispatchMode):
    """Looks around each op, since some samples put the generator back as it was."""

    has_drawn = False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        state = torch.get_rng_state()
        results = op(*args, **(kwargs or {}))
        self.has_drawn |= not torch.equal(state, torch.get_rng_state())
        return results


@dataclasses.dataclass
class Sample:
    info: object
    leaves: list
    structure: pytree.TreeSpec
    # PyTorch leaves the order of equal elements open. Only its float32 samples have none.
    has_ties: bool

    @property
    def tensors(self):
        return [leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor)]

    def __call__(self, tensors):
        given = iter(tensors)
        leaves = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in self.leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        if self.has_ties and self.info.name in ("sort", "argsort"):
            kwargs = {
                **dict(zip(("dim", "descending"), args[1:], strict=False)),
                **kwargs,
                "stable": True,
            }
            args = args[:1]
        results = self.info.op(*args, **kwargs)
        if self.has_ties and self.info.name in ("kthvalue", "median", "topk"):
            results = pytree.tree_leaves(results)[0]
        return pytree.tree_leaves(results)

    def eager(self):
        with warnings.catch_warnings(action="ignore"):
            return self([tensor.clone() for tensor in self.tensors])

    def is_random(self):
        with DrawDetector() as detector:
            self.eager()
        return detector.has_drawn

    def in_float64(self):
        def widen(leaf):
            if isinstance(leaf, torch.dtype) and leaf.is_floating_point:
                return torch.float64
            return leaf.double() if torch.is_tensor(leaf) and leaf.is_floating_point() else leaf

        return dataclasses.replace(self, leaves=[widen(leaf) for leaf in self.leaves])

    def __str__(self):
        leaves = [
            f"{t.dtype}{list(t.shape)}" if isinstance(t, torch.Tensor) else t for t in self.leaves
        ]
        return f"{self.info.full_name}{pytree.tree_unflatten(leaves, self.structure)}"


def samples(name, dtype):
    """Returns nothing if this version of PyTorch lacks the op, or the op lacks the type."""
    info = database().get(name.rstrip("*"))
    if info is None or dtype not in info.supported_dtypes("cpu"):
        return []
    torch.manual_seed(0)
    calls = (((s.input, *s.args), s.kwargs) for s in info.sample_inputs("cpu", dtype))
    return [Sample(info, *pytree.tree_flatten(call), dtype != torch.float32) for call in calls]


def import_all(batch):
    def run_all(inputs):
        return [sample(tensors) for sample, tensors in zip(batch, inputs, strict=True)]

    return trace(run_all, ([sample.tensors for sample in batch],), outside=False)


def is_refused(sample):
    try:
        import_all([sample])
    except CompileError:
        return True
    return False


def _compare(sample, ours, expected, target):
    from torch.testing._internal.common_utils import set_default_dtype

    try:
        # Integers are promoted to the default type.
        with set_default_dtype(torch.float64):
            exact = sample.in_float64().eager()
    except RuntimeError:
        exact = expected
    problems = [difference(*values) for values in zip(ours, expected, exact, strict=True)]
    return [f"{sample} on {target} {problem}" for problem in problems if problem]


def disagreements(batch, targets):
    """Compiles the samples as one program, and describes each result that differs from eager's."""
    module, found = import_all(batch), []
    for target in targets:
        results = build(module, target)([[t.clone() for t in sample.tensors] for sample in batch])
        for sample, ours in zip(batch, results, strict=True):
            found += _compare(sample, ours, sample.eager(), target)
    return found


def _resized(tensor, shape):
    """Repeats or cuts the elements along each dimension."""
    for dim, size in enumerate(shape):
        if size != tensor.shape[dim]:
            tensor = tensor.index_select(dim, torch.arange(size) % tensor.shape[dim])
    return tensor


def _resizings(sample, varying):
    """Yields the sample with its sizes, or one of them, made 0, 1, 2 or the bound."""
    sizes = sorted(
        {t.shape[d] for t, dims in zip(sample.tensors, varying, strict=True) for d in dims}
    )
    changes = [{size: new} for size in sizes[:3] for new in (0, 1, 2)]
    for change in ({}, {size: size + SPARE for size in sizes}, dict.fromkeys(sizes, 1), *changes):
        resized = iter(
            _resized(t, [change.get(n, n) if d in dims else n for d, n in enumerate(t.shape)])
            for t, dims in zip(sample.tensors, varying, strict=True)
        )
        leaves = [next(resized) if torch.is_tensor(leaf) else leaf for leaf in sample.leaves]
        # PyTorch crashes on no bags in float64.
        if sample.info.name != "nn.functional.embedding_bag" or 0 not in change.values():
            yield dataclasses.replace(sample, leaves=leaves, has_ties=True)


def try_at_other_sizes(sample, targets):
    """Lets every size vary that can. Returns what differs from eager, and counts the outcomes."""
    shapes = [
        {d: torch.export.Dim.AUTO(max=n + SPARE) for d, n in enumerate(tensor.shape) if n > 1}
        for tensor in sample.tensors
    ]
    sample = dataclasses.replace(sample, has_ties=True)
    found, counts = [], collections.Counter()
    try:
        module = trace(
            lambda tensors: sample(tensors),
            (sample.tensors,),
            dynamic_shapes=(shapes,),
            outside=False,
        )
    except CompileError as error:
        return found, collections.Counter({f"not compiled: {error}": 1})
    for target in targets:
        run = build(module, target, check=1)
        inputs = run.program.describe()["entries"][0]["inputs"]
        varying = [[d for d, n in enumerate(i["type"].split("x")) if n == "?"] for i in inputs]
        for number, resized in enumerate(_resizings(sample, varying)):
            try:
                expected = resized.eager()
            except (RuntimeError, IndexError, ValueError, AssertionError, ZeroDivisionError):
                continue
            try:
                ours = run([tensor.clone() for tensor in resized.tensors])
            except (ValueError, DeviceFault) as error:
                counts["refused"] += 1
                found += [f"{resized} on {target} is refused: {error}"] * (number == 0)
                continue
            counts["run"] += 1
            found += _compare(resized, ours, expected, target)
    return found, counts
