"""Has `jax.jit` make the calls, so that its cache and its dispatch in C++ serve them."""

import weakref
from collections.abc import Callable
from typing import Any

import jax

from ._custom_call import XLA_ERRORS, Callee, raise_own_error


@jax.tree_util.register_static
class CalleeReference(weakref.ref[Callee]):
    """Tells which program a call ran. It is weak, as JAX's caches keep it for long."""


# The results of a traced call, its receipt, and what it calls.
Staged = tuple[Any, Any, CalleeReference]


class Dispatcher:
    """Runs on one device the call that `stage` traces. `options` are those of `jax.jit`.

    `stage` must keep alive each callee that it has returned.
    """

    def __init__(self, stage: Callable[..., Staged], device: Any, **options: Any) -> None:
        sharding = jax.sharding.make_single_device_sharding(device)
        self._jitted = jax.jit(stage, out_shardings=sharding, **options)

    def call(self, args: Any, kwargs: dict[str, Any]) -> Any:
        try:
            results, receipt, callee = self._jitted(*args, **kwargs)
            callee().accept(receipt)
        except XLA_ERRORS as error:
            raise_own_error(error)
            raise
        return results
