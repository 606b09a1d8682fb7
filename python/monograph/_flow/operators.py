"""The branch and the loop of a traced graph.

They have the names, arguments and meaning of PyTorch's `cond` and `while_loop`, and are lowered
alike. But their bodies may return views and operands, take any number, and change sizes, and
tracing them again, as decomposition does, costs one pass however deeply they nest.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._ops import HigherOrderOperator
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import ProxyTorchDispatchMode
from torch.fx.experimental.symbolic_shapes import PropagateUnbackedSymInts

from .._importer.rewriting import placeholders
from .facts import Facts
from .kinds import Kind
from .recording import KIND, Recorder, Region


class _Operator(HigherOrderOperator):
    def __init__(self, counterpart: str) -> None:
        super().__init__(f"monograph_{counterpart}")  # type: ignore[no-untyped-call]
        self._counterpart = counterpart
        # Even without results it may write or check.
        fx.has_side_effect(self)

    def name(self) -> str:
        return self._counterpart

    def __call__(self, /, *args: Any) -> Any:
        return super().__call__(*args)  # type: ignore[no-untyped-call]


# What to add to the metadata of a node.
Notes = Mapping[str, Any]

BRANCH, LOOP = _Operator("cond"), _Operator("while_loop")


def emit_branch(
    recorder: Recorder, predicate: Any, arms: Sequence[Region], kinds: Sequence[Kind], notes: Notes
) -> list[torch.Tensor]:
    test = recorder.operand(predicate)
    return recorder.outline(BRANCH, arms, lambda *graphs: (test, *graphs), kinds, notes)


def emit_loop(
    recorder: Recorder,
    body: Region,
    start: Sequence[torch.Tensor],
    kinds: Sequence[Kind],
    notes: Notes,
) -> list[torch.Tensor]:
    """The first carry says whether to make another trip."""
    test = Region(parameters=body.parameters, results=body.parameters[:1])
    operands = tuple(map(recorder.operand, start))
    return recorder.outline(LOOP, [test, body], lambda *graphs: (*graphs, operands), kinds, notes)


@dataclasses.dataclass(frozen=True)
class _Body:
    """A subgraph, with the function that runs it under the transforms that are in force."""

    module: fx.GraphModule
    run: Callable[..., Any]

    @staticmethod
    def of(body: "fx.GraphModule | _Body") -> "_Body":
        if isinstance(body, _Body):
            return body
        return _Body(body, lambda *operands: PropagateUnbackedSymInts(body).run(*operands))

    def carry_kinds(self, start: Sequence[torch.Tensor]) -> list[Kind]:
        """The carries that stand for written tensors have no kind on record."""
        return [
            node.meta[KIND].starting_from(value) if KIND in node.meta else Kind.common_to([value])
            for node, value in zip(placeholders(self.module.graph), start, strict=False)
        ]


def _common_kinds(outcomes: Sequence[Sequence[torch.Tensor]]) -> list[Kind]:
    return [Kind.common_to(values) for values in zip(*outcomes, strict=True)]


def _recorder_of(mode: ProxyTorchDispatchMode) -> Recorder:
    return Recorder(mode.tracer, torch._guards.detect_fake_mode())


@BRANCH.py_impl(ProxyTorchDispatchMode)
def _trace_branch(mode: ProxyTorchDispatchMode, predicate: Any, *rest: Any) -> Any:
    *arms, operands = rest
    recorder, regions, outcomes = _recorder_of(mode), [Region(), Region()], []
    with mode:
        for arm, region in zip(arms, regions, strict=True):
            with recorder.conditionally(region):
                outcomes.append(_Body.of(arm).run(*operands))
                region.results = list(map(recorder.operand, outcomes[-1]))
        return tuple(emit_branch(recorder, predicate, regions, _common_kinds(outcomes), {}))


@LOOP.py_impl(ProxyTorchDispatchMode)
def _trace_loop(mode: ProxyTorchDispatchMode, _: Any, step: Any, start: Any, operands: Any) -> Any:
    recorder, region, body = _recorder_of(mode), Region(), _Body.of(step)
    kinds = body.carry_kinds(start)
    with mode:
        with recorder.conditionally(region):
            carries = [recorder.parameter(region, kind) for kind in kinds]
            region.results = list(map(recorder.operand, body.run(*carries, *operands)))
        return tuple(emit_loop(recorder, region, start, kinds, {}))


@BRANCH.py_impl(FakeTensorMode)
def _fake_branch(mode: Any, _: Any, *rest: Any) -> Any:
    *arms, operands = rest
    outcomes = []
    for arm in arms:
        facts = Facts(mode.shape_env)
        with mode, mode.shape_env.ignore_fresh_unbacked_symbols():
            outcomes.append(_Body.of(arm).run(*operands))
        facts.restore()
        mode.epoch += 1
    return tuple(kind.example(mode) for kind in _common_kinds(outcomes))


@LOOP.py_impl(FakeTensorMode)
def _fake_loop(mode: Any, _: Any, step: Any, start: Any, operands: Any) -> Any:
    return tuple(kind.example(mode) for kind in _Body.of(step).carry_kinds(start))


def _register_transforms(op: _Operator) -> None:
    def functionalize(context: Any, *args: Any) -> Any:
        def unwrap(argument: Any) -> Any:
            if not isinstance(argument, fx.GraphModule | _Body):
                return context.unwrap_tensors(argument)
            body = _Body.of(argument)
            return _Body(body.module, context.functionalize(body.run))

        unwrapped = list(map(unwrap, args))
        with context.redispatch_to_next():
            return context.wrap_tensors(op(*unwrapped))

    def skip_autograd(*args: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return op(*args)

    op.py_functionalize_impl(functionalize)
    op.py_impl(torch._C.DispatchKey.Autograd)(skip_autograd)


_register_transforms(BRANCH)
_register_transforms(LOOP)
