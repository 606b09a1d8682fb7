"""Describes the caller's tensors to the C API. PyTorch is used only if it is already imported."""

import ctypes
import functools
import math
import sys
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_int64, c_void_p, py_object
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._capi import DL_CPU, DL_CUDA, DLDataType, DLDevice, DLManagedTensorVersioned, DLTensor

HOST = DLDevice(DL_CPU, 0)
_INT, _UINT, _FLOAT, _BFLOAT, _COMPLEX, _BOOL = 0, 1, 2, 4, 5, 6
_FLOAT8_E4M3FN, _FLOAT8_E5M2 = 10, 12

# An element type's name in NumPy and PyTorch, and its DLPack code and bits.
_ELEMENTS = {
    "i1": ("bool", _BOOL, 8),
    "bf16": ("bfloat16", _BFLOAT, 16),
    "f8E4M3FN": ("float8_e4m3fn", _FLOAT8_E4M3FN, 8),
    "f8E5M2": ("float8_e5m2", _FLOAT8_E5M2, 8),
    **{f"i{bits}": (f"int{bits}", _INT, bits) for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": (f"uint{bits}", _UINT, bits) for bits in (8, 16, 32, 64)},
    **{f"f{bits}": (f"float{bits}", _FLOAT, bits) for bits in (16, 32, 64)},
    **{f"complex{bits}": (f"complex{bits}", _COMPLEX, bits) for bits in (64, 128)},
}
_DATA_TYPES = {name: DLDataType(code, bits, 1) for name, code, bits in _ELEMENTS.values()}
_ELEMENT_NAMES = {(code, bits): element for element, (_, code, bits) in _ELEMENTS.items()}

_get_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_is_capsule_named = ctypes.PYFUNCTYPE(c_int, py_object, c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_DLPACK_VERSION = (1, 0)
_READ_ONLY, _COPIED = 1, 2


@dataclass(frozen=True)
class TensorType:
    element: str
    shape: tuple[int, ...]

    @classmethod
    def parse(cls, text: str) -> "TensorType":
        *shape, element = text.split("x")
        return cls(element, tuple(map(int, shape)))

    @classmethod
    def of(cls, tensor: DLTensor) -> "TensorType":
        element = _ELEMENT_NAMES.get((tensor.dtype.code, tensor.dtype.bits), "(unknown type)")
        return cls(element, tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ())

    def __str__(self) -> str:
        return "x".join([*map(str, self.shape), self.element])

    @property
    def dtype_name(self) -> str:
        return _ELEMENTS[self.element][0]

    @functools.cached_property
    def byte_size(self) -> int:
        return math.prod(self.shape) * _ELEMENTS[self.element][2] // 8

    def at(self, address: int, device: DLDevice) -> DLTensor:
        """Describes a dense tensor of this type."""
        return _make(address, device, _DATA_TYPES[self.dtype_name], self.shape, None)


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_tensor(value: object) -> bool:
    return hasattr(value, "__dlpack__")


def find_owner(value: Any) -> Any:
    """Returns what a tensor's memory belongs to: its storage, or the array that it is a view of."""
    if is_torch(value):
        return value.untyped_storage()
    while getattr(value, "base", None) is not None:
        value = value.base
    return value


def _make(
    address: int,
    device: DLDevice,
    dtype: DLDataType,
    shape: Sequence[int],
    strides: Sequence[int] | None,
) -> DLTensor:
    extents = c_int64 * len(shape)
    steps = None if strides is None else extents(*strides)
    return DLTensor(address, device, len(shape), dtype, extents(*shape), steps)


def _find_data_type(name: str, what: str) -> DLDataType:
    if name not in _DATA_TYPES:
        raise ValueError(f"{what}: tensors of {name} are not supported")
    return _DATA_TYPES[name]


class View:
    """A DLTensor, with what keeps its memory alive.

    Where DLPack cannot describe the value, it is a copy if `may_copy`, and otherwise an error.
    """

    def __init__(self, value: Any, what: str, *, may_copy: bool = True, stream: int = 0) -> None:
        self.owner = value
        # Whether it was made from a Python number, or came through DLPack.
        self.is_number = self.is_foreign = False
        self.is_read_only = False
        if is_torch(value):
            self.tensor = self._describe_torch(what, may_copy)
        elif isinstance(value, np.ndarray | np.generic):
            self.tensor = self._describe_numpy(what, may_copy)
        elif is_tensor(value):
            self.is_foreign = True
            self.tensor = self._describe_dlpack(what, may_copy, stream)
        else:
            raise TypeError(f"{what}: expected a tensor, got {type(value).__name__}")

    @property
    def address(self) -> int:
        return int((self.tensor.data or 0) + self.tensor.byte_offset)

    def _describe_torch(self, what: str, may_copy: bool) -> DLTensor:
        value = self.owner
        if value.layout is not sys.modules["torch"].strided or value.is_nested:
            raise ValueError(f"{what}: expected a dense tensor, got a sparse or nested one")
        if hasattr(type(value), "__tensor_flatten__"):
            raise ValueError(f"{what}: expected a plain tensor, got a {type(value).__name__}")
        if value.is_neg() and not may_copy:
            raise ValueError(f"{what}: a lazily negated view cannot be used in place")
        self.owner = value = value.resolve_neg()
        kind = {"cpu": DL_CPU, "cuda": DL_CUDA}.get(value.device.type)
        if kind is None:
            raise ValueError(f"{what}: expected a tensor with data, got one on {value.device}")
        dtype = _find_data_type(str(value.dtype).removeprefix("torch."), what)
        device = DLDevice(kind, value.device.index or 0)
        return _make(value.data_ptr(), device, dtype, value.shape, value.stride())

    def _describe_numpy(self, what: str, may_copy: bool) -> DLTensor:
        array = np.asarray(self.owner)
        if not array.dtype.isnative or any(step % array.itemsize for step in array.strides):
            if not may_copy:
                raise ValueError(f"{what}: a byte-swapped or packed array cannot be used in place")
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        self.is_read_only = isinstance(self.owner, np.generic) or not array.flags.writeable
        self.owner = array
        strides = [step // array.itemsize for step in array.strides]
        dtype = _find_data_type(array.dtype.name, what)
        return _make(array.ctypes.data, HOST, dtype, array.shape, strides)

    def _describe_dlpack(self, what: str, may_copy: bool, stream: int) -> DLTensor:
        # The producer makes our stream wait for its own. To DLPack, the default stream is 1.
        is_on_gpu = self.owner.__dlpack_device__()[0] == DL_CUDA
        options = {"stream": stream or 1} if is_on_gpu else {}
        # The capsule is not marked as used, so it frees the tensor when it is dropped.
        try:
            self.owner = self.owner.__dlpack__(max_version=_DLPACK_VERSION, **options)
        except TypeError:  # The protocol has a producer from before version 1 say so like this.
            self.owner = self.owner.__dlpack__(**options)
        if _is_capsule_named(self.owner, b"dltensor"):
            return DLTensor.from_address(_get_capsule_pointer(self.owner, b"dltensor"))

        address = _get_capsule_pointer(self.owner, b"dltensor_versioned")
        managed = DLManagedTensorVersioned.from_address(address)
        if managed.major != _DLPACK_VERSION[0]:
            raise ValueError(f"{what}: expected version 1 of DLPack, got {managed.major}")
        if managed.flags & _COPIED and not may_copy:
            raise ValueError(f"{what}: its library gave a copy, which cannot be used in place")
        self.is_read_only = bool(managed.flags & _READ_ONLY)
        tensor: DLTensor = managed.tensor
        return tensor


def view_scalar(value: bool | int | float, expected: TensorType, what: str) -> View:
    """Converts a Python number to the expected element type, if that loses no more than digits."""
    name = expected.dtype_name
    is_float = "float" in name
    is_unfit = (isinstance(value, float) and not is_float) or (
        name == "bool" and value not in (0, 1)
    )
    if is_unfit or name.startswith("float8"):
        raise ValueError(f"{what}: expected {expected}, got the {type(value).__name__} {value!r}")
    if not is_float and name != "bool" and not np.iinfo(name).min <= value <= np.iinfo(name).max:
        raise ValueError(f"{what}: {value} is out of the range of {expected.element}")
    if name == "bfloat16":
        bits = int(np.float32(value).view(np.uint32))
        array = np.array((bits + 0x7FFF + (bits >> 16 & 1)) >> 16, np.uint16)
    else:
        array = np.array(value, name)
    view = View(array, what)
    view.tensor.dtype, view.is_number = _DATA_TYPES[name], True
    return view
