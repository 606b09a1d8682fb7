"""Measures a program that is written in JAX, with JAX itself or with `monograph.jax.jit`."""

import statistics
from collections.abc import Callable
from typing import Any

from measure import Measurement, time_calls

NAMES = ("nuts", "tsit5", "lbfgs")
PEERS = ("jax", "jax_graphs", "jax_cpu")


def describe_program(jitted: Any) -> dict[str, Any]:
    (program,) = jitted.programs
    program.check()
    return {key: program.report()[key] for key in ("nodes", "pools")}


class LibraryMeasurement(Measurement):
    """One of `jax_programs`, which have one size."""

    def __init__(self, name: str, system: str, device: str, size: str) -> None:
        import jax
        import jax_programs

        self.device = "cpu" if system == "jax_cpu" else device
        self.system, self.figures, self.generates = system, {}, False
        self.model, inputs = jax_programs.PROGRAMS[name]()
        self.inputs = jax.device_put(inputs, jax.devices(self.device)[0])
        self.wait = jax.block_until_ready

    def build_peer(self) -> Callable[..., Any]:
        import jax

        return jax.jit(self.model)

    def build_ours(self) -> Callable[..., Any]:
        import monograph.jax

        return monograph.jax.jit(self.model, cond=self.system.partition("_")[2] or "auto")

    def call(self) -> Any:
        return self.wait(self.run(*self.inputs))

    def check(self) -> None:
        import jax_programs

        self.figures.update(describe_program(self.run))
        jax_programs.check(self.model, self.inputs, self.results)
        self.figures["agrees"] = True


class PeerSourceMeasurement(Measurement):
    """A PyTorch workload, compiled from the JAX version that its peers run."""

    def build_ours(self) -> Callable[..., Any]:
        import peers_jax

        import monograph.jax

        def jit(function: Callable[..., Any]) -> Callable[..., Any]:
            self.jitted = monograph.jax.jit(function)
            return self.jitted

        return peers_jax.jit(self.model, self.inputs, jit)

    def time(self) -> None:
        """Also times the program on PyTorch's tensors, without JAX's dispatch and its wait."""
        import jax
        import peers_jax
        import torch

        super().time()
        arguments = peers_jax.jit(self.model, self.inputs, lambda function: lambda *args: args)()
        tensors = [torch.from_dlpack(array) for array in jax.tree.leaves(arguments)]
        entry = self.jitted.programs[0].entry()
        times = time_calls(lambda: (entry(*tensors), self.synchronize()))
        self.figures["program_ms"] = statistics.median(times) * 1e3

    def check(self) -> None:
        import agreement
        import torch

        self.figures.update(describe_program(self.jitted))
        tensors = map(torch.from_dlpack, self.results)
        results = [x if x.is_floating_point() else x.long() for x in tensors]
        agreement.check(self.model, self.inputs, results)
        self.figures["agrees"] = True


def choose_measurement(name: str, system: str) -> type[Measurement]:
    if name in NAMES:
        return LibraryMeasurement
    return PeerSourceMeasurement if system == "monograph_jax" else Measurement
