"""The `monograph` back end of `torch.compile`.

AOTAutograd takes care of aliasing, mutation and gradients, and hands over functional graphs. Each
is compiled at its first call, and again for each new set of sizes if Dynamo has made them dynamic.
"""

import contextlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

from . import _pool as _pool
from ._compile import build
from ._importer.functionalize import decompositions
from ._importer.module import ModuleBuilder
from ._importer.tracing import tracing
from ._progress import Progress
from .program import Program

# By default, Dynamo would not notice a hook that is added after the first call.
torch._dynamo.config.skip_nnmodule_hook_guards = False


class _CompiledGraph:
    def __init__(
        self, graph: fx.GraphModule, target: str | None = None, cond: str = "auto"
    ) -> None:
        self._graph, self._target, self._cond = graph, target, cond
        # This has AOTAutograd pass the arguments as one list.
        self._boxed_call = True
        self._programs: dict[Hashable, tuple[Program, list[Any]]] = {}

    def _compile(self, args: Sequence[Any]) -> tuple[Program, list[Any]]:
        """Returns the program for these sizes, and what PyTorch expects of each result."""
        with Progress("generating kernels"):
            tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]

            def with_fixed_numbers(*traced: torch.Tensor) -> Any:
                remaining = iter(traced)
                bound = [next(remaining) if isinstance(a, torch.Tensor) else a for a in args]
                return fx.Interpreter(self._graph).run(*bound)

            with tracing(), fx.traceback.preserve_node_meta():
                trace = make_fx(with_fixed_numbers, decompositions(), "fake", True)
                graph = trace(*(tensor.detach() for tensor in tensors))
            builder = ModuleBuilder([])
            builder.add_graph(graph, tensors)
            results: Any = graph.graph.output_node().args[0]
            examples = list(fx.map_arg(results, lambda node: node.meta["val"]))
            return build(builder.finish(), self._target, self._cond), examples

    def __call__(self, args: list[Any]) -> list[Any]:
        key = tuple(
            (a.shape, a.stride(), a.dtype, a.device) if isinstance(a, torch.Tensor) else a
            for a in args
        )
        if key not in self._programs:
            self._programs[key] = self._compile(args)
        program, examples = self._programs[key]
        tensors = [arg.detach() for arg in args if isinstance(arg, torch.Tensor)]
        # Dynamo passes Python numbers as tensors on the host.
        gpu = next((t.device for t in tensors if t.is_cuda), None)
        results = program(*(tensor.to(gpu) for tensor in tensors))
        return [_as_expected(*pair) for pair in zip(results, examples, strict=True)]


def _as_expected(result: Any, example: Any) -> Any:
    """Gives a result the strides and device that the code after the graph was traced with."""
    if not isinstance(result, torch.Tensor):
        return result
    if not isinstance(example, torch.Tensor):
        return result.item()
    if result.stride() == example.stride() and result.device == example.device:
        return result
    overlaps = any(s == 0 and n > 1 for n, s in zip(example.shape, example.stride(), strict=True))
    if overlaps:
        return result.to(example.device)
    shape, strides = example.shape, example.stride()
    return result.new_empty_strided(shape, strides, device=example.device).copy_(result)


def backend(
    graph: fx.GraphModule,
    examples: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compiles one of Dynamo's graphs. `options` may hold `target` and `cond`.

    Every `mode` gives the same program.
    """
    compiler = aot_autograd(
        fw_compiler=lambda functional, _: _CompiledGraph(functional, **(options or {})),
        keep_inference_input_mutations=False,
    )
    # PyTorch's fused attention kernels have gradients that it cannot decompose.
    differentiates = torch.is_grad_enabled() and any(
        getattr(x, "requires_grad", False) for x in examples
    )
    with sdpa_kernel(SDPBackend.MATH) if differentiates else contextlib.nullcontext():
        return compiler(graph, examples)
