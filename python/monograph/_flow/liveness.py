"""Finds the variables of a function that may be read after each of its statements."""

import ast
import dataclasses
from collections.abc import Iterable

from .exits import FUNCTIONS, Exit, Live, exit_of, own_nodes

Names = frozenset[str]


@dataclasses.dataclass(frozen=True)
class LoopLiveness:
    in_body: Names
    after_body: Live
    # When the test has been made, and when the loop has ended but its `else` has not run.
    after_test: Live
    after_trips: Live
    after_loop: Live


def _reads(*nodes: ast.AST | None) -> Names:
    """Returns the names that must have values: those loaded, deleted or updated."""
    parts = [part for node in nodes if node for part in ast.walk(node)]
    updated = [part.target for part in parts if isinstance(part, ast.AugAssign)]
    return frozenset(
        part.id
        for part in parts
        if isinstance(part, ast.Name) and (not isinstance(part.ctx, ast.Store) or part in updated)
    )


def _bound(target: ast.AST | None) -> Names:
    if isinstance(target, ast.Tuple | ast.List):
        return Names().union(*map(_bound, target.elts))
    if isinstance(target, ast.Starred):
        return _bound(target.value)
    return Names([target.id] if isinstance(target, ast.Name) else [])


def _surely_set(node: ast.AST) -> Names:
    """Returns the names that a simple statement or a test sets on every path."""
    if isinstance(node, ast.BoolOp):
        return _surely_set(node.values[0])
    if isinstance(node, ast.IfExp):
        return _surely_set(node.test)
    if isinstance(node, ast.Compare):
        return _surely_set(node.left) | _surely_set(node.comparators[0])
    if isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.Assert)) or hasattr(node, "generators"):
        return Names()
    targets = node.targets if isinstance(node, ast.Assign) else []
    if isinstance(node, ast.NamedExpr | ast.AnnAssign) and node.value:
        targets = [node.target]
    return Names().union(*map(_bound, targets), *map(_surely_set, ast.iter_child_nodes(node)))


def _through(node: ast.AST, live: Names) -> Names:
    return (live - _surely_set(node)) | _reads(node)


class Liveness:
    """A backward analysis over the syntax tree, which errs towards too many names."""

    def __init__(self, body: list[ast.stmt]) -> None:
        self.after: dict[ast.stmt, Live] = {}
        self.loops: dict[ast.stmt, LoopLiveness] = {}
        # A nested function or generator may read its variables at any time.
        deferred = (*FUNCTIONS, ast.ClassDef, ast.GeneratorExp)
        self._pinned = Names().union(
            *(_enclosed_reads(node) for node in own_nodes(body) if isinstance(node, deferred))
        )
        self._block(body, dict.fromkeys(Exit, self._pinned))

    def _block(self, block: list[ast.stmt], after: Live) -> Names:
        """Returns what is live at the start of a block."""
        live = after[Exit.NONE]
        for statement in reversed(block):
            self.after[statement] = {**after, Exit.NONE: live}
            live = self._statement(statement, self.after[statement]) | self._pinned
        return live

    def _statement(self, node: ast.stmt, after: Live) -> Names:
        if isinstance(node, ast.If):
            arms = self._block(node.body, after) | self._block(node.orelse, after)
            return _through(node.test, arms)
        if isinstance(node, ast.For | ast.While):
            return self._loop(node, after)
        if isinstance(node, ast.Try | ast.TryStar):
            return self._try(node, after)
        if isinstance(node, ast.With):
            # The manager may swallow an exception before the body has set anything.
            return self._block(node.body, after) | after[Exit.NONE] | _reads(*node.items)
        if isinstance(node, ast.Match):
            heads = [part for case in node.cases for part in (case.pattern, case.guard)]
            cases = [self._block(case.body, after) for case in node.cases]
            return after[Exit.NONE].union(_reads(node.subject, *heads), *cases)
        if isinstance(node, ast.Raise):
            return _reads(node)
        return _through(node, after[exit_of(node)])

    def _loop(self, node: ast.For | ast.While, after: Live) -> Names:
        is_endless = isinstance(node, ast.While) and getattr(node.test, "value", None) is True
        at_end = self._block(node.orelse, after)
        head, previous = self._pinned, None
        while head != previous:
            inside = {**after, Exit.NONE: head, Exit.CONTINUE: head, Exit.BREAK: after[Exit.NONE]}
            in_body, previous = self._block(node.body, inside), head
            if isinstance(node, ast.For):
                in_body = (in_body - _bound(node.target)) | _reads(node.target) | self._pinned
                head |= in_body | at_end
            else:
                head |= _through(node.test, in_body if is_endless else in_body | at_end)
        after_test = {**inside, Exit.NONE: in_body if is_endless else in_body | at_end}
        after_trips = {**inside, Exit.NONE: at_end}
        self.loops[node] = LoopLiveness(in_body, inside, after_test, after_trips, after)
        return _through(node.iter, head) if isinstance(node, ast.For) else head

    def _try(self, node: ast.Try | ast.TryStar, after: Live) -> Names:
        """What a handler or `finally` needs is live all through the statement."""
        outer = self._pinned
        self._block(node.finalbody, dict.fromkeys(Exit, Names().union(*after.values())))
        self._pinned |= _reads(*node.finalbody)
        after = _with(after, self._pinned)
        handlers = [self._block(h.body, after) | _reads(h.type) for h in node.handlers]
        in_else = self._block(node.orelse, after)
        self._pinned = self._pinned.union(*handlers)
        live = self._block(node.body, _with({**after, Exit.NONE: in_else}, self._pinned))
        self._pinned = outer
        return live


def _with(live: Live, names: Iterable[str]) -> Live:
    return {way: own.union(names) for way, own in live.items()}


def _enclosed_reads(node: ast.AST) -> Names:
    """Returns what a nested scope reads, but for its own parameters and variables."""
    if not isinstance(node, FUNCTIONS):
        return _reads(node)
    own = local_names(node) | {a.arg for a in own_nodes([node.args]) if isinstance(a, ast.arg)}
    return _reads(node) - own


def local_names(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Names:
    """Returns the variables that a function's own statements bind."""
    body = function.body if isinstance(function.body, list) else [function.body]
    nodes = list(own_nodes(body))
    private = {n for c in nodes if isinstance(c, ast.comprehension) for n in ast.walk(c.target)}
    names: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load) and node not in private:
                names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.MatchMapping):
            names.update([node.rest] if node.rest else [])
        elif isinstance(name := getattr(node, "name", None), str):
            names.add(name)
    return Names(names) - declared(nodes, ast.Global) - declared(nodes, ast.Nonlocal)


def declared(nodes: Iterable[ast.AST], kind: type[ast.Global | ast.Nonlocal]) -> Names:
    return Names(name for node in nodes if isinstance(node, kind) for name in node.names)
