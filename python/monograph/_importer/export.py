"""Has PyTorch trace a module, and refuses a trace that later calls would not follow."""

import contextlib
import copy
import dataclasses
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from .._entry import Entry
from .._errors import CompileError
from .._ir.text import Location
from .assignment import write_assignments_back
from .dynamic_shapes import dims_of, enlarged, tensors_of, with_tensors
from .functionalize import PARAMETERS, functionalize
from .graph import user_location
from .patches import patched_for_export
from .python_state import WRITTEN_ATTRIBUTES, Change, watch_python_state
from .rewriting import graphs_of
from .small_sizes import (
    DECISIONS,
    Decision,
    Point,
    find_decisive,
    recording_decisions,
    sparing_small_sizes,
)
from .tracing import tracing

# What the wrapper for a method other than `forward` puts before the names of attributes.
METHOD_PREFIX = "owner_of_method."


class _Method(torch.nn.Module):
    def __init__(self, owner: torch.nn.Module, name: str) -> None:
        super().__init__()
        self.owner_of_method, self.name = owner, name

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return getattr(self.owner_of_method, self.name)(*args, **kwargs)


def definition(function: Callable[..., Any]) -> Location | None:
    """Returns where a function is defined."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return user_location([(code.co_filename, code.co_firstlineno)]) if code else None


def without_aliases(examples: Any) -> Any:
    """Export would take examples that share memory to do so in every call."""
    seen: set[int] = set()

    def separate(tensor: torch.Tensor) -> torch.Tensor:
        memory = tensor.untyped_storage()._cdata if tensor.layout == torch.strided else id(tensor)
        is_shared = memory in seen
        seen.add(memory)
        if is_shared and tensor.layout == torch.strided:
            return tensor.new_empty_strided(tensor.shape, tensor.stride())
        return tensor.detach()

    return pytree.tree_map_only(torch.Tensor, separate, examples)


@dataclasses.dataclass(frozen=True)
class _Trace:
    program: ExportedProgram
    changes: list[Change]
    decisions: list[Decision]


def _trace(module: torch.nn.Module, entry: Entry, point: Point | None = None) -> _Trace:
    """Tests of sizes come out as they would at `point`."""
    try:
        return _trace_once(module, entry, point, defers_guards=False)
    except CompileError as error:
        # The second comes from PyTorch's attempt to suggest a mend for the first.
        if not re.search("Constraints violated|Cannot create Dim", str(error.__cause__)):
            raise
    # A guard such as `n - 1 != 1` then refuses one size, and not the whole program.
    return _trace_once(module, entry, point, defers_guards=True)


def _trace_once(
    module: torch.nn.Module, entry: Entry, point: Point | None, defers_guards: bool
) -> _Trace:
    method = getattr(module, entry.method)
    traced = module if entry.method == "forward" else _Method(module, entry.method)
    with tracing(definition(method)):
        dims = dims_of(entry, method)
        tensors = list(map(enlarged, without_aliases(tensors_of(entry)), dims))
        entry = with_tensors(entry, tensors, dims)
        with (
            patched_for_export(traced),
            write_assignments_back(traced),
            watch_python_state(traced, method) as changes,
            sparing_small_sizes() if defers_guards else contextlib.nullcontext(),
            recording_decisions((point or {}) if any(dims) else None) as decisions,
        ):
            args, kwargs, shapes = tuple(entry.args), dict(entry.kwargs), entry.dynamic_shapes
            program = torch.export.export(
                traced,
                args,
                kwargs,
                dynamic_shapes=shapes,
                strict=False,
                prefer_deferred_runtime_asserts_over_guards=defers_guards,
            )
    return _Trace(program, changes, decisions)


def _listing(program: ExportedProgram) -> list[str]:
    return [graph.python_code("self").src for graph in graphs_of(program.graph_module)]


def _find_decisive(module: torch.nn.Module, entry: Entry, trace: _Trace) -> list[Decision]:
    def differs_at(point: Point) -> bool:
        try:
            return _listing(_trace(module, entry, point).program) != _listing(trace.program)
        except CompileError:
            return True

    return find_decisive(trace.program, trace.decisions, differs_at) if trace.decisions else []


def _reads(program: ExportedProgram, change: Change) -> bool:
    """Says whether a program uses the tensor that an attribute held."""
    name = re.sub(r"\['?(.*?)'?\]", r".\1", change.path.replace(METHOD_PREFIX, ""))
    return any(
        f"self.{target.removeprefix(METHOD_PREFIX)}" == name or tensor is change.old
        for target, tensor in program.constants.items()
    )


def _second_call_differs(module: torch.nn.Module, entry: Entry, first: ExportedProgram) -> bool:
    """Says whether a copy of the module that has been called once has another trace."""
    try:
        used = copy.deepcopy(module, {id(weight): weight for weight in module.parameters()})
        args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, (entry.args, entry.kwargs))
        with torch.no_grad(), torch.random.fork_rng():
            getattr(used, entry.method)(*args, **kwargs)
        return _listing(_trace(used, entry).program) != _listing(first)
    except Exception:
        return True


def _find_frozen_state(
    module: torch.nn.Module, entries: Sequence[Entry], traces: Sequence[_Trace], number: int
) -> Change | None:
    """Returns a change that one entry makes, which a later call would see in eager."""
    doubtful = None
    for change in traces[number].changes:
        if not change.is_of_module or type(change.old) in (int, float):
            return change
        if all(isinstance(value, torch.Tensor) for value in (change.old, change.new)):
            if any(_reads(trace.program, change) for trace in traces):
                return change
        else:
            doubtful = doubtful or change
    # A module may only keep a result for the user to look at.
    is_harmless = doubtful is None or (
        len({entry.method for entry in entries}) == 1
        and "forward" not in vars(module)
        and not _second_call_differs(module, entries[number], traces[number].program)
    )
    return None if is_harmless else doubtful


def _parameters(method: Any) -> list[str]:
    parameters = inspect.signature(method).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def export(module: torch.nn.Module, *entries: Entry) -> list[ExportedProgram]:
    """Traces methods of a module to functional programs."""
    traces = [_trace(module, entry) for entry in entries]
    for number, entry in enumerate(entries):
        if change := _find_frozen_state(module, entries, traces, number):
            raise CompileError(
                f"{definition(getattr(module, entry.method)) or Location()}: a call changes"
                f" {change.path.replace(METHOD_PREFIX, '')}, but every call of the program would"
                " see its first value; make it a tensor and register it with register_buffer, or if"
                " it is only set up on first use, call the module once before compiling"
            )
    may_be_training = any(part.training for part in module.modules())
    decisive = [_find_decisive(module, *pair) for pair in zip(entries, traces, strict=True)]
    programs = [functionalize(trace.program, may_be_training) for trace in traces]
    for entry, program, trace, decisions in zip(entries, programs, traces, decisive, strict=True):
        program.graph_module.meta[PARAMETERS] = _parameters(getattr(module, entry.method))
        program.graph_module.meta[DECISIONS] = decisions
        program.graph_module.meta[WRITTEN_ATTRIBUTES] = [change.holder for change in trace.changes]
    return programs
