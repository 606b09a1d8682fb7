"""Traces the collectives of `torch.distributed` that work in place, as the functional ones."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .errors import Refusal

functional = torch.ops._c10d_functional

_REFUSED = """
    all_gather_coalesced all_gather_object all_reduce_coalesced all_to_all all_to_all_single barrier
    batch_isend_irecv broadcast_object_list gather gather_object irecv isend monitored_barrier recv
    recv_object_list reduce scatter scatter_object_list send send_object_list
"""


class _Finished:
    """What a collective with `async_op` returns. A program orders it by its uses."""

    def wait(self, timeout: object = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True


def _name_of(op: Any) -> str:
    kinds = dist.ReduceOp.RedOpType.__members__.items()
    return next(str(name).lower() for name, kind in kinds if op is None or op == kind)


def _trace(group: Any, async_op: bool, write: Callable[[Any], object]) -> _Finished | None:
    if group == dist.GroupMember.NON_GROUP_MEMBER:
        return None
    write(dist.distributed_c10d._get_default_group() if group is None else group)
    return _Finished() if async_op else None


def _run(op: Any, group: Any, *args: Any) -> Tensor:
    result: Tensor = functional.wait_tensor(op(*args, group.group_name))
    return result


def _gathered(x: Tensor, group: Any) -> Tensor:
    return _run(functional.all_gather_into_tensor, group, x.reshape(1, -1), group.size())


def _scattered(x: Tensor, op: Any, group: Any) -> Tensor:
    rows = x.reshape(group.size(), -1)
    return _run(functional.reduce_scatter_tensor, group, rows, _name_of(op), group.size())


def _fill(target: Tensor, value: Tensor) -> None:
    if target.dtype != value.dtype:
        raise TypeError(f"a collective has both {value.dtype} and {target.dtype}")
    target.copy_(value.reshape(target.shape))


# These have the parameters of PyTorch's functions.


def all_reduce(tensor: Tensor, op: Any = None, group: Any = None, async_op: bool = False) -> Any:
    def write(group: Any) -> None:
        _fill(tensor, _run(functional.all_reduce, group, tensor, _name_of(op)))

    return _trace(group, async_op, write)


def broadcast(
    tensor: Tensor,
    src: int | None = None,
    group: Any = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Any:
    def write(group: Any) -> None:
        source = dist.distributed_c10d._canonicalize_group_rank(group, src, group_src)
        _fill(tensor, _run(functional.broadcast, group, tensor, source))

    return _trace(group, async_op, write)


def all_gather(
    tensor_list: Sequence[Tensor], tensor: Tensor, group: Any = None, async_op: bool = False
) -> Any:
    def write(group: Any) -> None:
        for target, row in zip(tensor_list, _gathered(tensor, group).unbind(), strict=True):
            _fill(target, row)

    return _trace(group, async_op, write)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Any = None, async_op: bool = False
) -> Any:
    return _trace(group, async_op, lambda g: _fill(output_tensor, _gathered(input_tensor, g)))


def reduce_scatter_tensor(
    output: Tensor, input: Tensor, op: Any = None, group: Any = None, async_op: bool = False
) -> Any:
    return _trace(group, async_op, lambda g: _fill(output, _scattered(input, op, g)))


def reduce_scatter(
    output: Tensor,
    input_list: list[Tensor],
    op: Any = None,
    group: Any = None,
    async_op: bool = False,
) -> Any:
    return reduce_scatter_tensor(output, torch.stack(input_list), op, group, async_op)


def _refusal(name: str) -> Callable[..., None]:
    def refuse(*_: Any, **__: Any) -> None:
        raise Refusal(
            f"torch.distributed.{name} is not supported; use all_reduce, all_gather, reduce_scatter"
            " or broadcast"
        )

    return refuse


def _without_session(ours: Callable[..., Any], _: object, /, *args: Any, **kwargs: Any) -> Any:
    return ours(*args, **kwargs)


def replacements() -> Iterator[tuple[Any, Callable[..., Any]]]:
    """Yields the functions that this version of PyTorch has, each with its stand-in."""
    if not (dist.is_available() and dist.is_initialized()):
        return
    own = all_reduce, broadcast, all_gather, all_gather_into_tensor, reduce_scatter
    table: dict[str, Callable[..., Any]] = {f.__name__: f for f in (*own, reduce_scatter_tensor)}
    table["all_gather_single"] = all_gather_into_tensor
    table["reduce_scatter_single"] = reduce_scatter_tensor
    table |= {name: _refusal(name) for name in _REFUSED.split()}
    for name, ours in table.items():
        if hasattr(dist, name):
            yield getattr(dist, name), functools.partial(_without_session, ours)
