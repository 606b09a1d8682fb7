"""Compiles those of Dynamo's graphs that write to tensors."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils._python_dispatch import _disable_current_modes

from .._compile import build
from .._errors import CompileError
from .._importer import layout
from .._importer.aliases import Aliases, refusing_at
from .._importer.autocast import resolve_autocast, without_autocast
from .._importer.export import without_aliases
from .._importer.functionalize import functionalize
from .._importer.module import ModuleBuilder
from .._importer.patches import patched_for_export
from .._importer.tracing import tracing
from .._ir.text import Unsupported
from .._progress import Progress
from .calls import Group, as_expected, call, find_overlaps, signature, written_inputs


def _tensors(args: Sequence[Any]) -> list[torch.Tensor]:
    return [arg for arg in args if isinstance(arg, torch.Tensor)]


def _join(tensors: Sequence[torch.Tensor], groups: Collection[Group]) -> list[torch.Tensor]:
    """Puts the storage of each group in place of its first tensor, and nothing for the others."""
    joined = list(tensors)
    for group in groups:
        members = [tensors[number].detach() for number in group]
        if len({member.dtype for member in members}) > 1:
            raise ValueError("an input is written, but overlaps another of a different type")
        end = max(member.storage_offset() + layout.span(member) for member in members)
        for number in group:
            joined[number] = members[0].as_strided([end if number == group[0] else 0], [1], 0)
    return joined


def _is_number(arg: Any) -> bool:
    """Says whether an argument may be a Python float, which Dynamo passes as a tensor."""
    return isinstance(arg, torch.Tensor) and (arg.ndim, arg.dtype, arg.is_cpu) == (
        0,
        torch.float64,
        True,
    )


class _Trace:
    """Exports a graph for one call. A result that is a view of an input is left out."""

    def __init__(
        self,
        graph: fx.GraphModule,
        args: Sequence[Any],
        groups: Collection[Group] = (),
        fixed: Collection[int] = (),
    ) -> None:
        """`fixed` has the positions of the tensors that are taken to be constant numbers."""
        tensors = _tensors(args)

        def run(*fakes: torch.Tensor) -> list[Any]:
            self.inputs = list(fakes)
            given = list(fakes)
            for group in groups:
                for number, x in ((number, tensors[number]) for number in group):
                    given[number] = fakes[group[0]].as_strided(
                        x.shape, x.stride(), x.storage_offset()
                    )
            for number, value in constants.items():
                given[number] = torch.tensor(value, dtype=torch.float64, device="cpu")
            remaining = iter(given)
            bound = [next(remaining) if isinstance(arg, torch.Tensor) else arg for arg in args]
            self.results = list(fx.Interpreter(graph).run(*bound))
            return [x if self.owner(x) is None else None for x in self.results]

        constants = {number: tensors[number].item() for number in fixed}
        module = torch.nn.Module()
        module.forward = run
        with tracing(), patched_for_export(module):
            examples = without_aliases(tuple(_join(tensors, groups)))
            self.program: ExportedProgram = torch.export.export(module, examples, strict=False)

    def owner(self, result: Any) -> int | None:
        """Returns the position of the input that a result is a view of."""
        memory = result.untyped_storage() if isinstance(result, torch.Tensor) else None
        return next((n for n, x in enumerate(self.inputs) if x.untyped_storage() is memory), None)


class _Version:
    """The program for calls that have one signature, and whose inputs overlap in one way."""

    def __init__(self, trace: _Trace, options: Mapping[str, Any]) -> None:
        program = functionalize(trace.program, may_be_training=False)
        self.written = written_inputs(program)
        self._examples = trace.results
        # For each result that is a view of an input, which that is and where in it the view starts.
        self._views: dict[int, tuple[int, int]] = {}
        for number, result in enumerate(trace.results):
            if (owner := trace.owner(result)) is not None:
                if (start := layout.distance(trace.inputs[owner], result)) is None:
                    raise CompileError(
                        "a result is a view at a place that data decides; clone() it"
                    )
                self._views[number] = owner, start
        builder = ModuleBuilder([program])
        builder.add_program("main", program, None)
        settings = options.get("target"), options.get("cond", "auto"), options.get("cudnn")
        self._program = build(builder.finish(), *settings)

    def __call__(self, tensors: Sequence[torch.Tensor]) -> list[Any]:
        results = as_expected(call(self._program, tensors, self.written), self._examples)
        for number, (owner, start) in self._views.items():
            base, like = tensors[owner], self._examples[number]
            place = like.shape, like.stride(), base.storage_offset() + start
            results[number] = base.as_strided(*place).view(like.dtype)
        return results


class WritingGraph:
    """Runs a graph whose results need no gradients. Its inputs are written in place."""

    def __init__(self, graph: fx.GraphModule, options: Mapping[str, Any]) -> None:
        self._graph, self._options = graph, options
        self._versions: dict[Hashable, _Version] = {}
        # Whether the graph needs to know its floats while it is traced.
        self._fixes_numbers = False

    def _version(self, args: Sequence[Any], groups: Collection[Group]) -> _Version:
        tensors = _tensors(args)
        numbers = [n for n, tensor in enumerate(tensors) if _is_number(tensor)]
        fixed = numbers if self._fixes_numbers else []
        offsets = frozenset((g[0], n, tensors[n].storage_offset()) for g in groups for n in g)
        key = signature(args), offsets, tuple(float(tensors[n]).hex() for n in fixed)
        if key not in self._versions:
            try:
                # AOTAutograd watches its first call through a mode.
                with Progress("generating kernels"), _disable_current_modes():
                    trace = _Trace(self._graph, args, groups, fixed)
                    self._versions[key] = _Version(trace, self._options)
            except CompileError:
                if fixed == numbers:
                    raise
                self._fixes_numbers = True
                return self._version(args, groups)
        return self._versions[key]

    def __call__(self, *args: Any) -> list[Any]:
        tensors, version = _tensors(args), self._version(args, ())
        if groups := find_overlaps(tensors, version.written):
            return self._version(args, groups)(_join(tensors, groups))
        return version(tensors)


class CheckedWrites:
    """Runs a graph that AOTAutograd has compiled, unless that would lose a write."""

    def __init__(self, graph: fx.GraphModule, compiled: Callable[..., Any]) -> None:
        self._graph, self._compiled = graph, compiled
        self._written: set[int] | None = None
        self._expected_overlaps: set[Group] = set()

    def _find_written(self, args: Sequence[Any]) -> set[int]:
        numbers = [n for n, tensor in enumerate(_tensors(args)) if _is_number(tensor)]
        program = _Trace(self._graph, args, fixed=numbers).program
        with tracing():
            program = resolve_autocast(program)
            with without_autocast():
                aliases = Aliases(program.graph)
        for node, targets in aliases.targets.items():
            for view in (above for target in targets for above in target.ancestry()):
                is_unfolded = view.step and view.step.op is torch.ops.aten.unfold.default
                if is_unfolded or not layout.is_nested(view.example):
                    with refusing_at(node):
                        raise Unsupported(
                            "writes through unfold or expand, which cannot be differentiated; use"
                            " torch.no_grad()"
                        )
        names = program.graph_signature.user_inputs
        return {
            names.index(node.name)
            for root, node in aliases.inputs.items()
            if root in aliases.written[program.graph] and node.name in names
        }

    def __call__(self, *args: Any) -> Any:
        tensors = _tensors(args)
        if self._written is None:
            self._written = self._find_written(args)
            self._expected_overlaps = find_overlaps(tensors, self._written)
        if not find_overlaps(tensors, self._written) <= self._expected_overlaps:
            raise ValueError(
                "an input is written, and overlaps another as it did not when the function was"
                " compiled; clone() one of them, or use torch.no_grad()"
            )
        return self._compiled(*args)
