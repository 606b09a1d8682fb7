"""Random programs whose shapes vary, each with its own interpreter.

Every tensor holds small whole numbers as f32, so results are exact, and a NaN from the padding
shows.
"""

import contextlib
import dataclasses
import itertools
import math
import random
import subprocess

import numpy as np
from mlir_helpers import Compiled

import monograph
from monograph._paths import find_tool

MOST_ELEMENTS = 6000


@dataclasses.dataclass(frozen=True)
class Size:
    name: str
    bound: int

    def __str__(self):
        return self.name


def bound_of(extent):
    return extent.bound if isinstance(extent, Size) else extent


@dataclasses.dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple

    def __str__(self):
        return self.name

    @property
    def type(self):
        return type_of(self.shape)

    @property
    def rank(self):
        return len(self.shape)

    @property
    def sizes(self):
        return ", ".join(str(n) for n in self.shape if isinstance(n, Size))


def type_of(shape, element="f32"):
    return f"tensor<{''.join('?x' if isinstance(n, Size) else f'{n}x' for n in shape)}{element}>"


def affine_map(rank, results):
    dims = ", ".join(f"d{d}" for d in range(rank))
    return f"affine_map<({dims}) -> ({', '.join(f'd{d}' for d in results)})>"


def replaced(items, dim, *new):
    return (*items[:dim], *new, *items[dim + 1 :])


def listed(items):
    return f"[{', '.join(map(str, items))}]"


class Machine(dict):
    def __missing__(self, key):
        return key if isinstance(key, int) else tuple(self[item] for item in key)

    def run(self, steps):
        for step in steps:
            step(self)


