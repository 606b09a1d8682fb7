"""`monograph.jax.jit`: a function that compiles itself for each new kind of arguments."""

from __future__ import annotations

import functools
import inspect
import operator
import types
from collections.abc import Callable, Iterable
from typing import Any

import jax

from . import _internals
from ._arrays import choose_device, move
from ._compile import compile_on, device_for
from ._dispatch import Dispatcher, Staged
from ._program import JaxProgram

Positions = int | Iterable[int] | None
Names = str | Iterable[str] | None


def _resolve_static(
    function: Callable[..., Any], positions: Positions, names: Names
) -> tuple[set[int], set[str]]:
    """As in JAX, either of the two that is left out follows from the other."""
    if isinstance(positions, Iterable):
        numbers = set(map(operator.index, positions))
    else:
        numbers = set() if positions is None else {operator.index(positions)}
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


def _fix_static(
    function: Callable[..., Any], by_position: dict[int, Any], by_name: dict[str, Any]
) -> Callable[..., Any]:
    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return function(*(by_position.get(n, x) for n, x in enumerate(args)), **kwargs, **by_name)

    return call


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
        positions, names = _resolve_static(function, static_argnums, static_argnames)
        self._static: dict[str, Any] = {
            "static_argnums": tuple(positions),
            "static_argnames": tuple(names),
        }
        self._within_jax = jax.jit(function, **self._static)
        self._dispatchers: dict[Any, Dispatcher] = {}
        self._programs: list[JaxProgram] = []

    @property
    def programs(self) -> list[JaxProgram]:
        """The programs that have been compiled, oldest first."""
        return list(self._programs)

    def clear_cache(self) -> None:
        # A call that is under way still needs the old list.
        self._programs, self._dispatchers = [], {}

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        """Returns the shapes and types of the results, and compiles nothing."""
        return self._within_jax.eval_shape(*args, **kwargs)

    def __repr__(self) -> str:
        return f"monograph.jax.jit({self._function!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Jitted:
        """Like any function, it is shared by the copies of an object that holds it."""
        return self

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _internals.is_tracing() or jax.config.jax_disable_jit:
            return self._within_jax(*args, **kwargs)
        # A trace does not know its device, so each device has traces of its own.
        preferred = choose_device(jax.tree.leaves((args, kwargs)))
        device = device_for(self._options["target"], preferred)
        if device is not preferred:
            args, kwargs = jax.tree.map(lambda leaf: move(leaf, device), (args, kwargs))
        if (dispatcher := self._dispatchers.get(device)) is None:
            dispatcher = self._dispatchers.setdefault(device, self._make_dispatcher(device))
        return dispatcher.call(args, kwargs)

    def _make_dispatcher(self, device: Any) -> Dispatcher:
        # If `stage` referred to `self`, programs would last until the collector ran.
        function, options, programs = self._function, self._options, self._programs
        positions, names = self._static.values()

        @functools.wraps(function, updated=())
        def stage(*args: Any, **kwargs: Any) -> Staged:
            """JAX traces this once for each kind of arguments."""
            if not _internals.is_tracing():
                # Under `jax.debug_nans`, JAX runs this op by op to find the source of a NaN.
                return function(*args, **kwargs)  # type: ignore[no-any-return]
            by_position = {
                n: x for n, x in enumerate(args) if n in positions or n - len(args) in positions
            }
            by_name = {name: kwargs.pop(name) for name in names if name in kwargs}
            args = tuple(None if n in by_position else x for n, x in enumerate(args))
            source = _fix_static(function, by_position, by_name)
            programs.append(program := compile_on(device, source, args, kwargs, **options))
            return program._stager(*jax.tree.leaves((args, kwargs)))

        return Dispatcher(stage, device, **self._static)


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
