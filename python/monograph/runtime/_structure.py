"""How a call's Python arguments and results map to an entry's flat inputs and results.

The front end describes both as PyTorch's tree specs. Tuples, lists and dicts are handled here, so
that a call is quick and needs no PyTorch. Any other container is left to PyTorch, and is a tuple in
a process that does not know it.
"""

import contextlib
import functools
import importlib
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from ._tensors import is_torch

_SEQUENCES = {"builtins.tuple": tuple, "builtins.list": list}


class _Tree:
    def __init__(self, spec: dict[str, Any]) -> None:
        self._spec = spec
        self.kind = spec["type"]
        self.children = [_Tree(child) for child in spec["children_spec"]]
        self.keys = json.loads(spec["context"]) if self.kind == "builtins.dict" else None

    @functools.cached_property
    def _torch_spec(self) -> Any:
        """The spec of this container alone. It is None if a plain tuple or list stands for it."""
        if self.kind in _SEQUENCES:
            return None
        # A library such as transformers registers its containers when they are imported.
        with contextlib.suppress(ImportError, ValueError):
            importlib.import_module(self.kind.rpartition(".")[0])
        leaf: dict[str, Any] = {"type": None, "context": None, "children_spec": []}
        shallow = {**self._spec, "children_spec": [leaf] * len(self.children)}
        try:
            from torch.utils import _pytree

            return _pytree.treespec_loads(json.dumps([1, shallow]))
        except (ImportError, NotImplementedError, KeyError):
            return None

    def _split(self, value: Any, path: str) -> Sequence[Any]:
        if self.keys is not None:
            if isinstance(value, dict) and value.keys() == set(self.keys):
                return [value[key] for key in self.keys]
            expected = f"the keys {self.keys}"
            actual = f"{list(value)}" if isinstance(value, dict) else type(value).__name__
        elif self._torch_spec is None:
            if isinstance(value, tuple | list) and len(value) == len(self.children):
                return value
            expected = f"{len(self.children)} item{'s' * (len(self.children) != 1)}"
            actual = f"{len(value)}" if isinstance(value, tuple | list) else type(value).__name__
        else:
            try:
                return list(self._torch_spec.flatten_up_to(value))
            except ValueError as error:
                raise TypeError(f"{path}: {error}") from None
        raise TypeError(f"{path}: expected {expected}, got {actual}")

    def flatten(self, value: Any, path: str) -> Iterator[tuple[str, Any]]:
        if self.kind is None:
            yield path, value
            return
        keys = self.keys or range(len(self.children))
        for key, child, item in zip(keys, self.children, self._split(value, path), strict=True):
            yield from child.flatten(item, f"{path}[{key!r}]")

    def build(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        items = [child.build(leaves) for child in self.children]
        if self.keys is not None:
            return dict(zip(self.keys, items, strict=True))
        if self._torch_spec is None:
            return _SEQUENCES.get(self.kind, tuple)(items)
        return self._torch_spec.unflatten(items)


def _is_same_constant(value: Any, constant: Any) -> bool:
    # 1, 1.0 and True are equal, and so are 0.0 and -0.0, but each gives another program.
    try:
        return json.dumps(value) == json.dumps(constant)
    except (TypeError, ValueError):
        return False


def _check_layout(tensor: Any, layout: dict[str, Any], path: str) -> None:
    """What some programs mean in PyTorch depends on an input's strides, or on its offset too."""
    if list(tensor.shape) != layout["shape"]:
        return  # The library reports that.
    steps = zip(tensor.shape, tensor.stride(), layout["strides"], strict=True)
    if any(size > 1 and actual != expected for size, actual, expected in steps):
        problem = f"the strides {layout['strides']}, got {list(tensor.stride())}"
    elif layout["offset"] not in (None, tensor.storage_offset()):
        problem = f"the storage offset {layout['offset']}, got {tensor.storage_offset()}"
    else:
        return
    raise ValueError(
        f"{path}: expected {problem}, which may change what {layout['reason']} does; compile with"
        " such a tensor as the example"
    )


class Structure:
    """With no description, the arguments are the inputs, and the results are one or a tuple."""

    def __init__(self, description: dict[str, Any] | None, name: str, input_count: int) -> None:
        self._description = description
        self._name = name
        self._input_count = input_count
        self._is_positional = True
        self._parameters: list[str] = description.get("parameters", []) if description else []
        self.takes_out = False
        if description is None:
            return
        self._args, self._kwargs = _Tree(json.loads(description["in_spec"])[1]).children
        self._output = _Tree(json.loads(description["out_spec"])[1])
        self.takes_out = "out" in (self._kwargs.keys or ())
        self._is_positional = (
            not self._kwargs.children
            and all(child.kind is None for child in self._args.children)
            and description["in_leaves"] == [{"input": i} for i in range(input_count)]
        )

    def _as_traced(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Passes each argument by position or by name, as its example was."""
        count, named = len(self._args.children), dict(kwargs)
        if len(args) > len(self._parameters):
            return args, kwargs
        if twice := named.keys() & self._parameters[: len(args)]:
            raise TypeError(f"{self._name} got two values for {min(twice)!r}")
        named.update(zip(self._parameters[count:], args[count:], strict=False))
        following = itertools.takewhile(named.__contains__, self._parameters[len(args) : count])
        return (*args[:count], *map(named.pop, following)), named

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[Any]:
        """Returns the entry's inputs."""
        if self._parameters and (kwargs or len(args) != len(self._args.children)):
            args, kwargs = self._as_traced(args, kwargs)
        if self._is_positional:
            if kwargs:
                raise TypeError(f"{self._name} takes no keyword arguments, got {list(kwargs)}")
            if len(args) != self._input_count:
                raise TypeError(
                    f"wrong number of arguments for {self._name}: "
                    f"expected {self._input_count}, got {len(args)}"
                )
            return args
        assert self._description
        inputs = [None] * self._input_count
        leaves = *self._args.flatten(args, "args"), *self._kwargs.flatten(kwargs, "kwargs")
        for (path, value), leaf in zip(leaves, self._description["in_leaves"], strict=True):
            if "input" in leaf:
                inputs[leaf["input"]] = value
                if "layout" in leaf and is_torch(value):
                    _check_layout(value, leaf["layout"], path)
            elif not _is_same_constant(value, leaf["constant"]):
                raise ValueError(
                    f"{path}: {self._name} was compiled for the constant {leaf['constant']!r}, "
                    f"got {value!r}; pass a tensor, or compile it again"
                )
        return inputs

    def build(self, inputs: Sequence[Any], results: Sequence[Any]) -> Any:
        """Returns what the call returns."""
        if self._description is None:
            return results[0] if len(results) == 1 else tuple(results)
        leaves = [
            results[leaf["result"]]
            if "result" in leaf
            else inputs[leaf["input"]]
            if "input" in leaf
            else leaf["constant"]
            for leaf in self._description["out_leaves"]
        ]
        return self._output.build(iter(leaves))

    def flatten_out(self, out: Any, count: int) -> list[Any]:
        """Returns a tensor for each result, or None, given `out` in the shape of the results."""
        if self._description is None:
            tensors = list(out) if isinstance(out, tuple | list) else [out]
            if len(tensors) != count:
                raise TypeError(f"out: expected {count} tensors, got {len(tensors)}")
            return tensors
        found: list[Any] = [None] * count
        leaves = self._output.flatten(out, "out")
        for (path, value), leaf in zip(leaves, self._description["out_leaves"], strict=True):
            if "result" not in leaf or value is None:
                continue
            if found[leaf["result"]] is not None and found[leaf["result"]] is not value:
                raise ValueError(f"{path}: this result is returned twice, so it needs one tensor")
            found[leaf["result"]] = value
        return found
