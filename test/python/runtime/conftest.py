"""The conformance suite. A test that takes `device` runs on each back end of this machine."""

import contextlib
import gc

import pytest
from runtime_helpers import DEVICES, SAMPLES, load_text

import monograph


@pytest.fixture(params=DEVICES)
def device(request):
    yield request.param
    # No test may leave a fault behind for the next.
    gc.collect(0)
    monograph.runtime.synchronize(request.param)


@pytest.fixture
def samples(device):
    """A fresh load of samples.mlir."""
    program = load_text(SAMPLES, device)
    yield program
    with contextlib.suppress(monograph.DeadInputError):
        program.check()
