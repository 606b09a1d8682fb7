"""Stand-ins for the parts of `torch.nn` that insist on a plain truth, as it is not rewritten."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import functional
from torch.nn.modules import transformer

from .known import UNKNOWN
from .numbers import as_tensor
from .patching import replaced
from .session import Session


def _detect_causal_mask(
    session: Session, mask: torch.Tensor | None, is_causal: bool | None = None, size: Any = None
) -> bool:
    """The answer is only a hint. Without it, attention applies the mask itself."""
    is_square = mask is not None and mask.ndim == 2 and mask.is_floating_point()
    if is_causal is not None or not is_square or session.known.values(mask) is UNKNOWN:
        return is_causal is True
    assert mask is not None
    length = len(mask) if size is None else size
    causal = torch.nn.Transformer.generate_square_subsequent_mask(length, mask.device, mask.dtype)
    return torch.equal(mask, causal)


def replacements() -> Iterator[tuple[Callable[..., Any], Callable[..., Any]]]:
    yield transformer._detect_is_causal_mask, _detect_causal_mask


def taking_open_causality() -> contextlib.AbstractContextManager[None]:
    """Libraries ask for causal attention only if there are several queries, which may vary."""
    attention = functional.scaled_dot_product_attention

    def attend(*args: Any, **options: Any) -> torch.Tensor:
        if isinstance(options.get("is_causal"), torch.SymBool) and len(args) == 3:
            is_causal = as_tensor(options.pop("is_causal"), device=args[0].device)
            if options.get("attn_mask") is None:
                rows, columns = (torch.arange(x.shape[-2], device=x.device) for x in args[:2])
                options["attn_mask"] = (columns <= rows[:, None]) | ~is_causal
            else:
                torch.ops.aten._assert_async.msg(~is_causal, "causal attention is given a mask")
        return attention(*args, **options)

    return replaced(functional, "scaled_dot_product_attention", attend)
