"""Pools of device memory, and the tensors that are made from them."""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_void_p, py_object
from typing import Any

import numpy as np

from . import _capi, _devices, _streams
from ._capi import library
from ._devices import Device, DeviceLike
from ._tensors import TensorType, View, find_owner, is_tensor

_new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
# A capsule keeps the address of its name.
_CAPSULE_NAME = _capi.immortal(b"dltensor")


# The torch.cuda.MemPool and the device index behind each pool that has them, by its context.
_torch_pools: dict[int, tuple[Any, int]] = {}


def _allocate_from_torch(context: int, size: int) -> int | None:
    torch = sys.modules["torch"]
    pool, index = _torch_pools[context]
    try:
        with torch.cuda.use_mem_pool(pool, index):
            memory = torch.empty(size, dtype=torch.uint8, device=index)
    except torch.OutOfMemoryError:
        return None
    # PyTorch may have work on this memory in its current stream, which ours does not follow.
    if not torch.cuda.is_current_stream_capturing():
        torch.cuda.current_stream(index).synchronize()
    _capi.loans[context, memory.data_ptr()] = memory, pool
    return int(memory.data_ptr())


_ALLOCATE = _capi.immortal(_capi.Allocate(_allocate_from_torch))


class MemPool:
    """A caching allocator, which lasts as long as anything that lies in it.

    Its memory comes from the device, or from `source`: a torch.cuda.MemPool, or a dense tensor
    whose bytes are then all that it has. Programs that are backed by one MemPool share their
    arenas, and so take turns.
    """

    def __init__(self, source: Any = None, *, device: DeviceLike = None, name: str = "") -> None:
        context = next(_capi.loan_contexts)
        native = None
        if is_tensor(source):
            native = self._lend_tensor(source, context)
        elif source is None:
            self._device = _devices.resolve(device)
        elif "torch" in sys.modules and isinstance(source, sys.modules["torch"].cuda.MemPool):
            self._device = _devices.resolve("cuda" if device is None else device)
            native = _capi.PoolSource(context, allocate=_ALLOCATE, release=_capi.END_LOAN)
        else:
            raise TypeError(f"expected a tensor or a torch.cuda.MemPool, got {type(source)}")
        arguments = (name or f"MemPool {context}").encode(), native and byref(native)
        self._adopt(_capi.create(library().mgPoolCreate, self._device.handle, *arguments))
        if native and not native.memory:
            _torch_pools[context] = source, self._device.index
            _capi.release_with(self, _torch_pools.pop, context)

    def _lend_tensor(self, source: Any, context: int) -> _capi.PoolSource:
        view = View(source, "a pool's memory", may_copy=False)
        tensor, kind = view.tensor, TensorType.of(view.tensor)
        if (
            len(kind.shape) != 1
            or not kind.byte_size
            or (tensor.strides and tensor.strides[0] != 1)
        ):
            raise ValueError(f"a pool's memory must be a dense, nonempty vector, got {kind}")
        if view.is_read_only:
            raise ValueError("a pool's memory must be writable")
        is_on_gpu = tensor.device.type == _capi.DL_CUDA
        self._device = _devices.resolve(f"cuda:{tensor.device.index}" if is_on_gpu else "cpu")
        _streams.wait_for_current(self._device, "a pool cannot take over memory")
        _capi.loans[context, view.address] = view, find_owner(source)
        return _capi.PoolSource(context, view.address, kind.byte_size, release=_capi.END_LOAN)

    def _adopt(self, handle: int) -> None:
        self._handle = handle
        self.id: int = library().mgPoolId(handle)
        _capi.release_with(self, library().mgPoolRelease, handle)

    @classmethod
    def _from_handle(cls, handle: int, device: Device) -> "MemPool":
        pool = cls.__new__(cls)
        pool._device = device
        pool._adopt(handle)
        return pool

    @classmethod
    def _of_device(cls, device: Device) -> "MemPool":
        return cls._from_handle(_capi.create(library().mgPoolGetDefault, device.handle), device)

    @property
    def device(self) -> str:
        return str(self._device)

    def use_count(self) -> int:
        """Counts this object, and the programs and tensors that keep the pool alive."""
        return int(library().mgPoolUseCount(self._handle))

    def __eq__(self, other: object) -> bool:
        return self.id == other.id if isinstance(other, MemPool) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<monograph.runtime.MemPool {self.id} on {self._device}>"


def as_pool(backing: Any, device: DeviceLike) -> MemPool:
    return backing if isinstance(backing, MemPool) else MemPool(backing, device=device)


def graph_pool_handle() -> MemPool:
    """Returns a new pool, for programs that never run at once to share one arena."""
    return MemPool()


class _Active(threading.local):
    pools: tuple[MemPool, ...] = ()


_active = _Active()


@contextmanager
def use_mem_pool(pool: Any, device: DeviceLike = None) -> Iterator[None]:
    """On this thread, backs the default pool of the programs that are loaded, and of the results
    of the calls that are made, on the pool's device. The innermost block wins.
    """
    previous = _active.pools
    _active.pools = (as_pool(pool, device), *previous)
    try:
        yield
    finally:
        _active.pools = previous


def active_pool(device: Device) -> MemPool | None:
    for pool in _active.pools:
        if pool._device is device:
            return pool
    return None


class Buffer:
    """A dense tensor in a pool, which any array library can take over without a copy."""

    def __init__(self, pool: MemPool, kind: TensorType, stream: int) -> None:
        self.pool_id = pool.id
        self._device, self._kind, self._stream = pool._device, kind, stream
        native = library()
        self._handle = _capi.create(native.mgBufferAllocate, pool._handle, kind.byte_size, stream)
        _capi.release_with(self, native.mgBufferRelease, self._handle)
        self.address: int = native.mgBufferData(self._handle)

    def as_type(self, kind: TensorType) -> "Buffer":
        """Has later arrays see only the first elements, in another shape."""
        self._kind = kind
        return self

    def to_array(self, module: Any) -> Any:
        """Returns it as an array of `module`, such as torch, numpy or cupy."""
        if module is np:
            if self._device.kind != "cpu":
                raise TypeError("a result on a GPU needs PyTorch or CuPy; import one of them")
            data = np.asarray(self)
            return data.view(np.dtype(self._kind.dtype_name)).reshape(self._kind.shape)
        if module.__name__ != "torch":
            return module.from_dlpack(self)
        tensor = module.from_dlpack(self._export())
        storage = tensor.untyped_storage()
        storage._monograph_pool_id, storage._monograph_stream = self.pool_id, self._stream
        return tensor

    @property
    def __array_interface__(self) -> dict[str, Any]:
        shape = (self._kind.byte_size,)
        return {"version": 3, "data": (self.address, False), "typestr": "|u1", "shape": shape}

    def _export(self) -> Any:
        like = self._kind.at(0, self._device.dlpack)
        managed = _capi.create(library().mgBufferExport, self._handle, byref(like))
        return _new_capsule(managed, _CAPSULE_NAME, None)

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        # To DLPack, None and 1 are the default stream, and -1 asks for no ordering.
        handle = 0 if stream in (None, 1) else stream
        if self._device.kind == "cuda" and handle is not None and handle not in (-1, self._stream):
            borrow = _streams.Stream._borrow
            borrow(self._device, handle).wait_stream(borrow(self._device, self._stream))
        return self._export()

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device.dlpack.type, self._device.index if self._device.kind == "cuda" else 0
