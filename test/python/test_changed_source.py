"""A program follows a change to the objects that it was traced from, or raises."""

import concurrent.futures
import copy
import dataclasses
import datetime
import gc
import itertools
import os
import random
import secrets
import time
import types

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize, prune
from torch_helpers import DEVICE

import monograph
from monograph._origin import sentinel
from monograph._origin.reads import find_reach

X = torch.tensor([1.0, 2.0, 3.0], device=DEVICE)
GAIN = 2.0
OFFSET = torch.ones(3, device=DEVICE)


@pytest.fixture(params=["versions", "entries"])
def either_check(request, monkeypatch):
    if request.param == "entries":
        monkeypatch.setattr(sentinel, "HAS_VERSIONS", False)


@dataclasses.dataclass(slots=True)
class Limits:
    upper: float = 50.0


def shifted(x, options):
    return x * GAIN + OFFSET + options.shift * shifted.sign


shifted.sign = 1


class Net(nn.Module):
    exponent = 1

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 3), nn.Dropout(), nn.ReLU())
        self.heads = nn.ModuleDict({"a": nn.Linear(3, 3), "b": nn.Linear(3, 3)})
        self.register_buffer("mean", torch.rand(3))
        self.plain = torch.rand(3, device=DEVICE)
        self.active, self.scales, self.table = ["a"], {"a": 1.5, "b": 2.5}, np.ones(2)
        self.options, self.limits = types.SimpleNamespace(shift=0.5, note=""), Limits()
        self.steps, self.last = 0, None

    def forward(self, x):
        x = shifted(self.layers(x - self.mean) + self.plain, self.options)
        for name in self.active:
            x = self.heads[name](x) * self.scales[name] * float(self.table[0])
        return x.clamp(max=self.limits.upper) ** self.exponent * getattr(self, "boost", 1)


def net():
    return Net().to(DEVICE).eval().requires_grad_(False)


def linear():
    return nn.Linear(3, 3).to(DEVICE).eval()


def assert_agrees(call, module):
    torch.testing.assert_close(call(X), module(X), rtol=1e-4, atol=1e-4)


def double(module, args, result):
    return result * 2


def test_replaced_tensors_are_followed(either_check):
    module = net()
    program = monograph.compile(module, (X,))
    other, bound = program.instance(), program.bind(X)
    for replace in (
        lambda: module.load_state_dict(net().state_dict(), assign=True),
        lambda: setattr(module.layers[0], "bias", nn.Parameter(X.clone())),
        lambda: setattr(module, "mean", -X),
        lambda: setattr(module, "plain", X * 3),
        lambda: module.heads.update({"a": linear()}),
        lambda: module.heads["a"].weight.data.mul_(2),
    ):
        before = module(X)
        replace()
        assert not torch.equal(module(X), before)
        for call in (lambda _: bound.replay(), program, other):
            assert_agrees(call, module)


CHANGES = {
    r"self.training has changed from False to True": lambda m: m.train(),
    r"self.active\[0\] has changed from 'a' to 'b'": lambda m: m.active.__setitem__(0, "b"),
    r"self.active has changed": lambda m: m.active.append("b"),
    r"self.scales\['a'\]": lambda m: m.scales.update(a=3.0),
    r"self.options.shift": lambda m: setattr(m.options, "shift", 1.0),
    r"self.limits.upper": lambda m: setattr(m.limits, "upper", 0.1),
    r"self.table": lambda m: m.table.fill(2),
    r"self.boost has been added": lambda m: setattr(m, "boost", 2),
    r"self.exponent has been added": lambda m: setattr(m, "exponent", 2),
    r"self.layers.2": lambda m: m.layers.__setitem__(2, nn.Tanh()),
    r"order of the modules in self.layers": lambda m: m.layers.append(nn.Tanh()),
    r"self.layers.2 has changed": lambda m: setattr(m.layers[2], "__class__", nn.Tanh),
    r"self.layers.0.forward": lambda m: setattr(m.layers[0], "forward", torch.neg),
    r"self.layers.0.bias": lambda m: setattr(m.layers[0], "bias", None),
    r"self.mean": lambda m: setattr(m, "mean", m.mean.double()),
    r"self._forward_hooks": lambda m: m.register_forward_hook(double),
    r"heads.a._forward_pre_hooks": lambda m: m.heads["a"].register_forward_pre_hook(print),
    r"self.layers.0": lambda m: prune.l1_unstructured(m.layers[0], "weight", 0.5),
    r"self.heads.a": lambda m: parametrize.register_parametrization(
        m.heads["a"], "bias", nn.Tanh()
    ),
}


