"""The collectives of a program, as calls of `torch.distributed`."""

import dataclasses
import json
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

# The compiler adds it, to tell each rank of the others' faults.
AGREE = "monograph::agree"


def find_group(name: Any) -> Any:
    try:
        return torch._C._distributed_c10d._resolve_process_group(name)
    except (AttributeError, RuntimeError):
        raise LookupError(
            f"there is no process group named {name!r}; make the groups first, in the order in"
            " which the process that compiled the program made them"
        ) from None


def place_in(group: Any) -> dict[str, int]:
    """A program is compiled for one place in a group."""
    return {"rank": group.rank(), "size": group.size()}


def is_nccl(group: Any) -> bool:
    return "nccl" in str(dist.get_backend(group))


def can_be_captured(group: Any, device: torch.device) -> bool:
    """NCCL adds nodes that no body can hold if it mixes graphs, or goes over a network."""
    # Under torchrun, these count the processes on this machine and on all.
    local, world = os.environ.get("LOCAL_WORLD_SIZE"), str(dist.get_world_size())
    return (
        device.type == "cuda"
        and is_nccl(group)
        and os.environ.get("NCCL_GRAPH_MIXING_SUPPORT") == "0"
        and (group.size() == 1 or local == world)
    )


def _reduction(name: str) -> Any:
    return dist.ReduceOp.RedOpType.__members__[name.upper()]


def _all_reduce(group: Any, x: Tensor, out: Tensor, reduce: str) -> None:
    dist.all_reduce(out, _reduction(reduce), group)


def _broadcast(group: Any, x: Tensor, out: Tensor, source: int) -> None:
    dist.broadcast(out, group=group, group_src=source)


def _all_gather(group: Any, x: Tensor, out: Tensor) -> None:
    # PyTorch 2.13 renamed this and the next.
    gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
    gather(out.view(-1), x.view(-1), group)


def _reduce_scatter(group: Any, x: Tensor, out: Tensor, reduce: str) -> None:
    scatter = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)
    scatter(out.view(-1), x.view(-1), _reduction(reduce), group)


COLLECTIVES: dict[str, Callable[..., None]] = {
    "monograph::all_reduce": _all_reduce,
    "monograph::broadcast": _broadcast,
    "monograph::all_gather": _all_gather,
    "monograph::reduce_scatter": _reduce_scatter,
    AGREE: lambda group, x, out: _all_reduce(group, x, out, "min"),
}


@dataclasses.dataclass(eq=False)
class Ranks:
    """A process group, as one program uses it."""

    group: Any
    # After one failure the ranks are out of step, and each collective would wait for the timeout.
    has_failed: bool = False


class Collective:
    def __init__(self, name: str, config: str, ranks: Ranks) -> None:
        self._run, self._ranks = COLLECTIVES[name], ranks
        self._settings = json.loads(config or "{}")
        actual = place_in(ranks.group)
        wanted = {key: self._settings.pop(key, number) for key, number in actual.items()}
        if wanted != actual:
            raise ValueError(
                "it was compiled for rank {} of {}, but this is rank {} of {}".format(
                    *wanted.values(), *actual.values()
                )
            )
        self._is_unsigned = self._settings.pop("unsigned", False)

    def __call__(self, inputs: Sequence[Tensor], results: Sequence[Tensor], device: Any) -> None:
        if self._ranks.has_failed:
            raise RuntimeError("an earlier collective of this process group has failed")
        x, out = (t.view(torch.uint8) if self._is_unsigned else t for t in (*inputs, *results))
        try:
            self._run(self._ranks.group, x, out, **self._settings)
        except BaseException:
            self._ranks.has_failed = True
            raise
