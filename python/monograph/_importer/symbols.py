"""Translates PyTorch's symbolic sizes."""

import contextlib
import contextvars
import fractions
import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import sympy  # type: ignore[import-untyped]
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .._ir.regions import OWN_SIZE
from .._ir.sizes import Extent, Leaf, Size, evaluate, maximum, minimum
from .._ir.stages import Tensor, TensorType, require_equal
from .._ir.text import Unsupported
from .types import element_type, require_dense


def _is_zero(n: Extent) -> Extent:
    return 1 - minimum(maximum(n, -n), 1)


def _is_positive(n: Extent) -> Extent:
    return maximum(minimum(n, 1), 0)


# By the name of the function. A condition is 0 or 1.
_FUNCTIONS: dict[str, Callable[..., Extent]] = {
    "Add": lambda *terms: functools.reduce(operator.add, terms),
    "Mul": lambda *factors: functools.reduce(operator.mul, factors),
    "Min": lambda *sizes: functools.reduce(minimum, sizes),
    "Max": lambda *sizes: functools.reduce(maximum, sizes),
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Abs": lambda n: maximum(n, -n),
    "Identity": lambda n: n,
    "Equality": lambda a, b: _is_zero(a - b),
    "Unequality": lambda a, b: 1 - _is_zero(a - b),
    "StrictLessThan": lambda a, b: _is_positive(b - a),
    "LessThan": lambda a, b: _is_positive(b - a + 1),
    "StrictGreaterThan": lambda a, b: _is_positive(a - b),
    "GreaterThan": lambda a, b: _is_positive(a - b + 1),
    "And": lambda *tests: functools.reduce(minimum, tests),
    "Or": lambda *tests: functools.reduce(maximum, tests),
    "Not": lambda test: 1 - test,
}


def expression(number: Any) -> Any:
    """Returns a number, symbolic or not, as SymPy's."""
    if isinstance(number, torch.SymInt | torch.SymFloat):
        return number.node.expr
    return sympy.Float(number) if isinstance(number, float) else sympy.Integer(number)


def _as_fraction(expr: Any) -> tuple[Any, Any]:
    """Returns a number that is worked out in floats as a quotient of integers."""
    kind = type(expr).__name__
    if kind == "ToFloat":
        return expr.args[0], sympy.Integer(1)
    is_rounded_once = sum(float(n) * 1024 % 1 != 0 for n in expr.atoms(sympy.Float)) <= 1
    if kind in ("IntTrueDiv", "FloatTrueDiv", "Mul") and is_rounded_once:
        above = below = sympy.Integer(1)
        for position, (top, bottom) in enumerate(map(_as_fraction, expr.args)):
            is_divisor = position and kind != "Mul"
            above, below = (
                above * (bottom if is_divisor else top),
                below * (top if is_divisor else bottom),
            )
        return above, below
    if expr.is_Float:
        fraction = fractions.Fraction(float(expr)).limit_denominator(1024)
        # Only a product that should be whole can be rounded to the wrong side of an integer.
        multiples = np.arange(1 << 16)
        products = multiples * fraction.denominator * float(expr)
        if np.array_equal(products, multiples * fraction.numerator):
            return sympy.Integer(fraction.numerator), sympy.Integer(fraction.denominator)
    return expr, sympy.Integer(1)


