"""What the speed of the workloads rests on, checked at their real widths without timing them."""

import collections
import functools
import re
import subprocess

import pytest
import torch
import workloads

import monograph
from monograph._paths import find_tool

# Fewer layers and a smaller vocabulary trace faster, and have the same kernels in each layer.
LAYERS = 2
MODELS = {
    "cg": lambda: workloads.make("cg"),
    "ode": lambda: workloads.make("ode"),
    "rnnt": lambda: workloads.make("rnnt"),
    "early_exit": lambda: (
        workloads.EarlyExit(768, 12, LAYERS).bfloat16().eval(),
        (torch.zeros(1, 64, 768).bfloat16(), torch.tensor(2.75)),
    ),
    "decoder": lambda: (
        workloads.GreedyDecoder(LAYERS, 576, 9, 3, 1536, 4096, 256).bfloat16().eval(),
        (torch.tensor([1]), torch.tensor(-1)),
    ),
}


@functools.cache
def source(name):
    return monograph.to_mlir(*MODELS[name]())


def compiled(name, *options):
    command = [find_tool("monograph-compile"), "-", "-o", "-", "--target=sm_90", *options]
    return subprocess.check_output(command, input=source(name), text=True)


def loop_body(name):
    return re.search(r"^    mg\.while.*?^    }", compiled(name, "--to=buffered"), re.M | re.S)[0]


@pytest.mark.parametrize(
    ("name", "most"), [("cg", 3), ("ode", 2), ("rnnt", 5), ("decoder", 5 * LAYERS + 2)]
)
def test_kernels_for_each_trip(name, most):
    body = loop_body(name)
    assert 0 < body.count("mg.launch") <= most
    assert "mg.gemm_node" not in body


@pytest.mark.parametrize("name", ["cg", "ode", "rnnt", "decoder"])
def test_no_trip_copies_a_large_tensor(name):
    sizes = [int(size) for size in re.findall(r"mg\.run @copy_(\d+)", loop_body(name))]
    # The largest is the LSTM's state, which other blocks still read while it is replaced.
    assert max(sizes, default=0) <= (640 if name == "rnnt" else 1)


@pytest.mark.parametrize(("name", "scope"), [("cg", "cluster"), ("ode", "grid"), ("rnnt", "grid")])
def test_short_loops_are_resident_and_meet_only_by_mail(name, scope):
    scheduled = compiled(name, "--to=scheduled")
    assert f"mg.resident {scope}" in scheduled
    assert " mail " in scheduled and "mg.exchanges" not in scheduled


@pytest.mark.parametrize("name", ["cg", "ode", "rnnt"])
def test_in_a_graph_they_are_unrolled_and_have_no_branch_nodes(name):
    graph = compiled(name, "--to=graph", "--cond=graph")
    ops = collections.Counter(re.findall(r"mg\.\w+", graph))
    assert ops["mg.while_node"] == 1
    assert ops["mg.loop_signal"] > 4
    assert ops["mg.if_node"] == ops["mg.if_else_node"] == 0


def test_encoder_layers_are_eight_generated_kernels():
    buffered = compiled("early_exit", "--to=buffered")
    assert buffered.count("mg.launch") <= 8 * LAYERS
    assert "mg.gemm_node" not in buffered


def test_weights_are_fetched_16_bytes_at_a_time_before_the_wait():
    before_wait = re.compile(r"\n\d+:(?:(?!\n\d+:).)*?griddepcontrol\.wait", re.S)
    wide_load = re.compile(r"load <8 x i16>, ptr addrspace\(1\).*align 16")
    early = [
        len(wide_load.findall("".join(before_wait.findall(f"\n0:{kernel}"))))
        for kernel in compiled("decoder", "--emit=llvm", "--cond=graph").split("\ndefine ")[1:]
    ]
    # The four products of a layer, its attention, and the head.
    assert sum(count >= 2 for count in early) >= 6
