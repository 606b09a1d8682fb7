"""Compiles a graph in which Dynamo has marked sizes as dynamic, once for many of them.

Dynamo gives no bounds, so they are guessed, and raised when a call passes them.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import Dim
from torch.utils._python_dispatch import _disable_current_modes

from .._compile import build
from .._errors import CompileError
from .._importer.bounds import LEAST_TRACED
from .._importer.export import without_aliases
from .._importer.functionalize import functionalize
from .._importer.graph import is_outside
from .._importer.module import ModuleBuilder
from .._importer.patches import patched_for_export
from .._importer.rewriting import placeholders, results
from .._importer.symbols import expression
from .._importer.tracing import tracing
from .._progress import Progress
from ..program import Program
from ..runtime import OutOfMemoryError
from .calls import as_expected, call, find_overlaps, written_inputs

# How many times a size its bound is, at first and once it has passed one.
_FIRST_ROOM, _LATER_ROOM = 2, 4


def example_of(node: Any) -> Any:
    return (
        node.meta.get("example_value", node.meta.get("val")) if isinstance(node, fx.Node) else node
    )


def _is_symbolic(number: Any) -> bool:
    return isinstance(number, torch.SymInt) and not expression(number).is_number


def _storage(x: Any) -> object:
    return x.untyped_storage()._cdata if isinstance(x, torch.Tensor) else None


class VaryingGraph:
    """Leaves to `fixed`, which compiles each set of sizes, the calls that it cannot serve."""

    def __init__(
        self,
        graph: fx.GraphModule,
        options: Mapping[str, Any],
        fixed: Callable[[list[Any]], Any],
    ) -> None:
        self._graph, self._options, self._fixed = graph, options, fixed
        self._inputs = list(map(example_of, placeholders(graph.graph)))
        self._results = list(map(example_of, results(graph.graph)))
        # The argument and dimension where each size first appears. An integer has none.
        self._places: dict[Any, tuple[int, int | None]] = {}
        for number, x in enumerate(self._inputs):
            for dim, size in enumerate(x.shape if isinstance(x, torch.Tensor) else ()):
                if _is_symbolic(size):
                    self._places.setdefault(expression(size), (number, dim))
        self._is_usable = bool(self._places)
        for number, x in enumerate(self._inputs):
            if _is_symbolic(x):
                self._places.setdefault(expression(x), (number, None))
        self._integers = [number for number, dim in self._places.values() if dim is None]
        memories = list(map(_storage, self._inputs))
        self._owners = [
            memories.index(_storage(x)) if _storage(x) and _storage(x) in memories else None
            for x in self._results
        ]
        self._bounds: dict[Any, int] = {}
        self._programs: list[tuple[Program, set[int]]] = []
        self._layouts_at = functools.lru_cache(maxsize=1024)(self._find_layouts)

    def _tensors(self, args: Sequence[Any]) -> list[torch.Tensor]:
        """An integer goes in as the length of a tensor with no elements."""
        carriers = [torch.empty(args[number], 0) for number in self._integers]
        return [*(arg for arg in args if isinstance(arg, torch.Tensor)), *carriers]

    def _run(self, args: Sequence[Any], fakes: Sequence[torch.Tensor]) -> list[Any]:
        remaining = iter(fakes)
        bound = [next(remaining) if isinstance(arg, torch.Tensor) else arg for arg in args]
        lengths = {
            number: carrier.shape[0]
            for number, carrier in zip(self._integers, remaining, strict=True)
        }
        for number, x in enumerate(self._inputs):
            if _is_symbolic(x):
                source, dim = self._places[expression(x)]
                bound[number] = lengths[source] if dim is None else bound[source].shape[dim]
        computed = fx.Interpreter(self._graph).run(*bound)
        # The host has the views of inputs, and the sizes that follow from theirs.
        return [
            None if owner is not None or self._is_known(example) else value
            for value, example, owner in zip(computed, self._results, self._owners, strict=True)
        ]

    def _is_known(self, number: Any) -> bool:
        return (
            isinstance(number, torch.SymInt)
            and expression(number).free_symbols <= self._places.keys()
        )

    def _compile(self, args: Sequence[Any]) -> tuple[Program, set[int]]:
        sizes: list[Sequence[Any]] = [x.shape for x in self._inputs if isinstance(x, torch.Tensor)]
        sizes += [[self._inputs[number]] for number in self._integers]
        shapes = tuple(
            {
                d: Dim.AUTO(max=self._bounds[expression(n)])
                for d, n in enumerate(shape)
                if _is_symbolic(n)
            }
            for shape in sizes
        )
        module = torch.nn.Module()
        module.forward = lambda *fakes: self._run(args, fakes)
        # AOTAutograd watches its first call through a mode.
        with Progress("generating kernels"), _disable_current_modes():
            with tracing(), patched_for_export(module):
                examples = without_aliases(tuple(self._tensors(args)))
                exported = torch.export.export(
                    module, examples, dynamic_shapes=(shapes,), strict=False
                )
            exported = functionalize(exported, may_be_training=False)
            builder = ModuleBuilder([exported])
            builder.add_program("main", exported, None)
            get = self._options.get
            program = build(builder.finish(), get("target"), get("cond", "auto"), get("cudnn"))
        return program, written_inputs(exported)

    def _add_program(self, args: Sequence[Any], sizes: Sequence[int]) -> None:
        for expr, size in zip(self._places, sizes, strict=True):
            if size > self._bounds.get(expr, 0):
                room = _LATER_ROOM if expr in self._bounds else _FIRST_ROOM
                self._bounds[expr] = room << (size - 1).bit_length()
                # Its program serves the smaller sizes too.
                self._programs.clear()
        try:
            self._programs.append(self._compile(args))
        except (CompileError, OutOfMemoryError) as error:
            # Running these in eager costs less than a program for each size.
            if isinstance(error, CompileError) and any(map(is_outside, error.refused_nodes)):
                raise
            self._is_usable = False

    def _find_layouts(self, sizes: tuple[int, ...]) -> list[Any]:
        """Returns each result's number, or its shape, strides and start. None is for unknown."""
        values = dict(zip(self._places, sizes, strict=True))

        def evaluate(*numbers: Any) -> Any:
            found = [expression(number).subs(values) for number in numbers]
            return [*map(int, found)] if all(number.is_number for number in found) else None

        def find(x: Any, owner: int | None) -> Any:
            if not isinstance(x, torch.Tensor):
                return evaluate(x)[0] if self._is_known(x) else None
            origin = 0 if owner is None else self._inputs[owner].storage_offset()
            layout = (
                evaluate(*x.shape),
                evaluate(*x.stride()),
                evaluate(x.storage_offset() - origin),
            )
            return None if None in layout else (layout[0], layout[1], layout[2][0])

        return list(map(find, self._results, self._owners))

    def _finish(
        self, args: Sequence[Any], computed: Sequence[Any], layouts: Sequence[Any]
    ) -> list[Any]:
        """Gives the results what the code after the graph was traced with."""
        finished, examples = list(computed), list(computed)
        memories: dict[object, torch.Tensor] = {}
        for number, (x, layout, owner) in enumerate(
            zip(self._results, layouts, self._owners, strict=True)
        ):
            if not isinstance(x, torch.Tensor):
                finished[number], examples[number] = (
                    computed[number] if layout is None else layout,
                    None,
                )
            elif layout and owner is None:
                empty = torch.empty(0, dtype=x.dtype, device=x.device)
                memory = memories.setdefault(_storage(x), empty).untyped_storage()
                examples[number] = empty.set_(memory, layout[2], *layout[:2])
        finished = as_expected(finished, examples)
        for number, (x, layout, owner) in enumerate(
            zip(self._results, layouts, self._owners, strict=True)
        ):
            if owner is not None:
                start = args[owner].storage_offset() + layout[2]
                finished[number] = args[owner].as_strided(*layout[:2], start).view(x.dtype)
        return finished

    def __call__(self, args: list[Any]) -> Any:
        if not self._is_usable:
            return self._fixed(args)
        sizes = tuple(
            args[n] if dim is None else args[n].shape[dim] for n, dim in self._places.values()
        )
        layouts = self._layouts_at(sizes)
        views = (
            layout for layout, owner in zip(layouts, self._owners, strict=True) if owner is not None
        )
        if min(sizes) < LEAST_TRACED or None in views:
            return self._fixed(args)
        tensors = self._tensors(args)
        found = next((pair for pair in self._programs if pair[0].entry().takes(*tensors)), None)
        if found is None:
            self._add_program(args, sizes)
            if not self._is_usable:
                return self._fixed(args)
        program, written = found or self._programs[-1]
        if written and find_overlaps(tensors, written):
            return self._fixed(args)
        return self._finish(args, call(program, tensors, written), layouts)