class Symbols:
    """The size that each of PyTorch's symbols stands for, where a graph is being written."""

    def __init__(self) -> None:
        self.inputs: dict[sympy.Symbol, Extent] = {}
        self._bound: dict[sympy.Symbol, Extent] = {}
        # Pairs of sizes that the trace took to be equal.
        self._assumed: list[tuple[Extent, Extent]] = []

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        outer, token = dict(self._bound), _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)
            self._bound = outer

    def knows(self, expr: Any) -> bool:
        return all(symbol in self.inputs or symbol in self._bound for symbol in expr.free_symbols)

    def translate(self, expr: Any) -> Extent:
        if expr.is_Integer or expr in (sympy.true, sympy.false):
            return int(bool(expr) if expr.is_Boolean else expr)
        kind = type(expr).__name__
        if expr.is_Symbol and self.knows(expr):
            return self.inputs[expr] if expr in self.inputs else self._bound[expr]
        if expr.is_Relational:
            (a, b), (c, d) = map(_as_fraction, expr.args)
            return _FUNCTIONS[kind](self.translate(a * d), self.translate(c * b))
        if kind in _FUNCTIONS:
            return _FUNCTIONS[kind](*map(self.translate, expr.args))
        if kind in ("Pow", "PowByNatural") and expr.args[1].is_Integer and expr.args[1] > 0:
            return _FUNCTIONS["Mul"](*[self.translate(expr.args[0])] * int(expr.args[1]))
        if kind in ("FloorToInt", "TruncToInt", "CeilToInt"):
            above, below = map(self.translate, _as_fraction(expr.args[0]))
            if kind == "TruncToInt":
                return maximum(above, 0) // below - maximum(-above, 0) // below
            return above // below if kind == "FloorToInt" else -(-above // below)
        raise Unsupported(f"has the size {expr}; compute sizes with integer arithmetic")

    def extent(self, number: Any) -> Extent:
        """Returns a tensor's extent, or `OWN_SIZE` if it has a symbol that is still to be bound."""
        if isinstance(number, int):
            return number
        expr = expression(number)
        if not self.knows(expr):
            return OWN_SIZE
        # PyTorch broadcasts a size that it can show to be 1, such as `min(n, 1)`, as if it were.
        if not expr.is_Symbol and statically_known_true(number == 1):
            return 1
        # PyTorch takes an input's size to be at least 2, and so `x[1:]` to be one shorter.
        size = self.translate(expr)
        return maximum(size, 0) if expr.is_Add and expr.as_coeff_Add()[0] < 0 else size

    def type_of(self, example: torch.Tensor) -> TensorType:
        require_dense(example)
        return TensorType(tuple(map(self.extent, example.shape)), element_type(example.dtype))

    def assume_equal(self, actual: Extent, traced: Extent, message: str) -> None:
        """Checks what the trace relied on, which may not hold for a size of 0 or 1."""
        if actual != traced:
            self._assumed.append((actual, traced))
            require_equal(actual, traced, message)

    def breaks_assumption(self, values: Mapping[Leaf, int]) -> bool:
        for actual, traced in self._assumed:
            with contextlib.suppress(KeyError, ZeroDivisionError):
                if evaluate(actual, values) != evaluate(traced, values):
                    return True
        return False

    def _bind(self, number: Any, size: Callable[[], Extent], again: bool) -> None:
        expr = expression(number)
        if expr.is_Symbol and expr not in self.inputs and (again or expr not in self._bound):
            self._bound[expr] = size()
            # In a body that was traced again, some sizes still have the first trace's symbol.
            if (earlier := number.node.shape_env.unbacked_renamings.get(expr)) is not None:
                self._bound[earlier] = self._bound[expr]

    def bind(self, example: Any, value: Any, again: bool = False) -> None:
        """Gives the new symbols of an example the sizes that its value has."""
        if isinstance(example, torch.SymInt) and isinstance(value, Tensor | int | Size):
            size = value.as_size if isinstance(value, Tensor) else lambda: value
            self._bind(example, size, again)
        elif isinstance(example, torch.Tensor) and isinstance(value, Tensor):
            for number, extent in zip(example.shape, value.shape, strict=False):
                if isinstance(number, torch.SymInt):
                    self._bind(number, lambda extent=extent: extent, again)

    def conform(self, value: Tensor, example: torch.Tensor) -> Tensor:
        """Holds a lowering's result to the type that PyTorch gives it."""
        self.bind(example, value)
        kind = self.type_of(example)
        pairs = list(zip(value.shape, kind.shape, strict=False))
        differs = any(a != b and isinstance(a, int) and isinstance(b, int) for a, b in pairs)
        if differs or (value.rank, value.dtype.type) != (kind.rank, kind.dtype.type):
            raise Unsupported(f"was lowered to {value.type}, not {kind.type}")
        shape = tuple(actual if traced == OWN_SIZE else traced for actual, traced in pairs)
        for dim, (actual, traced) in enumerate(zip(value.shape, shape, strict=True)):
            self.assume_equal(
                actual, traced, f"dimension {dim} is {{}}, but was traced as {traced}"
            )
        if shape == value.shape:
            return value
        is_same_type = TensorType(shape, value.dtype).type == value.type
        return Tensor(shape, value.dtype, value.name) if is_same_type else value.reshape(shape)


_current: contextvars.ContextVar[Symbols] = contextvars.ContextVar("symbols")


def assume_equal(actual: Extent, traced: Extent, message: str) -> None:
    """For a lowering. See `Symbols.assume_equal`."""
    _current.get().assume_equal(actual, traced, message)


def size_of(number: Any) -> Extent:
    """For a lowering, returns a number that it finds in an example."""
    return _current.get().translate(expression(number))
