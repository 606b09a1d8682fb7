"""Has PyTorch trace a module to a graph of functional ops that we can lower."""

import contextlib
import functools
import inspect
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from .._errors import CompileError
from .graph import node_location, user_location
from .registry import LOWERINGS, op_name
from .text import Location

# What the wrapper for a method other than `forward` puts before the names of weights.
METHOD_PREFIX = "owner_of_method."

_PYTHON_BRANCH = (
    "Python code depends on the value of a tensor, which is not known while compiling; write a"
    " branch with torch.cond or torch.where, and a loop with torch.while_loop"
)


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
    table = {
        op: rule
        for op, rule in torch._decomp.decomposition_table.items()
        if op_name(op).startswith("aten::") and not op._schema.is_mutable  # type: ignore[attr-defined]
    }
    table.update(torch.export.default_decompositions().materialize())
    return {op: rule for op, rule in table.items() if op_name(op) not in LOWERINGS}


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


@contextlib.contextmanager
def _tracing() -> Iterator[None]:
    """Sets PyTorch up to trace, and turns its failures into located errors."""
    try:
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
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
            if frame.filename != contextlib.__file__
        ]
        is_branch = any(
            isinstance(cause, GuardOnDataDependentSymNode) or "Data-dependent branch" in str(cause)
            for cause in causes
        )
        problem = _PYTHON_BRANCH if is_branch else f"torch.export failed: {error}"
        raise CompileError(f"{user_location(frames) or Location()}: {problem}") from error


def _depends_on_training(node: fx.Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload):
        return False
    names = (formal.name for formal in node.target._schema.arguments)
    given = {**dict(zip(names, node.args, strict=False)), **node.kwargs}
    if "running_mean" in given:
        updates = given.get("training") or given.get("use_input_stats")
        return bool(updates) and given["running_mean"] is not None
    drops = given.get("train") and (given.get("p") or given.get("dropout"))
    return bool(drops or given.get("dropout_p"))


def _refuse_training(program: ExportedProgram) -> None:
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, fx.GraphModule) else ():
            if _depends_on_training(node):
                raise CompileError(
                    f"{node_location(node) or Location()}: the model is in training mode, which"
                    f" changes {op_name(node.target)}; call model.eval() first"
                )


def functionalize(program: ExportedProgram, may_be_training: bool = True) -> ExportedProgram:
    """Removes mutation from a program, and decomposes the ops that have no lowering."""
    if may_be_training:
        _refuse_training(program)
    with _tracing():
        return program.run_decompositions(dict(decompositions()))


def export(
    module: torch.nn.Module,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any] | None = None,
    method: str = "forward",
) -> ExportedProgram:
    """Traces a method of a module to a functional program."""
    traced = module if method == "forward" else _Method(module, method)
    # Export takes arguments that are one object to be so in every call.
    args, kwargs = torch.utils._pytree.tree_map_only(
        torch.Tensor, torch.Tensor.detach, (args, dict(kwargs or {}))
    )
    # Without `preserve_node_meta`, ops in the body of a loop lose their source lines.
    with _tracing(), fx.traceback.preserve_node_meta():
        program = torch.export.export(traced, args, kwargs, strict=False)
    return functionalize(program, any(part.training for part in module.modules()))
