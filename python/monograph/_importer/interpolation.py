"""Gives an interpolation the scale factors that eager really uses.

Where a factor such as 1.05 or 2.1 keeps or doubles a size, some of PyTorch's kernels take it to be
1 or 2, and its decompositions never do. Which kernel runs depends on the device, the sizes and the
strides, so eager is asked.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.export import ExportedProgram

from . import layout
from .registry import op_name
from .rewriting import edit_nodes, example


def effective_scales(
    interpolate: Callable[[torch.Tensor, list[float]], torch.Tensor],
    x: torch.Tensor,
    scales: Sequence[float],
) -> list[float]:
    """Returns factors that do to an example what these do, and are whole if that is the same."""
    found = list(scales)
    for dim, (size, scale) in enumerate(zip(x.shape[2:], scales, strict=True)):
        whole = math.floor(scale)
        if whole in (1, 2) and whole != scale and size * scale < size * whole + 1:
            shape = [1, *map(int, x.shape[1:])]
            with unset_fake_temporarily():
                values = torch.rand(shape, generator=torch.Generator(), device="cpu") * 255
                order = layout.memory_order(x)
                probe = torch.empty_permuted(shape, order, dtype=x.dtype, device=x.device)
                rounded = [*found[:dim], float(whole), *found[dim + 1 :]]
                if torch.equal(*(interpolate(probe.copy_(values), s) for s in (found, rounded))):
                    found = rounded
    return found


def _has_scales(node: fx.Node) -> bool:
    name = op_name(node.target)
    return "upsample_" in name and name.endswith(".vec") and node.args[-1] is not None


def _correct(node: fx.Node) -> None:
    op: Any = node.target
    args: Any = node.args
    operand, *settings, scales = args
    scales = effective_scales(lambda x, s: op(x, *settings, s), example(operand), scales)
    node.args = operand, *settings, scales


def correct_scales(program: ExportedProgram) -> ExportedProgram:
    return edit_nodes(program, _has_scales, _correct)
