"""What a way of decoding leaves behind."""

from typing import NamedTuple

from .._ir.stages import Tensor
from ._request import Request


class Outcome(NamedTuple):
    # The request, with the new values of the tensors that it receives.
    request: Request[Tensor]
    # The program's results. `length` is how far decoding went.
    results: dict[str, Tensor]
