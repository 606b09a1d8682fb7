"""A program that is called as its JAX function is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import jax

from .. import runtime
from .._profile import Profile
from ..program import Program
from . import _internals
from ._arrays import AskingForBuffers, to_input
from ._stablehlo.module import Interface
from ._tracing import PLACEHOLDER, Signature

_negate = jax.jit(jax.numpy.logical_not)


class JaxProgram(Program):
    """It takes and returns pytrees of JAX arrays.

    `entry()`, `bind` and a saved program take the leaves in order, and a key as its data.
    """

    _signature: Signature
    _jax_device: Any
    _interface: Interface
    _marker: Any

    def _adopt(self, signature: Signature, interface: Interface, device: Any) -> JaxProgram:
        self._signature, self._interface, self._jax_device = signature, interface, device
        self._marker = jax.device_put(PLACEHOLDER, device)
        return self

    def _flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        leaves, tree = jax.tree.flatten((args, kwargs))
        if tree != self._signature.in_tree:
            raise TypeError(
                f"the program was compiled for (args, kwargs) like {self._signature.in_tree},"
                f" but got {tree}"
            )
        return leaves

    def _to_inputs(self, leaves: Sequence[Any]) -> list[Any]:
        if not leaves:
            return [self._marker] * self._interface.num_inputs
        return [to_input(leaf, self._jax_device) for leaf in leaves]

    def _from_results(self, results: Sequence[Any]) -> Any:
        return self._signature.out_tree.unflatten(
            kind.restore(_internals.adopt(result, self._jax_device))
            for result, kind in zip(results, self._signature.results, strict=True)
        )

    def _follow_jax(self) -> None:
        """Makes the next launch wait for the work that JAX has queued.

        JAX lets go of an array once its last reader is queued, and this call may reuse the memory.
        DLPack orders one array at a time, so a new one stands for the whole of JAX's stream.
        """
        if self._jax_device.platform == "cpu":
            raise RuntimeError("the program was compiled for a GPU, but JAX has none")
        stream = runtime.current_stream(self.device).cuda_stream
        _negate(self._marker).__dlpack__(stream=stream or 1)

    def call_with_leaves(self, leaves: Sequence[Any]) -> Any:
        """Like a call, with arguments that are already flattened."""
        inputs = self._to_inputs(leaves)
        if self._artifact.device_kind == "cuda":
            self._follow_jax()
        results = super().__call__(*map(AskingForBuffers, inputs[:1]), *inputs[1:])
        if self._interface.can_fail:
            # JAX could not tell that the arrays of a call that failed mean nothing.
            self.check()
        return self._from_results(results if isinstance(results, tuple) else [results])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the program. On a GPU it waits only if the program can raise an Equinox error."""
        return self.call_with_leaves(self._flatten(args, kwargs))

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        return super().profile(*self._to_inputs(self._flatten(args, kwargs)))

    def instance(self, *, pools: Mapping[str, Any] | None = None) -> JaxProgram:
        other = JaxProgram(self._artifact)
        other._instantiate(self._instance.loaded, pools)
        other.trip_limit = self.trip_limit
        return other._adopt(self._signature, self._interface, self._jax_device)
