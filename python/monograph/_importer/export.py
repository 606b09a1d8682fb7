"""Has PyTorch trace a module to a graph of functional ops that we can lower."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import operator
import re
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from .._compile import Entry
from .._errors import CompileError
from .assignment import AssignmentError, guard_data, write_assignments_back
from .graph import is_user_file, node_location, user_location
from .mutation import hoist_mutation, mutates_only_temporaries
from .python_state import Change, watch_python_state
from .registry import LOWERINGS, find_lowering, named_arguments, op_name
from .text import Location

# What the wrapper for a method other than `forward` puts before the names of attributes.
METHOD_PREFIX = "owner_of_method."

# Tracing changes state that all of the process shares.
_tracing_lock = threading.RLock()

_PYTHON_BRANCH = (
    "Python code depends on the value of a tensor, which is not known while compiling; write a"
    " branch with torch.cond or torch.where, and a loop with torch.while_loop"
)


SHARED_STATE = "a mutated buffer shares memory with another tensor; give each its own, with clone()"
# What to say in place of PyTorch's errors, by a part of their text.
_ADVICE = {
    "GuardOnDataDependentSymNode": _PYTHON_BRANCH,
    "Data-dependent branch": _PYTHON_BRANCH,
    "DataDependentOutputException": _PYTHON_BRANCH,
    "transformers.cache_utils": "it returns a cache; pass use_cache=False, or use compile_generate",
    "expected compiled_fn to be GraphModule": SHARED_STATE,
}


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


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Returns PyTorch's decomposition of each op that has one and has no lowering."""
    known: dict[Any, Callable[..., Any]] = torch._decomp.decomposition_table
    table = {
        op: rule
        for op, rule in known.items()
        if op_name(op).startswith("aten::") and not op._schema.is_mutable
    }
    table.update(torch.export.default_decompositions().materialize())
    return {op: rule for op, rule in table.items() if op_name(op) not in LOWERINGS}


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


@contextlib.contextmanager
def tracing(function: Location | None = None) -> Iterator[None]:
    """Sets PyTorch up to trace, and turns its failures into located errors."""
    try:
        with _tracing_lock, torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            # We refuse the assignments that matter.
            warnings.filterwarnings("ignore", "The tensor attribute.* assigned during export")
            yield
    except Exception as error:
        causes = list(_causes(error))
        frames = [
            (frame.filename, frame.lineno or 0)
            for cause in causes
            for frame in (
                *traceback.extract_tb(cause.__traceback__),
                *(getattr(cause, "real_stack", None) or ()),
            )
        ]
        text = " ".join(f"{type(cause).__name__}: {cause}" for cause in causes)
        advice = (advice for sign, advice in _ADVICE.items() if sign in text)
        fallback = error if isinstance(error, AssignmentError) else f"torch.export failed: {error}"
        problem = next(advice, str(fallback))
        # Generated code, such as a dataclass's, has no file.
        location = user_location(frame for frame in frames if frame[0] != "<string>") or function
        raise CompileError(f"{location}: {problem}" if location else problem) from error


@contextlib.contextmanager
def _source_lines() -> Iterator[None]:
    """Has export record the line that made each op.

    By itself it records only frames named `forward`, and nothing in the body of a loop.
    """

    def innermost(_: object, frames: traceback.StackSummary) -> traceback.StackSummary:
        return traceback.StackSummary.from_list(
            [f for f in frames if is_user_file(f.filename)][-1:]
        )

    recording = mock.patch.object(
        fx.proxy.TracerBase, "_filter_traceback_frames", innermost, create=True
    )
    with recording, fx.traceback.preserve_node_meta():
        yield


def _depends_on_training(node: fx.Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload):
        return False
    given = named_arguments(node.target, node.args, node.kwargs)
    if "running_mean" in given:
        updates = given.get("training") or given.get("use_input_stats")
        return bool(updates) and given["running_mean"] is not None
    drops = given.get("train") and (given.get("p") or given.get("dropout"))
    return bool(drops or given.get("dropout_p"))


