"""The bounds of a function's arguments, and what their shapes must satisfy."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from .._ir.sizes import Leaf
from .._ir.stages import Tensor, require_at_most, require_equal
from .._ir.text import Unsupported, writer
from .symbols import Symbols, expression

# PyTorch traces as if an input's size were at least this, whatever its range.
LEAST_TRACED = 2

Ranges = Mapping[Any, Any]


def find_shape_env(examples: Any) -> Any:
    """Returns what owns the symbolic sizes of some tensors, if they have any."""
    sizes = (n for example in examples for n in getattr(example, "shape", ()))
    return next((n.node.shape_env for n in sizes if isinstance(n, torch.SymInt)), None)


class BoundedArguments:
    """Gives the symbols in the shapes of a function's arguments their sizes."""

    def __init__(self, examples: Mapping[str, Any], ranges: Ranges, symbols: Symbols) -> None:
        self._environment = find_shape_env(examples.values())
        self._examples, self._symbols = examples, symbols
        self._ranges = ranges
        self._extents: dict[Leaf, Any] = {}

    def _range_of(self, expr: Any) -> Any:
        return self._ranges.get(expr) or self._environment.bound_sympy(expr)

    def declare(self, name: str) -> Tensor:
        """Returns an argument. Its sizes can be used once `define` has been called."""
        example = self._examples[name]
        if isinstance(example, torch.SymInt):
            raise Unsupported("is a dynamic integer; pass it as a tensor")
        argument = self._symbols.type_of(example).named(writer().new_name())
        for dim, size in enumerate(map(expression, example.shape)):
            if not size.is_number and not self._range_of(size).upper.is_Integer:
                raise Unsupported(
                    f"has no bound on dimension {dim}, so its memory cannot be planned; give the"
                    ' Dim a max, as in Dim("batch", max=32)'
                )
        return argument

    def attributes(self, name: str) -> list[str]:
        sizes = list(map(expression, self._examples[name].shape))
        if all(size.is_number for size in sizes):
            return []
        return [f"mg.bounds = {[n if n.is_number else self._range_of(n).upper for n in sizes]}"]

    def define(self, arguments: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Writes the checks of the shapes, and returns the arguments with their sizes."""
        symbols = self._symbols
        for name, argument in arguments.items():
            for dim, expr in enumerate(map(expression, self._examples[name].shape)):
                if expr.is_number:
                    continue
                extent = dataclasses.replace(argument.measure(dim), label=f"{name}.shape[{dim}]")
                self._extents[extent] = expr
                for symbol in expr.free_symbols - symbols.inputs.keys():
                    offset, term = expr.as_independent(symbol, as_Add=True)
                    if offset.is_Integer and (factor := term / symbol).is_Integer:
                        symbols.inputs[symbol] = (extent - int(offset)) // int(factor)
        for extent, expr in self._extents.items():
            expected = symbols.translate(expr)
            require_equal(extent, expected, f"{extent} is {{}}, but must be {expected}")
            if (least := int(self._range_of(expr).lower)) not in (0, LEAST_TRACED):
                require_at_most(
                    least, extent, f"{extent} is {{}}, but must be at least {least}", extent
                )
        self._check_guards()
        return {
            name: dataclasses.replace(argument, shape=symbols.type_of(self._examples[name]).shape)
            for name, argument in arguments.items()
        }

    def _check_guards(self) -> None:
        environment, symbols = self._environment, self._symbols
        if environment is None:
            return
        labels = {symbol: sympy.Symbol(str(size)) for symbol, size in symbols.inputs.items()}
        # In a program that was loaded, PyTorch guards what it would else take for granted.
        large = ValueRanges(LEAST_TRACED, int_oo)
        ranges = dict.fromkeys(labels, large)
        for guard in (*environment.guards, *environment.deferred_runtime_asserts.get(None, ())):
            holds = environment.replace(guard.expr)
            if symbols.knows(holds) and bound_sympy(holds, ranges).lower is not sympy.true:
                message = f"the trace holds only if {holds.xreplace(labels)}"
                symbols.assume_equal(symbols.translate(holds), 1, message)

    def shapes(self) -> list[list[Any]]:
        """Returns the symbolic shape of each tensor."""
        tensors = (x for x in self._examples.values() if isinstance(x, torch.Tensor))
        return [list(map(expression, tensor.shape)) for tensor in tensors]

    def is_refused(self, values: Mapping[sympy.Symbol, int]) -> bool:
        """Says whether the trace took something for granted that does not hold at these sizes."""
        extents = {extent: int(expr.subs(values)) for extent, expr in self._extents.items()}
        return self._symbols.breaks_assumption(extents)
