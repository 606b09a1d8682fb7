"""Imports what users have: a module or function, an exported program, or a .pt2 file."""

import dataclasses
import inspect
import os
import zipfile
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from .._entry import Entry
from .._errors import CompileError
from .._origin.watched import trace_watched
from .autocast import without_autocast
from .bounds import BoundedArguments
from .dynamic_shapes import dims_of, resized, tensors_of, with_tensors
from .export import definition, export
from .functionalize import functionalize
from .module import ImportedModule, ModuleBuilder
from .python_state import outer_variables
from .small_sizes import small_points

# Sizes combine, and each entry takes as long to compile as the first.
_MOST_SMALL_ENTRIES = 8


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        # Export names the arguments after the signature, which a built-in function lacks.
        self.forward = (
            function if inspect.isfunction(function) else lambda *a, **k: function(*a, **k)
        )
        self.training = False
        # Their buffers can then be state.
        for name, value in outer_variables(function).items():
            if isinstance(value, torch.nn.Module) and not hasattr(self, name):
                self.add_module(name, value)


def _find_owner(source: Callable[..., Any]) -> tuple[torch.nn.Module, str]:
    """Returns a module, and the name of its method that a call of `source` runs."""
    if isinstance(source, torch.nn.Module):
        return source, "forward"
    owner, name = getattr(source, "__self__", None), getattr(source, "__name__", "")
    if isinstance(owner, torch.nn.Module) and getattr(owner, name, None) == source:
        return owner, name
    return _Function(source), "forward"


def _import_exported(program: ExportedProgram) -> ImportedModule:
    # Autocast as it is set now had no part in the trace.
    with without_autocast():
        program = functionalize(program)
    builder = ModuleBuilder([program])
    builder.add_program("main", program, None)
    return builder.finish()


def _at_small_sizes(
    entry: Entry, module: torch.nn.Module, program: ExportedProgram, bounded: BoundedArguments
) -> Iterator[Entry]:
    """Yields an entry for each size of 0 or 1 that the program of this one refuses."""
    served: list[set[tuple[Any, int]]] = []
    for symbols, point in small_points(program):
        choice = {(symbol, point[symbol]) for symbol in symbols}
        if any(earlier <= choice for earlier in served) or not bounded.is_refused(point):
            continue
        served.append(choice)
        tensors, dims = [], []
        given = dims_of(entry, getattr(module, entry.method))
        for tensor, own, sizes in zip(tensors_of(entry), given, bounded.shapes(), strict=True):
            tensors.append(resized(tensor, [max(int(size.subs(point)), 0) for size in sizes]))
            dims.append({d: dim for d, dim in own.items() if not sizes[d].free_symbols & symbols})
        yield with_tensors(entry, tensors, dims)


def _is_new(entry: Entry, module: torch.nn.Module, tried: set[Hashable]) -> bool:
    pairs = zip(tensors_of(entry), dims_of(entry, getattr(module, entry.method)), strict=True)
    key = entry.method, *((tensor.shape, tensor.dtype, frozenset(dims)) for tensor, dims in pairs)
    is_new = key not in tried and len(tried) < _MOST_SMALL_ENTRIES
    tried.add(key)
    return is_new


def _traces(module: torch.nn.Module, entry: Entry) -> bool:
    """The code may well not take such a size. A call with it is then refused."""
    try:
        (program,) = export(module, entry)
        ModuleBuilder([program]).add_program("main", program, None)
    except CompileError:
        return False
    return True


def _import_entries(
    source: Any, module: torch.nn.Module, main: str, entries: Sequence[Entry]
) -> tuple[ImportedModule, list[Entry]]:
    """Also returns the entries that would serve the sizes which these refuse."""
    locations = [definition(getattr(module, entry.method)) for entry in entries]
    methods = [entry.method for entry in entries]
    programs, survey = trace_watched(
        lambda: export(module, *entries), source, locations[0], methods
    )
    builder = ModuleBuilder(programs, module, survey)
    wanted: list[Entry] = []
    for entry, program, location in zip(entries, programs, locations, strict=True):
        name = "main" if entry.method == main else entry.method
        bounded = builder.add_program(name, program, location)
        wanted += _at_small_sizes(entry, module, program, bounded)
    return builder.finish(), wanted


def import_source(source: Any, entries: Sequence[Entry]) -> ImportedModule:
    if isinstance(source, str | os.PathLike):
        if not os.path.isfile(source):
            raise FileNotFoundError(f"there is no exported program at {os.fspath(source)!r}")
        if not zipfile.is_zipfile(source):
            raise CompileError(f"{os.fspath(source)} is not a whole file from torch.export.save")
        source = torch.export.load(source)
    if isinstance(source, ExportedProgram):
        if not entries:
            return _import_exported(source)
        # Tracing it again gives it the entries' shapes, and puts the examples' device in force.
        source = source.module()
    if not callable(source):
        raise TypeError(
            "expected a module, a function, an ExportedProgram, a .pt2 file or MLIR text, but got"
            f" a {type(source).__name__}"
        )
    if not entries:
        raise TypeError("expected example arguments, as in monograph.compile(module, (x,))")

    module, main = _find_owner(source)
    entries = [dataclasses.replace(e, method=main) if e.method == "forward" else e for e in entries]
    tried: set[Hashable] = set()
    while True:
        imported, wanted = _import_entries(source, module, main, entries)
        added = [
            entry for entry in wanted if _is_new(entry, module, tried) and _traces(module, entry)
        ]
        if not added:
            return imported
        entries = [*entries, *added]
