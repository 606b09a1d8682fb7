"""Turns an exported program into functional ops that we can lower."""

import functools
import operator
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._export.utils import _get_decomp_for_cia
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from .._errors import CompileError
from .._ir.text import Location, Unsupported
from .._outside.calls import tensors_in
from .._quantized.derived import is_wrapper
from .aliases import Aliases, refusing_at, uses_memory, written_arguments
from .autocast import resolve_autocast, without_autocast
from .graph import node_location
from .interpolation import correct_scales
from .layout import is_dense
from .registry import LOWERINGS, USER_LOWERINGS, find_lowering, is_custom, named_arguments, op_name
from .rewriting import all_nodes, attribute, edit_nodes, example, is_composite, placeholders
from .small_sizes import keep_measured_views
from .tracing import tracing
from .types import static_shape
from .writes import isolate_writes

aten = torch.ops.aten

# The key in the metadata of an input for the layout that every call must give it.
REQUIRED_LAYOUT = "required_layout"
# The key in that of a program for the names of the parameters that can be passed by position.
PARAMETERS = "parameters"
# They stay whole, as outside ops, since their parts would pass complex tensors to each other.
_TRANSFORMS = re.compile(r"aten::(i?stft|fft_\w*fft[2n]?$)")


def _has_lowering(op: Any) -> bool:
    return op_name(op) in LOWERINGS or op_name(op) in USER_LOWERINGS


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
    return {
        op: rule
        for op, rule in table.items()
        if not (_has_lowering(op) or _TRANSFORMS.match(op_name(op)))
    }


def _decompositions_for(program: ExportedProgram) -> dict[Any, Callable[..., Any]]:
    """Adds the custom ops that are only calls of other ops, which may be defined at any time."""
    ops: set[Any] = {node.target for node in all_nodes(program.graph_module)}
    custom = filter(is_composite, filter(is_custom, ops))
    return {
        op: _get_decomp_for_cia(op) for op in custom if not _has_lowering(op)
    } | decompositions()


def _depends_on_training(node: fx.Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload):
        return False
    given = named_arguments(node.target, node.args, node.kwargs)
    if "running_mean" in given:
        updates = given.get("training") or given.get("use_input_stats")
        return bool(updates) and given["running_mean"] is not None
    drops = given.get("train") and (given.get("p") or given.get("dropout"))
    return bool(drops or given.get("dropout_p"))


def _can_be_lowered(node: fx.Node) -> bool:
    """Dynamo may have left symbolic sizes in a subgraph, which tracing again would fix."""
    for value in pytree.tree_leaves(example(node)):
        sizes = value.shape if isinstance(value, torch.Tensor) else [value]
        if any(isinstance(size, torch.SymInt | torch.SymFloat | torch.SymBool) for size in sizes):
            return False
    # The result of an op in place does not tell which type it computes in.
    types = {getattr(example(operand), "dtype", None) for operand in node.all_input_nodes}
    if written_arguments(node) and len(types) > 1 and "index" not in op_name(node.target):
        return False
    is_op = node.op == "call_function" and node.target is not operator.getitem
    return not is_op or find_lowering(node) is not None


def _refuse_misleading_ops(program: ExportedProgram, may_be_training: bool) -> None:
    """Refuses what would compile, but not to what the user means or PyTorch computes."""
    for node in all_nodes(program.graph_module):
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


def _refuse_unfit_schemas(program: ExportedProgram) -> None:
    """Refuses the custom ops that PyTorch cannot functionalize, as its own error has no line."""
    for node in all_nodes(program.graph_module):
        op: Any = node.target
        if not is_custom(op) or is_composite(op) or op_name(op) in LOWERINGS:
            continue
        if op.has_kernel_for_dispatch_key(torch._C.DispatchKey.Functionalize):
            continue
        returns = op._schema.returns
        with refusing_at(node):
            if any(result.alias_info for result in returns):
                raise Unsupported("returns an argument or a view; wrap it in an op that does not")
            if op._schema.is_mutable and any(str(result.type) != "Tensor" for result in returns):
                raise Unsupported("writes an argument, and so may return only plain tensors")


