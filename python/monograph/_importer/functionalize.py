"""Turns an exported program into functional ops that we can lower."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from .._errors import CompileError
from .._ir.text import Location
from .graph import node_location
from .mutation import hoist_mutation, mutates_only_temporaries
from .registry import LOWERINGS, find_lowering, named_arguments, op_name
from .tracing import tracing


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


def _depends_on_training(node: fx.Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload):
        return False
    given = named_arguments(node.target, node.args, node.kwargs)
    if "running_mean" in given:
        updates = given.get("training") or given.get("use_input_stats")
        return bool(updates) and given["running_mean"] is not None
    drops = given.get("train") and (given.get("p") or given.get("dropout"))
    return bool(drops or given.get("dropout_p"))


def graphs_of(program: ExportedProgram) -> list[fx.Graph]:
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
    for node in (node for graph in graphs_of(program) for node in graph.nodes):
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
    graphs = graphs_of(program)
    if all(all(map(_can_be_lowered, g.nodes)) and mutates_only_temporaries(g) for g in graphs):
        return program
    with tracing():
        program = hoist_mutation(program).run_decompositions(dict(decompositions()))
    return program
