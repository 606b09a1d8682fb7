"""Sizes of 0 and 1, for which PyTorch's trace with dynamic shapes may be wrong.

PyTorch decides a test such as `len(x) > 1` as if every size were at least 2, and keeps no guard.
So each such test is recorded. If it comes out otherwise at a small size and that changes the trace,
the program refuses that size, and another entry serves it.
"""

import contextlib
import dataclasses
import functools
import itertools
import operator
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch import fx
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from .._flow.patching import replaced
from .._ir.text import Location, located
from .bounds import LEAST_TRACED, find_shape_env
from .graph import is_user_file
from .rewriting import edit_nodes, example, placeholders
from .symbols import Symbols, expression

# The key in the metadata of a graph for the decisions that it depends on.
DECISIONS = "monograph_decisions"

# A value for each symbol of the inputs.
Point = Mapping[sympy.Symbol, int]

# PyTorch takes `x[2:]` to have at least two rows as well.
_LARGEST_SMALL = 3
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_SYMBOLIC = (torch.SymInt, torch.SymFloat)
# This package, and these functions of PyTorch, compare on behalf of their callers.
_PACKAGE = f"{Path(__file__).parents[1]}/_"
_FORWARDERS = {
    *("__bool__", "sym_max", "sym_min", "_tensor_min_max"),
    *("handle_torch_function", "__torch_function__"),
}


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
            return bool(getattr(operator, self.relation)(float(left), float(right)))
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


def _asker() -> Location | None:
    """Returns the line of the program for which a test is being made, if it is for one."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        if not (code.co_filename.startswith(_PACKAGE) or code.co_name in _FORWARDERS):
            return Location(code.co_filename, line) if _is_program_code(code.co_filename) else None
    return None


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
        is_number = isinstance(right, _SYMBOLIC) or type(right) in (int, float)
        if not (is_number and isinstance(result, torch.SymBool) and (location := _asker())):
            return result
        known = result.node.shape_env._maybe_evaluate_static(result.node.expr)
        if known not in (sympy.true, sympy.false):
            return result
        decision = Decision(relation, expression(left), expression(right), bool(known), location)
        decisions.append(decision)
        outcome = decision.outcome_at(point)
        return result if outcome == decision.outcome else outcome

    def comparison(kind: type, relation: str) -> Callable[..., Any]:
        compare = getattr(kind, f"__{relation}__")
        return lambda left, right: decide(relation, left, right, compare(left, right))

    def extremum(original: Callable[..., Any], is_beaten: Callable[..., Any]) -> Callable[..., Any]:
        def choose(left: Any, right: Any) -> Any:
            # A tie must not count as another outcome, so each side is tested for being beaten.
            if is_beaten(left, right) is True:
                return right
            return left if is_beaten(right, left) is True else original(left, right)

        return choose

    methods: dict[tuple[type, str], Any] = {
        (kind, f"__{relation}__"): comparison(kind, relation)
        for kind, relation in itertools.product(_SYMBOLIC, _RELATIONS)
    }
    magnitude = vars(torch.SymInt)["__abs__"]
    methods[torch.SymInt, "__abs__"] = lambda n: -n if (n < 0) is True else magnitude(n)
    for name, relation in (("__sym_max__", operator.lt), ("__sym_min__", operator.gt)):
        methods[torch.SymInt, name] = extremum(getattr(torch.SymInt, name), relation)
    with contextlib.ExitStack() as stack:
        for (kind, name), method in methods.items():
            stack.enter_context(replaced(kind, name, method))
        yield decisions


def sparing_small_sizes() -> contextlib.AbstractContextManager[None]:
    """Keeps a guard such as `n - 1 >= 2` from narrowing a range, which export would refuse."""
    refine = ShapeEnv._refine_ranges
    sizes = sympy.Integer(LEAST_TRACED), sympy.Integer(_LARGEST_SMALL + 1)

    def refine_unless_small(environment: Any, guard: Any) -> None:
        symbols = guard.free_symbols
        least, past = (guard.xreplace(dict.fromkeys(symbols, n)) for n in sizes)
        is_small = least is sympy.false and past is sympy.true
        if not (is_small and symbols <= environment.backed_var_to_val.keys()):
            refine(environment, guard)

    return replaced(ShapeEnv, "_refine_ranges", refine_unless_small)


def _shape_env_of(program: ExportedProgram) -> Any:
    return find_shape_env(map(example, placeholders(program.graph)))


def small_points(program: ExportedProgram) -> list[tuple[set[sympy.Symbol], Point]]:
    """Returns the sizes of the examples with some made small, and which those are."""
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
            for size in range(0 if least == LEAST_TRACED else int(least), _LARGEST_SMALL + 1)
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


def _unused_nodes(graph: fx.Graph) -> set[fx.Node]:
    unused: set[fx.Node] = set()
    for node in reversed(graph.nodes):
        if unused.issuperset(node.users) and not node.is_impure():
            unused.add(node)
    return unused


def _is_view_of_varying(node: fx.Node) -> bool:
    if not (getattr(node.target, "is_view", False) and isinstance(example(node), torch.Tensor)):
        return False
    return any(isinstance(size, torch.SymInt) for size in example(node.all_input_nodes[0]).shape)


def keep_measured_views(program: ExportedProgram) -> ExportedProgram:
    """Keeps a view whose shape alone is used, as in `len(x[:2])`, for its lowering checks that."""
    unused = functools.cache(_unused_nodes)

    def keep(node: fx.Node) -> None:
        with node.graph.inserting_after(node):
            node.graph.call_function(torch.ops.aten._assert_tensor_metadata.default, (node,))

    return edit_nodes(program, lambda n: _is_view_of_varying(n) and n in unused(n.graph), keep)
