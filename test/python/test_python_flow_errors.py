"""What plain Python control flow refuses, and how it says so."""

import linecache
import types

import pytest
import torch
from flow_helpers import agree, refusal

import monograph

X = torch.tensor([3.0, 40.0, 7.0])
TANH, RELU = torch.nn.Tanh(), torch.nn.ReLU()
CASES = []
trips_so_far = 0


def refused(*phrases):
    def register(function):
        CASES.append(pytest.param(function, phrases, id=function.__name__))
        return function

    return register


@refused("'y' is set on only some paths", "give it a value")
def set_on_one_path(x):
    if x.sum() > 0:  # refused
        y = x + 1
    return y


@refused("'y' is set on only some paths")
def set_in_a_loop_that_may_not_run(x):
    while x.sum() > 1:  # refused
        x = y = x / 2
    return y


@refused("'x' is a float64 tensor of shape [3]", "float32", "one type")
def carry_changes_type(x):
    while x.sum() > 1:  # refused
        x = x.double() / 2
    return x


@refused("'x'", "of shape [3]", "of shape [1, 3]")
def carry_changes_rank(x):
    while x.sum() > 1:  # refused
        x = x[None] / 2
    return x


@refused("'x' starts as", "grows", "torch._check")
def carry_grows(x):
    while x[-1] > 1:  # refused
        x = torch.cat([x, x[-1:] / 2])
    return x


@refused("'mode' is 'up' on one path and 'down' on another")
def string_differs(x):
    mode = "down"
    if x.sum() > 0:  # refused
        mode = "up"
    return x + len(mode)


@refused("the result is", "None")
def returns_on_one_path(x):
    if x.sum() > 0:  # refused
        return x


@refused("'state['extra']' is set on only some paths")
def key_on_one_path(x):
    state = {}
    if x.sum() > 0:  # refused
        state["extra"] = x
    return x + len(state)


@refused("'trips_so_far'", "side effect on Python state")
def counts_in_a_global(x):
    def count():
        global trips_so_far
        trips_so_far += 1

    while x.sum() > 1:  # refused
        x = x / 2
        count()
    return x


@refused("'seen'", "side effect on Python state")
def adds_to_a_set(x):
    seen = set()
    if x.sum() > 0:  # refused
        seen.add(1)
    return x + len(seen)


@refused("'scales'", "side effect on Python state")
def advances_an_iterator(x):
    scales = iter([2, 3, 4, 5, 6, 7])
    while x.sum() > 1:  # refused
        x = x / next(scales)
    return x


@refused("'pairs' gets or loses a tuple", "only tensors or numbers")
def appends_a_tuple(x):
    pairs = []
    if x.sum() > 0:  # refused
        pairs.append((x, x))
    return x + len(pairs)


@refused("'work' changes its length while a `for` goes through it")
def appends_to_what_it_goes_through(x):
    work = [0]
    for _, node in enumerate(work):
        if node < 2 and x[node] > 0:  # refused
            work.append(node + 1)
    return x + len(work)


@refused("'work' changes its length while a `for` goes through it")
def appends_to_the_rows_that_it_goes_through(x):
    work = []
    if x.sum() > 0:
        work.append(0)
    for node in work:
        if node < 2:
            work.append(node + 1)  # refused
    return x + len(work)


@refused("'rows'", "torch.stack(rows)")
def returns_a_list_whose_length_varies(x):
    rows = []
    if x.sum() > 0:  # refused
        rows.append(x)
    return rows


@refused("'rows'", "no bound", "range(most)")
def appends_without_a_bound(x):
    rows = []
    while x.sum() > 1:  # refused
        x = x / 2
        rows.append(x)
    return torch.stack(rows)


@refused("'rows' is written in place", "clone()")
def appends_what_it_writes(x):
    rows, x = [], x.clone()
    for _ in range(5):
        x /= 2
        rows.append(x)  # refused
        if x.sum() < 1:
            break
    return torch.stack(rows)


@refused("'y'", "only for some data", "clone()")
def writes_what_may_be_an_argument(x):
    y = x
    if x.sum() > 0:  # refused
        y = x * 2
    y += 1
    return y


@refused("only for some data")
def writes_an_argument_on_the_second_trip(x):
    a, b = x * 2, x
    for _ in range(int(x[0])):  # refused
        a += 1
        a, b = b, a
    return a.sum()


@refused("'mine' is the same SimpleNamespace as another", "copy it")
def changes_what_may_be_shared(x):
    mine = yours = types.SimpleNamespace(value=x)
    if x.sum() > 0:  # refused
        mine = types.SimpleNamespace(value=-x)
    mine.value = x * 2
    return yours.value


@refused("ValueError", "`try`", "use an `if`")
def catches_what_depends_on_data(x):
    try:
        if x.sum() > 0:
            raise ValueError("positive")  # refused
    except ValueError:
        return -x
    return x


@refused("'total' is a number on one path", "a = a + b")
def updates_what_may_be_a_number(x):
    total = 0
    if x.sum() > 0:
        total = x.sum()
    before = total
    total += 1  # refused
    return before


