"""Writes the source of a function. It computes on small integers, so any difference is a fault."""

import contextlib
import random

TENSORS = ("a", "b", "box.value", "table['t']")
NUMBERS = ("m", "n", "box.count")
PROLOGUE = """\
import types

import torch


def helper(v, k):
    for i in range(3):
        if v[i] > k:
            return v - i, i
    return v + 1, k


def function(x, y):
    a, b, m, n = x + 0, y + 0, 0, 1
    box, table = types.SimpleNamespace(value=x, count=2), {'t': y}
    log, rows = torch.zeros_like(x), [x]
"""
STATE = "a, b, box.value, table['t'], m, n, box.count, log, torch.stack(rows).sum(0)"


class Generator:
    def __init__(self, seed, depth=3):
        self._random = random.Random(seed)
        self._depth = depth
        self._lines = []
        self._indent = 1
        # The indices of the enclosing loops, and how many loops there have been.
        self._indices = []
        self._loop_count = 0

    def source(self):
        for _ in range(self._random.randint(2, 3)):
            self._statement(self._depth)
        self._line(f"return {STATE}, 0")
        return PROLOGUE + "\n".join(self._lines) + "\n"

    def _pick(self, *options):
        """An option that is a function is called."""
        option = self._random.choice(options)
        return option() if callable(option) else option

    def _line(self, text):
        self._lines.append("    " * self._indent + text)

    @contextlib.contextmanager
    def _under(self, head):
        self._line(head)
        self._indent += 1
        yield
        self._indent -= 1

    def _small(self):
        return self._random.randint(1, 5)

    def _vector(self):
        return self._pick(*TENSORS, "x", "log + 1")

    def _number(self):
        return self._pick(
            *NUMBERS,
            *self._indices,
            self._small,
            lambda: f"int(({self._vector()}).sum())",
            lambda: f"({self._vector()})[{self._pick(*NUMBERS)} % 3].item()",
        )

    def _test(self, depth=2):
        simple = (
            lambda: f"({self._vector()}).sum() % {self._small() + 1} == 0",
            lambda: f"({self._vector()})[{self._small() % 3}] > {self._small()}",
            lambda: f"({self._vector()} < {self._vector()}).any()",
            lambda: f"{self._number()} % 2",
            lambda: f"{self._small()} <= {self._number()} < 7",
        )
        compound = (
            lambda: f"not {self._test(depth - 1)}",
            lambda: f"({self._test(depth - 1)} {self._pick('and', 'or')} {self._test(depth - 1)})",
        )
        return self._pick(*simple, *(compound if depth else ()))

    def _assignment(self):
        tensor, number = self._pick(*TENSORS), self._pick(*NUMBERS)
        return self._pick(
            lambda: f"{tensor} = ({self._vector()} * 3 + {self._vector()} + 1) % 11",
            lambda: f"{tensor} = ({self._vector()} + {self._number()}) % 7",
            lambda: f"{tensor} = {self._vector()} if {self._test()} else {self._vector()}",
            lambda: f"{tensor} = ({self._vector()}).flip(0)",
            lambda: f"a, {tensor} = {tensor}, a",
            lambda: f"{number} = ({number} + {self._number()}) % 9",
            lambda: f"{number} = {self._number()} or {self._number()}",
            lambda: f"{tensor}, {number} = helper({self._vector()}, {self._number()})",
            lambda: f"log[{self._number()} % 3] += 1",
            lambda: f"rows.append({self._vector()})",
        )

    def _block(self, depth, exits=0.0):
        for _ in range(self._random.randint(1, 2)):
            self._statement(depth)
        if self._random.random() < exits:
            leave = f"return {STATE}, {len(self._lines)}"
            self._line(self._pick(leave, *(["break", "continue"] * 2 if self._indices else ())))

    def _statement(self, depth):
        kind = self._pick("plain", "if", "if", "loop") if depth else "plain"
        if kind == "plain":
            self._line(self._assignment())
        elif kind == "if":
            self._branch(depth)
        else:
            self._loop(depth)

    def _branch(self, depth):
        heads = ["if", *self._pick((), (), ("else",), ("elif", "else"))]
        for head in heads:
            with self._under("else:" if head == "else" else f"{head} {self._test()}:"):
                self._block(depth - 1, exits=0.5)

    def _loop(self, depth):
        self._loop_count += 1
        index = f"i{self._loop_count}"
        head = self._pick(
            lambda: f"for {index} in range({self._pick(2, 3, 40)}):",
            lambda: f"for {index} in range(min({self._number()}, 4)):",
            lambda: f"for {index} in (2, 5):",
            lambda: f"while {index} < 4 and {self._test()}:",
        )
        is_while = head.startswith("while")
        if is_while:
            self._line(f"{index} = 0")
        with self._under(head):
            if is_while:
                self._line(f"{index} += 1")
            self._indices.append(index)
            self._block(depth - 1, exits=0.1)
            self._indices.pop()
        if self._random.random() < 0.3:
            with self._under("else:"):
                self._block(depth - 1, exits=0.3)
