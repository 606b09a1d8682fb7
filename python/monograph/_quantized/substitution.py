"""Has modules widen each quantized weight where it is read, and then puts them back as they were.

For that time a module has a class of its own, in which the weight is a property, and its buffers
hold the weight's plain tensors. So neither export nor Dynamo meets a library's code or classes, and
an eager run widens one weight at a time.
"""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from .._errors import CompileError
from .._importer.tracing import tracing_lock
from .._ir.text import Location, Unsupported
from . import compressed, torchao
from .derived import Derived
from .encoding import ROLES, Encoding, Quantized, dequantize


def _buffer_name(weight: str, role: str) -> str:
    return f"quantized_{weight}_{role}"


def _widening_property(name: str, weight: Quantized) -> property:
    buffers = [_buffer_name(name, role) if role in weight.tensors else None for role in ROLES]
    encoding, device = tuple(weight.encoding), weight.tensors["numbers"].device.type
    follows_autocast = weight.follows_autocast

    def widen(module: torch.nn.Module) -> Any:
        if not follows_autocast and torch.is_autocast_enabled(device):
            raise RuntimeError(
                f"torchao's products with '{name}' do not follow autocast; turn that off and"
                " convert the model before quantizing it, or use IntxWeightOnlyConfig"
            )
        return dequantize(*[buffer and getattr(module, buffer) for buffer in buffers], *encoding)

    return property(widen)


def _set(undo: contextlib.ExitStack, module: torch.nn.Module, name: str, value: object) -> None:
    undo.callback(object.__setattr__, module, name, getattr(module, name))
    object.__setattr__(module, name, value)


def _substitute(
    undo: contextlib.ExitStack, module: torch.nn.Module, weights: Mapping[str, Quantized]
) -> None:
    if not weights:
        return
    members = {name: _widening_property(name, weight) for name, weight in weights.items()}
    added = {_buffer_name(n, role): t for n, w in weights.items() for role, t in w.tensors.items()}
    moved = {id(tensor) for tensor in added.values()}

    def others(table: Mapping[str, Any]) -> dict[str, Any]:
        return {n: t for n, t in table.items() if n not in weights and id(t) not in moved}

    _set(undo, module, "_parameters", others(module._parameters))
    _set(undo, module, "_buffers", others(module._buffers) | added)
    _set(undo, module, "__class__", type(type(module).__name__, (type(module),), members))


@contextlib.contextmanager
def _refusing(subject: str, location: Location | None) -> Iterator[None]:
    try:
        yield
    except Unsupported as problem:
        raise CompileError(f"{location or Location()}: {subject} {problem}") from None


@contextlib.contextmanager
def kept_compressed(
    modules: Mapping[str, torch.nn.Module], location: Location | None
) -> Iterator[list[Derived]]:
    """Lets the layers of a compressed-tensors checkpoint run without being decompressed."""
    derived = []
    with tracing_lock, contextlib.ExitStack() as undo:
        for path, module in modules.items():
            hooks = module._forward_pre_hooks
            kept = [item for item in hooks.items() if not compressed.is_decompression_hook(item[1])]
            if len(kept) < len(hooks):
                _set(undo, module, "_forward_pre_hooks", type(hooks)(kept))
            with _refusing(path, location):
                for name, value in compressed.without_offloading(module).items():
                    _set(undo, module, name, value)
                if compressed.is_layer(module):
                    weight, views = compressed.read(module)
                    derived += views
                    _set(undo, module, "forward", compressed.traceable_forward(module))
                    _substitute(undo, module, {"weight": weight} if weight else {})
        yield derived


@contextlib.contextmanager
def traceable_weights(
    modules: Mapping[str, torch.nn.Module], location: Location | None
) -> Iterator[list[Derived]]:
    """Lets modules be traced, and gives the tensors that they hold in place of their own.

    Errors name a module by its key in `modules`.
    """
    by_source: dict[int, Derived] = {}
    with kept_compressed(modules, location) as views, contextlib.ExitStack() as undo:
        for path, module in modules.items():
            weights = {}
            for name, tensor in (*module._parameters.items(), *module._buffers.items()):
                if tensor is None or not torchao.is_torchao(tensor):
                    continue
                if id(tensor) not in by_source:
                    with _refusing(f"{path}.{name}", location):
                        by_source[id(tensor)] = Derived.make(tensor, torchao.read)
                derived = by_source[id(tensor)]
                assert isinstance(derived.form, Encoding)
                follows_autocast = torchao.follows_autocast(tensor)
                weights[name] = Quantized(derived.parts, derived.form, follows_autocast)
            _substitute(undo, module, weights)
        yield [*views, *by_source.values()]
