"""What each rank runs in the tests of collectives: `ranks.py cpu|cuda FOLDER SCENARIO...`.

The ranks share the folder, and find their places in the variables that torchrun sets.
"""

import datetime
import gc
import os
import signal
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from flow_helpers import refusal
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import monograph

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
KIND, FOLDER = sys.argv[1], Path(sys.argv[2])
DEVICE = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if KIND == "cuda" else "cpu"
IS_LAST = RANK == SIZE - 1


def call(program, *args):
    results = program(*args)
    program.check()
    return results


def total(x, group=None):
    x = x.sum()
    dist.all_reduce(x, group=group)
    return x


def each_collective():
    def exchange(x, small):
        x, whole = x.clone(), x.new_empty(SIZE * len(x))
        parts = [torch.empty_like(x) for _ in range(SIZE)]
        while total(x.abs()) < 1000:
            dist.all_gather_into_tensor(whole, x + RANK)
            dist.reduce_scatter_tensor(x, whole.flip(0) * (RANK + 2))
            dist.broadcast(x[1:3], SIZE - 1)
            dist.all_gather(parts, x, async_op=True).wait()
            dist.reduce_scatter(x, parts[::-1], dist.ReduceOp.MAX)
            x = functional.all_reduce(x, "min", dist.group.WORLD) + 1
        dist.all_reduce(small, dist.ReduceOp.MAX)
        news = torch.tensor(7.0, device=x.device) if RANK == 0 else x.new_zeros(())
        dist.broadcast(news, 0)
        return x.lgamma(), whole, parts, news

    def arguments():
        small = torch.tensor([200 if IS_LAST else 1], dtype=torch.uint8, device=DEVICE)
        return torch.arange(4.0, device=DEVICE) * (RANK + 1), small

    program = monograph.compile(exchange, arguments())
    ours, theirs = arguments(), arguments()
    torch.testing.assert_close((call(program, *ours), ours), (exchange(*theirs), theirs))
    is_on_host = any(op["on_host"] for op in program.describe()["outside"])
    assert is_on_host == (KIND == "cpu" or os.environ.get("NCCL_GRAPH_MIXING_SUPPORT") != "0")


def solve(rows, b):
    """Conjugate gradients, with each rank holding some rows."""
    x, r, p, whole = torch.zeros_like(b), b, b, b.new_empty(rows.shape[1])
    residual = total(r * r)
    while residual > 1e-20:
        dist.all_gather_into_tensor(whole, p)
        q = rows @ whole
        step = residual / total(p * q)
        x, r = x + step * p, r - step * q
        residual, before = total(r * r), residual
        p = r + residual / before * p
    return x


def solver():
    torch.manual_seed(0)
    a, b = torch.randn(32, 32).double(), torch.randn(32).double()
    a = a @ a.T + 8 * torch.eye(32)
    *args, expected = (x.chunk(SIZE)[RANK].to(DEVICE) for x in (a, b, torch.linalg.solve(a, b)))
    monograph.compile(solve, args).save(FOLDER / f"solver{RANK}.mgx")
    program = monograph.load(FOLDER / f"solver{RANK}.mgx")
    torch.testing.assert_close(call(program, *args), expected)
    if SIZE > 1:
        with pytest.raises(ValueError, match=f"but this is rank {RANK} of {SIZE}"):
            monograph.load(FOLDER / f"solver{(RANK + 1) % SIZE}.mgx")


def report_says_that_the_host_drives():
    program = monograph.compile(count_up, counting(), target="sm_90-emulated")
    assert "host" in str(program.report()["decisions"])
    torch.testing.assert_close(call(program, *counting()), count_up(*counting()))


def count_up(x, end, place, group=None):
    while total(x, group) < end:
        x = x + x[place].sign()
    return x


def counting(end=100, place=0):
    values = torch.ones(2, dtype=torch.float64), torch.tensor(end), torch.tensor(place)
    return [x.to(DEVICE) for x in values]


def failures_end_the_call_on_all():
    program = monograph.compile(count_up, counting())

    def fails(cause, *args):
        with pytest.raises(monograph.DeviceFault, match=cause if IS_LAST else "rank"):
            call(program, *args)
        program.trip_limit = 10**9
        torch.testing.assert_close(call(program, *counting()), count_up(*counting()))

    fails("index 5", *counting(end=10**15, place=5 if IS_LAST else 0))
    program.trip_limit = 3 if IS_LAST else 10**9
    fails("trip", *counting(end=10**15))
    if IS_LAST:
        threading.Timer(0.5, program.cancel).start()
    fails("cancel", *counting(end=10**15))


