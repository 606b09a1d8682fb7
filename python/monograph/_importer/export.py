"""Has PyTorch trace a module to a graph of functional ops that we can lower."""

import contextlib
import functools
import inspect
import operator
import re
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from .._errors import CompileError
from .graph import is_user_file, node_location, user_location
from .mutation import hoist_mutation, mutates_only_temporaries
from .python_state import watch_attributes
from .registry import LOWERINGS, find_lowering, named_arguments, op_name
from .text import Location

# What the wrapper for a method other than `forward` puts before the names of weights.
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
def tracing() -> Iterator[None]:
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
        problem = next(advice, f"torch.export failed: {error}")
        location = user_location(frames)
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


def _refuse_python_state(
    program: ExportedProgram, replaced: dict[str, Any], location: Location | None
) -> None:
    """An attribute that holds a tensor matters only if the program has read its old value."""
    read = {f"self.{name}" for name in program.constants}
    for path, old in replaced.items():
        if not isinstance(old, torch.Tensor) or re.sub(r"\['?(.*?)'?\]", r".\1", path) in read:
            raise CompileError(
                f"{location or Location()}: a call changes {path.replace(METHOD_PREFIX, '')}, but"
                " every call of the program would see its first value; make it a tensor, register"
                " it with register_buffer, and change it in place"
            )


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


def export(
    module: torch.nn.Module,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    method: str = "forward",
) -> ExportedProgram:
    """Traces a method of a module to a functional program."""
    traced = module if method == "forward" else _Method(module, method)
    args, kwargs = _without_aliases((args, dict(kwargs or {})))
    with tracing(), _source_lines(), watch_attributes(traced) as replaced:
        program = torch.export.export(traced, args, kwargs, strict=False)
    _refuse_python_state(program, replaced, definition(getattr(module, method)))
    return functionalize(program, any(part.training for part in module.modules()))