def _graphs(program: ExportedProgram) -> list[fx.Graph]:
    return [m.graph for m in program.graph_module.modules() if isinstance(m, fx.GraphModule)]


def _can_be_lowered(node: fx.Node) -> bool:
    """Dynamo may have left symbolic sizes in a subgraph, which tracing again would fix."""
    for example in pytree.tree_leaves(node.meta.get("val")):
        sizes = example.shape if isinstance(example, torch.Tensor) else [example]
        if any(isinstance(size, torch.SymInt | torch.SymFloat | torch.SymBool) for size in sizes):
            return False
    is_op = node.op == "call_function" and node.target is not operator.getitem
    return not is_op or find_lowering(node) is not None


def _refuse_misleading_ops(program: ExportedProgram, may_be_training: bool) -> None:
    """Refuses what would compile, but not to what the user means or PyTorch computes."""
    for node in (node for graph in _graphs(program) for node in graph.nodes):
        name = op_name(node.target)
        if may_be_training and _depends_on_training(node):
            problem = (
                f"the model is in training mode, which changes {name}; call model.eval() first"
            )
        elif "upsample_bi" in name and node.meta["val"].dtype == torch.uint8:
            problem = f"{name} rounds uint8 in a way of its own; convert to float first"
        else:
            continue
        raise CompileError(f"{node_location(node) or Location()}: {problem}")


def functionalize(program: ExportedProgram, may_be_training: bool = True) -> ExportedProgram:
    """Removes mutation from a program, and decomposes the ops that have no lowering."""
    _refuse_misleading_ops(program, may_be_training)
    if all(
        all(map(_can_be_lowered, g.nodes)) and mutates_only_temporaries(g) for g in _graphs(program)
    ):
        return program
    with tracing():
        program = hoist_mutation(program).run_decompositions(dict(decompositions()))
    return program


def _without_aliases(examples: Any) -> Any:
    """Export would take examples that share memory to do so in every call."""
    seen: set[int] = set()

    def separate(tensor: torch.Tensor) -> torch.Tensor:
        memory = tensor.untyped_storage()._cdata if tensor.layout == torch.strided else id(tensor)
        is_shared = memory in seen
        seen.add(memory)
        return tensor.detach().clone() if is_shared else tensor.detach()

    return pytree.tree_map_only(torch.Tensor, separate, examples)


@dataclasses.dataclass(frozen=True)
class _Trace:
    program: ExportedProgram
    changes: list[Change]


def _trace(module: torch.nn.Module, entry: Entry) -> _Trace:
    traced = module if entry.method == "forward" else _Method(module, entry.method)
    args, kwargs = _without_aliases((tuple(entry.args), dict(entry.kwargs)))
    with (
        tracing(definition(getattr(module, entry.method))),
        _source_lines(),
        guard_data(),
        write_assignments_back(traced),
        watch_python_state(traced, getattr(module, entry.method)) as changes,
    ):
        return _Trace(torch.export.export(traced, args, kwargs, strict=False), changes)


def _reads(program: ExportedProgram, change: Change) -> bool:
    """Says whether a program uses the tensor that an attribute held."""
    name = re.sub(r"\['?(.*?)'?\]", r".\1", change.path.replace(METHOD_PREFIX, ""))
    return any(
        f"self.{target.removeprefix(METHOD_PREFIX)}" == name or tensor is change.old
        for target, tensor in program.constants.items()
    )


def _second_call_differs(module: torch.nn.Module, entry: Entry, first: ExportedProgram) -> bool:
    """Says whether a copy of the module that has been called once has another trace."""

    def listing(program: ExportedProgram) -> list[str]:
        return [graph.python_code("self").src for graph in _graphs(program)]

    try:
        used = copy.deepcopy(module, {id(weight): weight for weight in module.parameters()})
        args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, (entry.args, entry.kwargs))
        with torch.no_grad(), torch.random.fork_rng():
            getattr(used, entry.method)(*args, **kwargs)
        return listing(_trace(used, entry).program) != listing(first)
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
    return [functionalize(trace.program, may_be_training) for trace in traces]
