"""The workloads keep their state in place, and their arenas have no slack."""

import functools

import pytest
import workloads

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
