"""Programs with collectives, on several ranks of this machine. The scenarios are in ranks.py."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch_helpers import needs_gpu

SCRIPT = Path(__file__).with_name("ranks.py")
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
IN_GRAPHS, ON_HOST = ({"NCCL_GRAPH_MIXING_SUPPORT": value} for value in "01")
CORE = ["each_collective", "solver", "failures_end_the_call_on_all", "tensor_parallel"]
OTHERS = ["under_torch_compile", "refusals"]
GPUS = 1 << max(min(torch.cuda.device_count(), 8), 1).bit_length() - 1
needs_several_gpus = pytest.mark.skipif(GPUS < 2, reason="needs several GPUs")


def run_ranks(count, kind, folder, scenarios, settings=None, survivors=None):
    """Starts the ranks as torchrun would, but leaves the others running when one fails."""
    sizes = dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(count))
    shared = os.environ | LOOPBACK | sizes | (settings or {})
    places = (dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank)) for rank in range(count))
    command = [sys.executable, SCRIPT, kind, folder, *scenarios]
    ranks = [subprocess.Popen(command, env=shared | place) for place in places]
    try:
        for rank in ranks[:survivors]:
            assert rank.wait(timeout=500) == 0
    finally:
        for rank in ranks:
            rank.kill()
            rank.wait()


def torchrun(count, kind, folder, scenarios, settings=None):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    options = [f"--nproc-per-node={count}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, SCRIPT, kind, folder]
    environment = os.environ | LOOPBACK | (settings or {})
    assert subprocess.run([*command, *scenarios], env=environment, timeout=900).returncode == 0


def test_two_ranks(tmp_path):
    run_ranks(
        2,
        "cpu",
        tmp_path,
        [*CORE, *OTHERS, "report_says_that_the_host_drives", "a_rank_dies"],
        survivors=1,
    )


@pytest.mark.full
@pytest.mark.parametrize("ending", ["a_rank_dies", "a_rank_hangs"])
def test_four_ranks(ending, tmp_path):
    run_ranks(4, "cpu", tmp_path, [*(CORE if ending == "a_rank_dies" else []), ending], survivors=3)


@pytest.mark.full
@pytest.mark.parametrize("count", [2, 4])
def test_llama_under_torchrun(count, tmp_path):
    torchrun(count, "cpu", tmp_path, ["llama"])


@needs_gpu
@pytest.mark.parametrize("settings", [IN_GRAPHS, ON_HOST], ids=["in_graphs", "on_host"])
def test_nccl_on_one_gpu(settings, tmp_path):
    run_ranks(1, "cuda", tmp_path, CORE[:3], settings)


@needs_several_gpus
@pytest.mark.full
@pytest.mark.parametrize("settings", [IN_GRAPHS, ON_HOST], ids=["in_graphs", "on_host"])
def test_several_gpus(settings, tmp_path):
    torchrun(GPUS, "cuda", tmp_path, [*CORE, *OTHERS, "llama"], settings)


@needs_several_gpus
@pytest.mark.full
def test_several_gpus_lose_a_rank(tmp_path):
    run_ranks(2, "cuda", tmp_path, ["a_rank_dies"], IN_GRAPHS, survivors=1)
