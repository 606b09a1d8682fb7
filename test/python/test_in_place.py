"""The workloads keep their state in place, and their arenas have no slack."""

import functools

import pytest
import torch
import workloads
from torch_helpers import compile_and_verify

import monograph


@functools.cache
def report_of(name, size):
    model, inputs = workloads.make(name, size)
    return monograph.compile(model, inputs, target="cpu").report()


def launches(graph):
    """Yields the kernels of each launch in a graph and in its bodies."""
    for node in graph:
        if "kernels" in node:
            yield node["kernels"]
        for body in node.get("bodies", []):
            yield from launches(body)


@pytest.mark.parametrize("name", ["cg", "ode", "rnnt"])
def test_no_launch_of_a_trip_only_copies(name):
    (loop,) = [node for node in report_of(name, "full")["graph"] if node["kind"] == "while"]
    trip = list(launches(loop["bodies"][0]))
    assert trip
    for kernels in trip:
        assert any(not kernel.startswith("copy_") for kernel in kernels)


@pytest.mark.parametrize("name", ["cg", "ode", "rnnt"])
def test_arena_is_within_two_percent_of_its_bound(name):
    pool = report_of(name, "full")["pools"]["default"]
    assert 0 < pool["lower_bound_bytes"] <= pool["bytes"] <= 1.02 * pool["lower_bound_bytes"]


def test_transducer_copies_neither_frames_nor_labels():
    one_frame = 640 * 4
    assert all(copy["bytes"] <= one_frame for copy in report_of("rnnt", "full")["copies"])


@pytest.mark.parametrize("name", ["decode_135m", "early_exit"])
def test_caches_and_activations_are_not_copied(name):
    assert all(copy["bytes"] <= 8 for copy in report_of(name, "tiny")["copies"])


def test_a_stacked_cache_is_updated_in_place():
    def function(cache, position, row):
        for layer in range(len(cache)):
            cache[layer, 1][:, 8:].index_copy_(1, position, row)
            row = row + cache[layer].sum((0, 2))[:, None]
        return row

    args = torch.randn(3, 2, 4, 256, 8), torch.tensor([5]), torch.randn(4, 1, 8)
    one_layer_of_values = 4 * 248 * 8 * 4
    assert (
        compile_and_verify(function, args).report()["pools"]["default"]["bytes"]
        < one_layer_of_values
    )
