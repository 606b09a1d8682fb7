"""Programs as MLIR text beside the Python closures that interpret them.

The interpreter keeps every value in int64. Floats only ever hold integers that their type has room
for, so results are exact in any order of summation and are compared for equality.
"""

import dataclasses
import math

import numpy as np

WIDTHS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "index": 64}

# The largest magnitude up to which a float type holds every integer.
EXACT = {"bf16": 2**8, "f16": 2**11, "f32": 2**24, "f64": 2**53}

# The largest magnitude of a float that is an argument, is state, or enters or leaves a region.
TAME = 16


class Fault(Exception):
    """The program fails a check."""


@dataclasses.dataclass(frozen=True)
class Type:
    """A tensor, or a scalar if `shape` is None."""

    element: str
    shape: tuple | None = None

    def __str__(self):
        if self.shape is None:
            return self.element
        return f"tensor<{''.join(f'{extent}x' for extent in self.shape)}{self.element}>"

    @property
    def dims(self):
        return self.shape or ()

    @property
    def size(self):
        return math.prod(self.dims)

    @property
    def is_float(self):
        return self.element in EXACT

    @property
    def dtype(self):
        name = {"i1": "bool", "index": "int64"}.get(self.element)
        return np.dtype(name or ("float" if self.is_float else "int") + self.element[1:])

    def of(self, element):
        return Type(element, self.shape)

    def shaped(self, shape):
        return Type(self.element, None if shape is None else tuple(shape))

    def wrap(self, array):
        """Returns what the type keeps of an integer result."""
        array = np.asarray(array).astype(np.int64)
        assert array.shape == self.dims, f"the interpreter made {array.shape} for {self}"
        if self.is_float:
            assert np.all(abs(array) <= EXACT[self.element]), f"{self} is no longer exact"
            return array
        return array & 1 if self.element == "i1" else array.astype(self.dtype).astype(np.int64)

    def literal(self, array):
        """Returns the attribute for `array`, with its type."""

        def spell(item):
            if isinstance(item, list):
                return f"[{', '.join(map(spell, item))}]"
            return f"{item}.0" if self.is_float else str(item)

        text = spell(np.asarray(array).tolist())
        return f"{text} : {self}" if self.shape is None else f"dense<{text}> : {self}"


@dataclasses.dataclass(frozen=True)
class Value:
    name: str
    type: Type
    # The largest magnitude that a float can have.
    bound: int = TAME

    def __str__(self):
        return self.name


@dataclasses.dataclass
class Block:
    arguments: list = dataclasses.field(default_factory=list)
    lines: list = dataclasses.field(default_factory=list)
    steps: list = dataclasses.field(default_factory=list)
    yielded: list = dataclasses.field(default_factory=list)

    def run(self, machine, arguments=()):
        machine.values.update(zip(self.arguments, arguments, strict=True))
        for operands, compute, results in self.steps:
            arrays = compute(machine, *(machine.values[operand] for operand in operands))
            for result, array in zip(results, arrays, strict=True):
                machine.values[result] = result.type.wrap(array)
        return [machine.values[value] for value in self.yielded]

    def text(self, terminator, label=False, skip=0):
        """Returns the region. The terminator's own text names the first `skip` yielded values."""
        values = self.yielded[skip:]
        end = f"{terminator} {names(values)} : {types(values)}" if values else terminator
        body = "\n".join([*self.lines, end]).replace("\n", "\n  ")
        head = f"\n^bb0({declarations(self.arguments)}):" if label else ""
        return f"{{{head}\n  {body}\n}}"


@dataclasses.dataclass
class Machine:
    """What the interpreter changes as it runs."""

    state: dict
    generator: object = None
    values: dict = dataclasses.field(default_factory=dict)


def names(values):
    return ", ".join(map(str, values))


def types(values):
    return ", ".join(str(value.type) for value in values)


def declarations(values):
    return ", ".join(f"{value}: {value.type}" for value in values)


def affine_map(rank, results):
    return f"affine_map<({names(f'd{dim}' for dim in range(rank))}) -> ({names(results)})>"


def dims(numbers):
    return [f"d{number}" for number in numbers]