class Program:
    def __init__(self, seed, size=12):
        self.seed, self.name, self.random = seed, f"varying{seed}", random.Random(seed)
        self.counter, self.lines, self.steps = itertools.count(), [], []
        self.roots = [Size(f"%n{n}", self.random.choice([1, 5, 8, 13, 24])) for n in range(2)]
        shapes = [self.roots, *(self.random_shape(self.roots) for _ in range(2))]
        self.arguments = [Tensor(f"%a{n}", tuple(shape)) for n, shape in enumerate(shapes)]
        self.scope = list(self.arguments)
        self.lines += [f"%c{n} = arith.constant {n} : index" for n in range(8)]
        self.lines += [f"%f{n} = arith.constant {n}.0 : f32" for n in range(8)]
        for dim, root in enumerate(self.roots):
            self.lines.append(f"{root} = tensor.dim %a0, %c{dim} : {self.arguments[0].type}")
        self.grow(size, depth=0)
        self.results = self.scope[len(self.arguments) :][-4:] or self.arguments[:1]

    @property
    def text(self):
        formals = ", ".join(
            f"{a}: {a.type} {{mg.bounds = {listed(map(bound_of, a.shape))}}}"
            for a in self.arguments
        )
        types = ", ".join(result.type for result in self.results)
        end = f"return {', '.join(map(str, self.results))} : {types}"
        return "\n".join(
            [f"func.func @{self.name}({formals}) -> ({types}) {{", *self.lines, end, "}"]
        )

    def calls(self):
        """Yields inputs and results, at sizes that include 0, 1 and the bounds."""
        numbers = np.random.default_rng(self.seed)
        bounds = [root.bound for root in self.roots]
        between = [[int(numbers.integers(bound + 1)) for bound in bounds] for _ in range(3)]
        for sizes in (bounds, [1, 1], [0, bounds[1]], [1, 0], [bounds[0], 1], *between):
            machine = Machine(zip(self.roots, sizes, strict=True))
            for argument in self.arguments:
                machine[argument] = numbers.integers(-6, 7, machine[argument.shape]).astype("f")
            machine.run(self.steps)
            yield machine[tuple(self.arguments)], machine[tuple(self.results)]

    def random_shape(self, sizes):
        return [
            self.random.choice([*sizes, *sizes, 1, 4]) for _ in range(self.random.randint(1, 3))
        ]

    def fresh(self):
        return f"%v{next(self.counter)}"

    def emit(self, text):
        self.lines.append(f"{(name := self.fresh())} = {text}")
        return name

    def define(self, value, compute, *operands):
        self.steps.append(lambda machine: machine.update({value: compute(*machine[operands])}))
        return value

    def tensor(self, text, shape, compute, *operands):
        return self.define(Tensor(self.emit(text), tuple(shape)), compute, *operands)

    def index(self, extent):
        return extent if isinstance(extent, Size) else self.emit(f"arith.constant {extent} : index")

    def size(self, op, a, b):
        compute = {
            "addi": int.__add__,
            "subi": int.__sub__,
            "muli": int.__mul__,
            "minsi": min,
            "divui": int.__floordiv__,
        }[op]
        if not isinstance(a, Size) and not isinstance(b, Size):
            return compute(a, b)
        bound = bound_of(a) if op == "subi" else compute(bound_of(a), bound_of(b))
        name = self.emit(f"arith.{op} {self.index(a)}, {self.index(b)} : index")
        return self.define(Size(name, bound), compute, a, b)

    def measure(self, name, shape, compute):
        """Returns a tensor whose `?` extents are its own, once `compute` has run."""
        kind = type_of(shape)
        sizes = [
            Size(self.emit(f"tensor.dim {name}, %c{dim} : {kind}"), n.bound)
            if isinstance(n, Size)
            else n
            for dim, n in enumerate(shape)
        ]
        value = Tensor(name, tuple(sizes))

        def step(machine):
            machine[value] = array = compute(machine)
            machine.update(
                (n, m) for n, m in zip(sizes, array.shape, strict=True) if isinstance(n, Size)
            )

        self.steps.append(step)
        return value

    @contextlib.contextmanager
    def region(self):
        outer = self.steps, self.scope
        self.steps, self.scope = [], list(self.scope)
        yield self.steps
        self.steps, self.scope = outer

    def grow(self, count, depth):
        for _ in range(count):
            x = self.random.choice(self.scope[-3:] if self.random.random() < 0.6 else self.scope)
            dim = self.random.randrange(x.rank)
            op = self.random.choice(OPS + CONTROL_FLOW * (depth < 2))
            y = op(self, x, dim, depth) if op in CONTROL_FLOW else op(self, x, dim)
            if 0 < y.rank <= 4 and 0 < math.prod(map(bound_of, y.shape)) <= MOST_ELEMENTS:
                self.scope.append(y)

    def generic(self, operands, domain, kept, body, compute, start="%f0"):
        """`operands` pairs each tensor with its loops. `body` gives %y from %x0, ... and %sum."""
        result = Tensor("", tuple(domain[d] for d in kept))
        init = self.emit(
            f"tensor.splat {start}{f'[{result.sizes}]' * bool(result.sizes)} : {result.type}"
        )
        maps = [affine_map(len(domain), loops) for loops in (*(pair[1] for pair in operands), kept)]
        kinds = ['"parallel"' if d in kept else '"reduction"' for d in range(len(domain))]
        tensors = [pair[0] for pair in operands]
        formals = "".join(f"%x{n}: f32, " for n in range(len(tensors)))
        text = (
            f"linalg.generic {{indexing_maps = {listed(maps)}, iterator_types = {listed(kinds)}}}"
            f" ins({', '.join(map(str, tensors))} : {', '.join(t.type for t in tensors)})"
            f" outs({init} : {result.type}) {{ ^bb0({formals}%sum: f32):\n{body}\n"
            f"linalg.yield %y : f32 }} -> {result.type}"
        )
        return self.tensor(text, result.shape, compute, *tensors)

    def tame(self, x):
        loops = range(x.rank)
        body = "%y = arith.remf %x0, %f7 : f32"
        return self.generic([(x, loops)], x.shape, loops, body, lambda a: np.fmod(a, 7))

    def count_from_data(self, x, most):
        """Returns a size from 0 to `most`."""
        total = self.generic(
            [(x, range(x.rank))], x.shape, [],
            "%p = math.absf %x0 : f32\n%y = arith.addf %sum, %p : f32", lambda a: abs(a).sum(),
        )  # fmt: skip
        whole = self.emit(
            f"arith.fptosi {self.emit(f'tensor.extract {total}[] : tensor<f32>')} : f32 to i64"
        )
        index = self.emit(f"arith.index_cast {whole} : i64 to index")
        name = self.emit(f"arith.remui {index}, {self.index(bound_of(most) + 1)} : index")
        size = self.define(
            Size(name, bound_of(most)), lambda a: int(a) % (bound_of(most) + 1), total
        )
        return self.size("minsi", size, most)

    def part(self, x, dim, offset, length, stride=1):
        """Returns the text of a slice's numbers, and a function that gives it for NumPy."""
        lists = (replaced(base, dim, own) for base, own in
                 (([0] * x.rank, offset), (x.shape, length), ([1] * x.rank, stride)))  # fmt: skip
        return " ".join(map(listed, lists)), lambda start, count: (
            *[slice(None)] * dim,
            slice(start, start + count * stride, stride),
        )

    def slice(self, x, dim, offset, length, stride=1):
        text, place = self.part(x, dim, offset, length, stride)
        shape = replaced(x.shape, dim, length)
        text = f"tensor.extract_slice {x}{text} : {x.type} to {type_of(shape)}"
        return self.tensor(text, shape, lambda a, *ends: a[place(*ends)], x, offset, length)


