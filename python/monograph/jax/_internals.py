"""All that is used of JAX's private modules, so that a new release is checked in one place."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jax._src import callback, checkify, config, core, debugging
from jax._src.export import _export
from jax._src.interpreters import mlir


def is_tracing() -> bool:
    return not core.trace_state_clean()


def array_type(shape: Sequence[int], dtype: str) -> Any:
    """Returns an abstract value. A 64-bit type is kept, whatever JAX's settings."""
    return core.ShapedArray(shape, np.dtype(dtype))


@contextlib.contextmanager
def whole_tracebacks() -> Iterator[None]:
    """JAX keeps only a few frames in a location, which a library's own can use up."""
    with config.traceback_in_locations_limit(-1), config.include_full_tracebacks_in_locations(True):
        yield


def platform_only_primitives() -> set[Any]:
    """Returns the primitives that have a lowering for some platforms, but no general one."""
    special = {p for rules in mlir._platform_specific_lowerings.values() for p in rules}
    return special - set(mlir._lowerings)


def check_primitive() -> Any:
    return checkify.check_p


def export_primitive() -> Any:
    return _export.call_exported_p


def lower_export(context: Any, operands: Sequence[Any], exported: Any) -> Any:
    return _export._call_exported_lowering(context, *operands, exported=exported)


def refine_shapes(module: Any) -> Any:
    """Gives fixed shapes to the functions in a module that were exported for any."""
    return mlir.refine_polymorphic_shapes(module)


def lower(traced: Any, platform: str, rules: dict[Any, Any]) -> Any:
    """Returns a traced function's StableHLO, with `rules` in place of JAX's own."""
    overrides: Any = tuple(rules.items())
    parameters = mlir.LoweringParameters(
        override_lowering_rules=overrides, hoist_constants_as_args=False
    )
    lowered = traced.lower(lowering_platforms=(platform,), _private_parameters=parameters)
    return lowered.compiler_ir("stablehlo")


def callback_primitives() -> list[Any]:
    return [
        callback.pure_callback_p,
        callback.io_callback_p,
        debugging.debug_callback_p,
        debugging.debug_print_p,
    ]
