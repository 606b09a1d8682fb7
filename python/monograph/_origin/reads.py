"""Works out, from the code that a call can reach, which attributes it may read.

This is a fixed point in the manner of class hierarchy analysis: a name that some reached function
loads reaches every member of that name. It errs towards too much, and runs none of the code, so it
also covers the bodies that Dynamo traces without running them.
"""

import dataclasses
import types
from collections.abc import Iterable
from typing import Any

import torch

from .._importer.tracing import tracing_lock
from .bytecode import Author, author_of, names_in
from .walk import TABLES, Reads, Walk

_OPERATORS = ("add", "sub", "mul", "matmul", "truediv", "pow")
_SPECIAL_METHODS = (
    *("call", "get", "getattr", "getattribute", "getitem", "iter", "next", "len", "contains"),
    *("bool", "int", "index", "float", "neg", "enter", "exit", "post_init"),
    *(side + operator for side in ("", "r") for operator in _OPERATORS),
)
# What the interpreter and `Module.__call__` read unasked.
_IMPLICIT = (
    *(f"__{name}__" for name in _SPECIAL_METHODS),
    *("forward", "_forward_hooks", "_forward_pre_hooks", *TABLES),
)
_LISTINGS = {
    *TABLES,
    *(
        n + kind
        for n in ("", "named_")
        for kind in ("children", "modules", "parameters", "buffers")
    ),
}


@dataclasses.dataclass(frozen=True)
class Reach:
    reads: Reads
    # All that a call can reach, and the part of it that is not behind a library's variables.
    values: list[Any]
    own_values: list[Any]
    # The modules in that part, by path.
    modules: dict[str, torch.nn.Module]


def _learn(reads: Reads, value: Any) -> None:
    if type(value) is types.FunctionType:
        names, author = names_in(value.__code__), author_of(value.__code__.co_filename)
        reads.attributes.update(name for name in names.attributes if not name.endswith("__"))
        if author is not Author.PLATFORM:
            reads.any_registered |= names.computes_names or bool(names.attributes & _LISTINGS)
        if author is Author.USER:
            reads.any_attribute |= names.computes_names
            reads.converts_tensors |= bool(
                names.attributes & {"item", "tolist"} or names.globals & {"float", "int", "bool"}
            )
    elif issubclass(type(value), torch.nn.Module):
        reads.attributes.update(name for table in TABLES for name in vars(value).get(table, ()))
    elif type(value) is str and value.isidentifier() and not value.endswith("__"):
        reads.attributes.add(value)


def find_reach(root: Any, methods: Iterable[str] = ()) -> Reach:
    """Returns what a call of `root` or of its `methods` may read, and all that it can reach."""
    reads = Reads({*_IMPLICIT, *methods})
    with tracing_lock:
        while True:
            known, reached = (len(reads.attributes), reads.any_attribute), []
            for _, value in Walk(root, reads, into_libraries=True):
                _learn(reads, value)
                reached.append(value)
            if known == (len(reads.attributes), reads.any_attribute):
                break
        own = list(Walk(root, reads))
    modules = {path: value for path, value in own if issubclass(type(value), torch.nn.Module)}
    return Reach(reads, reached, [value for _, value in own], modules)