@pytest.mark.parametrize("problem", CHANGES)
def test_other_changes_raise(either_check, problem):
    module = net()
    program = monograph.compile(module, (X,))
    bound = program.bind(X)
    CHANGES[problem](module)
    for call in (lambda: program(X), bound.replay):
        with pytest.raises(monograph.StaleProgramError, match=problem):
            call()


def test_changes_outside_the_module_raise_until_they_are_undone(either_check):
    module = net()
    program = monograph.compile(module, (X,))
    for owner, name, value in [
        (globals(), "GAIN", 3.0),
        (globals(), "OFFSET", X),
        (globals(), "shifted", lambda x, _: x),
        (Net, "exponent", 2),
        (shifted, "sign", -1),
        (nn.ReLU, "forward", lambda _, x: x),
    ]:
        with pytest.MonkeyPatch.context() as patch:
            (patch.setitem if isinstance(owner, dict) else patch.setattr)(owner, name, value)
            with pytest.raises(monograph.StaleProgramError, match=name):
                program(X)
        assert_agrees(program, module)
    with (
        nn.modules.module.register_module_forward_hook(double),
        pytest.raises(monograph.StaleProgramError, match="global forward hooks"),
    ):
        program(X)
    assert_agrees(program, module)


def test_what_a_call_does_not_read_may_change(either_check):
    module = net()
    program = monograph.compile(module, (X,))
    module.steps, module.last, module.options.note, module.teacher = 1, X, "tuned", linear()
    module.requires_grad_(True).eval().to(DEVICE)
    module.scales, module.heads["b"] = dict(module.scales), linear()
    monograph.compile(module, (X[None],))
    assert_agrees(program, module)
    module.scales["a"] = 0.0
    with pytest.raises(monograph.StaleProgramError, match="scales"):
        program(X)


def test_eager_calls_may_keep_results_in_the_module():
    class Recording(nn.Linear):
        def forward(self, x):
            self.last = super().forward(x)
            self.history.append(self.last)
            return self.last

    module = Recording(3, 3).to(DEVICE).requires_grad_(False)
    module.last, module.history = None, []
    program = monograph.compile(module, (X,))
    for _ in range(2):
        assert_agrees(program, module)


def test_an_attribute_whose_name_is_computed():
    class Scales(nn.Module):
        def forward(self, x):
            return x * getattr(self, f"scale_{x.dim()}")

    module = Scales()
    module.scale_1 = 2
    program = monograph.compile(module, (X,))
    module.scale_1 = 3
    with pytest.raises(monograph.StaleProgramError, match="scale_1"):
        program(X)


def test_an_attribute_that_only_a_branch_reads():
    class Branches(nn.Module):
        def forward(self, x):
            return torch.cond(x.sum() > 0, lambda x: x * self.scale, lambda x: -x, (x,))

    module = Branches()
    module.scale = 2
    program = monograph.compile(module, (X,))
    module.scale = 3
    with pytest.raises(monograph.StaleProgramError, match="scale"):
        program(X)


@pytest.mark.parametrize("use", [lambda x, t: x * float(t), lambda x, t: x * t + t.item()])
def test_a_tensor_that_is_read_as_a_number(use):
    class Reader(nn.Module):
        def forward(self, x):
            return use(x, self.scale)

    module = Reader()
    module.scale = torch.tensor(2.0)
    program = monograph.compile(module, (X,))
    module.scale.fill_(3)
    with pytest.raises(monograph.StaleProgramError, match=r"self\.scale has been written"):
        program(X)


def test_a_weight_that_a_hook_computes():
    module = nn.utils.spectral_norm(linear()).eval().requires_grad_(False)
    module.register_forward_pre_hook(lambda _, args: args[0] * 2)
    program = monograph.compile(module, (X,))
    for _ in range(2):
        assert_agrees(program, module)
        module.weight_orig.mul_(X)


def test_the_variables_of_a_function(either_check):
    scale, count = torch.tensor(2.0, device=DEVICE), torch.tensor(1)

    @torch.no_grad()
    def function(x):
        return x * scale + count.item()

    program = monograph.compile(function, (X,))
    scale.data.fill_(5)
    assert_agrees(program, function)
    scale, kept = scale + 1, scale
    with pytest.raises(monograph.StaleProgramError, match="scale in"):
        program(X)
    scale = kept
    count.add_(1)
    with pytest.raises(monograph.StaleProgramError, match=r"count in .* has been written"):
        program(X)


