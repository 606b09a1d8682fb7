"""Triton's kernels

The trace has them already compiled, and has them return what they write.
"""

from collections.abc import Sequence

import torch

from ..._ir.outside import call_outside
from ..._ir.stages import Tensor
from ..outside import require_allowed
from ..registry import lowers

_library = torch.library.Library("monograph", "FRAGMENT")
_library.define("launch(Tensor[] operands, int[] writes, str name, str kernel) -> Tensor[]")

LAUNCH = torch.ops.monograph.launch.default


def _written(
    operands: Sequence[torch.Tensor], writes: Sequence[int], *_: str
) -> list[torch.Tensor]:
    return [operands[number].new_empty(operands[number].shape) for number in writes]


torch.library.register_fake("monograph::launch", _written, lib=_library)


@lowers("monograph::launch")
def launch(
    out: object, operands: Sequence[Tensor], writes: Sequence[int], name: str, kernel: str
) -> list[Tensor]:
    require_allowed()
    return call_outside(name, operands, writes=writes, kernel=kernel, is_ordered=True)