def _refuse_inexact_strides(program: ExportedProgram) -> None:
    """An outside op's tensors are dense. Only before writes are isolated do all views show."""
    for node in all_nodes(program.graph_module):
        op: Any = node.target
        if not is_custom(op) or torch.Tag.needs_exact_strides not in op.tags:
            continue
        views = tensors_in(list(map(example, node.all_input_nodes)))
        if op_name(op) not in USER_LOWERINGS and not all(map(is_dense, views)):
            with refusing_at(node):
                raise Unsupported(
                    "needs exact strides, but takes a view with gaps or repeats; pass a contiguous"
                    " tensor"
                )


def _refuse_wrappers(program: ExportedProgram) -> None:
    """Refuses the tensors that keep their data in others, since a program could not read them."""
    specs = program.graph_signature.input_specs
    for spec, node in zip(specs, placeholders(program.graph), strict=True):
        if node.users and is_wrapper(example(node)):
            raise CompileError(
                f"{node_location(next(iter(node.users))) or Location()}:"
                f" '{spec.target or node.name}' is of class {type(example(node)).__name__}; tensor"
                " subclasses are supported only as torchao's weights, in a module that is not yet"
                " exported"
            )


def _is_literal(node: fx.Node) -> bool:
    """Says whether a node is a tensor that is written out in a branch or loop."""
    source = node.args[0] if node.target is aten.lift_fresh_copy.default else None
    return isinstance(source, fx.Node) and source.op == "get_attr"


def _compute_literal(node: fx.Node) -> None:
    """Makes a literal from its numbers, as PyTorch cannot trace a subgraph's constant again."""
    (source,) = node.all_input_nodes
    literal, graph = attribute(source), node.graph
    kind = {"dtype": literal.dtype, "device": literal.device}

    def add(op: Any, shape: list[int], *args: Any, **kwargs: Any) -> fx.Node:
        with graph.inserting_before(node):
            added = graph.call_function(op, args, kwargs)
        added.meta = node.meta | {"val": example(node).new_empty(shape)}
        return added

    parts = [add(aten.full.default, [1], [1], n, **kind) for n in literal.flatten().tolist()]
    parts = parts or [add(aten.full.default, [0], [0], 0, **kind)]
    node.target = aten.reshape.default
    node.args = add(aten.cat.default, [literal.numel()], parts), [*literal.shape]
    if not source.users:
        graph.erase_node(source)


def _required_layout(aliases: Aliases, node: fx.Node) -> dict[str, Any] | None:
    if node not in aliases.fixed_strides:
        return None
    x, reason = aliases.values[node].example, aliases.fixed_strides[node]
    with refusing_at(reason):
        shape = static_shape(x)
    return {
        "shape": list(shape),
        "strides": list(x.stride()),
        "offset": x.storage_offset() if node in aliases.fixed_offsets else None,
        "reason": f"{op_name(reason.target)} at {node_location(reason) or Location()}",
    }


def functionalize(program: ExportedProgram, may_be_training: bool = True) -> ExportedProgram:
    """Removes autocast and mutation from a program, and decomposes the ops that we cannot lower."""
    _refuse_misleading_ops(program, may_be_training)
    _refuse_unfit_schemas(program)
    _refuse_inexact_strides(program)
    _refuse_wrappers(program)
    with tracing():
        program, layouts = resolve_autocast(correct_scales(keep_measured_views(program))), []
        with without_autocast():
            if any(map(uses_memory, all_nodes(program.graph_module))):
                aliases = Aliases(program.graph)
                layouts = [_required_layout(aliases, node) for node in placeholders(program.graph)]
                program = isolate_writes(program, aliases)
            if not all(map(_can_be_lowered, all_nodes(program.graph_module))):
                program = edit_nodes(program, _is_literal, _compute_literal)
                program = program.run_decompositions(_decompositions_for(program))
    for node, layout in zip(placeholders(program.graph), layouts, strict=False):
        node.meta[REQUIRED_LAYOUT] = layout
    return program
