"""Steps in where the traced code asks for the value of a tensor."""

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from .broadcasting import stretch_slices
from .errors import Refusal, Restart
from .indexing import simplify_index
from .known import UNKNOWN, untraced
from .launches import find_launcher
from .rows import Rows, join_rows
from .session import Session
from .stand_ins import STAND_INS
from .texts import require_logging

_MANY_CALLS = 1000
_CONVERSIONS = {Tensor.__bool__, Tensor.__int__, Tensor.__float__, Tensor.__index__}
_TEXTS = {Tensor.__format__, Tensor.__repr__}
_INDEXING = {Tensor.__getitem__, Tensor.__setitem__}
_ARRAYS = {Tensor.numpy, Tensor.__array__}
# Their results, or the shapes of them, are values of their operands.
_REVEALING = {
    *_CONVERSIONS,
    *_ARRAYS,
    *(Tensor.item, Tensor.tolist, Tensor.__contains__),
    *(
        getattr(owner, name)
        for owner in (torch, Tensor)
        for name in (
            *("nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"),
            *("equal", "allclose", "is_nonzero"),
        )
    ),
}


_UPDATES = {
    name
    for operator in ("add", "sub", "mul", "div", "pow", "floor_divide", "remainder", "and", "or")
    for name in (f"{operator}_", f"__i{operator}__")
} | {"__itruediv__", "__ifloordiv__", "__imod__", "__ixor__"}


def _has_mask(index: Any) -> bool:
    items = index if type(index) is tuple else [index]
    return any(isinstance(item, Tensor) and item.dtype == torch.bool for item in items)


def _may_write_constant(function: Any, arguments: Any) -> bool:
    """PyTorch's tracer goes on with a constant's old value after a custom op has written it."""
    is_op = isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
    if not is_op or function.__module__ == "torch._ops.aten":
        return False
    return any(getattr(x, "constant", None) is not None for x in pytree.tree_leaves(arguments))


class Interception(TorchFunctionMode):
    def __init__(self, session: Session, on_long_trace: Callable[[], None]) -> None:
        """`on_long_trace` is called whenever many more functions of PyTorch have been."""
        super().__init__()
        self._session, self._on_long_trace = session, on_long_trace
        self._calls = itertools.count(1)

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        session, kwargs = self._session, kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return function(*args, **kwargs)
        if next(self._calls) % _MANY_CALLS == 0:
            self._on_long_trace()
        if function in _TEXTS and (text := self._text(function, args, kwargs)):
            return text
        if Rows in map(type, (*args, *kwargs.values())) and function not in _INDEXING:
            return join_rows(function, args, kwargs)
        is_read = function is Tensor.__getitem__
        is_revealing = function in _REVEALING or (is_read and _has_mask(args[1]))
        if is_revealing and (result := self._compute(function, args, kwargs)) is not UNKNOWN:
            return result
        if _may_write_constant(function, (args, kwargs)):
            session.recorder.forget_values()
        if launcher := find_launcher(function, (args, kwargs)):
            with self:
                return launcher(*args, **kwargs)
        if function.__name__ in _UPDATES and args:
            session.identities.check_update(args[0])
        call = function if "out" in kwargs else STAND_INS.get(function, function)
        if function in _INDEXING:
            args = (*simplify_index(session, args[0], args[1]), *args[2:])
        args = stretch_slices(function, args)
        is_conversion = function in _CONVERSIONS
        if not (is_conversion and torch._C._functorch.is_batchedtensor(args[0])):
            with contextlib.suppress(GuardOnDataDependentSymNode):
                return call(*args, **kwargs)
        if isinstance(interruption := session.refuse_undecided(), Restart) or is_conversion:
            raise interruption
        raise Refusal(
            f"{function.__name__} needs to know a size or a number that depends on a tensor; keep"
            " the whole tensor and mask it, or say what is known with torch._check"
        )

    def _text(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if text := self._session.text_for(args[0], (*args, "!r")[1]):
            return text
        if (text := self._compute(function, args, kwargs)) is not UNKNOWN:
            return text
        require_logging("a tensor that is not known while compiling")
        return None

    def _compute(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Calls a function on real tensors, if all its operands are known."""
        leaves, structure = pytree.tree_flatten((args, kwargs))
        known = self._session.known.values(*(x for x in leaves if isinstance(x, Tensor)))
        if known is UNKNOWN:
            return UNKNOWN
        values = iter(known)
        leaves = [next(values) if isinstance(x, Tensor) else x for x in leaves]
        real_args, real_kwargs = pytree.tree_unflatten(leaves, structure)
        with untraced():
            result = function(*real_args, **real_kwargs)
        if function in _ARRAYS and not result.flags.owndata:
            self._session.known.expose(args[0])
            # A write to it would not reach the tensor.
            result = result.view()
            result.flags.writeable = False
        return pytree.tree_map_only(Tensor, torch.ops.aten.lift_fresh.default, result)