@refused("writes a tensor from outside", "make it inside")
def writes_a_global_tensor(x):
    while x.sum() > 1:
        x = x / 2
        X.add_(x)  # refused
    return x


@refused("nest over 100 deep", "as a loop")
def recurses_by_data(x):
    return x if x.sum() < 1 else recurses_by_data(x / 2)  # refused


@refused("'act'", "can only be called")
def compares_a_chosen_function(x):
    act = torch.tanh
    if x.sum() > 0:  # refused
        act = torch.relu
    return x * 2 if act is torch.relu else act(x)


@refused("'act'", "can only be called")
def asks_the_class_of_a_chosen_module(x):
    act = TANH
    if x.sum() > 0:  # refused
        act = RELU
    return x * 2 if isinstance(act, torch.nn.ReLU) else act(x)


@refused("'act'", "can only be called")
def takes_the_type_of_a_chosen_module(x):
    act = TANH
    if x.sum() > 0:  # refused
        act = RELU
    return x * 2 if type(act) is torch.nn.ReLU else act(x)


@refused("which tensor 'y' is depends on data")
def compares_identities(x):
    y = x
    if x.sum() > 0:
        y = x * 2
    return x + 1 if y is x else x  # refused


@refused("the same members, in one order")
def orders_keys_differently(x):
    parts = {"a": x, "b": -x} if x.sum() > 0 else {"b": x, "a": -x}  # refused
    return torch.cat(list(parts.values()))


@refused("'scale' is a float16 tensor", "0.1")
def would_round_a_number(x):
    scale = 0.1
    if x.sum() > 0:  # refused
        scale = x.sum().half()
    return x * scale


@refused("after its numpy() was taken")
def writes_what_numpy_sees(x):
    weights = torch.arange(3.0)
    array = weights.numpy()
    weights += 1  # refused
    return x * float(array[1])


@refused("KeyError")
def catches_an_error_on_one_path(x):
    try:
        if x.sum() > 0:
            x = x + {}["missing"]  # refused
    except KeyError:
        return -x
    return x


@refused("Python needs a value here")
def indexes_a_dictionary_by_data(x):
    try:
        return x * {0: 1, 1: 2}[int(x[0] > 0)]  # refused
    except Exception:
        return x


@refused("only for some data", "clone()")
def writes_a_chosen_item(x):
    items = [x + 1, x + 2]
    items[x.argmin()].add_(1)  # refused
    return items


@refused("an op needs a value here")
def fails_only_in_the_second_trace(x):
    parts = x.split([(x > 5).sum().item(), (x <= 5).sum().item()])
    return torch.nn.utils.rnn.pad_sequence(list(parts))  # refused


@refused("cannot be made a string")
def formats_a_carry(x):
    steps = 0
    while x.sum() > 1:
        x, steps = x / 2, steps + 1
    return x * len(f"{steps}")  # refused


@refused("it is a generator")
def branches_in_a_generator(x):
    def halves():
        if x.sum() > 0:  # refused
            yield x / 2

    return list(halves())


@refused("torch.func", "torch.where")
def branches_under_vmap(x):
    return torch.vmap(lambda v: v if v > 0 else -v)(x)  # refused


@refused("more than one value is ambiguous")
def branches_on_a_vector(x):
    if x > 0:  # refused
        x = -x
    return x


@pytest.mark.parametrize(("function", "phrases"), CASES)
def test_is_refused(function, phrases, capfd):
    message = refusal(function, X)
    for phrase in phrases:
        assert phrase in message
    assert capfd.readouterr() == ("", "")
    assert trips_so_far == 0


SOURCE = "def halve(x):\n    while x.sum() > 1:\n        x = x / 2\n    return x\n"


def define(file):
    variables = {}
    exec(compile(SOURCE, file, "exec"), variables)
    return variables["halve"]


def test_without_source():
    with pytest.raises(monograph.CompileError, match=r"<stdin>:2: halve .* there is no source"):
        monograph.compile(define("<stdin>"), (X,))


def test_source_that_has_been_edited(tmp_path):
    (file := tmp_path / "edited.py").write_text(SOURCE.replace("/ 2", "/ 3"))
    with pytest.raises(monograph.CompileError, match="not what Python loaded"):
        monograph.compile(define(str(file)), (X,))


def test_cell_of_a_notebook(monkeypatch):
    """IPython keeps the text of a cell in `linecache`, under a name that is no file's."""
    name = "<ipython-input-3-0123456789ab>"
    monkeypatch.setitem(linecache.cache, name, (len(SOURCE), None, SOURCE.splitlines(True), name))
    agree(define(name), X, X / 30)


def compares_a_choice(x):
    activate = torch.relu if x.sum() > 0 else torch.tanh  # refused
    return x * (activate == torch.relu)


def looks_up_a_choice(x):
    activate = torch.relu if x.sum() > 0 else torch.tanh  # refused
    return x * {torch.relu: 1, torch.tanh: 2}[activate]


@pytest.mark.parametrize("function", [compares_a_choice, looks_up_a_choice])
def test_a_choice_of_functions_has_no_identity(function):
    assert "can only be called" in refusal(function, torch.ones(2))
