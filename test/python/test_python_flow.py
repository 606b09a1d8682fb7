"""Python's own branches and loops, where they depend on tensors."""

import collections
import dataclasses
import itertools
import math
import operator
import runpy
import types

import pytest
import torch
from flow_helpers import agree, line_marked, node_counts
from torch_helpers import DEVICE

import monograph

# Their sums are negative, small and large.
VECTORS = [torch.tensor(v) for v in ([-1.0, -2.5, 0.5], [0.25, 0.5, 0.125], [3.0, 40.0, 7.0])]
PROGRAMS = []
Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Estimate:
    value: torch.Tensor
    steps: int = 0


def program(function):
    PROGRAMS.append(function)
    return function


@program
def chained_branches(x):
    if x.sum() < 0:
        y = -x
    elif x.sum() < 1:
        y = x
    else:
        y = x.sqrt()
    return y + 1


@program
def early_returns(x):
    if x.sum() < 0:
        return x * 2, 1
    if x.max() > 10:
        return x, 2
    return x - 1, 3


@program
def expressions(x):
    y = x + 1 if x[0] > 0 and not x[1] > 1 else x - 1
    is_inside = 0 < x.sum() < 1
    return y, is_inside, x[0] or x[1], x[0] > 0 and x[1] > 1, not x[2] > 1


@program
def short_circuit_guards_an_index(x):
    i = x.sum().long()
    return x * 2 if i >= 0 and i < 3 and x[i] > 0 else x


@program
def python_numbers(x):
    total, count = x.sum().item(), int(x.max())
    if bool(x[0] > 0) and float(x[1]) < 1:
        count += 2
    scale = 0.5 if total > 1 else 2
    return x * scale + count, math.sqrt(abs(total)), max(total, 0.5), min(count, 3)


@program
def infinities_and_nans(x):
    ratio = (x[0].clamp(min=0) / (x[1] - 0.5).clamp(min=0)).item()
    if ratio != ratio:
        return x
    return x + 1 if ratio < math.inf else x + 2


@program
def newton(x):
    a = x.abs()
    root, steps = torch.ones_like(a), 0
    while (root * root - a).abs().max() > 1e-3:
        root = (root + a / root) / 2
        steps += 1
    return root, steps


@program
def break_continue_else(x):
    found = -1
    for i in range(3):
        if x[i] < 0:
            continue
        if x[i] > 0.4:
            found = i
            break
        x = x + 0.125
    else:
        x = x * 10
    return x, found


@program
def while_else(x):
    while x.sum() > 1:
        x = x / 2
        if x[0] < 0.3:
            break
    else:
        x = x + 100
    return x


@program
def break_in_the_else_of_an_inner_loop(x):
    for _ in range(3):
        for value in x:
            if value > 1:
                break
        else:
            break
        x = x / 4
    else:
        x = -x
    return x


@program
def append_in_an_unrolled_trip(x):
    rows = [x]
    for step in (0.25, 1, 2):
        x = x + step
        if x.sum() > 3:
            rows.append(x)
            break
    return torch.stack(rows)


@program
def function_chosen_by_data(x):
    is_large, act = bool(x.sum() > 1), torch.tanh
    if x[0] > 0:
        act = torch.sqrt if is_large is True else lambda v: v * 2
    return act(x) + act(x.abs() + 1)


@program
def endless_loop_returns(x):
    while True:
        y = x / 2
        if y.abs().max() < 0.3:
            return y
        x = y


@program
def variable_from_the_last_trip(x):
    for i in itertools.count():
        y = x / (i + 1)
        if y.abs().max() < 1:
            break
    return y, i


@program
def return_from_nested_loops(x):
    for i in range(40):
        j = 0
        while j < i:
            if (x.abs() * i * j).sum() > 30:
                return i * 100 + j
            j += 1
    return -1


@program
def ranges_from_data(x):
    n = x.abs().sum().long()
    for i in range(n):
        x = x + i
    for i in range(int(n), 1, -3):
        x = x - i
    for i, j in enumerate(reversed(range(2, n.item()))):
        x = x + i * j
    return x


@program
def walrus_in_a_test(x):
    while (size := x.abs().sum()) > 1:
        x = x / 2
    return x, size


@program
def previous_iterate(x):
    previous = None
    while previous is None or (x - previous).abs().max() > 0.01:
        previous, x = x, x / 2
    return x, previous


@program
def numbers_that_become_tensors(x):
    best, total, row = math.inf, 0, 0
    for _ in range(50):
        x = x * 0.9
        total, row = total + x.sum(), row + x
        if x.abs().sum() < best:
            best = x.abs().sum()
    return best, total, row


