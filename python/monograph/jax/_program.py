"""A program that is called as its JAX function is."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax

from .._profile import Profile
from ..program import Program
from ..runtime._tensors import TensorType
from . import _internals
from ._arrays import move, to_numbers
from ._custom_call import Callee
from ._dispatch import CalleeReference, Dispatcher, Staged
from ._stablehlo.module import Interface
from ._tracing import PLACEHOLDER, Signature


def _check_type(array: Any, expected: TensorType, name: str) -> None:
    dtype = "bool" if array.dtype == jax.dtypes.float0 else array.dtype.name
    if (dtype, array.shape) != (expected.dtype_name, expected.shape):
        raise ValueError(
            f"{name}: expected {expected.dtype_name}{list(expected.shape)},"
            f" got {dtype}{list(array.shape)}"
        )


def _stage(callee: Callee, signature: Signature, entry: Mapping[str, Any], *leaves: Any) -> Staged:
    if not _internals.is_tracing():
        # Under `jax.debug_nans`, JAX makes a call again to find the op that gave a NaN.
        raise FloatingPointError("the compiled program returned a NaN or an infinity")
    input_types, result_types = (
        [TensorType.parse(item["type"]) for item in entry[key]] for key in ("inputs", "results")
    )
    inputs = list(map(to_numbers, leaves))
    for array, kind, name in zip(inputs, input_types, signature.names, strict=False):
        _check_type(array, kind, name)
    results, receipt = callee.stage(
        inputs or [PLACEHOLDER] * len(input_types),
        signature.results or [_internals.array_type(k.shape, k.dtype_name) for k in result_types],
    )
    return signature.out_tree.unflatten(results), receipt, CalleeReference(callee)


class JaxProgram(Program):
    """It takes and returns pytrees of JAX arrays.

    `entry()`, `bind` and a saved program take the leaves in order, and a key as its data.
    """

    _signature: Signature
    _jax_device: Any
    _interface: Interface

    def _adopt(self, signature: Signature, interface: Interface, device: Any) -> JaxProgram:
        self._signature, self._interface, self._jax_device = signature, interface, device
        return self

    @functools.cached_property
    def _callee(self) -> Callee:
        if self._artifact.device_kind == "cuda" and self._jax_device.platform == "cpu":
            raise RuntimeError("the program was compiled for a GPU, but JAX has none")
        return Callee(self._instance, self._interface.can_fail)

    @functools.cached_property
    def _stager(self) -> functools.partial[Staged]:
        """Traces a call on leaves. It does not refer to the program, which would make a cycle."""
        (entry,) = self._artifact.description["entries"]
        return functools.partial(_stage, self._callee, self._signature, entry)

    @functools.cached_property
    def _dispatcher(self) -> Dispatcher:
        return Dispatcher(self._stager, self._jax_device)

    def _flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[Any]:
        if _internals.is_tracing():
            raise TypeError("a compiled program cannot be traced; use monograph.jax.jit")
        leaves, tree = jax.tree.flatten((args, kwargs))
        if tree != self._signature.in_tree:
            raise TypeError(
                f"the program was compiled for (args, kwargs) like {self._signature.in_tree},"
                f" but got {tree}"
            )
        return leaves

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the program. On a GPU it waits only if the program can raise an Equinox error."""
        dispatcher = self._dispatcher
        leaves = [move(leaf, self._jax_device) for leaf in self._flatten(args, kwargs)]
        self._instance.loaded.check_call("the program was called")
        with jax.disable_jit(False):
            return dispatcher.call(leaves, {})

    def check(self) -> None:
        if "_callee" in vars(self):
            self._callee.settle(wait=True)
        super().check()

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        leaves = self._flatten(args, kwargs) or [PLACEHOLDER] * self._interface.num_inputs
        return super().profile(*(to_numbers(jax.device_put(x, self._jax_device)) for x in leaves))

    def instance(self, *, pools: Mapping[str, Any] | None = None) -> JaxProgram:
        other = JaxProgram(self._artifact)
        other._instantiate(self._instance.loaded, pools)
        other.trip_limit = self.trip_limit
        return other._adopt(self._signature, self._interface, self._jax_device)