def combine(p, x, _):
    """Multiplies two tensors along the sizes that they share, and sums over some."""
    y = p.random.choice(p.scope)
    domain, free, loops = list(x.shape), list(range(x.rank)), []
    for extent in y.shape:
        shared = next((d for d in free if domain[d] == extent), None)
        if shared is None:
            domain.append(extent)
        else:
            free.remove(shared)
        loops.append(len(domain) - 1 if shared is None else shared)
    if math.prod(map(bound_of, domain)) > 8 * MOST_ELEMENTS:
        return x
    kept = p.random.sample(range(len(domain)), p.random.randint(1, min(len(domain), 4)))
    body = "%p = arith.mulf %x0, %x1 : f32\n%y = arith.addf %sum, %p : f32"
    operands = [(x, range(x.rank)), (y, loops)]
    product = lambda a, b: np.einsum(a, list(range(x.rank)), b, loops, kept)  # noqa: E731
    return p.tame(p.generic(operands, domain, kept, body, product))


def transpose(p, x, _):
    order = p.random.sample(range(x.rank), x.rank)
    body = "%y = arith.negf %x0 : f32"
    return p.generic([(x, range(x.rank))], x.shape, order, body, lambda a: -a.transpose(order))


def least(p, x, dim):
    kept = replaced(range(x.rank), dim)
    body = "%y = arith.minimumf %sum, %x0 : f32"
    return p.generic(
        [(x, range(x.rank))], x.shape, kept, body, lambda a: a.min(dim, initial=7), "%f7"
    )


def alternate(p, x, dim):
    """No combiner is known for it, so it runs in order."""

    def compute(a):
        return np.einsum("...i,i", np.moveaxis(a, dim, -1), (-1.0) ** np.arange(a.shape[dim])[::-1])

    kept = replaced(range(x.rank), dim)
    return p.tame(
        p.generic([(x, range(x.rank))], x.shape, kept, "%y = arith.subf %x0, %sum : f32", compute)
    )


