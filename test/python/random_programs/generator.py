"""Builds a whole program: nested branches, loops, calls and pools around the ops of `ops`."""

import dataclasses

import numpy as np

from .builder import BOOL, INDEX, Builder
from .ir import Block, Machine, Type, declarations, names, types
from .ops import MAX_ELEMENTS, OPS

MAX_DEPTH = 3
POOLS = ["@first", "@second"]

SMALL_SHAPES = [(4,), (7,), (1,), (), (3, 5), (4, 4), (1, 16), (2, 3, 4), (33,), (8, 1), (0, 3)]
LARGE_SHAPES = [(1031,), (4096,), (64, 64), (37, 129), (3, 2048), (520, 8), (5, 9, 64)]
HUGE_SHAPES = [(70001,), (256, 256), (131, 1024)]
ELEMENTS = ["i32", "i32", "f32", "f32", "i64", "i8", "i16", "i1", "index", "f16", "bf16", "f64"]


@dataclasses.dataclass
class Program:
    seed: int
    name: str
    text: str
    body: Block
    # The argument that each result overwrites, or None.
    overwrites: list
    initial_state: dict
    # The arguments of each call to make.
    calls: list

    def start(self):
        return Machine(dict(self.initial_state))


def generate(seed, size=30):
    """Returns a program of about `size` statements, whose symbols all start with its name."""
    return ProgramBuilder(seed, size).build()


def module_text(programs):
    pools = [f"mg.mempool {pool}" for pool in POOLS]
    return "\n".join([*pools, *(program.text for program in programs)])


