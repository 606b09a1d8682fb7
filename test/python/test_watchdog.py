"""When the watchdog of collectives in a graph gives up. A mock stands in for the GPU."""

import datetime
from unittest import mock

import pytest
import torch

from monograph._outside import watchdog
from monograph._outside.collectives import Ranks


class Call:
    """A call that is under way until it is told otherwise."""

    def __init__(self, watcher):
        self.is_finished = self.is_cancelled = False
        watcher.on_timeout(self.cancel)
        with watcher.watching(self):
            pass

    def record_event(self):
        return self

    def query(self):
        return self.is_finished

    def cancel(self):
        self.is_cancelled = True


@pytest.fixture
def ranks():
    group = mock.Mock()
    group._get_backend().options._timeout = datetime.timedelta(seconds=10)
    return Ranks(group)


@pytest.fixture
def watcher(ranks, monkeypatch):
    """It looks only when it is asked to."""
    with monkeypatch.context() as patch:
        patch.setattr(
            torch, "cuda", mock.MagicMock(**{"is_current_stream_capturing.return_value": False})
        )
        patch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
        patch.setattr(watchdog, "_keep_watch", lambda *_: None)
        yield watchdog.Watchdog([ranks], torch.device("cpu"))


def pass_a_timeout(watcher, meanwhile=lambda: None):
    for _ in range(watchdog._LOOKS_PER_TIMEOUT):
        meanwhile()
        watcher.look()


def test_a_call_that_stalls_is_ended_within_the_timeout(watcher, ranks):
    call = Call(watcher)
    watcher.count_agreement()
    pass_a_timeout(watcher)
    assert watcher.has_fired and call.is_cancelled and ranks.has_failed


def test_progress_or_rest_is_left_alone(watcher):
    pass_a_timeout(watcher)
    calls = [Call(watcher)]
    pass_a_timeout(watcher, watcher.count_agreement)

    def call_again():
        calls[-1].is_finished = True
        calls.append(Call(watcher))

    pass_a_timeout(watcher, call_again)
    assert not watcher.has_fired