def divide(p, x, _):
    """A NaN in the padding would give a divisor of 0."""
    body = """%m = math.absf %x0 : f32
        %p = arith.addf %m, %f1 : f32
        %known = arith.cmpf oeq, %p, %p : f32
        %s = arith.select %known, %p, %f0 : f32
        %d = arith.fptosi %s : f32 to i32
        %seven = arith.constant 7 : i32
        %q = arith.divsi %seven, %d : i32
        %y = arith.sitofp %q : i32 to f32"""
    return p.generic(
        [(x, range(x.rank))], x.shape, range(x.rank), body, lambda a: 7 // (abs(a) + 1)
    )


def reshape(p, x, dim):
    shape = p.random.sample(x.shape, x.rank)
    if dim + 1 < x.rank and p.random.random() < 0.7:
        shape = [*x.shape[:dim], p.size("muli", *x.shape[dim : dim + 2]), *x.shape[dim + 2 :]]
    sizes = Tensor("", tuple(shape)).sizes
    text = f"mg.reshape {x} {f'sizes({sizes})' * bool(sizes)} : {x.type} -> {type_of(shape)}"
    return p.tensor(text, shape, np.reshape, x, tuple(shape))


def every_other(p, x, dim):
    if x.shape[dim] == 1:
        return x
    offset = p.size("minsi", x.shape[dim], 1)
    return p.slice(x, dim, offset, p.size("divui", x.shape[dim], 2), 2)


def tail(p, x, dim):
    offset = p.count_from_data(p.random.choice(p.scope), x.shape[dim])
    return p.slice(x, dim, offset, p.size("subi", x.shape[dim], offset))


def overwrite(p, x, dim):
    source = divide(p, p.random.choice([tail, every_other])(p, x, dim), dim)
    text, place = p.part(x, dim, 0, source.shape[dim])

    def compute(whole, part):
        whole = whole.copy()
        whole[place(0, part.shape[dim])] = part
        return whole

    text = f"tensor.insert_slice {source} into {x}{text} : {source.type} into {x.type}"
    return p.tensor(text, x.shape, compute, x, source)


def concatenate(p, x, dim):
    y = p.random.choice([tail, every_other, divide])(p, x, dim)
    shape = replaced(x.shape, dim, p.size("addi", x.shape[dim], y.shape[dim]))
    text = f"tensor.concat dim({dim}) {y}, {x} : ({y.type}, {x.type}) -> {type_of(shape)}"
    return p.tensor(text, shape, lambda *parts: np.concatenate(parts, dim), y, x)


def pad(p, x, dim, low=1, high=2):
    shape = replaced(x.shape, dim, p.size("addi", x.shape[dim], low + high))
    lows, highs = (replaced([0] * x.rank, dim, n) for n in (low, high))
    formals = ", ".join(f"%i{d}: index" for d in range(x.rank))
    text = (
        f"tensor.pad {x} low{listed(lows)} high{listed(highs)} {{ ^bb0({formals}):\n"
        f"tensor.yield %f3 : f32 }} : {x.type} to {type_of(shape)}"
    )
    widths = list(zip(lows, highs, strict=True))
    return p.tensor(text, shape, lambda a: np.pad(a, widths, constant_values=3), x)


def as_floats(p, name, shape, compute, x):
    text = f"arith.sitofp {name} : {type_of(shape, 'i64')} to {type_of(shape)}"
    return p.tame(p.tensor(text, shape, lambda a: compute(a).astype("f"), x))


def sort(p, x, dim):
    sign, shape = p.random.choice([1, -1]), x.shape
    if p.random.random() < 0.3:
        x, shape = pad(p, x, dim), replaced(shape, dim, 3)
    name = p.fresh()
    p.lines.append(
        f"{name}:2 = mg.sort {'descending' * (sign < 0)} {x} dim {dim}"
        f" : {x.type} -> {type_of(shape)}, {type_of(shape, 'i64')}"
    )
    first = (*[slice(None)] * dim, slice(None if shape == x.shape else 3))
    return as_floats(p, f"{name}#1", shape, lambda a: np.argsort(sign * a, dim, "stable")[first], x)


def scan(p, x, dim):
    return p.tame(
        p.tensor(f"mg.scan add {x} dim {dim} : {x.type}", x.shape, lambda a: a.cumsum(dim), x)
    )


