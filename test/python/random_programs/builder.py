"""Adds ops to a program, and finds or makes operands of any type."""

import contextlib
import itertools
import random

import numpy as np

from .ir import EXACT, TAME, WIDTHS, Block, Type, Value, affine_map, dims, names, types

INDEX, BOOL = Type("index"), Type("i1")

ARITHMETIC = {
    "addi": np.add,
    "subi": np.subtract,
    "muli": np.multiply,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "maxsi": np.maximum,
    "minsi": np.minimum,
    "addf": np.add,
    "subf": np.subtract,
    "mulf": np.multiply,
    "remf": np.fmod,
    "maximumf": np.maximum,
    "minnumf": np.minimum,
}

COMPARISONS = {"eq": np.equal, "ne": np.not_equal, "slt": np.less, "sge": np.greater_equal}
FLOAT_PREDICATES = {"eq": "oeq", "ne": "une", "slt": "olt", "sge": "oge"}


class Builder:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.counter = itertools.count()
        self.block = Block()
        # The values that later ops may choose from.
        self.scope = []
        self.used = set()

    def chance(self, probability):
        return self.random.random() < probability

    def choice(self, options):
        return self.random.choice(list(options))

    def value(self, type, bound=TAME):
        return Value(f"%v{next(self.counter)}", type, bound)

    @contextlib.contextmanager
    def region(self, argument_types=(), isolated=False):
        outer = self.block, self.scope
        self.block = Block([self.value(type) for type in argument_types])
        self.scope = [*([] if isolated else self.scope), *self.block.arguments]
        yield self.block
        self.block, self.scope = outer

    def statement(self, text, operands, compute, results=()):
        """Adds an op. `compute` takes the machine and the operands, and returns the results."""
        self.block.lines.append(f"{names(results)} = {text}" if results else text)
        self.block.steps.append((operands, compute, results))
        self.used.update(operands)
        return results

    def op(self, text, operands, compute, type, bound=None):
        """Adds a pure op with one result, which by default is no larger than its operands."""
        if bound is None:
            bound = max((value.bound for value in operands if value.type.is_float), default=TAME)
        result = self.value(type, bound)
        self.statement(text, operands, lambda _, *arrays: [compute(*arrays)], [result])
        return result

    def data(self, type):
        return self.numbers.integers(*((0, 2) if type.element == "i1" else (-8, 9)), type.dims)

    def constant(self, type, data):
        text = f"arith.constant {type.literal(data)}"
        return self.op(text, [], lambda: np.broadcast_to(data, type.dims), type)

    def index(self, number):
        return self.constant(INDEX, number)

    def empty(self, type):
        return self.op(f"tensor.empty() : {type}", [], lambda: np.zeros(type.dims), type)

    def arithmetic(self, name, lhs, rhs):
        """Applies an op to two values, or to a value and a number."""
        if isinstance(rhs, int):
            rhs = self.constant(lhs.type, rhs)
        bound = None
        if name in ("addf", "subf", "mulf"):
            room = EXACT[lhs.type.element]
            room = int(room**0.5) if name == "mulf" else room // 2
            lhs, rhs = self.tame(lhs, room), self.tame(rhs, room)
            bound = lhs.bound * rhs.bound if name == "mulf" else lhs.bound + rhs.bound
        elif name == "remf":
            bound = rhs.bound
        text = f"arith.{name} {lhs}, {rhs} : {lhs.type}"
        return self.op(text, [lhs, rhs], ARITHMETIC[name], lhs.type, bound)

    def tame(self, value, bound=TAME):
        """Returns `value`, or for a float that may be over `bound` a remainder of it."""
        if value.type.is_float and value.bound > bound:
            return self.arithmetic("remf", value, 13)
        return value

    def compare(self, predicate, lhs, rhs):
        if isinstance(rhs, int):
            rhs = self.constant(lhs.type, rhs)
        name = f"cmpf {FLOAT_PREDICATES[predicate]}" if lhs.type.is_float else f"cmpi {predicate}"
        text = f"arith.{name}, {lhs}, {rhs} : {lhs.type}"
        return self.op(text, [lhs, rhs], COMPARISONS[predicate], lhs.type.of("i1"))

    def cast(self, value, element):
        source, target = value.type, value.type.of(element)
        if source == target:
            return value
        if source.is_float and element != "i64":
            if {source.element, element} == {"f16", "bf16"} or not target.is_float:
                return self.cast(self.cast(value, "i64"), element)
            value = self.tame(value, EXACT[element])
            name = "extf" if EXACT[element] > EXACT[source.element] else "truncf"
        elif source.is_float:
            name = "fptosi"
        elif "index" in (source.element, element) and "i64" not in (source.element, element):
            return self.cast(self.cast(value, "i64"), element)
        elif "index" in (source.element, element):
            name = "index_cast"
        elif target.is_float:
            name = "uitofp" if source.element == "i1" else "sitofp"
            if name == "sitofp":
                value = self.arithmetic("subi", self.arithmetic("andi", value, 15), 8)
        elif WIDTHS[element] < WIDTHS[source.element]:
            name = "trunci"
        else:
            name = "extui" if source.element == "i1" else "extsi"
        return self.op(f"arith.{name} {value} : {source} to {target}", [value], np.copy, target)

    def generic(self, inputs, init, output_map, loops, body, compute, bound=None):
        text = self.generic_text(inputs, init, output_map, loops, body)
        return self.op(text, [*(value for value, _ in inputs), init], compute, init.type, bound)

    def generic_text(self, inputs, init, output_map, loops, body):
        """Returns a linalg.generic. `inputs` pairs values with indices, and `loops` is like "ppr".

        The body names the inputs' elements %x0 and so on, the output's %out, and its result %y.
        """
        values = [value for value, _ in inputs]
        maps = names(affine_map(len(loops), indices) for _, indices in [*inputs, (0, output_map)])
        kinds = names('"parallel"' if loop == "p" else '"reduction"' for loop in loops)
        arguments = [f"%x{number}: {value.type.element}" for number, value in enumerate(values)]
        element = init.type.element
        return "\n".join(
            [
                f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}",
                f"    ins({names(values)} : {types(values)}) outs({init} : {init.type}) {{",
                f"^bb0({names([*arguments, f'%out: {element}'])}):",
                *(f"  {line}" for line in body),
                f"  linalg.yield {'%y' if body else '%x0'} : {element}",
                f"}} -> {init.type}",
            ]
        )

    def rearrange(self, value, shape, indices, compute):
        """Returns the tensor of `shape` whose elements are those of `value` at `indices`."""
        init = self.empty(value.type.shaped(shape))
        loops = range(len(shape))
        return self.generic(
            [(value, indices)], init, dims(loops), "p" * len(loops), [], lambda x, _: compute(x)
        )

    def reshape(self, value, shape):
        type = value.type.shaped(shape)
        text = f"mg.reshape {value} : {value.type} -> {type}"
        return self.op(text, [value], lambda x: x.reshape(shape), type)

    def resize(self, value, shape):
        """Returns a value of another shape, with the elements of `value` repeated or cut."""
        source, target = value.type, value.type.shaped(shape)
        if source == target:
            return value
        if source.shape is None:
            text = f"tensor.splat {value} : {target}"
            return self.op(text, [value], lambda x: np.full(shape, x), target)
        if shape is None:
            place = tuple(self.random.randrange(extent) for extent in source.shape)
            text = f"tensor.extract {value}[{names(map(self.index, place))}] : {source}"
            return self.op(text, [value], lambda x: x[place], target)
        if target.size == 0:
            return self.empty(target)
        if source.size != target.size:
            value = self.rearrange(
                self.reshape(value, [source.size]),
                [target.size],
                [f"d0 mod {source.size}"],
                lambda x: np.resize(x, target.size),
            )
        return self.reshape(value, shape)

    def unused(self, first=0):
        """Returns the values in scope from `first` on that nothing depends on yet."""
        return [value for value in self.scope[first:] if value not in self.used and value.type.size]

    def pick(self, accept=lambda type: True):
        """Returns a value in scope, more likely a recent one, or None."""
        options = [value for value in self.scope if accept(value.type)]
        if not options:
            return None
        if self.chance(0.4):
            options = [value for value in options if value not in self.used] or options
        return self.choice(options[-3:] if self.chance(0.5) else options)

    def operand(self, type):
        """Returns a value of `type` that depends on what is in scope."""
        found = self.pick(lambda other: other == type)
        if found and self.chance(0.9):
            return found
        source = self.pick(lambda other: other.size > 0)
        if source is None or type.size == 0:
            return self.constant(type, 1)
        return self.cast(self.resize(source, type.shape), type.element)

    def below(self, count, shape=None):
        """Returns indices that depend on the data and are below `count`."""
        number = self.operand(INDEX.shaped(shape))
        text = f"arith.remui {number}, {self.constant(number.type, count)} : {number.type}"
        return self.op(text, [number], lambda x: x.astype(np.uint64) % count, number.type)

    def predicate(self):
        if self.chance(0.05):
            return self.constant(BOOL, self.choice([0, 1]))
        if self.chance(0.4):
            return self.operand(BOOL)
        return self.compare("slt", self.below(5), self.choice([2, 3]))