@program
def containers(x):
    state = {"pair": Pair(x, x + 8), "history": [x, x]}
    estimate, notes = Estimate(x), types.SimpleNamespace(flips=0)
    while (state["pair"].high - state["pair"].low).max() > x.abs().min():
        middle = sum(state["pair"]) / 2
        if middle.sum() > 9:
            state["pair"] = state["pair"]._replace(high=middle)
            notes.flips += 1
        else:
            state = {**state, "pair": Pair(middle, state["pair"].high)}
        state["history"] = [state["history"][1], middle]
        estimate = Estimate(middle, estimate.steps + 1)
    return state, estimate.value, estimate.steps, notes.flips


@program
def swaps_and_views(x):
    a, b = x, x.flip(0)
    grid = torch.outer(x, x + 1)
    same = grid
    while a.abs().sum() > 0.5:
        a, b = b / 2, a
        grid, row = grid.t(), grid[0]
        same = grid
        b = b + row * 0
    return a, b, grid, same


@program
def writes_in_place(x):
    out, count = torch.zeros(8, 3, device=x.device), torch.tensor(0, device=x.device)
    first = out[0]
    while x.abs().sum() > 0.5 and count < 8:
        x /= 2
        out[count] = x
        if x[0] > 0:
            first += 1
        count += 1
    return out, count


@program
def item_of_a_written_counter(x):
    count = (x[0] > 0).long()
    before = count.item()
    while x.abs().sum() > 0.5:
        x = x / 2 + count.item() / 1000
        count += 1
    return x, before, count.item()


@program
def callees_and_closures(x):
    calls = 0

    def halve(y):
        nonlocal calls
        calls += 1
        return y / 2 if y.max() > 2 else y - 0.5

    while x.max() > 0:
        x = halve(x)
    return x, calls


@program
def exits_through_with_and_finally(x):
    count = 0
    for _ in range(5):
        try:
            with torch.no_grad():
                if x.sum() < 0.5:
                    break
                x = x / 4
        finally:
            count += 1
    return x, count


@program
def match_in_a_loop(x):
    for mode in ("double", "shift", "stop", "double"):
        match mode:
            case "double" if x.ndim == 1:
                x = x * 2
            case "stop":
                if x.sum() > 0:
                    break
            case _:
                x = x + 1
    return x


@program
def builtins_on_tensors(x):
    is_any, are_all = any(v > 1 for v in x), all(v > 0 for v in x)
    return x * is_any + are_all, max(x[0], x[1], x[2])


def mixed_with_cond_and_while_loop(x):
    def step(y):
        if y[0] > 1:
            return (y / 4,)
        return (torch.cond(y[1] > 1, lambda: y / 2, lambda: y * 0.75),)

    if x.sum() > 0:
        (x,) = torch.while_loop(lambda y: y.sum() > 0.3, step, (x,))
    return x


@program
def moving_windows(x):
    line, i = torch.cat([x, x * 2]), (x[0] > 0).long() * 3
    out = torch.zeros(6, device=x.device)
    out[i : i + 2] = line[i + 1 : i + 3]
    return out, line[int(i) : int(i) + 3]


@program
def stacked_list(x):
    rows = [x]
    for _ in range(40):
        x = x * 0.9
        rows.append(x)
    return torch.stack(rows), torch.cat(rows), rows[-2], len(rows)


@program
def list_cut_short(x):
    rows, sizes = [], []
    for _ in range(12):
        x = x / 2
        rows.append(x)
        if x[0] > 0.1:
            sizes.append(x.sum().item())
        if x.abs().max() < 0.2:
            break
    return torch.stack(rows, dim=1), torch.tensor(sizes), rows[-1], len(rows)


@program
def list_in_nested_and_counted_loops(x):
    rows, steps = [x], 0
    while steps < 5 and x.abs().max() > 0.3:
        for _ in range(2):
            x = x * 0.75
            rows.append(x)
        steps += 1
    return torch.stack(rows).mean(0)


@program
def writes_to_sizes_from_data(x):
    grid, n = torch.outer(x, x), (x > 0.3).sum()
    grid[:n] += 1
    picked = grid[x > 0]
    picked.t().mul_(2)
    picked.view(-1)[::2] = 7
    return grid, picked


@program
def size_bounded_on_one_path(x):
    if 0 < x.sum() < 60:
        n = x.sum().long().item()
        torch._check(n >= 0)
        torch._check(n <= 60)
        return x + torch.arange(n, device=x.device).sum()
    return x


