"""Marks

They tell the analysis of a trace what Python did, and compute nothing.
"""

import torch

from ..registry import lowers

_library = torch.library.Library("monograph", "FRAGMENT")
_library.define("keep(Tensor item, str list) -> ()")
_library.impl("keep", lambda item, name: None, "CompositeExplicitAutograd")

# In eager a list holds this very tensor, where the program has a copy. So it must not be written.
KEEP = torch.ops.monograph.keep.default
torch.fx.has_side_effect(KEEP)


@lowers("monograph::keep")
def keep(out: None, *_: object) -> None:
    """The analysis of aliases has checked it."""
