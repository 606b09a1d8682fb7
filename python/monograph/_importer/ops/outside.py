"""Outside ops on complex tensors

The trace has them take and give pairs of real numbers.
"""

from collections.abc import Sequence

import torch

from ..._ir.stages import Tensor
from ..._outside.calls import Call
from ..outside import device_of, run_outside
from ..registry import lowers
from ..types import ResultType


def _evaluate(
    inputs: Sequence[torch.Tensor], name: str, config: str, device: torch.device
) -> list[torch.Tensor]:
    dense = torch.contiguous_format
    inputs = [x.clone(memory_format=dense) for x in inputs]
    results = Call.parse(name, config).evaluate(inputs, device)
    return [result.clone(memory_format=dense) for result in results]


_library = torch.library.Library("monograph", "FRAGMENT")
_library.define("on_pairs(Tensor[] inputs, str name, str config, Device device) -> Tensor[]")
_library.impl("on_pairs", _evaluate, "CompositeExplicitAutograd")
torch.library.register_fake("monograph::on_pairs", _evaluate, lib=_library)

ON_PAIRS = torch.ops.monograph.on_pairs.default


@lowers("monograph::on_pairs")
def on_pairs(
    out: Sequence[ResultType], inputs: Sequence[Tensor], name: str, config: str
) -> list[Tensor]:
    return run_outside(Call.parse(name, config), device_of(out[0].node), inputs, out)