@program
def integers_and_truths(x):
    n, odd, is_done = int(x.abs().sum()) + 1, 0, False
    while not is_done:
        half, rest = divmod(n, 2)
        odd += bool(rest)
        n = 3 * n + 1 if rest else half
        is_done = n == 1
    return odd, is_done


@program
def k_means(x):
    points = torch.stack([x, x * 2, -x, x + 1])
    centres = points[:2].clone()
    for rounds in range(100):  # noqa: B007
        nearest = torch.cdist(points, centres).argmin(1)
        means = [points[nearest == k].mean(0) if k in nearest else centres[k] for k in range(2)]
        if torch.allclose(moved := torch.stack(means), centres):
            break
        centres = moved
    return centres, rounds, 1 if torch.equal(centres[0], x) else 2


@program
def autocast_around_a_loop(x):
    with torch.autocast(x.device.type, dtype=torch.bfloat16):
        y = x @ torch.eye(3, device=x.device)
        while y.abs().sum() > 1:
            y = y @ torch.eye(3, device=x.device) / 4
    return y


@program
def facts_hold_on_one_path(x):
    n = x.sum().long().item()
    if n > 0:
        torch._check(n > 0)
        x = x + 1
    return x * 2 if n > 0 else x


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_agrees_with_eager(function):
    if function is writes_to_sizes_from_data and torch.__version__ < "2.12":
        pytest.skip("this PyTorch cannot trace an assignment to such a slice")
    agree(function, *VECTORS)


def test_mixes_with_cond_and_while_loop():
    """PyTorch cannot run this mixture, so the reference is spelled in plain Python."""

    def plain(x):
        while x.sum() > 0.3:
            x = x / 4 if x[0] > 1 else x / 2 if x[1] > 1 else x * 0.75
        return x

    vectors = [x.to(DEVICE) for x in VECTORS]
    compiled = monograph.compile(mixed_with_cond_and_while_loop, vectors[:1])
    for x in vectors:
        monograph.verify(compiled, plain, (x,))


class Halting(torch.nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(3, 3) for _ in range(depth))
        self.register_buffer("exits", torch.zeros(()))

    def forward(self, x):
        total = 0
        for depth, layer in enumerate(self.layers):  # noqa: B007
            x = x + layer(x).tanh()
            total = total + x.abs().sum()
            if total > 45:
                self.exits = self.exits + 1
                break
        return x, depth, self.exits.clone()


@pytest.mark.parametrize("depth", [4, 20])
def test_break_in_a_loop_over_modules(depth):
    torch.manual_seed(0)
    agree(Halting(depth).to(DEVICE), *VECTORS)


def test_plain_values_and_known_tensors_are_decided_while_compiling():
    table = torch.tensor([3, 0, 1])

    def scale(x, twice=True):
        for entry in table * 2:
            if twice and entry > 1:
                x = x * int(entry)
        return x[: (table > 0).sum()], table[table > 0].tolist()

    assert node_counts(scale, VECTORS[0]) == {"if": 0, "while": 0}
    program = agree(scale, *VECTORS)
    table[1] = 5
    with pytest.raises(monograph.StaleProgramError, match="table"):
        program(VECTORS[0].to(DEVICE))


def test_long_range_stays_a_loop():
    def decay(x):
        for i in range(100_000):
            x = x * 0.5 + i % 3
        return x

    def scan_rows(rows):
        total = rows[0]
        for i, row in enumerate(rows):
            total = total * 0.5 + row * i + rows[i : i + 1].sum()
        return total

    rows = torch.linspace(0, 1, 600).view(200, 3)
    for function, x in ((decay, VECTORS[0]), (scan_rows, rows)):
        assert node_counts(function, x) == {"if": 0, "while": 1}
        agree(function, x)


def indexes_a_list(x):
    weights = [0.5 + n / 100 for n in range(40)]
    for i in range(40):
        x = x * weights[i]
    return x


def formats_the_index(x):
    weights = {"step 7": 2.0}
    for i in range(40):
        x = x * weights.get(f"step {i}", 1.0)
    return x


def has_a_ragged_last_chunk(x):
    line = x.repeat(27)
    for i in range(0, 81, 2):
        x = x + line[i : i + 2].mean()
    return x


def makes_a_shape(x):
    size = 0
    for i in range(40):
        x, size = x + 1, size + i % 2
    return x, [0] * size


def outgrows_64_bits(x):
    power = 1
    for _ in range(70):
        x, power = x + power % 7, power * 3
    return x


