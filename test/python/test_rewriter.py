"""Rewritten code must do what the original does when no tensor is involved."""

import importlib.util
import random
import types

import pytest
import torch

import monograph
from monograph._flow import callees, hooks
from monograph._flow.conversion import Converter, Substitution
from monograph._flow.rewriter import Rewriter

WORDS = random.Random(0).choices(["a", "graph", "well-known", "x" * 30, "(b)", "1.5", "\t"], k=90)
TEXT = " ".join(WORDS)


def parse_arguments(argparse):
    parser = argparse.ArgumentParser(prog="tool", exit_on_error=False)
    parser.add_argument("--size", type=int, nargs="+", help=TEXT)
    parser.add_subparsers(dest="command").add_parser("run").add_argument("-v", action="count")
    try:
        parser.parse_args(["--size", "many"])
    except argparse.ArgumentError as error:
        return vars(parser.parse_args(["run", "-vv"])), parser.format_help(), str(error)


def do_arithmetic(decimal):
    number = decimal.Decimal("12.345")
    return [str(x) for x in (number.sqrt(), number.ln(), number**number, f"{-number:^+12,.1f}")]


# Modules of the standard library that are rich in control flow, and something to do with each.
USES = {
    "argparse": parse_arguments,
    "_pydecimal": do_arithmetic,
    "difflib": lambda module: module.SequenceMatcher(None, TEXT, TEXT[::-1]).get_opcodes(),
    "pprint": lambda module: module.pformat({"a": [WORDS, {1: (2, TEXT)}]}, width=30, compact=True),
    "shlex": lambda module: module.split(TEXT + " 'in quotes' a\\ b # note", comments=True),
    "textwrap": lambda module: module.wrap(TEXT, 17, max_lines=25),
}


def private_copy(name):
    specification = importlib.util.find_spec(name)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


@pytest.mark.parametrize("name", USES)
def test_standard_library(name):
    module, use = private_copy(name), USES[name]
    expected = use(module)
    classes = [value for value in vars(module).values() if isinstance(value, type)]
    members = [value for owner in (module, *classes) for value in vars(owner).values()]
    functions = [
        f for f in members if type(f) is types.FunctionType and f.__globals__ is vars(module)
    ]
    assert Substitution(Converter(lambda: Rewriter(hooks, callees.NAMES))).convert(functions)
    assert use(module) == expected

    def while_tracing(x):
        assert use(module) == expected
        return x + 1

    monograph.to_mlir(while_tracing, (torch.ones(1),))