def test_an_assertion_that_pytest_has_rewritten_does_not_reach_the_session(request):
    def function(x):
        assert x[0] > 0
        return x

    assert not any(value is request.config for value in find_reach(function).values)


def test_a_dropped_module_leaves_its_program_working():
    layer = linear()
    module = nn.Sequential(layer)
    programs = [monograph.compile(source, (X,)) for source in (module, lambda x: module(x))]
    module = None
    gc.collect()
    layer.bias = nn.Parameter(X.clone())
    for program in programs:
        assert_agrees(program, layer)


def test_tied_weights_must_stay_tied():
    module = nn.Sequential(linear(), linear())
    module[1].weight = module[0].weight
    program = monograph.compile(module, (X,))
    module[0].weight = linear().weight
    with pytest.raises(monograph.StaleProgramError, match="have been untied"):
        program(X)
    module[1].weight = module[0].weight
    assert_agrees(program, module)


def test_a_weight_that_is_set_by_hand_stays():
    module = linear()
    program, expected = monograph.compile(module, (X,)), copy.deepcopy(module)
    expected.bias = nn.Parameter(X.clone())
    program.set_weights({"bias": expected.bias})
    module.load_state_dict(linear().state_dict(), assign=True)
    expected.weight = module.weight
    assert_agrees(program, expected)


def test_a_recurrent_layer_may_be_compiled_again():
    module = nn.GRU(3, 2).to(DEVICE).eval()
    programs = [monograph.compile(module, (X.repeat(n, 1),)) for n in (1, 2)]
    torch.testing.assert_close(programs[0](X[None]), module(X[None]), rtol=1e-3, atol=1e-3)


def test_calls_go_on_while_another_thread_traces_the_module():
    module = net()
    program, expected = monograph.compile(module, (X,)), module(X)
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        trace = thread.submit(monograph.to_mlir, module, (X[None],))
        while not concurrent.futures.wait([trace], 0.001).done:
            torch.testing.assert_close(program(X), expected, rtol=1e-4, atol=1e-4)
        trace.result()


def test_the_back_end_follows_changes():
    module = nn.Sequential(linear()).requires_grad_(False)
    fast = torch.compile(module, backend="monograph")
    assert_agrees(fast, module)
    module[0].bias = nn.Parameter(X.clone(), requires_grad=False)
    assert_agrees(fast, module)
    module[0].register_forward_hook(double)
    assert_agrees(fast, module)


PYTHON_GENERATOR, NUMPY_GENERATOR, COUNTER = (
    random.Random(0),
    np.random.default_rng(0),
    itertools.count(),
)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x * random.random(), "from Python"),
        (lambda x: x if random.randrange(10**9) else -x, "from Python"),
        (lambda x: x * PYTHON_GENERATOR.uniform(0, 1), "from Python"),
        (lambda x: x * secrets.randbelow(5), "from Python"),
        (lambda x: x * os.urandom(1)[0], "from Python"),
        (lambda x: x * np.random.default_rng().random(), "from Python"),
        (lambda x: x * np.random.rand(), "from NumPy"),
        # These come in pairs, and the second leaves the bit generator as it is.
        *[(lambda x: x * np.random.normal(), "from NumPy")] * 2,
        (lambda x: x * NUMPY_GENERATOR.normal(), "from NumPy"),
        (lambda x: x * time.time(), "from a clock"),
        (lambda x: x * torch.tensor(datetime.datetime.now().microsecond), "from a clock"),
        (lambda x: x * next(COUNTER), "from an iterator"),
    ],
)
def test_a_value_that_no_second_call_would_repeat(function, cause):
    with pytest.raises(monograph.CompileError, match=rf"test_changed_source.py:\d+: .*{cause}"):
        monograph.compile(function, (X,))


def test_a_generator_that_is_not_drawn_from():
    def function(x):
        x = torch.cond(x.sum() > 0, lambda x: x * 2, lambda x: -x, (x,))
        return x * random.random() if x.dim() > 1 else x * np.random.default_rng(0).random()

    assert_agrees(monograph.compile(function, (X,)), function)


def test_a_clock_that_only_times_the_call():
    def function(x):
        start = time.perf_counter()
        x = x * 2
        print(time.perf_counter() - start)
        return x

    with pytest.warns(UserWarning, match=r"test_changed_source.py:\d+: the clock is read"):
        assert_agrees(monograph.compile(function, (X,)), function)
