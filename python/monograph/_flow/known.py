"""Computes the tensors that depend on no argument, weight or random number.

It follows the trace node by node, and notes which memory holds such values. The ops themselves are
run, on real tensors and in their order, only once a value is asked for.
"""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import fx
from torch._subclasses import FakeTensor
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.utils import _pytree as pytree

from .._importer.aliases import written_arguments
from .._importer.graph import node_location
from .._importer.registry import named_arguments, op_name
from .._importer.rewriting import example
from .errors import Refusal
from .recording import Recorder, Region

_Plain = TypeVar("_Plain")
_PLAIN_TENSORS = (torch.Tensor, FakeTensor)
UNKNOWN: Any = object()
# A larger result is left to the program, so that a trace needs little memory.
_MAX_ELEMENTS = 1 << 17


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """Lets ops run on real tensors."""
    with (
        torch._C.DisableTorchFunction(),
        disable_proxy_modes_tracing(),
        unset_fake_temporarily(),
        torch._C._DisableAutocast(),
    ):
        yield


def plain(value: Any, kind: Callable[[Any], _Plain]) -> _Plain:
    """Converts a value that is known."""
    with untraced():
        return kind(value)


@dataclasses.dataclass(eq=False)
class _Memory:
    # Holding the storage keeps its address from being used again.
    storage: torch.UntypedStorage
    # Where it was made. A write from anywhere else may or may not happen.
    region: Region | None
    is_known: bool
    serial: int
    # The tensors from outside the trace that its contents come from.
    sources: frozenset[torch.Tensor] = frozenset()
    is_outside: bool = False
    # Whether NumPy has an array of it, which would not see a write.
    is_exposed: bool = False


def _tensors_in(value: Any) -> list[torch.Tensor]:
    leaves = pytree.tree_leaves(value)
    kinds = (*_PLAIN_TENSORS, torch.nn.Parameter)
    return [x for x in leaves if type(x) in kinds and x.layout == torch.strided]


def _is_repeatable(node: fx.Node) -> bool:
    name = op_name(node.target)
    if not isinstance(node.target, torch._ops.OpOverload):
        return name.startswith("python::") and example(node) is not None and bool(node.args)
    is_random = torch.Tag.nondeterministic_seeded in node.target.tags
    return name.startswith("aten::") and not is_random and "empty" not in name


