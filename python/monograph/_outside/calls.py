"""A call of a PyTorch op, as JSON and a list of dense real tensors."""

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from .._ir.text import Unsupported

_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)
_STRIDE_TAGS = {torch.Tag.needs_exact_strides, torch.Tag.needs_fixed_stride_order}


def find_op(name: str) -> Any:
    """Returns the op with a name such as `aten::add.Tensor`."""
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    found: Any = torch.ops
    for part in (namespace, packet, overload or "default"):
        found = getattr(found, part, None)
    if not isinstance(found, torch._ops.OpOverload):
        raise LookupError("PyTorch has no such op; import the module that defines it first")
    return found


def written_names(op: Any) -> list[str]:
    """Returns the names of the arguments that an op changes in place."""
    formals = op._schema.arguments
    return [formal.name for formal in formals if formal.alias_info and formal.alias_info.is_write]


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


def as_real(tensor: Tensor) -> Tensor:
    """A program holds a complex tensor as pairs, along one more dimension."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _name_of(constant: object) -> str:
    return str(constant).removeprefix("torch.")


def _constant(name: str) -> Any:
    if not isinstance(found := vars(torch).get(name), _CONSTANTS):
        raise ValueError(f"{name!r} is no type, layout or memory format")
    return found


def _encode_plain(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, bool | int | float | str | None):
        return value
    if isinstance(value, complex):
        return {"complex": str(value)}
    if isinstance(value, _CONSTANTS):
        return {"torch": _name_of(value)}
    if isinstance(value, torch.device):
        return {"device": None}
    if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        raise Unsupported("takes a number that only the program will know; pass it in a tensor")
    raise Unsupported(f"takes a {type(value).__name__}; pass tensors, numbers or strings")


def _as_described(tensor: Tensor, description: Mapping[str, Any]) -> Tensor:
    dtype = _constant(description["dtype"])
    tensor = torch.view_as_complex(tensor) if dtype.is_complex else tensor
    if tensor.dtype != dtype:
        tensor = tensor.view(dtype)
    if order := description.get("order"):
        shape, device = tensor.shape, tensor.device
        return torch.empty_permuted(shape, order, dtype=dtype, device=device).copy_(tensor)
    return tensor


@dataclasses.dataclass(frozen=True)
class Call:
    op: Any
    # Each argument by name, as JSON. A tensor is given by its number among the inputs. With None,
    # the inputs are the arguments.
    arguments: Mapping[str, Any] | None = None

    @classmethod
    def of(cls, op: Any, arguments: Mapping[str, Any], numbers: Sequence[int] = ()) -> "Call":
        """Describes a call. The `tensors_in` the arguments are the inputs with these numbers.

        By default they are the inputs in order.
        """
        remaining = iter(numbers or range(len(tensors_in(arguments))))

        def encode(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return list(map(encode, value))
            if not isinstance(value, Tensor):
                return _encode_plain(value)
            described = {"tensor": next(remaining), "dtype": _name_of(value.dtype)}
            if not _STRIDE_TAGS.isdisjoint(op.tags) and not value.is_contiguous():
                described["order"] = list(value.dim_order())
            return described

        return cls(op, {name: encode(value) for name, value in arguments.items()})

    @classmethod
    def parse(cls, name: str, config: str) -> "Call":
        op, arguments = find_op(name), json.loads(config) if config else None
        if not isinstance(arguments, dict | None):
            raise ValueError("its config is no JSON object")
        return cls(op, arguments)

    @property
    def name(self) -> str:
        return str(self.op.name())

    @property
    def config(self) -> str:
        return "" if self.arguments is None else json.dumps(self.arguments)

    def require_capturable(self) -> None:
        if torch.Tag.cudagraph_unsafe in self.op.tags:
            raise Unsupported("is tagged cudagraph_unsafe, so a graph cannot hold it")

    def _bind(self, inputs: Sequence[Tensor], device: torch.device) -> dict[str, Any]:
        tensors: dict[int, Tensor] = {}

        def decode(value: Any) -> Any:
            match value:
                case [*items]:
                    return list(map(decode, items))
                case {"tensor": number}:
                    if number not in tensors:
                        tensors[number] = _as_described(inputs[number], value)
                    return tensors[number]
                case {"torch": name}:
                    return _constant(name)
                case {"float": text}:
                    return float(text)
                case {"complex": text}:
                    return complex(text)
                case {"device": _}:
                    return device
            return value

        if self.arguments is None:
            names = [formal.name for formal in self.op._schema.arguments]
            return dict(zip(names[: len(inputs)], inputs, strict=True))
        return {name: decode(value) for name, value in self.arguments.items()}

    def evaluate(self, inputs: Sequence[Tensor], device: torch.device) -> list[Tensor]:
        """Makes the call. Returns the tensors that it has written, and then its results."""
        arguments = self._bind(inputs, device)
        returned = self.op(**arguments)
        written = [arguments.get(name) for name in written_names(self.op)]
        return list(map(as_real, tensors_in([written, returned])))

    def __call__(self, inputs: Sequence[Tensor], results: Sequence[Tensor], device: Any) -> None:
        values = self.evaluate(inputs, device)
        actual, expected = _describe_types(values), _describe_types(results)
        if actual != expected:
            raise RuntimeError(f"the op gave ({actual}), but was compiled to give ({expected})")
        for result, value in zip(results, values, strict=True):
            if value.data_ptr() != result.data_ptr():
                result.view(value.dtype).copy_(value)


def _describe_types(tensors: Sequence[Tensor]) -> str:
    """A program's integers have no sign."""
    return ", ".join(f"{_name_of(x.dtype).removeprefix('u')}{list(x.shape)}" for x in tensors)
