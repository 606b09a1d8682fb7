"""Floats of 8 bits, which are stored, moved and converted, but never computed with."""

import functools
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from .._ir.dtypes import DType
from .registry import LOWERINGS, named_arguments, op_name
from .types import TORCH_TYPES

_FLOAT8 = {TORCH_TYPES[dtype]: dtype for dtype in DType if dtype.is_storage_only}
# The families of lowerings that only move elements, and the other ops that do.
_MOVING_FAMILIES = ("views", "control_flow", "quantized", "outside", "kernels", "collectives")
_MOVING_OPS = """
    empty empty_like empty_strided empty_permuted new_empty new_empty_strided scalar_tensor fill
    zeros zeros_like new_zeros ones ones_like new_ones full full_like new_full
    to _to_copy convert_element_type copy clone contiguous alias alias_copy detach detach_ view
    lift_fresh lift_fresh_copy _local_scalar_dense item sym_size _assert_tensor_metadata
    flatten unflatten chunk transpose unbind pad where masked_fill masked_scatter tril triu
    embedding index _unsafe_index index_select gather
    index_put _unsafe_index_put index_copy index_copy_ index_fill scatter
"""


@functools.cache
def casts_saturate() -> bool:
    """Says whether this PyTorch turns a number too large for float8_e4m3fn into 448, or NaN."""
    large = torch.tensor(1e3, dtype=torch.float32, device="cpu")
    return bool(large.to(torch.float8_e4m3fn).float().isfinite())


def _only_moves(node: fx.Node) -> bool:
    name = op_name(node.target)
    if name in LOWERINGS and LOWERINGS[name].__module__.endswith(_MOVING_FAMILIES):
        return True
    if name.partition("::")[2].partition(".")[0] not in _MOVING_OPS.split():
        return False
    given = named_arguments(node.target, node.args, node.kwargs)
    return not given.get("accumulate") and not given.get("reduce")


def find_arithmetic(node: fx.Node) -> DType | None:
    """Returns the 8-bit float that an op would compute in, if any."""
    examples: list[Any] = [each.meta.get("val") for each in (node, *node.all_input_nodes)]
    types = (x.dtype for x in pytree.tree_leaves(examples) if isinstance(x, torch.Tensor))
    found = next((_FLOAT8[dtype] for dtype in types if dtype in _FLOAT8), None)
    return None if found is None or _only_moves(node) else found