class ProgramBuilder(Builder):
    def __init__(self, seed, size):
        super().__init__(seed)
        self.seed, self.name = seed, f"p{seed}"
        self.budget = self.random.randint(size // 4, size)
        self.depth = 0
        self.fault_rate = self.choice([0, 0, 0, 0.1, 0.3])
        # With few types, values can stand in for one another and share buffers.
        self.elements = self.random.choices(ELEMENTS, k=self.choice([1, 2, 3]))
        self.shapes = self.random.choices(SMALL_SHAPES, k=self.choice([1, 2]))
        if self.chance(0.35):
            self.shapes[0] = self.choice(HUGE_SHAPES if self.chance(0.1) else LARGE_SHAPES)
        self.state = {}
        self.symbols = []

    def may_fault(self):
        return self.chance(self.fault_rate)

    def element(self):
        return self.choice(self.elements)

    def shape(self):
        return None if self.chance(0.15) else self.choice(self.shapes)

    def type(self):
        return Type(self.element(), self.shape())

    def public_type(self, type):
        """NumPy has no bf16, so that type stays inside the program."""
        return type.of("f32") if type.element == "bf16" else type

    def fill(self, count):
        """Adds up to `count` statements to the block."""
        nested = [self.branch] * 4 + [self.switch, self.call, self.pool]
        nested += [self.counted_loop, self.counted_loop, self.while_loop, self.do_loop]
        weights, ops = zip(*OPS, strict=True)
        for _ in range(count):
            if self.budget <= 0:
                return
            self.budget -= 1
            if self.depth < MAX_DEPTH and self.chance(0.3):
                self.depth += 1
                made = self.choice(nested)()
                self.depth -= 1
            else:
                made = [self.random.choices(ops, weights)[0](self)]
            self.scope += [value for value in made if value and value.type.size <= MAX_ELEMENTS]

    def some_values(self, least=1):
        return [self.tame(self.pick()) for _ in range(self.random.randint(least, 4))]

    def finish_region(self, like):
        """Adds statements, and returns values of the types of `like`, often those very values."""
        first = len(self.scope)
        self.fill(self.choice([0, 1, 2, 3, 5]))
        values = [value if self.chance(0.2) else self.operand(value.type) for value in like]
        self.used.update(values)
        # A wrong value is found only if some result depends on it.
        for loose in self.unused(first):
            if values and self.chance(0.7):
                number = self.random.randrange(len(values))
                type = values[number].type
                term = self.cast(self.resize(loose, type.shape), type.element)
                name = "addf" if type.is_float else "addi"
                values[number] = self.arithmetic(name, values[number], term)
        return [self.tame(value) for value in values]

    def results(self, like):
        return [self.value(value.type) for value in like]

    def arms(self, count, like):
        arms = []
        for _ in range(count):
            with self.region() as arm:
                arm.yielded = self.finish_region(like)
            arms.append(arm)
        return arms

    def box(self, scalar):
        """Returns a scalar, or a tensor that holds it."""
        return self.resize(scalar, self.choice([None, (), (1,)]))

    def branch(self):
        like, predicate = self.some_values(least=0), self.predicate()
        arms = self.arms(2 if like or self.chance(0.5) else 1, like)
        if self.chance(0.5):
            head, end = f"scf.if {predicate} -> ({types(like)})", "scf.yield"
        else:
            predicate = self.box(predicate)
            arrow = f" -> {types(like)}" if like else ""
            head, end = f"mg.cond {predicate} : {predicate.type}{arrow}", "mg.yield"
        text = f"{head} {' else '.join(arm.text(end) for arm in arms)}"
        arms.append(Block())

        def compute(machine, taken):
            return arms[0 if taken else 1].run(machine)

        return self.statement(text, [predicate], compute, self.results(like))

    def switch(self):
        like, count = self.some_values(least=0), self.random.randint(0, 3)
        selector = self.arithmetic("subi", self.below(5), 1)
        arms = self.arms(count + 1, like)
        arrow = f" -> {types(like)}" if like else ""
        cases = list(range(count))
        if self.chance(0.5):
            selector = self.box(self.cast(selector, "i32"))
            regions = ", ".join(arm.text("mg.yield") for arm in arms)
            text = f"mg.switch {selector} : {selector.type}{arrow} {regions}"
        else:
            if self.chance(0.6):
                cases = self.random.sample([-1, 0, 1, 3, 2**32 + 2], count)
            labels = [*(f"case {case}" for case in cases), "default"]
            regions = [
                f"{label} {arm.text('scf.yield')}" for label, arm in zip(labels, arms, strict=True)
            ]
            text = "\n".join([f"scf.index_switch {selector}{arrow}", *regions])

        def compute(machine, number):
            return arms[cases.index(number.item()) if number.item() in cases else -1].run(machine)

        return self.statement(text, [selector], compute, self.results(like))

    def counted_loop(self):
        inits, start, step = self.some_values(), self.choice([0, 0, -1]), self.choice([1, 1, 2])
        bounds = [self.index(start), self.below(5) if self.chance(0.7) else self.index(3)]
        with self.region([INDEX, *(init.type for init in inits)]) as body:
            counter, *carries = body.arguments
            body.yielded = self.finish_region(carries)
        pairs = names(f"{carry} = {init}" for carry, init in zip(carries, inits, strict=True))
        text = (
            f"scf.for {counter} = {bounds[0]} to {bounds[1]} step {self.index(step)} "
            f"iter_args({pairs}) -> ({types(inits)}) {body.text('scf.yield')}"
        )

        def compute(machine, stop, *carried):
            for trip in range(start, stop, step):
                carried = body.run(machine, [np.array(trip), *carried])
            return carried

        return self.statement(text, [bounds[1], *inits], compute, self.results(inits))

    def count_down(self, counter):
        """Returns whether a loop goes on, and its next counter."""
        more = self.compare("sge", counter, 1)
        if self.chance(0.3):
            more = self.arithmetic("andi", more, self.predicate())
        return more, self.arithmetic("subi", counter, 1)

    def while_loop(self):
        inits = [self.below(4), *self.some_values()]
        with self.region(init.type for init in inits) as test:
            counter, *carries = test.arguments
            forwarded = self.finish_region(carries if self.chance(0.7) else self.some_values())
            test.yielded = [*self.count_down(counter), *forwarded]
        with self.region(value.type for value in test.yielded[1:]) as trip:
            is_do_while = types(trip.arguments) == types(inits) and self.chance(0.3)
            trip.yielded = (
                trip.arguments
                if is_do_while
                else [trip.arguments[0], *self.finish_region(inits[1:])]
            )
        pairs = names(
            f"{carry} = {init}" for carry, init in zip(test.arguments, inits, strict=True)
        )
        text = (
            f"scf.while ({pairs}) : ({types(inits)}) -> ({types(trip.arguments)}) "
            f"{test.text(f'scf.condition({test.yielded[0]})', skip=1)} "
            f"do {trip.text('scf.yield', label=True)}"
        )

        def compute(machine, *carried):
            while True:
                more, *results = test.run(machine, carried)
                if not more:
                    return results
                carried = trip.run(machine, results)

        return self.statement(text, inits, compute, self.results(trip.arguments))

    def do_loop(self):
        inits, starts = [self.below(3), *self.some_values(least=0)], self.box(self.predicate())
        with self.region(init.type for init in inits) as body:
            counter, *carries = body.arguments
            following = self.finish_region(carries)
            more, counter = self.count_down(counter)
            body.yielded = [self.box(more), counter, *following]
        text = (
            f"mg.while {starts} : {starts.type} carry({names(inits)} : {types(inits)}) "
            f"{body.text('mg.yield', label=True)}"
        )

        def compute(machine, more, *carried):
            while more:
                more, *carried = body.run(machine, carried)
            return carried

        return self.statement(text, [starts, *inits], compute, self.results(inits))

    def call(self):
        arguments = self.some_values()
        with self.region((value.type for value in arguments), isolated=True) as body:
            body.yielded = self.finish_region(body.arguments)
        name, returned = f"@{self.name}_callee{len(self.symbols)}", f"({types(arguments)})"
        self.symbols.append(
            f"func.func private {name}({declarations(body.arguments)}) -> {returned} "
            + body.text("return")
        )
        results = arguments
        for _ in range(self.choice([1, 2])):
            text = f"func.call {name}({names(results)}) : {returned} -> {returned}"
            results = self.statement(
                text, results, lambda machine, *x: body.run(machine, x), self.results(arguments)
            )
        return results

    def pool(self):
        pool = self.choice(POOLS)
        self.block.lines.append(f"mg.mempool.begin {pool}")
        self.fill(3)
        self.block.lines.append(f"mg.mempool.end {pool}")
        return []

    def declare_state(self):
        for number in range(self.choice([0, 0, 1, 2])):
            name, type = f"@{self.name}_state{number}", self.type()
            data = self.data(type) if 0 < type.size < 100 else np.array(1)
            self.state[name] = type, np.broadcast_to(data, type.dims)
            self.symbols.append(
                f"ml_program.global private mutable {name}({type.literal(data)}) : {type}"
            )

    def build(self):
        self.declare_state()
        argument_types = [BOOL, Type("i32"), *(self.type() for _ in range(self.choice([1, 2, 3])))]
        with self.region(map(self.public_type, argument_types)) as body:
            self.scope = [
                self.cast(argument, type.element)
                for argument, type in zip(body.arguments, argument_types, strict=True)
            ]
            self.fill(self.budget)
            returned = [value for value in self.unused(len(body.arguments)) if self.chance(0.9)]
            returned += self.some_values(least=0)
            body.yielded = [
                self.cast(value, self.public_type(value.type).element) for value in returned
            ]
            overwrites = [None] * len(returned)
            for number, argument in enumerate(body.arguments):
                if argument.type.shape and self.chance(0.15):
                    body.yielded.append(self.operand(argument.type))
                    overwrites.append(number)

        results = names(
            f"{value.type}" + ("" if number is None else f" {{mg.overwrites = {number}}}")
            for value, number in zip(body.yielded, overwrites, strict=True)
        )
        head = f"func.func @{self.name}({declarations(body.arguments)}) -> ({results})"
        return Program(
            self.seed,
            self.name,
            "\n".join([*self.symbols, f"{head} {body.text('return')}"]),
            body,
            overwrites,
            {name: data for name, (_, data) in self.state.items()},
            [[self.data(argument.type) for argument in body.arguments] for _ in range(3)],
        )
