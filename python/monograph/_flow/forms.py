"""Works out what the values that several paths leave in one place have in common.

The outcome is a form: a tree whose leaves are the tensors and numbers that differ, and which become
the results of a branch or the carries of a loop.
"""

import collections
import dataclasses
import enum
import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from . import heap, numbers
from .heap import MISSING, Contents, Key
from .kinds import Kind
from .recording import SYMBOLIC

# The value on a path after which nothing reads it.
UNUSED: Any = object()
_MAX_DEPTH = 32
_COMPARABLE = (str, bytes, complex, range, frozenset, torch.dtype, torch.device, np.generic)
_NONE_MEND = "start it as a tensor of that type and shape, with a flag if need be"


class Conflict(Exception):
    """Says how the values differ and what to do, after the name of their place."""


@dataclasses.dataclass(eq=False)
class Constant:
    value: Any


@dataclasses.dataclass(eq=False)
class Leaf:
    kind: Kind
    values: Sequence[Any]
    name: str
    is_number: bool = False

    def tensor_on(self, path: int) -> torch.Tensor:
        """Traces what one of the paths yields."""
        value = self.values[path]
        if value is UNUSED:
            return self.kind.filler()
        if not isinstance(value, torch.Tensor):
            return numbers.as_tensor(value, self.kind.dtype, self.kind.device)
        return value.to(self.kind.device) if value.device != self.kind.device else value


@dataclasses.dataclass(eq=False)
class Compound:
    """A tuple, a container or an object."""

    originals: Sequence[Any]
    name: str
    parts: Mapping[Key, "Form"]


Form = Constant | Leaf | Compound


def describe(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        shape = ", ".join(str(n) if type(n) is int else "?" for n in value.shape)
        return f"a {str(value.dtype).removeprefix('torch.')} tensor of shape [{shape}]"
    if isinstance(value, SYMBOLIC):
        return f"a Python {numbers.number_type(value).__name__}"  # type: ignore[union-attr]
    if isinstance(value, list | tuple | dict):
        return f"a {type(value).__name__} of {len(value)}"
    is_short = isinstance(value, int | float | str | enum.Enum | None) and len(repr(value)) < 40
    return repr(value) if is_short else f"a {type(value).__name__}"


def _conflict(name: str, first: Any, second: Any, mend: str) -> Conflict:
    if first is MISSING or second is MISSING:
        return Conflict(f"{name} is set on only some paths; give it a value before this line")
    one, other = describe(first), describe(second)
    other = other if one != other else "another one"
    mend = _NONE_MEND if first is None or second is None else mend
    return Conflict(f"{name} is {one} on one path and {other} on another; {mend}")


def _member(name: str, key: Key) -> str:
    is_quoted = name.endswith("'")
    return name.removesuffix("'") + heap.step_to(key) + "'" * is_quoted


def _is_code(value: Any) -> bool:
    is_data = heap.is_record(value) and not issubclass(
        type(value), torch.nn.Module | heap.Transparent
    )
    return callable(value) and not is_data and not issubclass(type(value), type)


def _are_equal(first: Any, second: Any) -> bool:
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, float):
        return repr(first) == repr(second)
    return isinstance(first, (int, *_COMPARABLE)) and bool(first == second)


