"""Runs an op on a GPU before it is captured.

That lets it make its plans, handles and communicators, which it could not do in a capture, and
shows whether a graph can hold it. Trying a capture would tell more, but one that fails leaves
PyTorch's allocator and generator unusable.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from .._ir.text import Unsupported

# Takes the inputs, the tensors to put the results in, and the device.
Kernel = Callable[[Sequence[Tensor], Sequence[Tensor], torch.device], None]


@contextlib.contextmanager
def plain_eager() -> Iterator[None]:
    """Keeps the caller's modes from changing what an op does."""
    with (
        _disable_current_modes(),
        torch.inference_mode(False),
        torch.no_grad(),
        torch._C._DisableAutocast(),
    ):
        yield


@contextlib.contextmanager
def _refusing_waits() -> Iterator[None]:
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    except RuntimeError as error:
        if "synchronizing" not in str(error):
            raise
        raise Unsupported("waits for the GPU, which nothing in a graph can do") from error
    finally:
        torch.cuda.set_sync_debug_mode(mode)


def rehearse(run: Callable[[], object], device: torch.device) -> None:
    """Calls `run` twice, and raises Unsupported if a capture of it would fail or be wrong."""
    with plain_eager(), torch.cuda.device(device):
        state = torch.cuda.get_rng_state(device)
        run()
        if not torch.equal(state, torch.cuda.get_rng_state(device)):
            torch.cuda.set_rng_state(state, device)
            raise Unsupported("draws random numbers, which a graph would repeat; pass them in")
        with _refusing_waits():
            run()
