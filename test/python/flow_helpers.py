"""Checks compiled Python control flow against eager."""

import inspect

import pytest
import torch
from torch.utils import _pytree as pytree
from torch_helpers import DEVICE, moved

import monograph


def agree(function, *calls, **options):
    """Compiles for the first call's arguments, and compares every call with eager."""
    calls = [moved(call if isinstance(call, tuple) else (call,), DEVICE) for call in calls]
    program = monograph.compile(function, pytree.tree_map(torch.clone, calls[0]), **options)
    for call in calls:
        monograph.verify(program, function, call, calls=1)
    return program


def node_counts(function, *args):
    """Counts the branches and loops that the compiler is given."""
    text = monograph.to_mlir(function, args)
    return {"if": text.count("mg.cond "), "while": text.count("mg.while ")}


def line_marked(function, mark):
    """Returns the place of the line of a function that ends with a comment."""
    lines, first = inspect.getsourcelines(function)
    (offset,) = (n for n, line in enumerate(lines) if line.rstrip().endswith(f"# {mark}"))
    return f"{inspect.getsourcefile(function)}:{first + offset}"


def refusal(function, *args):
    """Returns the error for a function, which must name the line that is marked as refused."""
    with pytest.raises(monograph.CompileError) as caught:
        monograph.compile(function, args)
    message = str(caught.value)
    assert f"{line_marked(function, 'refused')}:" in message, message
    assert len(message) < 600
    return message
