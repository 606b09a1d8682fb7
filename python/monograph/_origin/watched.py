"""Traces under watch: refuses what no second call would repeat, and surveys what was read."""

import collections
import dataclasses
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from .._errors import CompileError
from .._flow.notes import MAX_UNROLLED_TRIPS, Notes, taking
from .._importer.python_state import WRITTEN_ATTRIBUTES, Attribute
from .._importer.rewriting import graphs_of
from .._importer.shards import derive_shards
from .._ir.text import Location
from .._quantized.substitution import traceable_weights
from .draws import refuse_draws
from .reads import find_reach
from .survey import Survey


def _is_plain_iterator(value: Any) -> bool:
    kind = type(value)
    return issubclass(kind, Iterator) and kind.__module__ in ("builtins", "itertools")


def _are_alike(first: ExportedProgram, second: ExportedProgram) -> bool:
    modules = first.graph_module, second.graph_module
    code = [[graph.python_code("self").src for graph in graphs_of(m)] for m in modules]
    constants: list[Any] = list(
        zip(first.constants.values(), second.constants.values(), strict=False)
    )
    return code[0] == code[1] and all(
        a.shape == b.shape and torch.allclose(a, b, rtol=0, atol=0, equal_nan=True)
        for a, b in constants
    )


def _trace_or_unroll(
    trace: Callable[[], Sequence[ExportedProgram]],
) -> tuple[Sequence[ExportedProgram], Notes]:
    """Traces again, if a trace that has failed has left notes on what would help."""
    notes = Notes()
    while True:
        had_log = notes.log is not None
        try:
            with taking(notes):
                return trace(), notes
        except CompileError:
            # What follows a long loop may need values that Python would have had, had it run that.
            should_unroll = 0 < notes.rolled_trips <= MAX_UNROLLED_TRIPS
            needs_log = not had_log and notes.log is not None
            if not (needs_log or should_unroll):
                raise
            notes = Notes(may_roll=notes.may_roll and needs_log, log=notes.log)


def trace_watched(
    trace: Callable[[], Sequence[ExportedProgram]],
    source: Any,
    location: Location | None,
    methods: Iterable[str] = (),
    ignored: Iterable[Attribute] = (),
) -> tuple[Sequence[ExportedProgram], Survey]:
    """Runs `trace`, which exports calls of `source` or of its `methods`.

    The survey leaves out the `ignored` attributes, and those in which a call only keeps a result.
    """
    reach = find_reach(source, methods)
    with traceable_weights(reach.modules, location) as derived:
        with refuse_draws(reach, location) as clock_reads:
            programs, notes = _trace_or_unroll(trace)
        # A clock may be read only to report a time. A second trace shows most other uses.
        may_differ = clock_reads or any(map(_is_plain_iterator, reach.own_values))
        with taking(notes):
            differs = may_differ and not all(map(_are_alike, programs, trace()))
    if differs:
        where, cause = (clock_reads[0], "a clock") if clock_reads else (location, "an iterator")
        raise CompileError(
            f"{where or Location()}: a call takes a value from {cause}, but every call of the"
            " program would get the same one; pass it in a tensor"
        )
    if clock_reads:
        message = f"{clock_reads[0]}: the clock is read while compiling, and never by the program"
        warnings.warn(message, stacklevel=2)

    written = (a for program in programs for a in program.graph_module.meta[WRITTEN_ATTRIBUTES])
    by_owner = collections.defaultdict(set)
    for owner, name in (*ignored, *written, *notes.scratch):
        by_owner[owner].add(name)
    reads = dataclasses.replace(reach.reads, ignored=by_owner, consulted=frozenset(notes.consulted))
    shards = derive_shards(reach.modules.values())
    return programs, Survey(source, reads, derived=[*derived, *shards])
