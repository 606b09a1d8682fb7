"""Judges what a traced call has left changed in the objects that are older than it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.utils import _pytree as pytree

from . import heap
from .errors import Refusal, side_effect
from .heap import ATTRIBUTE, MISSING, Contents, Heap
from .known import untraced
from .recording import SYMBOLIC, Recorder, Region
from .session import Session


def _listing(recorder: Recorder, nodes: Sequence[fx.Node]) -> list[Any]:
    """Returns what is equal for two runs of nodes that compute the same from the same operands."""
    nodes = recorder.with_nested(nodes)
    numbering = {node: number for number, node in enumerate(nodes)}

    def describe(node: fx.Node) -> Any:
        if node.op == "get_attr":
            held = getattr(recorder.tracer.root, str(node.target), None)
            is_literal = any(user.name.startswith("lift_fresh") for user in node.users)
            if type(held) is torch.Tensor and is_literal:
                with untraced():
                    return held.dtype, repr(held.tolist())
            return id(held) if isinstance(held, torch.Tensor) else None
        operands = fx.map_arg((node.args, node.kwargs), lambda n: ("node", numbering.get(n, n)))
        return node.target, repr(operands)

    return list(map(describe, nodes))


def _outline(value: Any) -> Any:
    """Returns what a later call could decide by. A tensor's elements would show in its trace."""

    def leaf(item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            return item.dtype, str(item.shape)
        if isinstance(item, np.ndarray):
            return item.dtype, item.shape, item.tobytes()
        is_plain = isinstance(item, int | float | str | np.generic | None)
        return repr(item) if is_plain else type(item) if isinstance(item, SYMBOLIC) else id(item)

    leaves, structure = pytree.tree_flatten(value)
    return list(map(leaf, leaves)), structure


def _scratch_slots(outside: Heap, changes: Mapping[int, Contents]) -> dict[tuple[int, str], Any]:
    """Outlines the changed attributes of libraries' objects, such as a scheduler."""
    return {
        (number, name): _outline(now.get((kind, name), MISSING))
        for number, now in changes.items()
        if not isinstance(holder := outside.holders[number], torch.nn.Module | type)
        and heap.is_of_library(type(holder))
        for kind, name in heap.differences(outside.saved[number], now)
        if kind == ATTRIBUTE
    }


def _forgive_scratch(session: Session, call: Callable[[], Any], nodes: Sequence[fx.Node]) -> None:
    """Such an object may keep notes, if a second call does just what the first one did."""
    outside, recorder = session.outside, session.recorder
    changes = outside.changes()
    if not (slots := _scratch_slots(outside, changes)):
        return
    roll_back, region = session.checkpoint(), Region()
    try:
        with session.known.inside(region), recorder.recording(region):
            call()
        is_repeated = _listing(recorder, nodes) == _listing(recorder, region.nodes)
    except (Exception, Refusal):
        is_repeated = False
    if not is_repeated:
        names = [outside.name_of(outside.holders[n], (ATTRIBUTE, name)) for n, name in slots]
        raise Refusal(
            f"a call changes {', '.join(names[:3])}, and a second call would do something else for"
            " that; set the object up anew at the start of the function"
        )
    if slots == _scratch_slots(outside, outside.changes()):
        session.notes.scratch.update(slots)
    roll_back()
    outside.restore()
    for number, now in changes.items():
        if not any(holder == number for holder, _ in slots):
            heap.fill(outside.holders[number], now)


def settle(session: Session, call: Callable[[], Any], nodes: Sequence[fx.Node]) -> None:
    """Ends the trace of a call, which has made `nodes`."""
    for promise in session.promises:
        if heap.differences(promise.contents, heap.contents(promise.holder)):
            raise promise.refusal
    if session.known.has_stale_answer():
        raise Refusal(
            "a call writes a tensor from outside the function, and also decides by its value;"
            " register it with register_buffer, or pass it as an argument"
        )
    _forgive_scratch(session, call, nodes)
    outside = session.outside
    for effect in session.effects:
        old, now = outside.saved[id(effect.holder)], heap.contents(effect.holder)
        if effect.key in heap.differences(old, now):
            raise side_effect(outside.name_of(effect.holder, effect.key), effect.place)
