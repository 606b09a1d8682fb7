"""Compiles the functional graphs that AOTAutograd makes of one of Dynamo's."""

import contextlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import _disable_current_modes

from .._compile import build
from .._importer.functionalize import decompositions
from .._importer.module import ModuleBuilder
from .._importer.rewriting import all_nodes
from .._importer.tracing import tracing
from .._progress import Progress
from ..program import Program
from .calls import as_expected, call, signature
from .exported import compile_by_export, with_eager_fallback
from .splitting import is_on_complex
from .varying import VaryingGraph


class _CompiledGraph:
    def __init__(
        self,
        graph: fx.GraphModule,
        target: str | None = None,
        cond: str = "auto",
        cudnn: bool | None = None,
    ) -> None:
        self._graph, self._options = graph, (target, cond, cudnn)
        self._programs: dict[Hashable, tuple[Program, list[Any]]] = {}

    def _compile(self, args: Sequence[Any]) -> tuple[Program, list[Any]]:
        """Returns the program for these sizes, and what PyTorch expects of each result."""
        # AOTAutograd watches its first call through a mode.
        with Progress("generating kernels"), _disable_current_modes():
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
            return build(builder.finish(), *self._options), examples

    def __call__(self, args: list[Any]) -> list[Any]:
        key = signature(args)
        if key not in self._programs:
            self._programs[key] = self._compile(args)
        program, examples = self._programs[key]
        results = call(program, [arg for arg in args if isinstance(arg, torch.Tensor)])
        return as_expected(results, examples)


def compile_with_aot(
    graph: fx.GraphModule, examples: Sequence[Any], options: Mapping[str, Any]
) -> Callable[..., Any]:
    def compile_functional(functional: fx.GraphModule, _: object) -> Any:
        # Only export's trace turns complex tensors into pairs.
        if any(map(is_on_complex, all_nodes(functional))):
            return make_boxed_func(compile_by_export(functional, options))
        settings = {name: value for name, value in options.items() if name != "outside"}
        varying = VaryingGraph(functional, options, _CompiledGraph(functional, **settings))
        whole = with_eager_fallback(functional, lambda *args: varying(list(args)), options)
        return make_boxed_func(whole)

    compiler = aot_autograd(fw_compiler=compile_functional, keep_inference_input_mutations=False)
    # PyTorch's fused attention kernels have gradients that it cannot decompose.
    differentiates = torch.is_grad_enabled() and any(
        getattr(x, "requires_grad", False) for x in examples
    )
    with sdpa_kernel(SDPBackend.MATH) if differentiates else contextlib.nullcontext():
        return compiler(graph, examples)
