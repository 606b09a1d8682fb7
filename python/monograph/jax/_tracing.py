"""From a function, an export or StableHLO text to the `mg` dialect."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax.extend.mlir import ir
from jax.interpreters import mlir

from .._errors import CompileError
from .._ir.text import Location
from . import _lowering
from ._stablehlo.module import Translation, translate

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
    code = getattr(inspect.unwrap(function), "__code__", None)
    return Location(code.co_filename, code.co_firstlineno) if code else None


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


def _count_values(translation: Translation) -> tuple[int, int]:
    return translation.interface.num_inputs, translation.interface.num_results


def trace_function(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    platform: str = _lowering.PLATFORM,
) -> tuple[Translation, Signature]:
    labelled, in_tree = jax.tree.flatten_with_path((tuple(args), dict(kwargs)))
    names = [
        ("args", "kwargs")[path[0].idx] + jax.tree_util.keystr(path[1:]) for path, _ in labelled
    ]
    types = [_describe(leaf, name) for (_, leaf), name in zip(labelled, names, strict=True)]
    out_trees = []

    def on_leaves(*leaves: Any) -> Any:
        args, kwargs = jax.tree.unflatten(in_tree, leaves[: len(names)])
        results, out_tree = jax.tree.flatten(function(*args, **kwargs))
        out_trees.append(out_tree)
        return results

    inputs: list[Any] = types or [PLACEHOLDER]
    traced = jax.jit(on_leaves, keep_unused=True).trace(*inputs)
    translation = translate(_lowering.lower(traced, platform), _definition(function), names)
    signature = Signature(in_tree, names, out_trees[-1], traced.jaxpr.out_avals)
    if _count_values(translation) != (len(inputs), signature.out_tree.num_leaves):
        raise CompileError("the function uses a jax.Ref from outside it; pass arrays in and out")
    return translation, signature


def trace_export(
    exported: jax.export.Exported, args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None
) -> tuple[Translation, Signature]:
    if args is None and kwargs is None:
        if any(jax.export.is_symbolic_dim(n) for kind in exported.in_avals for n in kind.shape):
            raise CompileError("the export has symbolic shapes; give example arguments")
        args, kwargs = jax.tree.unflatten(exported.in_tree, map(_struct, exported.in_avals))
    return trace_function(exported.call, args or (), kwargs or {}, exported.platforms[0])


def trace_text(text: str) -> tuple[Translation, Signature]:
    try:
        module = ir.Module.parse(text, mlir.make_ir_context())
    except ir.MLIRError as error:
        raise CompileError(f"the text is not valid StableHLO: {error}") from None
    translation = translate(module)
    inputs, results = _count_values(translation)
    signature = Signature(
        jax.tree.structure(((0,) * inputs, {})),
        [f"args[{n}]" for n in range(inputs)],
        jax.tree.structure(0 if results == 1 else (0,) * results),
    )
    return translation, signature
