"""Reads the layers of a compressed-tensors checkpoint, as Transformers leaves them on loading."""

import importlib
import types
from typing import Any

import torch

from .._ir.text import Unsupported
from .derived import Derived
from .encoding import Encoding, Quantized

_PACKED = "pack-quantized"
_FORMATS = (_PACKED, "naive-quantized", "int-quantized", "float-quantized")
_ADVICE = "load the model with CompressedTensorsConfig(dequantize=True)"


def _name(choice: Any) -> str:
    """The library's fields hold either members of enumerations or their values."""
    return str(getattr(choice, "value", choice))


def is_layer(module: torch.nn.Module) -> bool:
    return type(vars(module).get("quantization_scheme")).__module__.startswith("compressed_tensors")


def is_decompression_hook(hook: object) -> bool:
    """Says whether it is the hook that widens all of a model's weights at the first call."""
    return getattr(hook, "__name__", None) == "ct_decompress_hook"


def plain_table(table: Any) -> dict[str, Any]:
    """Returns a module's table of tensors, which decompressing puts behind a cache."""
    plain: dict[str, Any] = getattr(table, "offloaded_values", table)
    return plain


def without_offloading(module: torch.nn.Module) -> dict[str, Any]:
    """Returns the attributes that a module had before it was given such caches, if it has been."""
    cache: Any = module._parameters
    if plain_table(cache) is cache:
        return {}
    tables = {name: plain_table(vars(module)[name]) for name in ("_parameters", "_buffers")}
    tensors = (t for table in tables.values() for t in table.values() if t is not None)
    if any(t.device != torch.empty(0, device=cache.onload_device).device for t in tensors):
        raise Unsupported("is offloaded; load the model on one device")
    forward = vars(module).get("_original_forward_func")
    return tables | ({"forward": forward.__get__(module)} if forward else {})


def _block(arguments: Any, shape: tuple[int, int]) -> tuple[int, ...]:
    match _name(arguments.strategy):
        case "tensor":
            return shape
        case "channel":
            return 1, shape[1]
        case "group":
            return 1, arguments.group_size
        case "block":
            return tuple(arguments.block_structure)
        case other:
            raise Unsupported(f"has scales by {other}; {_ADVICE}")


def _as_bytes(words: torch.Tensor) -> tuple[dict[str, torch.Tensor], None]:
    return {"bytes": words.view(torch.uint8)}, None


def _as_matrix(table: torch.Tensor) -> tuple[dict[str, torch.Tensor], None]:
    return {"matrix": table.view(-1, 1)}, None


def _require_plain_layer(layer: Any) -> None:
    if not isinstance(layer, torch.nn.Linear | torch.nn.Embedding):
        raise Unsupported(
            f"is a quantized {type(layer).__name__}, but only linear layers and embeddings may be;"
            " use a checkpoint that does not quantize attention or its cache"
        )
    code = getattr(layer.forward, "__code__", None)
    if getattr(code, "co_name", None) != "quantized_forward":
        raise Unsupported("has had its forward replaced, as for offloading; load it on one device")


def read(layer: Any) -> tuple[Quantized | None, list[Derived]]:
    """Returns a layer's weight unless it is dense, and the views of its tensors that this holds."""
    _require_plain_layer(layer)
    scheme, status = layer.quantization_scheme, _name(layer.quantization_status)
    if scheme.weights is None or status == "decompressed":
        return None, []
    if status != "compressed":
        raise Unsupported("only simulates quantization; save it compressed, and load that")
    kind = _name(scheme.format)
    if kind == "dense":
        return None, []
    if kind not in _FORMATS:
        raise Unsupported(f"has the format {kind}; use {', '.join(_FORMATS)}, or {_ADVICE}")
    bits = scheme.weights.num_bits if kind == _PACKED else 0
    if bits and 8 % bits:
        raise Unsupported(f"packs weights of {bits} bits; use 1, 2, 4 or 8, or {_ADVICE}")

    names = {"numbers": "weight_packed" if bits else "weight", "scale": "weight_scale"}
    names |= {"zero": "weight_zero_point", "groups": "weight_g_idx"}
    tensors = {r: t for r, name in names.items() if (t := getattr(layer, name, None)) is not None}
    # The table of groups holds -1 until the columns have been reordered.
    if "groups" in tensors and (tensors["groups"] < 0).any():
        del tensors["groups"]
    views = {
        role: Derived.make(tensor, _as_matrix)
        for role, tensor in tensors.items()
        if role in ("scale", "zero") and tensor.ndim < 2
    }
    if bits == 8:
        views["numbers"] = Derived.make(tensors["numbers"], _as_bytes)
    tensors |= {role: part for role, view in views.items() for part in view.parts.values()}

    if isinstance(layer, torch.nn.Linear):
        shape = layer.out_features, layer.in_features
    else:
        shape = layer.num_embeddings, layer.embedding_dim
    packs_zeros = "zero" in tensors and _name(scheme.weights.strategy) in ("group", "channel")
    block, dtype = _block(scheme.weights, shape), tensors["scale"].dtype
    encoding = Encoding(shape, block, dtype, bits, bits if packs_zeros else 0)
    return Quantized(tensors, encoding), list(views.values())


def traceable_forward(layer: Any) -> types.MethodType:
    """Returns a method to stand in for the library's, which assigns to the weight's `data`."""
    plain, scheme = type(layer).forward, layer.quantization_scheme
    is_enabled = getattr(layer, "quantization_enabled", True)
    before, after = scheme.input_activations, scheme.output_activations
    rounded = importlib.import_module("compressed_tensors.quantization").forward_quantize

    def forward(self: Any, input: torch.Tensor) -> torch.Tensor:
        if is_enabled and before is not None:
            input = rounded(self, input, "input", before)
        output: torch.Tensor = plain(self, input)
        if is_enabled and after is not None:
            output = rounded(self, output, "output", after)
        return output

    return types.MethodType(forward, layer)
