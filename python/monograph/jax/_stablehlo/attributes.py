"""Turns the attributes of jaxlib's MLIR into Python values."""

import re
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

# The floats that the bindings cannot put in a NumPy array.
_NARROW_FLOATS = {"bf16": jnp.bfloat16, "f8E4M3FN": jnp.float8_e4m3fn, "f8E5M2": jnp.float8_e5m2}

_STRUCTURES = {
    "#stablehlo.conv<": stablehlo.ConvDimensionNumbers,
    "#stablehlo.dot<": stablehlo.DotDimensionNumbers,
    "#stablehlo.gather<": stablehlo.GatherDimensionNumbers,
    "#stablehlo.scatter<": stablehlo.ScatterDimensionNumbers,
}
_ENUM_CASE = re.compile(r"#\w+(?:<\w+ |\.\w+<)(\w+)>")


def _parse_narrow_floats(text: str, dtype: Any) -> Any:
    """Many elements are printed as bytes. A few are a list, with infinities and NaN as bits."""
    body = text[len("dense<") : text.index(">")]
    if body.startswith('"0x'):
        return np.frombuffer(bytes.fromhex(body[3:-1]), dtype)
    bits = np.dtype(f"u{np.dtype(dtype).itemsize}")
    numbers = [
        np.array(int(word, 16), bits).view(dtype) if "x" in word else np.array(float(word), dtype)
        for word in re.findall(r"[^\[\], ]+", body)
    ]
    return np.array(numbers, dtype)


def _read_elements(attribute: Any) -> Any:
    """A tensor that repeats one value takes the memory of one."""
    shape, narrow = attribute.type.shape, _NARROW_FLOATS.get(str(attribute.type.element_type))
    if narrow is None:
        elements = np.asarray(attribute)
        if not attribute.is_splat:
            return elements.copy()
        return np.broadcast_to(elements.flat[0], shape)
    elements = _parse_narrow_floats(str(attribute), narrow)
    return np.broadcast_to(elements[0], shape) if attribute.is_splat else elements.reshape(shape)


def read_attribute(attribute: Any) -> Any:
    """An enumerator becomes its name, and what has no Python form becomes its text."""
    match attribute:
        case ir.BoolAttr() | ir.IntegerAttr() | ir.FloatAttr() | ir.FlatSymbolRefAttr():
            return attribute.value
        case ir.StringAttr():
            return attribute.value_bytes.decode(errors="replace")
        case ir.DenseI64ArrayAttr() | ir.DenseBoolArrayAttr():
            return list(attribute)
        case ir.DenseElementsAttr():
            return _read_elements(attribute)
        case ir.ArrayAttr():
            return [read_attribute(item) for item in attribute]
        case ir.DictAttr():
            items = (attribute[n] for n in range(len(attribute)))
            return {item.name: read_attribute(item.attr) for item in items}
    text = str(attribute)
    for prefix, structure in _STRUCTURES.items():
        if text.startswith(prefix):
            return structure(attribute)
    case = _ENUM_CASE.fullmatch(text)
    return case[1] if case else text