def largest(p, x, dim):
    x, shape = pad(p, x, dim, 1, 0), replaced(x.shape, dim)
    name = p.emit(f"mg.arg_reduce max {x} dim {dim} : {x.type} -> {type_of(shape, 'i64')}")
    return as_floats(p, name, shape, lambda a: a.argmax(dim), x)


def scatter(p, x, dim):
    """Adds each element at the place that its value names, if there is one."""
    point = affine_map(x.rank, range(x.rank))
    others = "\n".join(f"%i{d} = mg.index {affine_map(x.rank, [d])}" for d in range(x.rank))
    place = ", ".join(replaced([f"%i{d}" for d in range(x.rank)], dim, "%at"))
    text = f"""mg.scatter accumulate {listed(x.shape)} into {x} : {x.type} {{
        %x = mg.load {x} {point} : {x.type}
        %whole = arith.fptosi %x : f32 to i64
        %at = arith.index_cast %whole : i64 to index
        {others}
        mg.yield %x, {place} : f32{", index" * x.rank} }}"""

    def compute(a):
        sums = a.copy()
        for point, value in np.ndenumerate(a):
            if 0 <= value < a.shape[dim]:
                sums[replaced(point, dim, int(value))] += value
        return sums

    return p.tame(p.tensor(text, x.shape, compute, x))


def gather(p, x, dim):
    """Only an index from the padding would be out of range."""
    table = pad(p, x, dim, 4, 4)
    indices = "\n".join(f"%i{d} = linalg.index {d} : index" for d in range(x.rank))
    place = listed(replaced([f"%i{d}" for d in range(x.rank)], dim, "%at"))
    body = f"""{indices}
        %m = math.absf %x0 : f32
        %known = arith.cmpf oeq, %m, %m : f32
        %far = arith.constant 1.0e6 : f32
        %s = arith.select %known, %m, %far : f32
        %whole = arith.fptosi %s : f32 to i64
        %at = arith.index_cast %whole : i64 to index
        %y = tensor.extract {table}{place} : {table.type}"""
    gathered = p.generic([(x, range(x.rank))], x.shape, range(x.rank), body, lambda _: None)
    return p.define(gathered, lambda t, a: np.take_along_axis(t, abs(a).astype(int), dim), table, x)


def convolve(p, x, _):
    if x.rank != 3 or isinstance(x.shape[1], Size):
        return x
    weights = np.arange(2 * x.shape[1] * 3).reshape(2, -1, 3) % 3 - 1
    kind = type_of(weights.shape)
    name = p.emit(f"arith.constant dense<{weights.astype('f').tolist()}> : {kind}")
    result = Tensor("", (x.shape[0], 2, x.shape[2]))
    text = (
        f"mg.convolution {x}, {name} strides [1] padding [1] dilations [1] groups 1"
        f" {f'sizes({result.sizes})' * bool(result.sizes)} : ({x.type}, {kind}) -> {result.type}"
    )

    def compute(a):
        padded = np.pad(a, [(0, 0), (0, 0), (1, 1)])
        return sum(weights[..., k] @ padded[..., k : k + a.shape[2]] for k in range(3)).astype("f")

    return p.tame(p.tensor(text, result.shape, compute, x))


def loosen(p, x, dim):
    """Returns the name of `x` with a `?` along `dim`."""
    shape = replaced(x.shape, dim, Size("", 0))
    return p.emit(f"tensor.cast {x} : {x.type} to {type_of(shape)}"), type_of(shape)