class Known:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._cursor = recorder.graph._root
        self._region: Region | None = None
        self._memories: dict[int, _Memory] = {}
        # The nodes that can be computed, each with its sources.
        self._sources: dict[fx.Node, frozenset[torch.Tensor]] = {}
        # With their arguments, which a node loses when it is moved to a subgraph.
        self._pending: list[tuple[fx.Node, Any, Any]] = []
        self._values: dict[fx.Node, Any] = {}
        # The memory that was known until a branch or loop wrote it.
        self.forgotten: list[_Memory] = []
        self.answer_count = 0
        # The tensors from outside that the answers have depended on.
        self.consulted: set[torch.Tensor] = set()

    def _memory_of(self, tensor: torch.Tensor, is_known: bool = False) -> _Memory:
        if not isinstance(tensor, FakeTensor):
            with untraced():
                fake = self._recorder.fake_mode.from_tensor(tensor, static_shapes=True)
            is_new = fake.untyped_storage()._cdata not in self._memories
            memory = self._memory_of(fake, not isinstance(tensor, torch.nn.Parameter))
            if is_new:
                memory.is_outside, memory.sources = True, frozenset([tensor])
            return memory
        storage = tensor.untyped_storage()
        if storage._cdata not in self._memories:
            self._memories[storage._cdata] = _Memory(
                storage, self._region, is_known, len(self._memories)
            )
        return self._memories[storage._cdata]

    def _memories_of(self, node: fx.Node) -> list[_Memory]:
        value = self._values.get(node) if node.op == "get_attr" else example(node)
        return list(map(self._memory_of, _tensors_in(value)))

    def _sources_of(self, nodes: list[fx.Node]) -> frozenset[torch.Tensor] | None:
        """Returns None unless the present values of all the nodes are known."""
        if not all(node in self._sources for node in nodes):
            return None
        memories = [memory for node in nodes for memory in self._memories_of(node)]
        if not all(memory.is_known for memory in memories):
            return None
        return frozenset().union(*(self._sources[n] for n in nodes), *(m.sources for m in memories))

    def _visit(self, node: fx.Node) -> None:
        if node.op == "get_attr":
            held = getattr(self._recorder.tracer.root, str(node.target), None)
            if type(held) in (torch.Tensor, torch.nn.Parameter) and not held.is_meta:  # type: ignore[union-attr]
                self._values[node], self._sources[node] = held, frozenset()
            return
        is_candidate = node.op == "call_function" and _is_repeatable(node)
        sources = self._sources_of(node.all_input_nodes) if is_candidate else None
        for memory in self._written_by(node):
            if memory.is_exposed:
                memory.is_exposed = False
                raise Refusal(
                    "a tensor is written after its numpy() was taken; call that on a clone()",
                    str(node_location(node) or ""),
                )
            if sources is not None and memory.region is self._region and not memory.is_outside:
                memory.sources |= sources
                continue
            if memory.is_known and (memory.region is not self._region or memory.is_outside):
                self.forgotten.append(memory)
            memory.is_known, sources = False, None
        for tensor in _tensors_in(example(node)):
            is_static = all(isinstance(size, int) for size in tensor.shape)
            is_small = is_static and math.prod(tensor.shape) <= _MAX_ELEMENTS
            if not self._memory_of(tensor, sources is not None and is_small).is_known:
                sources = None
        if sources is not None:
            self._sources[node] = sources
            self._pending.append((node, node.args, node.kwargs))

    def _written_by(self, node: fx.Node) -> list[_Memory]:
        targets: list[fx.Node] = []
        if names := written_arguments(node):
            given = named_arguments(node.target, node.args, node.kwargs)
            fx.map_arg([given[name] for name in names], targets.append)
        return [memory for target in targets for memory in self._memories_of(target)]

    def catch_up(self) -> None:
        while self._cursor._erased:
            self._cursor = self._cursor._prev
        for node in self._recorder.since(self._cursor):
            if node not in self._sources:
                self._visit(node)
        self._cursor = self._recorder.last

    @contextlib.contextmanager
    def inside(self, region: Region) -> Iterator[None]:
        self.catch_up()
        outer, self._region = self._region, region
        try:
            yield
        finally:
            self.catch_up()
            self._region = outer

    def expose(self, tensor: torch.Tensor) -> None:
        self._memory_of(tensor).is_exposed = True

    def watch(self) -> Callable[[], bool]:
        """Returns a function that says whether a second trip could get other answers than this."""
        answers, forgotten, memories = self.answer_count, len(self.forgotten), len(self._memories)
        return lambda: (
            self.answer_count > answers
            and any(
                memory.is_outside or memory.serial < memories
                for memory in self.forgotten[forgotten:]
            )
        )

    def recall(self, count: int) -> None:
        """Undoes the writes of regions that are thrown away, after the first `count`."""
        while len(self.forgotten) > count:
            self.forgotten.pop().is_known = True

    def _run_pending(self) -> None:
        pending, self._pending = self._pending, []
        with untraced():
            for node, args, kwargs in pending:
                # An op may fail on a path that is never taken. If it is, the program will say so.
                with contextlib.suppress(Exception):
                    bound: Any = fx.map_arg((args, kwargs), self._values.__getitem__)
                    value = node.target(*bound[0], **bound[1])  # type: ignore[operator]
                    # They differ under autocast.
                    if getattr(value, "dtype", None) == getattr(example(node), "dtype", None):
                        self._values[node] = value

    def values(self, *traced: Any) -> Any:
        """Returns the present values of tensors or symbolic numbers, or else `UNKNOWN`."""
        if any(isinstance(x, torch.Tensor) and type(x) not in _PLAIN_TENSORS for x in traced):
            return UNKNOWN
        nodes = [self._recorder.node_of(value) for value in traced]
        self.catch_up()
        outside = [x for x, node in zip(traced, nodes, strict=True) if node is None]
        if not all(type(x) is torch.Tensor and self._is_known_outside(x) for x in outside):
            return UNKNOWN
        inside = [node for node in nodes if node is not None]
        if (sources := self._sources_of(inside)) is None:
            return UNKNOWN
        self._run_pending()
        if not all(node in self._values for node in inside):
            return UNKNOWN
        self.answer_count += 1
        self.consulted.update(sources, outside)
        return [self._values[node] if node else x for x, node in zip(traced, nodes, strict=True)]

    def _is_known_outside(self, tensor: torch.Tensor) -> bool:
        is_plain = tensor.layout == torch.strided and not tensor.is_meta
        is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        return is_plain and not is_wrapped and self._memory_of(tensor).is_known

    def has_stale_answer(self) -> bool:
        """Says whether the call writes a tensor from outside that an answer has depended on."""
        self.catch_up()
        return not all(self._memory_of(tensor).is_known for tensor in self.consulted)
