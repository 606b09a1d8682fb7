"""Has JAX write StableHLO that suits this compiler."""

import dataclasses
import inspect
import re
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir
from jax.lax import linalg

from .._ir.text import Location, Unsupported
from . import _internals
from ._stablehlo.locations import find_user_line_of_error
from ._stablehlo.refusal import refuse

# For a platform that it does not know, JAX writes plain StableHLO and calls no library.
_PLATFORM = "monograph"
_NO_RULE = re.compile(rf"primitive '(\w+).* not found for platform {_PLATFORM}")


def _call(context: Any, target: str, operands: Sequence[Any], **settings: Any) -> Any:
    """Writes a custom call, which the translator takes, or refuses at its line."""
    context.set_tokens_out(context.tokens_in)
    types = [
        ir.RankedTensorType.get(aval.shape, mlir.dtype_to_ir_type(aval.dtype))
        for aval in context.avals_out
    ]
    call = stablehlo.CustomCallOp(types, operands, target)
    call.attributes["mhlo.backend_config"] = ir.DictAttr.get(settings)
    return call.results


def _call_by_name(context: Any, *operands: Any, **_: Any) -> Any:
    return _call(context, context.primitive.name, operands)


def _equinox_name(function: Any) -> str | None:
    is_equinox = getattr(function, "__module__", None) == "equinox._errors"
    return function.__name__ if is_equinox else None


def _callback(context: Any, *operands: Any, **parameters: Any) -> Any:
    """Equinox raises by one callback, and passes its results through a second, for TPUs."""
    function = getattr(parameters.get("callback"), "callback_func", None)
    match _equinox_name(function):
        case "raises" if callable(function):
            texts = inspect.getclosurevars(function).nonlocals["msgs"]
            messages = ir.ArrayAttr.get([ir.StringAttr.get(text) for text in texts])
            return _call(context, "monograph.fail", operands, messages=messages)
        case "tpu_msg":
            return operands[:-1]
    return _call_by_name(context, *operands)


def _check(context: Any, *operands: Any, debug: bool, **_: Any) -> Any:
    """Outside `checkify`, its `debug_check` does nothing."""
    return [] if debug else _call_by_name(context, *operands)


def _for_any_platform(exported: jax.export.Exported) -> jax.export.Exported:
    """JAX then takes the code for its first platform, whose library calls are translated too."""
    waived = *exported.disabled_safety_checks, jax.export.DisabledSafetyCheck.platform()
    return dataclasses.replace(exported, disabled_safety_checks=waived)


def lower(traced: Any, location: Location | None) -> Any:
    """Returns a module in jaxlib's MLIR bindings. `location` is for a refusal that has none."""
    calls_an_export = False

    def call_export(context: Any, *operands: Any, exported: jax.export.Exported) -> Any:
        nonlocal calls_an_export
        calls_an_export = True
        return _internals.lower_export(context, operands, _for_any_platform(exported))

    # JAX's general lowerings of LU are loops of small steps. That of SVD calls `eigh`, whose name
    # would be in the refusal.
    kept_whole = linalg.lu_p, linalg.lu_pivots_to_permutation_p, linalg.svd_p
    rules: dict[Any, Any] = {
        **dict.fromkeys([*_internals.platform_only_primitives(), *kept_whole], _call_by_name),
        **dict.fromkeys(_internals.callback_primitives(), _callback),
        _internals.check_primitive(): _check,
        _internals.export_primitive(): call_export,
    }
    try:
        with _internals.whole_tracebacks():
            module = _internals.lower(traced, _PLATFORM, rules)
    except NotImplementedError as error:
        if not (missing := _NO_RULE.search(str(error))):
            raise
        problem = Unsupported("has code only for particular platforms")
        line = find_user_line_of_error(error) or location
        raise refuse(line, f"'{missing[1]}'", problem) from None
    return _internals.refine_shapes(module) if calls_an_export else module
