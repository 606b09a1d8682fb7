"""Gives functions other code for the length of a trace.

A function object keeps its identity, so it does not matter who calls it: a module, a decorator, a
property or a built-in. The new code does what the old one does on any thread that is not tracing.
"""

import functools
import gc
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from .rewriter import Handle, Rewriter
from .source import Inconvertible, compile_like, find_definition, nested_code


def _with_constants(code: types.CodeType, by_text: dict[str, Any]) -> types.CodeType:
    def replace(constant: Any) -> Any:
        if isinstance(constant, types.CodeType):
            return _with_constants(constant, by_text)
        return by_text.get(constant, constant) if isinstance(constant, str) else constant

    return code.replace(co_consts=tuple(map(replace, code.co_consts)))


def _forwarding_to(target: Callable[..., Any], model: types.CodeType) -> types.CodeType:
    def forward(*args: Any, **kwargs: Any) -> Any:
        return "handle".target(*args, **kwargs)  # type: ignore[attr-defined]

    code = _with_constants(forward.__code__, {"handle": Handle(target)})
    return code.replace(co_freevars=model.co_freevars)


class Converter:
    """Makes the rewritten code of functions, and remembers it while their own code lives."""

    def __init__(self, make_rewriter: Callable[[], Rewriter]) -> None:
        self._make_rewriter = make_rewriter
        # By `id`, since code from another file may compare equal. A string is an obstacle.
        self._outcomes: dict[int, types.CodeType | str | None] = {}

    def convert(self, code: types.CodeType, variables: dict[str, Any]) -> types.CodeType | None:
        """Returns the code to run in place of some, or None if there is nothing to change.

        Raises:
            Inconvertible: If it cannot be rewritten.
        """
        if id(code) not in self._outcomes:
            self._remember(code, self._rewrite(code, variables))
        outcome = self._outcomes[id(code)]
        if isinstance(outcome, str):
            raise Inconvertible(outcome)
        return outcome

    def obstacle(self, code: types.CodeType) -> str | None:
        """Returns why some code has been left as it is, if there was a reason."""
        outcome = self._outcomes.get(id(code))
        return outcome if isinstance(outcome, str) else None

    def _remember(self, code: types.CodeType, outcome: types.CodeType | str | None) -> None:
        self._outcomes[id(code)] = outcome
        weakref.finalize(code, self._outcomes.pop, id(code), None)

    def _rewrite(self, code: types.CodeType, variables: dict[str, Any]) -> Any:
        rewriter = self._make_rewriter()
        try:
            tree = rewriter.rewrite(find_definition(code, variables), code.co_freevars)
        except Inconvertible as obstacle:
            return str(obstacle)
        if not rewriter.has_changed:
            return None
        new = _with_constants(compile_like(tree, code), rewriter.constants.by_text)
        if new.co_freevars != code.co_freevars:
            return "it has a super() outside of a class; name the class in that call"
        for part in nested_code(new):
            self._remember(part, rewriter.obstacles.get((part.co_name, part.co_firstlineno)))
        return new


class Substitution:
    """The functions whose code has been replaced. `restore` gives them their own again."""

    def __init__(self, converter: Converter) -> None:
        self._converter = converter
        self._originals: list[tuple[types.FunctionType, types.CodeType]] = []

    def _replace(self, function: types.FunctionType, code: types.CodeType) -> None:
        self._originals.append((function, function.__code__))
        function.__code__ = code

    def convert(self, functions: Iterable[types.FunctionType]) -> bool:
        """Returns whether any of the functions has been given other code."""
        count = len(self._originals)
        for function in functions:
            try:
                code = self._converter.convert(function.__code__, function.__globals__)
            except Inconvertible:
                continue  # It matters only if the function branches on a tensor.
            if code:
                self._replace(function, code)
        return len(self._originals) > count

    def redirect(self, function: Any, replacement: Callable[..., Any]) -> None:
        """Has calls of a function go to `replacement(original, ...)`, however it was imported."""
        original = types.FunctionType(
            function.__code__,
            function.__globals__,
            None,
            function.__defaults__,
            function.__closure__,
        )
        original.__kwdefaults__ = function.__kwdefaults__
        target = functools.partial(replacement, original)
        self._replace(function, _forwarding_to(target, function.__code__))

    def restore(self) -> None:
        while self._originals:
            function, code = self._originals.pop()
            function.__code__ = code


def functions_beside(frame: types.FrameType) -> list[types.FunctionType]:
    """Returns all the functions that come from the same file, or notebook cell, as a frame's."""
    functions = (f for f in gc.get_referrers(frame.f_globals) if type(f) is types.FunctionType)
    return [f for f in functions if f.__code__.co_filename == frame.f_code.co_filename]
