"""From a function, an export or StableHLO text to the `mg` dialect."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax.extend.mlir import ir
from jax.interpreters import mlir

from .._errors import CompileError
from .._ir.text import Location, Unsupported
from . import _lowering
from ._stablehlo.module import Translation, translate
from ._stablehlo.refusal import refuse

# What a call with no arrays is given, since a program's results take after its first input.
PLACEHOLDER = False


@dataclasses.dataclass(frozen=True)
class Signature:
    """How the arguments and the results of a function map to those of its program."""

    in_tree: Any
    names: Sequence[str]
    out_tree: Any
    # Abstract values, which also tell weak types and keys. StableHLO text has none.
    results: Sequence[Any] = ()


def _definition(function: Any) -> Location | None:
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _definition(function.func)
    code = getattr(function if inspect.isroutine(function) else function.__call__, "__code__", None)
    return Location(code.co_filename, code.co_firstlineno) if code else None


def _refuse_ref(location: Location | None) -> CompileError:
    problem = Unsupported("uses a jax.Ref from outside it; pass arrays in and out")
    return refuse(location, "the function", problem)


def _struct(kind: Any) -> jax.ShapeDtypeStruct:
    """It leaves out where a value lies, which would tie the trace to a platform."""
    return jax.ShapeDtypeStruct(kind.shape, kind.dtype, weak_type=kind.weak_type)


def _describe(leaf: Any, name: str) -> jax.ShapeDtypeStruct:
    try:
        return _struct(jax.typeof(leaf))
    except TypeError:
        raise TypeError(
            f"{name} is a {type(leaf).__name__}, not an array; mark it as static, or close over it"
        ) from None


def trace_function(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Translation, Signature]:
    labelled, in_tree = jax.tree.flatten_with_path((tuple(args), dict(kwargs)))
    names = [
        ("args", "kwargs")[path[0].idx] + jax.tree_util.keystr(path[1:]) for path, _ in labelled
    ]
    location = _definition(function)
    if any(isinstance(leaf, jax.Ref) for _, leaf in labelled):
        raise _refuse_ref(location)
    types = [_describe(leaf, name) for (_, leaf), name in zip(labelled, names, strict=True)]

    @jax.jit
    @functools.wraps(function, updated=())
    def named(*args: Any, **kwargs: Any) -> Any:
        """JAX's errors name this as the user's function. Being new, it has no stale trace."""
        return function(*args, **kwargs)

    def on_leaves(*leaves: Any) -> Any:
        args, kwargs = jax.tree.unflatten(in_tree, leaves[: len(names)])
        # JAX drops dead code, such as an Equinox error whose result is unused, only when it may
        # drop unused inputs too. Returning the inputs keeps them.
        return named(*args, **kwargs), leaves

    inputs: list[Any] = types or [PLACEHOLDER]
    traced = jax.jit(on_leaves).trace(*inputs)
    results, out_tree = jax.tree.flatten(traced.out_info[0])
    count = len(results)
    translation = translate(_lowering.lower(traced, location), location, names, count)
    if translation.interface.num_inputs != len(inputs):
        raise _refuse_ref(location)
    return translation, Signature(in_tree, names, out_tree, traced.jaxpr.out_avals[:count])


def trace_export(
    exported: jax.export.Exported, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None
) -> tuple[Translation, Signature]:
    if args is None and kwargs is None:
        if any(jax.export.is_symbolic_dim(n) for kind in exported.in_avals for n in kind.shape):
            raise CompileError("the export has symbolic shapes; give example arguments")
        args, kwargs = jax.tree.unflatten(exported.in_tree, map(_struct, exported.in_avals))
    return trace_function(exported.call, args or (), kwargs or {})


def trace_text(text: str) -> tuple[Translation, Signature]:
    try:
        module = ir.Module.parse(text, mlir.make_ir_context())
    except ir.MLIRError as error:
        raise CompileError(f"the text is not valid StableHLO: {error}") from None
    translation = translate(module)
    inputs, results = translation.interface.num_inputs, translation.interface.num_results
    signature = Signature(
        jax.tree.structure(((0,) * inputs, {})),
        [f"args[{n}]" for n in range(inputs)],
        jax.tree.structure(0 if results == 1 else (0,) * results),
    )
    return translation, signature