def lose_a_rank(number):
    seconds = 5
    group = dist.new_group(timeout=datetime.timedelta(seconds=seconds))
    program = monograph.compile(lambda *args: count_up(*args, group), counting())
    dist.barrier()
    if IS_LAST:
        threading.Timer(0.5, os.kill, (os.getpid(), number)).start()
    start = time.monotonic()
    with pytest.raises(RuntimeError):
        call(program, *counting(end=10**15))
    assert time.monotonic() - start < seconds + 3
    # The groups can no longer be taken down in order.
    os._exit(0)


def a_rank_dies():
    lose_a_rank(signal.SIGKILL)


def a_rank_hangs():
    lose_a_rank(signal.SIGSTOP)


def tensor_parallel():
    def make():
        torch.manual_seed(0)
        layers = nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 4), nn.Linear(4, 7)
        return nn.Sequential(nn.Embedding(10, 4), *layers).to(DEVICE).eval()

    plan = {
        "0": RowwiseParallel(input_layouts=Replicate()),
        "1": ColwiseParallel(),
        "3": RowwiseParallel(),
        "4": ColwiseParallel(output_layouts=Replicate()),
    }
    whole, sharded = make(), parallelize_module(make(), init_device_mesh(KIND, (SIZE,)), plan)
    tokens = torch.tensor([[1, 7, 9]], device=DEVICE)
    program = monograph.compile(sharded, (tokens,))
    with pytest.raises(ValueError, match="sharded module"):
        monograph.verify(program, sharded, (tokens,))
    with torch.no_grad():
        torch.testing.assert_close(call(program, tokens), whole(tokens))
        for model in (whole, sharded):
            model[1].weight.mul_(2)
            model[3].bias = nn.Parameter(model[3].bias + 1)
        torch.testing.assert_close(call(program, tokens), whole(tokens))


def under_torch_compile():
    def average(x):
        x = x * 2
        dist.all_reduce(x)
        return x / SIZE

    x = torch.full((3,), RANK + 1.0, device=DEVICE)
    fast = torch.compile(average, backend="monograph", fullgraph=True)
    assert fast(x).tolist() == [SIZE + 1] * 3


def refusals():
    mesh = init_device_mesh(KIND, (SIZE,))

    def waits(x):
        dist.barrier()  # refused
        return x

    def carries(x):
        x = DTensor.from_local(x, mesh, [Shard(0)])
        while x.sum().full_tensor() < 10:  # refused
            x = x * 2
        return x.to_local()

    x = torch.ones(2, device=DEVICE)
    assert "barrier is not supported" in refusal(waits, x)
    assert "a DTensor cannot be carried" in refusal(carries, x)
    with pytest.raises(monograph.CompileError, match="a DTensor cannot be a result"):
        monograph.compile(lambda x: DTensor.from_local(x, mesh), (x,))


def llama():
    import transformers

    torch.manual_seed(0)
    sizes = {"vocab_size": 100, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=8, num_key_value_heads=8)
    whole = transformers.LlamaForCausalLM(config).to(DEVICE).eval()
    whole.save_pretrained(FOLDER / "llama")
    dist.barrier()
    plan = transformers.DistributedConfig(tp_plan="auto")
    sharded = transformers.AutoModelForCausalLM.from_pretrained(
        FOLDER / "llama", distributed_config=plan
    )
    assert sharded.model.layers[0].mlp.up_proj.weight.to_local().shape[0] == 96 // SIZE
    generate = monograph.hf.compile_generate(sharded, max_length=48)
    for length in (3, 20):
        prompt = torch.randint(3, 100, (1, length)).to(DEVICE)
        expected = whole.generate(prompt, max_new_tokens=16)
        assert generate(prompt, max_new_tokens=16).tolist() == expected.tolist()


if __name__ == "__main__":
    if KIND == "cuda":
        torch.cuda.set_device(DEVICE)
    backend, store = "nccl" if KIND == "cuda" else "gloo", f"file://{FOLDER}/store"
    dist.init_process_group(backend, store, datetime.timedelta(minutes=5), SIZE, RANK)
    for name in sys.argv[3:]:
        globals()[name]()
    # NCCL keeps its communicators until the graphs that use them are gone.
    torch._dynamo.reset()
    gc.collect()
    dist.destroy_process_group()