def branch(p, x, dim, depth):
    count = p.count_from_data(p.random.choice(p.scope), 1)
    name, arms = p.fresh(), []
    test = p.emit(f"arith.cmpi eq, {count}, %c0 : index")
    kind = type_of(replaced(x.shape, dim, count))
    for opening in (f"{name} = scf.if {test} -> {kind} {{", "} else {"):
        p.lines.append(opening)
        with p.region() as steps:
            p.grow(2, depth + 1)
            alike = [
                y
                for y in p.scope
                if replaced(y.shape, dim) == replaced(x.shape, dim) and y.rank == x.rank
            ]
            y = p.random.choice([tail, pad, divide, overwrite])(p, alike[-1], dim)
            p.lines.append("scf.yield {} : {}".format(*loosen(p, y, dim)))
        arms.append((steps, y))
    p.lines.append("}")

    def compute(machine):
        steps, result = arms[machine[count]]
        machine.run(steps)
        return machine[result]

    most = max(bound_of(y.shape[dim]) for _, y in arms)
    return p.measure(name, replaced(x.shape, dim, Size("", most)), compute)


def loop(p, x, dim, depth):
    """The carry shrinks, keeps its size, or grows up to a checked bound."""
    trips = p.count_from_data(p.random.choice(p.scope), 3)
    change = p.random.choice([tail, every_other, overwrite, scan, pad])
    most = bound_of(x.shape[dim]) + 9 * (change is pad)
    shape = replaced(x.shape, dim, Size("", most))
    (start, kind), name, argument, carried = loosen(p, x, dim), p.fresh(), p.fresh(), {}
    p.lines.append(
        f"{name} = scf.for {p.fresh()} = %c0 to {trips} step %c1"
        f" iter_args({argument} = {start}) -> {kind} {{"
    )
    with p.region() as steps:
        p.scope.append(carry := p.measure(argument, shape, lambda _: carried["value"]))
        p.grow(2, depth + 1)
        y = change(p, [t for t in p.scope if t.shape == carry.shape][-1], dim)
        if change is pad:
            fits = p.emit(f"arith.cmpi sle, {y.shape[dim]}, {p.index(most)} : index")
            p.lines.append(f'mg.check {fits}, "the carry is too long"')
        p.lines += [f"scf.yield {y} : {kind}", "}"]

    def compute(machine):
        carried["value"] = machine[x]
        for _ in range(machine[trips]):
            machine.run(steps)
            carried["value"] = machine[y]
        return carried["value"]

    return p.measure(name, shape, compute)


OPS = [combine, combine, transpose, least, alternate, divide, reshape, every_other, tail]
OPS += [overwrite, concatenate, pad, sort, scan, largest, scatter, gather, convolve]
CONTROL_FLOW = [branch, loop]


def in_buckets(text, target, count):
    """Small programs would get only one."""
    passes = f"builtin.module(mg-set-target{{name={target}}},mg-bound-shapes{{buckets={count}}})"
    command = [find_tool("monograph-opt"), f"--pass-pipeline={passes}"]
    run = subprocess.run(command, input=text, capture_output=True, text=True)
    if run.returncode:
        raise monograph.CompileError(run.stderr or f"status {run.returncode}")
    return run.stdout


def find_failures(programs, target, cond):
    """Returns pairs of a program and what is wrong with it. Odd seeds lead to several buckets."""
    try:
        text = "\n".join(program.text for program in programs)
        compiled = Compiled(
            in_buckets(text, target, 3) if programs[0].seed % 2 else text, target, cond
        )
    except monograph.CompileError as error:
        if len(programs) == 1:
            return [(programs[0], str(error))]
        alone = [found for program in programs for found in find_failures([program], target, cond)]
        return alone or [(programs[0], f"only in its batch: {error}")]

    failures = []
    for program in programs:
        try:
            for inputs, expected in program.calls():
                results = compiled(program.name, *inputs)
                for number, pair in enumerate(zip(results, expected, strict=True)):
                    where = f"result {number} at {inputs[0].shape}"
                    assert pair[0].shape == pair[1].shape, f"{where} has shape {pair[0].shape}"
                    np.testing.assert_array_equal(*pair, where)
        except (AssertionError, RuntimeError, ValueError) as error:
            failures.append((program, str(error)))
    return failures
