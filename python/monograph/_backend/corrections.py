"""Mends the calls in one of Dynamo's graphs that a trace would not follow as eager does."""

import inspect
from typing import Any

import torch
from torch import fx
from torch.nn import functional

from .._importer.interpolation import effective_scales
from .._importer.registry import op_name
from .._importer.rewriting import all_nodes, recompile


def _remove_idle_dropout(node: fx.Node) -> None:
    """Eager returns the operand of such a dropout, where a trace would make a copy."""
    given: Any = dict(zip(("input", "p", "train"), node.args, strict=False)) | node.kwargs
    if given.get("p") == 0 or given.get("train", given.get("training")) is False:
        node.replace_all_uses_with(given["input"])
        node.graph.erase_node(node)


def _correct_scales(node: fx.Node) -> None:
    given: Any = inspect.signature(functional.interpolate).bind(*node.args, **node.kwargs).arguments
    operand, scales = given.pop("input"), given.pop("scale_factor", None)
    if scales is None or len(node.all_input_nodes) > 1 or given.get("recompute_scale_factor"):
        return
    x = operand.meta["example_value"]
    scales = effective_scales(
        lambda probe, factors: functional.interpolate(probe, scale_factor=factors, **given),
        x,
        scales if isinstance(scales, list | tuple) else [scales] * (x.ndim - 2),
    )
    node.args, node.kwargs = (operand,), {**given, "scale_factor": scales}


def correct(module: fx.GraphModule) -> None:
    for node in list(module.graph.nodes):
        if node.target in (torch.dropout, functional.dropout):
            _remove_idle_dropout(node)
    for node in all_nodes(module):
        if node.target is functional.interpolate:
            _correct_scales(node)
        elif op_name(node.target) == "python::_get_data_attr":
            # Dynamo writes this for `tensor.data`, and export cannot follow it.
            node.target = torch.detach
    recompile(module)
