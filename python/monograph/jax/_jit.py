"""`monograph.jax.jit`: a function that compiles itself for each new kind of arguments."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import jax

from . import _internals
from ._arrays import choose_device
from ._compile import compile
from ._program import JaxProgram

Positions = int | Iterable[int] | None
Names = str | Iterable[str] | None


def _resolve_static(
    function: Callable[..., Any], positions: Positions, names: Names
) -> tuple[set[int], set[str]]:
    """As in JAX, either of the two that is left out follows from the other."""
    numbers = {positions} if isinstance(positions, int) else set(positions or ())
    words = {names} if isinstance(names, str) else set(names or ())
    if (positions is None) == (names is None):
        return numbers, words
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return numbers, words
    either = {n: p.name for n, p in enumerate(parameters) if p.kind is p.POSITIONAL_OR_KEYWORD}
    if names is None:
        return numbers, {name for n, name in either.items() if n in numbers}
    return {n for n, name in either.items() if name in words}, words


class Jitted:
    """What `jit` returns."""

    def __init__(
        self,
        function: Callable[..., Any],
        static_argnums: Positions,
        static_argnames: Names,
        options: dict[str, Any],
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._options = function, options
        self._positions, self._names = _resolve_static(function, static_argnums, static_argnames)
        self._within_jax = jax.jit(
            function, static_argnums=tuple(self._positions), static_argnames=tuple(self._names)
        )
        self._programs: dict[Hashable, JaxProgram] = {}

    @property
    def programs(self) -> list[JaxProgram]:
        """The programs that have been compiled, oldest first."""
        return list(self._programs.values())

    def clear_cache(self) -> None:
        self._programs.clear()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _internals.is_tracing() or jax.config.jax_disable_jit:
            return self._within_jax(*args, **kwargs)
        static = self._find_static(args, kwargs)
        if static:
            args = tuple(None if n in static else value for n, value in enumerate(args))
            kwargs = {name: value for name, value in kwargs.items() if name not in static}
        leaves, tree = jax.tree.flatten((args, kwargs))
        # 1, 1.0 and True are equal, but give different programs.
        constants = tuple((where, type(value), value) for where, value in static.items())
        try:
            kinds = tuple(map(jax.typeof, leaves))
        except TypeError:
            kinds = None  # Compiling says which leaf it is.
        key: Any = tree, kinds, constants, choose_device(leaves), _internals.settings()
        if (program := self._programs.get(key)) is None:
            program = compile(self._with_static(static), args, kwargs, **self._options)
            self._programs[key] = program
        return program.call_with_leaves(leaves)

    def _find_static(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[int | str, Any]:
        static: dict[int | str, Any] = {
            n: value
            for n, value in enumerate(args)
            if n in self._positions or n - len(args) in self._positions
        }
        static |= {name: kwargs[name] for name in sorted(self._names) if name in kwargs}
        for where, value in static.items():
            try:
                hash(value)
            except TypeError:
                problem = f"static argument {where!r} is a {type(value).__name__}"
                raise ValueError(f"{problem}, which is not hashable") from None
        return static

    def _with_static(self, static: dict[int | str, Any]) -> Callable[..., Any]:
        @functools.wraps(self._function, updated=())
        def call(*args: Any, **kwargs: Any) -> Any:
            named = {name: value for name, value in static.items() if isinstance(name, str)}
            return self._function(
                *(static.get(n, x) for n, x in enumerate(args)), **kwargs, **named
            )

        return call


def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: Positions = None,
    static_argnames: Names = None,
    donate_argnums: Positions = None,
    donate_argnames: Names = None,
    keep_unused: bool = False,
    inline: bool = False,
    target: str | None = None,
    cond: str = "auto",
    cudnn: bool | None = None,
) -> Any:
    """Like `jax.jit`, but a call is one graph launch. Without a function it gives a decorator.

    Donation, `keep_unused` and `inline` change nothing. The last three options are `compile`'s.
    Under a transformation, such as `jax.vmap` or another `jit`, the function is traced into that.
    """
    options = {"target": target, "cond": cond, "cudnn": cudnn}

    def decorate(function: Callable[..., Any]) -> Jitted:
        return Jitted(function, static_argnums, static_argnames, options)

    return decorate if function is None else decorate(function)
