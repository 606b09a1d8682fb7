"""Sets each workload's arena beside its lower bound, and its peak beside eager PyTorch's.

Both peaks count the inputs, the results and what is live between them, but not the weights.
PyTorch's is measured, which needs a GPU. The exit status is 1 if an arena misses its target.
"""

import argparse
import sys

import torch
import workloads

import monograph

MAX_OVER_BOUND = 1.02


def measure_eager_peak(model, inputs):
    model(*inputs)  # Libraries allocate their workspaces once.
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    model(*inputs)
    return torch.cuda.max_memory_allocated() - before + sum(tensor.nbytes for tensor in inputs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=["full", "tiny"], default="full")
    size = parser.parse_args().size
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.set_grad_enabled(False)

    print(f"{'bytes':12}{'arena':>12}{'bound':>12}{'peak':>12}{'eager peak':>12}")
    misses = 0
    for name in workloads.NAMES:
        model, inputs = workloads.make(name, size, device)
        report = monograph.compile(model, inputs).report()
        arena, bound = (
            sum(pool[key] for pool in report["pools"].values())
            for key in ("bytes", "lower_bound_bytes")
        )
        eager = measure_eager_peak(model, inputs) if device == "cuda" else "no GPU"
        print(f"{name:12}{arena:12}{bound:12}{report['peak_bytes']:12}{eager:>12}", flush=True)
        misses += arena > MAX_OVER_BOUND * bound
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
