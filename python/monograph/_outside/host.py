"""Supplies the outside ops of one program to the runtime."""

import contextlib
import ctypes
import functools
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .._ir.text import Unsupported
from ..runtime import _capi
from ..runtime._errors import DeviceFault
from ..runtime._signals import postponed_signals
from ..runtime._tensors import TensorType
from .calls import Call
from .collectives import AGREE, COLLECTIVES, Collective, Ranks, find_group, is_nccl
from .rehearsal import Kernel, plain_eager, rehearse
from .watchdog import Watchdog

# An outside op, as `mgArtifactDescribe` lists it.
Node = Mapping[str, Any]


def _key(node: Node) -> tuple[str, str, str]:
    return node["name"], node["config"], node["group"]


def _wrap(described: _capi.DLTensor, device: torch.device) -> Tensor:
    """Returns a tensor in the runtime's own memory."""
    kind = TensorType.of(described)
    dtype = getattr(torch, kind.dtype_name)
    if not kind.byte_size:
        return torch.empty(kind.shape, dtype=dtype, device=device)
    address = described.data + described.byte_offset
    memory: Any = torch._C._construct_storage_from_data_pointer(address, device, kind.byte_size)
    return torch.empty(0, dtype=dtype, device=device).set_(memory).view(kind.shape)


def _zeros(types: Sequence[str], device: torch.device) -> list[Tensor]:
    kinds = map(TensorType.parse, types)
    return [torch.zeros(k.shape, dtype=getattr(torch, k.dtype_name), device=device) for k in kinds]


def _as_stream(handle: int | None, device: torch.device) -> torch.cuda.Stream:
    return (
        torch.cuda.ExternalStream(handle, device) if handle else torch.cuda.default_stream(device)
    )


@contextlib.contextmanager
def _naming(node: Node) -> Iterator[None]:
    try:
        yield
    except (LookupError, ValueError, Unsupported) as problem:
        raise ValueError(
            f"{node['location']}: cannot supply the outside op '{node['name']}': {problem}"
        ) from problem
    except Exception as error:
        error.add_note(f"{node['location']}: in a trial of the outside op '{node['name']}'")
        raise


class _Temporaries:
    """Where the captured ops of one graph allocate. The runtime keeps it as long as that."""

    def __init__(self) -> None:
        self.pool = torch.cuda.MemPool()


class Host:
    def __init__(self, nodes: Sequence[Node], device: str) -> None:
        self._device = torch.device("cpu" if device.startswith("cpu") else device)
        is_gpu = self._device.type == "cuda"
        self._groups: dict[str, Ranks] = {}
        self._kernels: dict[tuple[str, str, str], Kernel] = {}
        self._temporaries = weakref.WeakValueDictionary[int, _Temporaries]()
        for node in nodes:
            with _naming(node):
                self._add_kernel(*_key(node))
        captured = [node for node in nodes if is_gpu and not node["on_host"]]
        self._runs_in_calls = len(captured) < len(nodes)
        collectives = [node for node in captured if node["group"]]
        # Every rank makes these in the same order here, as it does in a call.
        for node in collectives:
            self._rehearse(node)
        distinct = {str([*_key(n), n["inputs"]]): n for n in captured if not n["group"]}
        self._captured, self._thread = list(distinct.values()), threading.local()
        watched = [self._groups[name] for name in {node["group"] for node in collectives}]
        with plain_eager():
            self.watchdog = Watchdog(watched, self._device) if watched else None

        self._callback = _capi.RunOutside(self._run)
        names = sorted({node["name"] for node in nodes})
        ops = (_capi.OutsideOp(name.encode(), None, self._callback) for name in names)
        self.ops = (_capi.OutsideOp * len(names))(*ops)

    def _add_kernel(self, name: str, config: str, group: str) -> None:
        if group and group not in self._groups:
            self._groups[group] = Ranks(find_group(group))
        self._kernels[name, config, group] = (
            Collective(name, config, self._groups[group])
            if group and name in COLLECTIVES
            else Call.parse(name, config)
        )

    def _rehearse(self, node: Node) -> None:
        kernel = self._kernels[_key(node)]
        with _naming(node), plain_eager():
            inputs, results = (_zeros(node[role], self._device) for role in ("inputs", "results"))
            results[: len(node["writes"])] = [inputs[number] for number in node["writes"]]
            if node["group"] and not is_nccl(self._groups[node["group"]].group):
                raise ValueError("it was compiled for NCCL, which its group does not use")
            if isinstance(kernel, Call):
                kernel.require_capturable()
            rehearse(functools.partial(kernel, inputs, results, self._device), self._device)

    def prepare_to_capture(self) -> None:
        """Each thread has its own handles of the libraries, which it must make beforehand."""
        if not hasattr(self._thread, "is_prepared"):
            for node in self._captured:
                self._rehearse(node)
            self._thread.is_prepared = True

    @contextlib.contextmanager
    def _enqueuing(self, call: _capi.OutsideCall) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self._device.type == "cuda":
                stack.enter_context(torch.cuda.device(self._device))
                stack.enter_context(torch.cuda.stream(_as_stream(call.stream, self._device)))
            if call.graph:
                held = self._temporaries.get(call.graph) or _Temporaries()
                self._temporaries[call.graph] = held
                loan = _capi.Loan(next(_capi.loan_contexts), _capi.END_LOAN)
                _capi.loans[loan.context, None], call.temporaries[0] = held, loan
                stack.enter_context(torch.cuda.use_mem_pool(held.pool, self._device))
            yield

    def _serve(self, call: _capi.OutsideCall) -> None:
        name, config, group = call.name.decode(), call.config.decode(), call.group.decode()
        with plain_eager(), self._enqueuing(call):
            inputs = [_wrap(x, self._device) for x in call.inputs[: call.input_count]]
            results = [_wrap(x, self._device) for x in call.results[: call.result_count]]
            self._kernels[name, config, group](inputs, results, self._device)
            if name == AGREE and call.graph and self.watchdog:
                self.watchdog.count_agreement()

    def _run(self, _: object, call: Any) -> int | None:
        try:
            self._serve(call.contents)
        except BaseException as error:
            # Their tensors would outlive the memory that they lie in.
            traceback.clear_frames(error.__traceback__)
            return ctypes.cast(_capi.failures.note(error), ctypes.c_void_p).value
        return None

    def check(self) -> None:
        if self.watchdog and self.watchdog.has_fired:
            raise DeviceFault(
                f"the other ranks did not answer within {self.watchdog.timeout:g} seconds, so the"
                " process group has been aborted"
            )

    def guard(self, launch: Callable[..., None]) -> Callable[..., None]:
        """Wraps a function of the C API that launches something on a stream."""

        def guarded(subject: int, stream: int, *others: Any) -> None:
            self.check()
            with contextlib.ExitStack() as stack:
                if self._runs_in_calls:
                    stack.enter_context(postponed_signals())
                if self.watchdog:
                    stack.enter_context(self.watchdog.watching(_as_stream(stream, self._device)))
                launch(subject, stream, *others)

        return guarded
