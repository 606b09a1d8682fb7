"""Rewrites a function so that each of its branches and loops is a call.

The blocks become nested functions that share the variables of the outer one:

    def f(x):                       def f(x):
        if x.sum() > 0:                 scope = hooks.Scope(lambda: (x,))
            x = -x                      def block_1():
        return x                            nonlocal x
                                            x = -x
                                        hooks.branch(scope, x.sum() > 0, block_1, None, live)
                                        scope.leave(RETURN, x)
                                        return scope.result()

An exit only notes itself in the scope, so it ends its block, and what follows a statement that may
exit is one more block, which runs unless it has. All nodes keep their lines.
"""

import ast
import copy
from collections.abc import Container, Sequence
from typing import Any

from .exits import Exit, always_exits, exit_of, own_nodes, possible_exits
from .liveness import Liveness, declared, local_names
from .source import Definition, Inconvertible, key_of

SCOPE = "_monograph_scope"
_ITEM = "_monograph_item"
# No variable has this name, and it reads well in a message.
_LIST = "the comprehension"
# They see a function's variables by way of its frame, which a block does not share.
_INSPECTING = ("locals", "eval", "exec")
_SEQUENCE_MAKERS = ("enumerate", "zip", "reversed", "count", "itertools.count")
_CONTROL_FLOW = (ast.If, ast.While, ast.For)


class Handle:
    """Holds what code refers to. Python copies or hashes the constants that it knows."""

    def __init__(self, target: Any) -> None:
        self.target = target


class Constants:
    """The objects that rewritten code refers to. A string stands for each until it is compiled."""

    def __init__(self) -> None:
        self.by_text: dict[str, Any] = {}

    def node(self, value: Any) -> ast.expr:
        text = f"<monograph {len(self.by_text)}>"
        self.by_text[text] = Handle(value)
        return ast.Attribute(ast.Constant(text), "target", ast.Load())


def _parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def _load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def _store(name: str) -> ast.expr:
    return ast.Name(name, ast.Store())


def _deferred(value: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Lambda(_parameters(), value), value)


def _at(new: Any, old: ast.AST) -> Any:
    """Puts a node on the first line of another."""
    new.lineno = new.end_lineno = old.lineno  # type: ignore[attr-defined]
    new.col_offset = new.end_col_offset = old.col_offset  # type: ignore[attr-defined]
    return new


def _method(owner: ast.expr, name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(owner, name, ast.Load()), list(arguments), [])


def _body_of(function: Definition) -> Sequence[ast.AST]:
    return function.body if isinstance(function.body, list) else [function.body]


def obstacle(function: Definition) -> str | None:
    """Returns why a function must stay as it is, if it must."""
    nodes = list(own_nodes(_body_of(function)))
    shared = declared(nodes, ast.Global)
    for node in nodes:
        if isinstance(node, ast.Yield | ast.YieldFrom):
            return "it is a generator; have it return a list"
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            name = node.func.id
            if name in _INSPECTING or (name in ("vars", "dir") and not node.args):
                return f"it calls {name}(); move the branch or loop to a function of its own"
        if isinstance(node, ast.Try | ast.TryStar) and possible_exits(node.finalbody):
            return "it leaves a `finally` block early; move that exit after the block"
        if isinstance(node, ast.NamedExpr) and (
            isinstance(function, ast.Lambda) or node.target.id in shared
        ):
            return "it has `:=` in a lambda or on a global; write a plain assignment"
    return None


def _nest_the_rest(block: list[ast.stmt]) -> list[ast.stmt]:
    """Moves what follows an `if` into its one arm that goes on, which saves a second branch."""
    for number, node in enumerate(block):
        rest = block[number + 1 :]
        if isinstance(node, ast.If) and always_exits(node.body) != always_exits(node.orelse):
            (node.orelse if always_exits(node.body) else node.body).extend(rest)
        if always_exits([node]) or (
            isinstance(node, ast.If) and (always_exits(node.body) or always_exits(node.orelse))
        ):
            block = block[: number + 1]
            break
    for node in block:
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
                for field in ("body", "orelse", "finalbody"):
                    if hasattr(part, field):
                        setattr(part, field, _nest_the_rest(getattr(part, field)))
    return block


