"""Sizes of 0 and 1, for which PyTorch's trace with dynamic shapes may be wrong.

PyTorch decides a test such as `len(x) > 1` as if every size were at least 2, and keeps no guard.
So each such test is recorded. If it comes out otherwise at a small size and that changes the trace,
the program refuses that size, and another entry serves it.
"""

import contextlib
import dataclasses
import operator
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import sympy  # type: ignore[import-untyped]
import torch
from torch.export import ExportedProgram

from .._ir.text import Location, located
from .bounds import LEAST_TRACED, find_shape_env
from .graph import is_user_file
from .rewriting import example, placeholders
from .symbols import Symbols, expression

# The key in the metadata of a graph for the decisions that it depends on.
DECISIONS = "monograph_decisions"

# A value for each symbol of the inputs.
Point = Mapping[sympy.Symbol, int]

_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


@dataclasses.dataclass(frozen=True)
class Decision:
    relation: str
    left: Any
    right: Any
    outcome: bool
    location: Location = dataclasses.field(compare=False)

    def outcome_at(self, point: Point) -> bool:
        left, right = self.left.xreplace(point), self.right.xreplace(point)
        with contextlib.suppress(TypeError):
            return bool(getattr(operator, self.relation)(int(left), int(right)))
        return self.outcome

    def check(self, symbols: Symbols) -> None:
        test = sympy.Rel(self.left, self.right, _RELATIONS[self.relation], evaluate=False)
        if symbols.knows(test):
            with located(self.location):
                message = "a test of a size comes out otherwise than it did in the trace"
                symbols.assume_equal(symbols.translate(test), int(self.outcome), message)


def _is_program_code(file: str) -> bool:
    """PyTorch's own tests choose among ways to compute the same. Dynamo runs those of bodies."""
    return is_user_file(file) or "/torch/nn/" in file or file.endswith("/_dynamo/utils.py")


@contextlib.contextmanager
def recording_decisions(point: Point | None) -> Iterator[list[Decision]]:
    """Lists the tests that a trace takes for granted. They come out as they would at `point`.

    With None for that, no size varies.
    """
    decisions: list[Decision] = []
    if point is None:
        yield decisions
        return

    def decide(relation: str, left: Any, right: Any, result: Any) -> Any:
        frame = sys._getframe(2)
        is_traced = isinstance(right, int | torch.SymInt) and isinstance(result, torch.SymBool)
        if not is_traced or not _is_program_code(frame.f_code.co_filename):
            return result
        known = result.node.shape_env._maybe_evaluate_static(result.node.expr)
        if known not in (sympy.true, sympy.false):
            return result
        location = Location(frame.f_code.co_filename, frame.f_lineno)
        decision = Decision(relation, expression(left), expression(right), bool(known), location)
        decisions.append(decision)
        outcome = decision.outcome_at(point)
        return result if outcome == decision.outcome else outcome

    def recorded(relation: str) -> Callable[..., Any]:
        compare = getattr(torch.SymInt, f"__{relation}__")
        return lambda left, right: decide(relation, left, right, compare(left, right))

    differs = torch.SymInt.__ne__
    methods: dict[str, Any] = {f"__{relation}__": recorded(relation) for relation in _RELATIONS}
    methods["__bool__"] = lambda size: bool(decide("ne", size, 0, differs(size, 0)))
    with mock.patch.multiple(torch.SymInt, **methods):
        yield decisions


def _shape_env_of(program: ExportedProgram) -> Any:
    return find_shape_env(map(example, placeholders(program.graph)))


def small_points(program: ExportedProgram) -> list[tuple[set[sympy.Symbol], Point]]:
    """Returns the sizes of the examples with some made 0, 1 or 2, and which those are."""
    environment = _shape_env_of(program)
    if environment is None:
        return []
    hints = {symbol: int(hint) for symbol, hint in environment.backed_var_to_val.items()}
    roots = set().union(
        *(
            expression(n).free_symbols
            for node in placeholders(program.graph)
            for n in getattr(example(node), "shape", ())
        )
    )
    choices: list[dict[sympy.Symbol, int]] = []
    for root in sorted(roots, key=str):
        least = getattr(program.range_constraints.get(root), "lower", 0)
        choices += [
            {root: size}
            for size in range(0 if least == LEAST_TRACED else int(least), LEAST_TRACED + 1)
        ]
    choices.sort(key=lambda choice: 0 in choice.values())
    # A test may be of the number of elements, or of two sizes at once.
    choices += [a | b for n, a in enumerate(choices) for b in choices[:n] if a.keys() != b.keys()]

    def complete(choice: dict[sympy.Symbol, int]) -> Point:
        return {s: int(environment.replace(s).xreplace(hints | choice)) for s in hints}

    return [(set(choice), complete(choice)) for choice in choices]


def find_decisive(
    program: ExportedProgram, decisions: list[Decision], differs_at: Callable[[Point], bool]
) -> list[Decision]:
    """Returns the decisions that change the trace if they come out as at a small size."""
    environment = _shape_env_of(program)
    decisive: dict[Decision, None] = {}
    tried: set[frozenset[Decision]] = {frozenset()}
    for _, point in small_points(program):
        reversed_here = [d for d in decisions if d.outcome_at(point) != d.outcome]
        if frozenset(reversed_here) in tried or not decisive.keys().isdisjoint(reversed_here):
            continue
        tried.add(frozenset(reversed_here))
        if differs_at(point):
            decisive.update(dict.fromkeys(reversed_here))
    return [
        dataclasses.replace(d, left=environment.replace(d.left), right=environment.replace(d.right))
        for d in decisive
    ]
