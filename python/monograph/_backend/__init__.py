"""The `monograph` back end of `torch.compile`.

A graph goes through AOTAutograd, which takes care of gradients and tensor subclasses. But that
loses some writes, so a graph that writes and needs neither is traced as `monograph.compile` traces
it. Either way it is compiled at its first call, and again when its sizes outgrow their bounds. It
is split around the ops that no program can hold.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from .. import _pool as _pool
from .._importer.rewriting import all_nodes
from .aot import compile_with_aot
from .corrections import correct
from .exported import addresses_memory, compile_by_export, has_custom_aliases
from .splitting import is_launch
from .writing import CheckedWrites

# By default, Dynamo would not notice a hook that is added after the first call.
torch._dynamo.config.skip_nnmodule_hook_guards = False


def _examples(graph: fx.GraphModule, *, with_inputs: bool) -> list[torch.Tensor]:
    """Returns the fake tensors that Dynamo has run a graph on."""
    nodes = (node for node in all_nodes(graph) if with_inputs or node.op != "placeholder")
    values = [node.meta.get("example_value") for node in nodes]
    return [x for x in pytree.tree_leaves(values) if isinstance(x, torch.Tensor)]


def backend(
    graph: fx.GraphModule,
    examples: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compiles one of Dynamo's graphs. `options` may hold `target`, `cond`, `cudnn`, `outside`.

    Every `mode` gives the same program.
    """
    correct(graph)
    options, tensors = options or {}, _examples(graph, with_inputs=True)
    may_write = any(x.is_inference() or x._version for x in tensors)
    may_write |= addresses_memory(graph)
    may_write |= any(is_launch(node) or has_custom_aliases(node) for node in all_nodes(graph))
    if not may_write or any(map(is_traceable_wrapper_subclass, tensors)):
        return compile_with_aot(graph, examples, options)
    if any(x.requires_grad for x in _examples(graph, with_inputs=torch.is_grad_enabled())):
        return CheckedWrites(graph, compile_with_aot(graph, examples, options))
    return compile_by_export(graph, options)
