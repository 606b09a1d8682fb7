"""Times one bounded build of BERT-base against a static build at each of several sizes.

The target is 1.25 times the static build's time plus 50 microseconds, and 1.1 times its arena at
the bound. Times are medians of whole calls from Python, with the two programs taking turns.
"""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from hf_shapes import BERT
from torch import Tensor, nn
from torch.export import Dim

import monograph

SIZES = {"full": ["1x16", "1x128", "5x77", "8x256", "32x512"], "tiny": ["1x2", "3x5", "4x12"]}
SLOWER, EXTRA_SECONDS, LARGER = 1.25, 50e-6, 1.1
CALLS = 60

Shape = tuple[int, ...]


class Encoder(nn.Module):
    def __init__(self, size: str, device: str) -> None:
        super().__init__()
        self.model = BERT.build("AutoModel", size, device)

    def forward(self, ids: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.model(ids, mask)[0]


def make_inputs(shape: Shape, options: argparse.Namespace) -> tuple[Tensor, ...]:
    ids, lengths = (
        torch.randint(1, 99, shape),
        torch.randint(shape[1] // 2, shape[1], shape[:1]) + 1,
    )
    mask = (torch.arange(shape[1]) < lengths[:, None]).long()
    return tuple(tensor.to(options.device) for tensor in (ids, mask)[: 1 + options.mask])


def build(shape: Shape, is_bounded: bool, path: Path, options: argparse.Namespace) -> float:
    model, inputs = Encoder(options.size, options.device).eval(), make_inputs(shape, options)
    dims = {0: Dim("batch", max=shape[0]), 1: Dim("length", max=shape[1])}
    start = time.perf_counter()
    program = monograph.compile(
        model, inputs, dynamic_shapes=[dims] * len(inputs) if is_bounded else None
    )
    program.save(path, embed_weights=False)
    return time.perf_counter() - start


def time_in_turns(programs: list[monograph.Program], inputs: tuple[Tensor, ...]) -> list[float]:
    def time_call(program: monograph.Program) -> float:
        start = time.perf_counter()
        program(*inputs)
        monograph.runtime.synchronize(program.device)
        return time.perf_counter() - start

    rounds = [list(map(time_call, programs)) for _ in range(CALLS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help="such as 5x77; the last is the bound")
    parser.add_argument("--mask", action="store_true", help="pass an attention mask too")
    parser.add_argument("--size", choices=SIZES, default="full")
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    shapes = [tuple(map(int, text.split("x"))) for text in options.shapes or SIZES[options.size]]
    jobs = [(shapes[-1], True), *((shape, False) for shape in shapes)]

    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool,
    ):
        paths = [Path(folder, f"{number}.mgx") for number in range(len(jobs))]
        builds = [
            pool.submit(build, *job, path, options) for job, path in zip(jobs, paths, strict=True)
        ]
        model = Encoder(options.size, options.device).eval()
        weights = {**model.state_dict(), **dict(model.named_buffers())}
        print(f"built in {builds[0].result():.1f} s, and static in {builds[-1].result():.1f} s")
        pool.shutdown()
        start = time.perf_counter()
        bounded = monograph.load(paths[0], weights=weights)
        print(f"loaded in {time.perf_counter() - start:.1f} s")
        statics = [monograph.load(path, weights=weights) for path in paths[1:]]

    is_met = True
    for shape, static in zip(shapes, statics, strict=True):
        inputs = make_inputs(shape, options)
        ours, fixed = time_in_turns([bounded, static], inputs)
        monograph.verify(bounded, model, inputs)
        limit = SLOWER * fixed + EXTRA_SECONDS
        is_met &= ours <= limit
        print(
            f"{shape!s:10} {ours * 1e3:7.3f} ms, static {fixed * 1e3:7.3f},"
            f" limit {limit * 1e3:7.3f}"
        )
    arena, least = (p.report()["pools"]["default"]["bytes"] for p in (bounded, statics[-1]))
    print(f"arena {arena:,} B, static {least:,}")
    return is_met and arena <= LARGER * least


if __name__ == "__main__":
    sys.exit(not main())
