"""An instance as a custom call of XLA's, which supplies the stream and the buffers."""

import contextlib
import ctypes
import functools
import re
from collections import deque
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from .._paths import find_xla_library
from ..runtime import _capi
from ..runtime._calls import Instance

# JAX's dispatch in C++ raises the second.
XLA_ERRORS = jax.errors.JaxRuntimeError, ValueError

_TARGET = "monograph_launch"
_FAILURE = re.compile(r"Monograph error (\d+) <<(.*)>>", re.DOTALL)


def _lower(context: Any, *inputs: Any, callee: int, results: Any) -> Any:
    # Only XLA is told of the effect, since one in JAX would turn off its dispatch in C++.
    rule = jax.ffi.ffi_lowering(_TARGET, has_side_effect=True)
    return rule(context, *inputs, callee=np.int64(callee))


_launch = Primitive(_TARGET)
_launch.multiple_results = True
_launch.def_abstract_eval(lambda *inputs, callee, results: results)
mlir.register_lowering(_launch, _lower)


@functools.cache
def _library() -> ctypes.CDLL:
    """Returns the library of lib/Runtime/XLA/Handler.h, with its handler known to XLA."""
    _capi.library()  # The handler must get the copy of the runtime that has the instances.
    loaded = ctypes.CDLL(str(find_xla_library()))
    pointer, flag = ctypes.c_void_p, ctypes.c_bool
    loaded.mgXlaAddCallee.argtypes = pointer, pointer, flag, flag, pointer
    loaded.mgXlaAddCallee.errcheck = _capi.raise_on_error
    loaded.mgXlaRemoveCallee.argtypes = (ctypes.c_int64,)
    loaded.mgXlaRemoveCallee.restype = None
    for platform in ("cpu", "CUDA"):
        jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(loaded.mgXlaHandler), platform)
    return loaded


def raise_own_error(error: Exception) -> None:
    """Raises the runtime's exception if that is what XLA has passed on."""
    if failure := _FAILURE.search(str(error)):
        raise _capi.make_exception(int(failure[1]), failure[2]) from None


def _remove(number: int, receipts: deque[Any]) -> None:
    for receipt in receipts:
        with contextlib.suppress(*XLA_ERRORS):
            receipt.block_until_ready()
    _library().mgXlaRemoveCallee(number)


class Callee:
    """Keeps an instance for as long as XLA may call it.

    XLA may make a launch later, on another thread. So each call has a *receipt*: an empty array
    that is ready when the call has ended, and that holds its error.
    """

    def __init__(self, instance: Instance, can_fail: bool) -> None:
        is_on_gpu = instance.device.kind == "cuda"
        self._waits = can_fail or not is_on_gpu
        handles = instance.loaded.handle, instance.handle
        add = _library().mgXlaAddCallee
        self._number = _capi.output(ctypes.c_int64, add, *handles, is_on_gpu, can_fail)
        self._receipts: deque[Any] = deque()
        _capi.release_with(self, _remove, self._number, self._receipts, keeping=instance)

    def stage(self, inputs: Sequence[Any], results: Sequence[Any]) -> tuple[list[Any], Any]:
        """Adds a call to the trace. Returns results of those abstract types, and the receipt."""
        arrays = _launch.bind(*inputs, callee=self._number, results=tuple(results))
        return arrays, jax.numpy.zeros(0, bool)

    def accept(self, receipt: Any) -> None:
        """Takes the receipt of a call that has been dispatched, and waits if the program must."""
        if self._waits:
            receipt.block_until_ready()
            return
        try:
            self.settle(wait=False)
        finally:
            self._receipts.append(receipt)

    def settle(self, wait: bool) -> None:
        """Drops the receipts of calls that have ended, and raises the first of our errors."""
        while self._receipts:
            try:
                receipt = self._receipts.popleft()
            except IndexError:  # Another thread took it.
                return
            try:
                if not (wait or receipt.is_ready()):
                    self._receipts.appendleft(receipt)
                    return
                receipt.block_until_ready()
            except XLA_ERRORS as error:
                raise_own_error(error)