@pytest.mark.parametrize(
    "function",
    [indexes_a_list, formats_the_index, has_a_ragged_last_chunk, makes_a_shape, outgrows_64_bits],
)
def test_long_loop_that_needs_python_is_unrolled(function):
    assert node_counts(function, VECTORS[0])["while"] == 0
    agree(function, VECTORS[0])


def checked(x):
    assert x[0] > -1, f"{x[0]} is too small"  # asserts
    if x[1] > 10:
        raise ValueError(f"{x[1].item():.1f} is too large")  # raises
    torch._check(x[2].item() < 5, lambda: "the last must be below 5")  # checks
    return x + 1


@pytest.mark.parametrize(
    ("values", "mark", "text"),
    [
        ([-2, 0, 0], "asserts", "AssertionError: ? is too small"),
        ([0, 11, 0], "raises", "ValueError: ? is too large"),
        ([0, 0, 6], "checks", "the last must be below 5"),
    ],
)
def test_exceptions_become_faults(values, mark, text):
    program = agree(checked, VECTORS[1])
    with pytest.raises(monograph.DeviceFault) as caught:
        program(torch.tensor(values, dtype=torch.float32, device=DEVICE))
        program.check()
    assert text in str(caught.value)
    assert line_marked(checked, mark) in str(caught.value)


@pytest.mark.parametrize("is_in_branch", [False, True])
@pytest.mark.parametrize("relation", [operator.eq, operator.le])
def test_check_keeps_its_message(relation, is_in_branch):
    def repeat(x, n):
        if not is_in_branch or x.sum() > 0:
            torch._check(relation(n.item(), 3), lambda: "three at most")
            x = x * n.item()
        return x

    program = agree(repeat, (VECTORS[1], torch.tensor(3)))
    with pytest.raises(monograph.DeviceFault, match="three at most"):
        program(VECTORS[1].to(DEVICE), torch.tensor(4, device=DEVICE))
        program.check()


def test_functions_are_left_as_they_were():
    code, cond = newton.__code__, torch.cond.__code__
    agree(newton, VECTORS[0])
    assert newton.__code__ is code
    assert torch.cond.__code__ is cond


def test_sizes_of_arguments_as_tests_and_bounds():
    def function(x):
        total = x.new_zeros(3)
        for i in range(len(x)):
            total = total * 2 + x[i]
        for row in x:
            if row[0] > 0:
                break
            total = total - row
        return total + 1 if x.shape[0] > 3 else total

    torch.manual_seed(0)
    batches = [torch.randn(n, 3) for n in (5, 0, 1, 2, 8)]
    agree(function, *batches, dynamic_shapes=({0: torch.export.Dim("rows", max=8)},))


def test_branch_on_the_size_of_an_argument():
    batches = [torch.ones(n, 3) for n in (5, 0, 1, 3)]
    shapes = ({0: torch.export.Dim("rows", max=8)},)
    agree(lambda x: x + 1 if len(x) > 3 else x * 2, *batches, dynamic_shapes=shapes)


def test_assertion_bounds_a_size():
    def ramp(n):
        count = n.item()
        assert count >= 0
        assert count <= 8, "too many"
        return torch.arange(count, device=n.device)

    program = agree(ramp, torch.tensor(3), torch.tensor(8))
    with pytest.raises(monograph.DeviceFault, match="too many"):
        program(torch.tensor(9, device=DEVICE))
        program.check()


def test_long_range_in_an_installed_package(tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    text = "def decay(x):\n    for i in range(100_000):\n        x = x / 2 + i % 3\n    return x\n"
    (folder / "decay.py").write_text(text)
    decay = runpy.run_path(str(folder / "decay.py"))["decay"]
    assert node_counts(decay, VECTORS[0]) == {"if": 0, "while": 1}
    agree(decay, VECTORS[0])


def test_associative_scan():
    def running_maximum(x):
        op = torch.ops.higher_order.associative_scan
        return op(lambda a, b: [torch.maximum(a, b)], [x], ())[0]

    x = torch.randn(11, 2, generator=torch.Generator().manual_seed(0)).to(DEVICE)
    assert torch.equal(monograph.compile(running_maximum, (x,))(x), x.cummax(0).values)


@pytest.mark.parametrize("kind", [torch.nn.GRU, torch.nn.LSTM])
def test_a_recurrent_layer_is_first_called_in_a_branch(kind):
    class Sometimes(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = kind(3, 3)

        def forward(self, x):
            return self.layer(x[None])[0][0] if x.sum() > 0 else x

    agree(Sometimes().to(DEVICE).eval(), *VECTORS)
