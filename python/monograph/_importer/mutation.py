"""Finds mutation that nothing observes, and moves the rest out of branches and loops.

PyTorch cannot functionalize it there. So an arm that mutates an operand instead mutates a copy and
returns it, and a tensor that a loop's body mutates becomes a carry. The result is written back
afterwards, which is a mutation in the graph around it, so the innermost are rewritten first.
"""

import copy
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from .registry import op_name

_UNDECLARED_VIEWS = ("python::getitem", "aten::dropout", "aten::_unsafe_view")


def _owner(node: fx.Node) -> fx.Node:
    """Returns the node whose memory a node's value may be a view of."""
    while node.args and isinstance(node.args[0], fx.Node):
        returns = getattr(getattr(node.target, "_schema", None), "returns", ())
        if op_name(node.target) not in _UNDECLARED_VIEWS and not (
            returns and returns[0].alias_info
        ):
            break
        node = node.args[0]
    return node


def mutates_only_temporaries(graph: fx.Graph) -> bool:
    """Says whether each op in place can be taken to make a new tensor.

    Later code then uses the op's result, and no other view of the memory that it wrote.
    """
    order = {node: number for number, node in enumerate(graph.nodes)}
    last_use_of_memory: dict[fx.Node, int] = {}
    for node, number in order.items():
        owner = _owner(node)
        if isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable:
            is_temporary = isinstance(owner.target, torch._ops.OpOverload)
            types = {
                getattr(operand.meta.get("val"), "dtype", None) for operand in node.all_input_nodes
            }
            # The result of an op in place does not tell which type it computes in.
            promotes = len(types) > 1 and "index" not in op_name(node.target)
            if not is_temporary or promotes or last_use_of_memory[owner] > number:
                return False
        uses = [order[user] for user in node.users]
        last_use_of_memory[owner] = max([last_use_of_memory.get(owner, 0), *uses])
    return True


def _placeholders(module: fx.GraphModule) -> list[fx.Node]:
    return list(module.graph.find_nodes(op="placeholder"))


def _mutated_arguments(module: fx.GraphModule) -> set[int]:
    written = {
        _owner(argument)
        for node in module.graph.nodes
        if isinstance(node.target, torch._ops.OpOverload)
        for formal, argument in zip(node.target._schema.arguments, node.args, strict=False)
        if formal.alias_info and formal.alias_info.is_write and isinstance(argument, fx.Node)
    }
    return {number for number, node in enumerate(_placeholders(module)) if node in written}


def _return_copies(module: fx.GraphModule, numbers: Sequence[int]) -> None:
    graph, placeholders = module.graph, _placeholders(module)
    for number in numbers:
        original = placeholders[number]
        users = list(original.users)
        with graph.inserting_after(placeholders[-1]):
            clone = graph.call_function(torch.ops.aten.clone.default, (original,))
        clone.meta = dict(original.meta)
        for user in users:
            user.replace_input_with(original, clone)
        results: Any = graph.output_node().args[0]
        graph.output_node().args = ((*results, clone),)
    module.recompile()


def _reorder_arguments(module: fx.GraphModule, order: Sequence[int]) -> None:
    placeholders = _placeholders(module)
    for number in reversed(order):
        first = next(iter(module.graph.nodes))
        if first is not placeholders[number]:
            first.prepend(placeholders[number])
    module.recompile()


def _write_back(node: fx.Node, targets: Sequence[fx.Node]) -> None:
    """Copies the results that have been added to a branch or loop into their targets."""
    first, node.kwargs = len(node.meta["val"]), {}
    node.meta["val"] = (*node.meta["val"], *(target.meta["val"] for target in targets))
    with node.graph.inserting_before(node.next):
        for number, target in enumerate(targets, first):
            result = node.graph.call_function(operator.getitem, (node, number))
            write = node.graph.call_function(torch.ops.aten.copy_.default, (target, result))
            for added in (result, write):
                added.meta = node.meta | {"val": target.meta["val"]}


def _subgraph(module: fx.GraphModule, node: fx.Node) -> fx.GraphModule:
    found: fx.GraphModule = operator.attrgetter(str(node.target))(module)
    return found


def _rewrite_branch(module: fx.GraphModule, node: fx.Node) -> None:
    args: Any = node.args
    arms = [_subgraph(module, arm) for arm in torch.utils._pytree.tree_leaves(args[1:-1])]
    if numbers := sorted({number for arm in arms for number in _mutated_arguments(arm)}):
        for arm in arms:
            _return_copies(arm, numbers)
        _write_back(node, [args[-1][number] for number in numbers])


def _rewrite_loop(module: fx.GraphModule, node: fx.Node) -> None:
    args: Any = node.args
    test, body = (_subgraph(module, part) for part in args[:2])
    carries, operands = len(args[2]), [*args[2], *args[3]]
    if numbers := sorted(number for number in _mutated_arguments(body) if number >= carries):
        _return_copies(body, numbers)
        others = [number for number in range(carries, len(operands)) if number not in numbers]
        for part in (test, body):
            _reorder_arguments(part, [*range(carries), *numbers, *others])
        targets = [operands[number] for number in numbers]
        node.args = (*args[:2], (*args[2], *targets), tuple(operands[n] for n in others))
        _write_back(node, targets)


def _rewrite(module: fx.GraphModule) -> None:
    for child in module.children():
        if isinstance(child, fx.GraphModule):
            _rewrite(child)
    for node in list(module.graph.nodes):
        if op_name(node.target) in ("higher_order::cond", "higher_order::switch"):
            _rewrite_branch(module, node)
        elif op_name(node.target) == "higher_order::while_loop":
            _rewrite_loop(module, node)
    module.recompile()


def hoist_mutation(program: ExportedProgram) -> ExportedProgram:
    """Returns a program whose branches and loops mutate nothing from outside them."""
    _, *subgraphs = (m for m in program.graph_module.modules() if isinstance(m, fx.GraphModule))
    if not any(map(_mutated_arguments, subgraphs)):
        return program
    module = copy.deepcopy(program.graph_module)
    _rewrite(module)
    return program._update(module, program.graph_signature)
