"""Writes the source of a program, and runs each line in eager to learn what may follow it."""

import contextlib
import dataclasses
import random

import torch

SHAPES = {"a": (4, 6), "b": (2, 3, 4), "c": (8,)}


@dataclasses.dataclass
class Program:
    seed: int
    source: str
    # For each argument, the order of its dimensions in memory.
    orders: list

    def function(self):
        scope = {"torch": torch, "__name__": __name__}
        exec(compile(self.source, f"program_{self.seed}.py", "exec"), scope)
        return scope["program"]

    def arguments(self, call, device="cpu", orders=None):
        """Returns small whole numbers, on which arithmetic is exact, and the selector."""
        draws, tensors = torch.Generator().manual_seed(call), []
        for shape, order in zip(SHAPES.values(), orders or self.orders, strict=True):
            values = torch.randint(-4, 5, shape, generator=draws)
            tensors.append(torch.empty_permuted(shape, order, device=device).copy_(values))
        return (*tensors, torch.tensor(call, device=device))


def addresses(x):
    return (
        torch.arange(x.untyped_storage().nbytes() // x.element_size())
        .as_strided(x.shape, x.stride(), x.storage_offset())
        .flatten()
        .contiguous()
    )


def shares_memory(x, y):
    return x.untyped_storage().data_ptr() == y.untyped_storage().data_ptr()


class Generator:
    def __init__(self, seed, writes_in_bodies):
        self.random = random.Random(seed)
        self.writes_in_bodies = writes_in_bodies
        orders = [list(range(len(shape))) for shape in SHAPES.values()]
        if self.random.random() < 0.3:
            self.random.shuffle(self.random.choice(orders))
        self.program = Program(seed, "", orders)
        self.tensors = dict(zip(SHAPES, self.program.arguments(0), strict=False))
        # The tensors that may be written here.
        self.writable = set(SHAPES)
        self.lines, self.depth, self.count = [], 1, 0

    def line(self, text):
        self.lines.append("    " * self.depth + text)

    def new_name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def evaluate(self, expression):
        return eval(expression, {"torch": torch, "k": torch.tensor(0)}, self.tensors)

    def define(self, expression, is_writable):
        name = self.new_name("v")
        self.tensors[name] = self.evaluate(expression)
        self.writable |= {name} if is_writable else set()
        self.line(f"{name} = {expression}")

    def pick(self, names):
        """Prefers late tensors, which makes chains long."""
        names = [name for name in self.tensors if name in names]
        return self.random.choice(names[-3:] if self.random.random() < 0.6 else names)

    def view_expressions(self, v):
        x, below, choice = self.tensors[v], self.random.randrange, self.random.choice
        yield from (f"{v}.reshape(-1)", f"{v}.flatten()", f"{v}.contiguous()", f"{v}.detach()")
        yield from (f"{v}.float()", f"{v}.squeeze()", f"torch.atleast_2d({v})", f"{v} + 1")
        yield f"torch.nn.functional.dropout({v}, 0.5, training=False)"
        yield f"{v}.view(torch.int32).view(torch.float32)"
        if x.ndim < 4:
            yield from (f"{v}.unsqueeze({below(x.ndim + 1)})", f"{v}.expand(2, *{v}.shape)")
        if x.is_contiguous() and x.numel() > 3:
            yield f"{v}.as_strided((2, {x.numel() // 3}), ({choice([1, 2])}, 2))"
        if not x.ndim:
            return
        dim = below(x.ndim)
        size = x.shape[dim]
        start = below(size)
        length = 1 + below(size - start)
        yield from [f"{v}.select({dim}, {start - choice([0, size])})"] * 2
        yield from [f"{v}[{':, ' * dim}{start}::{choice([1, 2])}]"] * 2
        yield f"{v}.narrow({dim}, {start}, {length})"
        yield f"{v}.split({length}, {dim})[-1]"
        yield f"{v}.chunk(2, {dim})[0]"
        yield f"{v}.unbind({dim})[{start}]"
        yield f"{v}.movedim({dim}, 0)"
        if x.ndim < 4:
            yield from [f"{v}.unfold({dim}, {length}, {choice([1, 2, 3])})"] * 3
        if x.ndim < 4 and size % 2 == 0:
            yield f"{v}.unflatten({dim}, (2, -1))"
        if x.ndim > 1:
            yield from (f"{v}.transpose(-1, -2)", f"torch.einsum('...ij->...ji', {v})")
            yield f"{v}.diagonal({choice([0, 1 - x.shape[0], x.shape[1] - 1])})"

    def add_view(self):
        v = self.pick(self.tensors)
        expression = self.random.choice(list(self.view_expressions(v)))
        is_new = not shares_memory(self.evaluate(expression), self.tensors[v])
        self.define(expression, is_new or v in self.writable)

    def operand(self, v):
        """Returns a value for a write to `v` that has no element in common with it."""
        x, w = self.tensors[v], self.pick(self.tensors)
        y = self.tensors[w]
        if y.shape != x.shape:
            return f"({w}.sum() % 5)"
        meets = shares_memory(x, y) and torch.isin(addresses(x), addresses(y)).any()
        return f"{w}.clone()" if meets else w

    def write_statements(self, v):
        x, n = self.tensors[v], self.random.randint(-3, 3)
        yield from (f"{v}.fill_({n})", f"{v}.zero_()")
        if addresses(x).unique().numel() < x.numel():
            return
        w = self.operand(v)
        yield from (f"{v}.add_({w})", f"{v}.sub_({w}, alpha=2)", f"{v}.copy_({w})", f"{v}.neg_()")
        yield from (f"{v}.add_(k)", f"{v}.clamp_(min={n})", f"{v}.masked_fill_({v} > {n}, 7)")
        # Dynamo refuses any other `out=`.
        if x.is_contiguous():
            yield from (f"torch.add({v}, {w}, out={v})", f"torch.sum({v}[None] * 2, 0, out={v})")
        if x.ndim:
            index = f"(k % {len(x)})[None]"
            yield from (
                f"{v}[{index}] = {n}",
                f"{v}[-1] += {n}",
                f"{v}.index_fill_(0, -1 - {index}, 5)",
            )

    def add_write(self):
        if self.writable:
            self.line(self.random.choice(list(self.write_statements(self.pick(self.writable)))))

    @contextlib.contextmanager
    def body(self, header, captured):
        outer = self.tensors, self.writable
        self.tensors = {name: self.tensors[name] for name in captured}
        self.writable = self.writable.intersection(captured if self.writes_in_bodies else ())
        self.line(f"def {header}:")
        self.depth += 1
        self.add_statements(self.random.randint(2, 5))
        yield f"{self.pick(self.tensors)}.sum()"
        self.depth -= 1
        self.tensors, self.writable = outer

    def add_control_flow(self):
        # Dynamo refuses a body that captures two views of one memory.
        captured = []
        for name in (self.pick(self.tensors) for _ in range(3)):
            if not any(shares_memory(self.tensors[name], self.tensors[n]) for n in captured):
                captured.append(name)
        name, result = self.new_name("f"), self.new_name("v")
        if self.random.random() < 0.5:
            for arm in ("yes", "no"):
                with self.body(f"{name}_{arm}()", captured) as value:
                    self.line(f"return {value}")
            test = f"k % 2 == {self.random.randrange(2)}"
            self.line(f"{result} = torch.cond({test}, {name}_yes, {name}_no, ())")
        else:
            with self.body(f"{name}(i, total)", captured) as value:
                self.line(f"return i + 1, total + {value}")
            start = "(k * 0, k * 0.0)"
            self.line(f"{result} = torch.while_loop(lambda i, _: i < k, {name}, {start})[1]")
        self.tensors[result] = torch.zeros(())

    def add_statements(self, count):
        for _ in range(count):
            weights = 10, 6, 2 / self.depth if self.depth < 3 else 0
            self.random.choices((self.add_view, self.add_write, self.add_control_flow), weights)[
                0
            ]()


def generate(seed, writes_in_bodies=True):
    generator = Generator(seed, writes_in_bodies)
    generator.add_statements(16)
    generator.line(f"return {', '.join(generator.tensors)}")
    generator.program.source = "\n".join(
        [f"def program({', '.join(SHAPES)}, k):", *generator.lines]
    )
    return generator.program