class Joiner:
    """Joins the values of some paths. Places that share an object on all of them go on doing so."""

    def __init__(
        self,
        changes: Sequence[Mapping[int, Contents]],
        before: heap.Heap,
        is_visible: Callable[[torch.Tensor], bool],
        choose: Callable[..., Any] | None,
    ) -> None:
        """`changes` has for each path the contents that it gave to the holders of `before`.

        `choose` makes one callable of a name and those of the paths, where that is possible.
        """
        self._choose = choose
        self._changes, self._before, self._is_visible = changes, before, is_visible
        self._joined: dict[tuple[int, ...], Form] = {}

    def join(self, name: str, values: Sequence[Any], depth: int = 0) -> Form:
        used = [value for value in values if value is not UNUSED]
        if all(_are_equal(used[0], v) for v in used) and self._is_usable(used, len(values)):
            return Constant(used[0] if used else None)
        if all(numbers.number_type(value) for value in used):
            return self._join_numbers(name, values, used)
        key = tuple(map(id, values))
        if key not in self._joined:
            has_tensor = any(isinstance(value, torch.Tensor) for value in used)
            self._joined[key] = (
                self._join_tensors(name, values, used)
                if has_tensor
                else self._join_compounds(name, values, used, depth)
            )
        return self._joined[key]

    def join_truths(self, name: str, truths: Sequence[Any]) -> Form:
        used = [truth for truth in truths if truth is not UNUSED]
        if all(isinstance(truth, bool) and truth == used[0] for truth in used):
            return Constant(used[0] if used else False)
        devices = (truth.device for truth in used if isinstance(truth, torch.Tensor))
        device = next((d for d in devices if d.type != "cpu"), torch.device("cpu"))
        return Leaf(Kind(torch.bool, device), truths, name)

    def _is_usable(self, used: Sequence[Any], path_count: int) -> bool:
        """Says whether a value means the same after the paths have met."""
        if not used or (len(used) == path_count > 1):
            return True
        value = used[0]
        if isinstance(value, torch.Tensor):
            return self._is_visible(value)
        is_data = heap.is_record(value) and not isinstance(value, torch.nn.Module)
        is_new = is_data and value not in self._before
        return not (is_new or isinstance(value, (tuple, *SYMBOLIC)))

    def _join_numbers(self, name: str, values: Sequence[Any], used: Sequence[Any]) -> Form:
        types = set(map(numbers.number_type, used))
        dtype = [dtype for plain, dtype in numbers.STORAGE.items() if plain in types][-1]
        for value in used:
            if dtype == torch.int64 and not numbers.fits(value, dtype):
                raise Conflict(f"{name} is {value} on one path, which needs more than 64 bits")
        return Leaf(Kind(dtype, torch.device("cpu")), values, name, is_number=True)

    def _join_tensors(self, name: str, values: Sequence[Any], used: Sequence[Any]) -> Form:
        tensors = [value for value in used if isinstance(value, torch.Tensor)]
        model = tensors[0]
        for value in used:
            if isinstance(value, torch.Tensor):
                is_alike = (value.dtype, value.ndim) == (model.dtype, model.ndim)
            else:
                is_number = numbers.number_type(value) is not None
                is_alike = is_number and model.ndim == 0 and numbers.fits(value, model.dtype)
            if not is_alike:
                raise _conflict(name, model, value, "give it one type and shape on all paths")
        return Leaf(Kind.common_to(tensors, len(tensors) == len(values) > 1), values, name)

    def _join_code(self, name: str, choice: Any) -> Form:
        """An option may be a choice too, whose predicate has to leave the branch."""
        parts: dict[Key, Form] = {k: Constant(v) for k, v in heap.contents(choice).items()}
        parts[heap.ATTRIBUTE, "if_true"] = self.join(name, [choice.if_true, UNUSED])
        parts[heap.ATTRIBUTE, "if_false"] = self.join(name, [UNUSED, choice.if_false])
        return Compound([choice], name, parts)

    def _join_compounds(
        self, name: str, values: Sequence[Any], used: Sequence[Any], depth: int
    ) -> Form:
        if self._choose and len(used) == len(values) and all(map(_is_code, used)):
            return self._join_code(name, self._choose(name, *used))
        model = used[0]
        other = next((v for v in used if type(v) is not type(model)), used[-1])
        is_data = isinstance(model, tuple) or heap.is_record(model)
        if type(other) is not type(model):
            raise _conflict(name, model, other, "give it one type on all paths")
        if not is_data or isinstance(model, torch.nn.Module) or depth > _MAX_DEPTH:
            mend = "only tensors and numbers may differ, so use it inside the branch or loop"
            raise _conflict(name, model, other, mend)
        tables = [
            None if value is UNUSED else changes.get(id(value), heap.contents(value))
            for value, changes in zip(values, self._changes, strict=True)
        ]
        first, *others = (table for table in tables if table is not None)
        for table, value in zip(others, used[1:], strict=True):
            if not heap.have_same_keys(table, first):
                raise _conflict(name, model, value, "give it the same members, in one order")
        parts = {
            key: self.join(
                _member(name, key), [UNUSED if t is None else t[key] for t in tables], depth + 1
            )
            for key in first
        }
        return Compound(used, name, parts)


def walk(forms: Iterable[Form]) -> list[Form]:
    """Lists some forms and their parts, each once."""
    found: dict[Form, None] = {}
    for form in forms:
        found[form] = None
        if isinstance(form, Compound):
            found.update(dict.fromkeys(walk(form.parts.values())))
    return list(found)


def signature(forms: Sequence[Form]) -> Hashable:
    """Returns what is equal for two lists of forms if one can stand for the other."""
    numbering = {form: number for number, form in enumerate(walk(forms))}

    def outline(form: Form) -> Hashable:
        if isinstance(form, Compound):
            return tuple((key, numbering[part]) for key, part in form.parts.items())
        return (form.kind.signature, form.is_number) if isinstance(form, Leaf) else None

    return tuple(map(outline, numbering)), tuple(numbering[form] for form in forms)


def _blank_like(model: Any) -> Any:
    """Makes an empty object of the same class, without running any of that class's code."""
    kind = type(model)
    native: Any = next(b for b in kind.__mro__ if inspect.isbuiltin(vars(b).get("__new__")))
    blank = native.__new__(kind)
    if issubclass(kind, collections.deque):
        collections.deque.__init__(blank, (), model.maxlen)
    elif issubclass(kind, collections.defaultdict):
        blank.default_factory = model.default_factory
    return blank


def _tuple_like(model: tuple[Any, ...], items: list[Any]) -> Any:
    is_named = hasattr(model, "_fields") and hasattr(model, "_make")
    return tuple.__new__(type(model), items) if is_named else type(model)(items)


class Builder:
    """Makes values of forms, given a tensor for each leaf."""

    def __init__(self, tensors: Mapping[Leaf, torch.Tensor]) -> None:
        self._built: dict[Form, Any] = {
            leaf: numbers.as_number(tensor) if leaf.is_number else tensor
            for leaf, tensor in tensors.items()
        }
        # The new objects that stand for mutable ones.
        self.copies: dict[Compound, Any] = {}

    def build(self, form: Form) -> Any:
        if isinstance(form, Constant):
            return form.value
        if form not in self._built and isinstance(form, Compound):
            model = form.originals[0]
            parts = {key: self.build(part) for key, part in form.parts.items()}
            if isinstance(model, tuple):
                items = [part for (kind, _), part in parts.items() if kind == heap.ITEM]
                self._built[form] = _tuple_like(model, items)
            else:
                self._built[form] = self.copies[form] = _blank_like(model)
                heap.fill(self._built[form], parts)
        return self._built[form]
