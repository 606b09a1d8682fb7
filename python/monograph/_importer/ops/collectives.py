"""Collectives

They are outside ops, which the compiler keeps in the order of their group.
"""

import json
from typing import Any

from ..._ir.dtypes import DType
from ..._ir.outside import call_outside
from ..._ir.stages import Tensor
from ..._ir.text import Unsupported
from ..._outside.collectives import can_be_captured, find_group, place_in
from ..outside import device_of, require_allowed
from ..registry import lowers
from ..types import ResultType

_REDUCTIONS = ("sum", "avg", "product", "min", "max", "band", "bor", "bxor")


def _collective(
    name: str, out: ResultType, x: Tensor, group_name: str, *, in_place: bool, **settings: Any
) -> Tensor:
    require_allowed()
    try:
        group = find_group(group_name)
    except LookupError as problem:
        raise Unsupported(f"needs its group, but {problem}") from None
    if settings.get("reduce", "sum") not in _REDUCTIONS:
        raise Unsupported(f"reduces by {settings['reduce']}; use one of {', '.join(_REDUCTIONS)}")
    settings |= place_in(group) | ({"unsigned": True} if x.dtype == DType.U8 else {})
    (result,) = call_outside(
        f"monograph::{name}",
        [x],
        fresh=[] if in_place else [out],
        writes=[0] if in_place else [],
        config=json.dumps(settings),
        group=group_name,
        is_on_host=not can_be_captured(group, device_of(out.node)),
    )
    return result


@lowers("_c10d_functional::all_reduce")
def all_reduce(out: ResultType, x: Tensor, reduce: str, group: str) -> Tensor:
    return _collective("all_reduce", out, x, group, in_place=True, reduce=reduce)


@lowers("_c10d_functional::broadcast")
def broadcast(out: ResultType, x: Tensor, source: int, group: str) -> Tensor:
    return _collective("broadcast", out, x, group, in_place=True, source=source)


@lowers("_c10d_functional::all_gather_into_tensor")
def all_gather(out: ResultType, x: Tensor, size: int, group: str) -> Tensor:
    return _collective("all_gather", out, x, group, in_place=False)


@lowers("_c10d_functional::reduce_scatter_tensor")
def reduce_scatter(out: ResultType, x: Tensor, reduce: str, size: int, group: str) -> Tensor:
    return _collective("reduce_scatter", out, x, group, in_place=False, reduce=reduce)


@lowers("_c10d_functional::wait_tensor _c10d_functional::_wrap_tensor_autograd")
def wait(out: ResultType, x: Tensor) -> Tensor:
    if out.node.all_input_nodes[0].op == "placeholder":
        raise Unsupported("waits for a collective that began elsewhere; wait where it begins")
    return x
