"""Imports what users have: a module or function, an exported program, or a .pt2 file."""

import dataclasses
import inspect
import os
import zipfile
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from .._entry import Entry
from .._errors import CompileError
from .._origin.watched import trace_watched
from .autocast import without_autocast
from .export import definition, export
from .functionalize import functionalize
from .module import ImportedModule, ModuleBuilder
from .python_state import outer_variables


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
        # Tracing it again fixes any dynamic shapes, and puts the examples' device in force.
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
    locations = [definition(getattr(module, entry.method)) for entry in entries]
    methods = [entry.method for entry in entries]
    programs, survey = trace_watched(
        lambda: export(module, *entries), source, locations[0], methods
    )
    builder = ModuleBuilder(programs, module, survey)
    for entry, program, location in zip(entries, programs, locations, strict=True):
        builder.add_program("main" if entry.method == main else entry.method, program, location)
    return builder.finish()