class Rewriter:
    """Rewrites functions, with those inside them, to call `hooks`."""

    def __init__(self, hooks: Any, replaced_callees: Container[str]) -> None:
        self.constants = Constants()
        self.replaced_callees = replaced_callees
        self.has_changed = False
        # Why inner functions have been left as they are, by their names and lines.
        self.obstacles: dict[tuple[str, int], str] = {}
        self._hooks = hooks

    def hook(self, name: str, origin: ast.AST, *arguments: ast.expr) -> ast.expr:
        self.has_changed = True
        call = _method(self.constants.node(self._hooks), name, *arguments)
        return ast.fix_missing_locations(_at(call, origin))  # type: ignore[no-any-return]

    def rewrite(self, function: Definition, enclosed: Sequence[str]) -> Definition:
        """`enclosed` are the variables that the function must go on enclosing."""
        if reason := obstacle(function):
            raise Inconvertible(reason)
        function = copy.deepcopy(function)
        self.convert(function)
        if isinstance(function, ast.FunctionDef) and enclosed:
            mention = ast.Expr(ast.Tuple([_load(name) for name in enclosed], ast.Load()))
            function.body.append(ast.If(ast.Constant(False), [mention], []))
        return ast.fix_missing_locations(function)

    def convert(self, function: Definition) -> None:
        if reason := obstacle(function):
            self.obstacles[key_of(function)] = reason
            return
        expressions = _Expressions(self, function)
        if isinstance(function, ast.Lambda):
            function.body = expressions.visit(function.body)
        elif any(isinstance(node, _CONTROL_FLOW) for node in own_nodes(function.body)):
            function.body = _Statements(self, function, expressions).body()
        else:
            names = sorted(local_names(function))
            function.body = [*map(expressions.visit, function.body), *_keep_local(names)]


def _keep_local(names: Sequence[str]) -> list[ast.stmt]:
    """Makes names belong to a function, though only its blocks may set them."""
    assignment = ast.Assign([_store(name) for name in names], ast.Constant(None))
    return [ast.If(ast.Constant(False), [assignment], [])] if names else []


class _Expressions(ast.NodeTransformer):
    """Rewrites the expressions of one function, and its statements that need no scope."""

    def __init__(self, rewriter: Rewriter, function: Definition) -> None:
        self._rewriter, self._hook = rewriter, rewriter.hook
        self._self = [*function.args.posonlyargs, *function.args.args][:1]

    def test(self, node: ast.expr) -> ast.expr:
        """Rewrites an expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp):
            return self._short_circuit("join_tests", node, list(map(self.test, node.values)))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return self._hook("negate_test", node, self.test(node.operand))
        return self.visit(node)  # type: ignore[no-any-return]

    def _short_circuit(self, hook: str, node: ast.BoolOp, values: list[ast.expr]) -> ast.expr:
        *others, result = values
        stops_at = ast.Constant(isinstance(node.op, ast.Or))
        for value in reversed(others):
            result = self._hook(hook, value, stops_at, value, _deferred(result))
        return result

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return self._short_circuit("join_values", node, list(map(self.visit, node.values)))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if not isinstance(node.op, ast.Not):
            return self.generic_visit(node)
        return self._hook("negate", node, self.test(node.operand))

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        arms = (_deferred(self.visit(arm)) for arm in (node.body, node.orelse))
        return self._hook("choose", node.test, self.test(node.test), *arms)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) == 1:
            return self._comparison(node, node.ops[0], node.comparators[0])
        links: list[ast.expr] = []
        for op, operand in zip(node.ops, node.comparators, strict=True):
            compare = ast.Lambda(_parameters("a", "b"), ast.Compare(_load("a"), [op], [_load("b")]))
            links += [compare, _deferred(operand)]
        return self._hook("chain", node, node.left, *links)

    def _comparison(self, node: ast.Compare, op: ast.cmpop, right: ast.expr) -> ast.expr:
        """Python insists that these give a plain truth."""
        is_none = isinstance(right, ast.Constant) and right.value is None
        if not isinstance(op, ast.In | ast.NotIn | ast.Is | ast.IsNot) or is_none:
            return node
        name = "contains" if isinstance(op, ast.In | ast.NotIn) else "is_same"
        holds = self._hook(name, node, node.left, right)
        return holds if isinstance(op, ast.In | ast.Is) else self._hook("negate", node, holds)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        # In a deferred operand, `:=` would set a variable of the lambda.
        return self._hook("assign", node, _deferred(_load(node.target.id)), self.visit(node.value))

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        is_computed = not isinstance(node.slice, ast.Constant | ast.Slice | ast.Tuple)
        if is_computed and isinstance(node.ctx, ast.Load):
            node.value = self._hook("indexable", node, node.value)
        return node

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        """Makes each `for` and `if` a call, the innermost of which appends to a list."""
        # These would see which scope the variables of the comprehension are in.
        closures = (ast.Lambda, ast.GeneratorExp, ast.NamedExpr)
        if any(isinstance(part, closures) for part in ast.walk(node)):
            return self.generic_visit(node)
        step: ast.expr = _method(_load(_LIST), "append", self.visit(node.elt))
        for clause in reversed(node.generators):
            for test in reversed(clause.ifs):
                arms = _deferred(_at(step, node)), _deferred(_at(ast.Constant(None), node))
                step = self._hook("choose", test, self.test(test), *arms)
            unpacking = ast.comprehension(
                clause.target, ast.List([_load(_ITEM)], ast.Load()), [], 0
            )
            trip = ast.Lambda(_parameters(_ITEM), ast.ListComp(step, [unpacking]))
            step = self._hook("for_each", node, self.iterable(clause.iter), trip)
        result = ast.BoolOp(ast.Or(), [step, _load(_LIST)])
        call = ast.Call(ast.Lambda(_parameters(_LIST), result), [ast.List([], ast.Load())], [])
        return _at(call, node)  # type: ignore[no-any-return]

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        name = ast.unparse(node.func) if isinstance(node.func, ast.Name | ast.Attribute) else ""
        if name == "super" and not node.args and self._self:
            node.args = [_load("__class__"), _load(self._self[0].arg)]
        elif name in self._rewriter.replaced_callees:
            node.func = self._hook("callee", node, node.func)
        elif name == "print":
            function, node.func = node.func, _load(_ITEM)
            return self._hook(
                "show", node, function, _at(ast.Lambda(_parameters(_ITEM), node), node)
            )
        return node

    def iterable(self, node: ast.expr) -> ast.expr:
        """Rewrites what a `for` goes over, so that `enumerate` and its like stay open to view."""
        if not isinstance(node, ast.Call) or ast.unparse(node.func) not in _SEQUENCE_MAKERS:
            return self.visit(node)  # type: ignore[no-any-return]
        node.func = self._hook("sequence_maker", node, node.func)
        node.args = [self.iterable(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        """What is left of the statement raises if the test is known to fail."""
        source = ast.Constant(f"assert {ast.unparse(node.test)}")
        node.msg = node.msg and self._hook("message", node, _deferred(self.visit(node.msg)))
        text = _deferred(node.msg or _at(source, node))
        node.test = self._hook("require", node, self.test(node.test), text)
        return node

    def visit_Raise(self, node: ast.Raise) -> ast.stmt:
        self.generic_visit(node)
        if node.exc:
            node.exc = self._hook("message", node, _deferred(node.exc))
        return node

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        self.generic_visit(node)
        node.body.insert(0, ast.Expr(self._hook("screen", node)))
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        """A name that is shared with a block may not be annotated there."""
        self.generic_visit(node)
        plain = ast.Assign([node.target], node.value) if node.value else ast.Pass()
        return ast.copy_location(plain, node)

    def _visit_function(self, node: Definition) -> ast.AST:
        self._rewriter.convert(node)
        return node

    visit_FunctionDef = visit_Lambda = _visit_function

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> ast.AST:
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        for member in node.body:
            if isinstance(member, ast.FunctionDef):
                self._rewriter.convert(member)
        return node


class _Statements:
    """Rewrites the body of one function that has branches or loops."""

    def __init__(
        self, rewriter: Rewriter, function: ast.FunctionDef, expressions: _Expressions
    ) -> None:
        self._hook, self._constant = rewriter.hook, rewriter.constants.node
        self._expressions = expressions
        nodes = list(own_nodes(function.body))
        parameters = {a.arg for a in own_nodes([function.args]) if isinstance(a, ast.arg)}
        self._locals = sorted(local_names(function) | parameters)
        self._globals = sorted(declared(nodes, ast.Global))
        self._nonlocals = sorted(declared(nodes, ast.Nonlocal))
        self._body = _nest_the_rest([*function.body, _at(ast.Return(), function.body[-1])])
        self._liveness = Liveness(self._body)
        self._block_count = 0

    def body(self) -> list[ast.stmt]:
        variables = ast.Tuple([_load(name) for name in self._locals], ast.Load())
        scope = self._hook("Scope", self._body[0], _deferred(variables))
        return [
            *self._declarations(self._nonlocals),
            ast.Assign([_store(SCOPE)], scope),
            *self._block(self._body),
            _at(ast.Return(_method(_load(SCOPE), "result")), self._body[-1]),
            *_keep_local(self._locals),
        ]

    def _declarations(self, shared: list[str]) -> list[ast.stmt]:
        declarations = ast.Global(self._globals), ast.Nonlocal(shared)
        return [declaration for declaration in declarations if declaration.names]

    def _function(self, block: list[ast.stmt], out: list[ast.stmt], *parameters: str) -> ast.expr:
        """Adds to `out` the definition of a block that has been rewritten, and returns its name."""
        if not block:
            return ast.Constant(None)
        self._block_count += 1
        name = f"_monograph_block_{self._block_count}"
        definition = ast.FunctionDef(
            name, _parameters(*parameters), block, [], None, type_params=[]
        )
        shared = local_names(definition).intersection([*self._locals, *self._nonlocals])
        definition.body = [*self._declarations(sorted(shared)), *block]
        out.append(definition)
        return _load(name)

    def _block(self, block: list[ast.stmt]) -> list[ast.stmt]:
        out: list[ast.stmt] = []
        for number, node in enumerate(block):
            may_exit = possible_exits([node])
            self._statement(node, out)
            if may_exit and (rest := block[number + 1 :]):
                self._unless_exited(rest, out)
                break
        return out

    def _unless_exited(self, block: list[ast.stmt], out: list[ast.stmt]) -> None:
        live = self._constant(self._liveness.after[block[-1]])
        rest = self._function(self._block(block), out)
        out.append(ast.Expr(self._hook("unless_exited", block[0], _load(SCOPE), rest, live)))

    def _statement(self, node: ast.stmt, out: list[ast.stmt]) -> None:
        visit = self._expressions.visit
        if isinstance(node, ast.If):
            arms = [self._function(self._block(arm), out) for arm in (node.body, node.orelse)]
            live = self._constant(self._liveness.after[node])
            test = self._expressions.test(node.test)
            out.append(ast.Expr(self._hook("branch", node, _load(SCOPE), test, *arms, live)))
        elif isinstance(node, ast.For | ast.While):
            self._loop(node, out)
        elif way := exit_of(node):
            value = [visit(node.value)] if isinstance(node, ast.Return) and node.value else []
            leave = _method(_load(SCOPE), "leave", self._constant(way), *value)
            out.append(_at(ast.Expr(leave), node))
        elif isinstance(node, ast.Try | ast.TryStar):
            out.append(self._try(node))
        elif isinstance(node, ast.With):
            node.items, node.body = [visit(item) for item in node.items], self._block(node.body)
            out.append(node)
        elif isinstance(node, ast.Match):
            node.subject = visit(node.subject)
            for case in node.cases:
                case.guard, case.body = case.guard and visit(case.guard), self._block(case.body)
            out.append(node)
        else:
            is_declaration = isinstance(node, ast.Global | ast.Nonlocal)
            out.append(_at(ast.Pass(), node) if is_declaration else visit(node))

    def _loop(self, node: ast.For | ast.While, out: list[ast.stmt]) -> None:
        may_stop = ast.Constant(bool(possible_exits(node.body) - {Exit.CONTINUE}))
        body = self._block(node.body)
        if isinstance(node, ast.For):
            target = self._expressions.visit(node.target)
            body.insert(0, _at(ast.Assign([target], _load(_ITEM)), node))
            name, head = "for_loop", [self._expressions.iterable(node.iter), may_stop]
            trip = self._function(body, out, _ITEM)
        else:
            name, head = "while_loop", [_deferred(self._expressions.test(node.test))]
            trip = self._function(body, out)
        orelse = self._function(self._block(node.orelse), out)
        live = self._constant(self._liveness.loops[node])
        out.append(ast.Expr(self._hook(name, node, _load(SCOPE), *head, trip, orelse, live)))

    def _try(self, node: ast.Try | ast.TryStar) -> ast.stmt:
        may_exit, orelse = possible_exits(node.body), node.orelse
        node.body, node.orelse = self._block(node.body), []
        if may_exit and orelse:
            self._unless_exited(orelse, node.orelse)
        else:
            node.orelse = self._block(orelse)
        for handler in node.handlers:
            screen = ast.Expr(self._hook("screen", handler, _load(SCOPE)))
            handler.body = [screen, *self._block(handler.body)]
        if node.finalbody:
            suspended = ast.withitem(_method(_load(SCOPE), "suspended_exit"))
            first = node.finalbody[0]
            node.finalbody = [_at(ast.With([suspended], self._block(node.finalbody)), first)]
        return node
