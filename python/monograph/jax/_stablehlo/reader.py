"""Copies a module out of jaxlib's MLIR bindings."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import func, stablehlo

from ..._errors import CompileError
from ..._ir.dtypes import DType
from ..._ir.stages import TensorType
from ..._ir.text import Location, Unsupported
from .attributes import read_attribute
from .locations import find_user_line, find_user_line_of_uses
from .refusal import refuse
from .registry import has_rule
from .syntax import Block, Module, Op, Value

# A larger constant is given at load, which spares the compiler from parsing it.
_MOST_INLINE_ELEMENTS = 1024

_DTYPES = {dtype.type: dtype for dtype in DType if dtype is not DType.U8}


def _is_token(value: Any) -> bool:
    return str(value.type) == "!stablehlo.token"


def _read_type(kind: Any) -> tuple[TensorType, bool]:
    if not isinstance(kind, ir.RankedTensorType) or not kind.has_static_shape:
        raise Unsupported(f"has the type {kind}; use tensors of fixed shapes")
    element = str(kind.element_type)
    if (dtype := _DTYPES.get(element.removeprefix("u"))) is None:
        raise Unsupported(f"has elements of {element}, which are not supported")
    return TensorType(tuple(kind.shape), dtype), element.startswith("u") or dtype is DType.BOOL


def _read_attributes(op: Any) -> dict[str, Any]:
    """Those of a custom call are the settings for its target."""
    attributes = {key: read_attribute(op.attributes[key]) for key in op.attributes}
    if op.name == "stablehlo.custom_call":
        return attributes.get("mhlo.backend_config") or {}
    return attributes


def _expand_chlo(op: Any) -> Any:
    """Returns a module whose one function does what a CHLO op does, in StableHLO."""
    with op.context, ir.Location.unknown():
        module = ir.Module.create()
        inputs, outputs = ([value.type for value in side] for side in (op.operands, op.results))
        function = func.FuncOp("expansion", (inputs, outputs), ip=ir.InsertionPoint(module.body))
        with ir.InsertionPoint(function.add_entry_block()):
            copy = op.clone()
            for position, argument in enumerate(function.arguments):
                copy.operands[position] = argument
            func.ReturnOp(copy.results)
        copy.operation.location = ir.Location.unknown()
        stablehlo.register_stablehlo_passes()
        pipeline = "builtin.module(func.func(chlo-legalize-to-stablehlo))"
        try:
            passmanager.PassManager.parse(pipeline).run(module.operation)
        except ir.MLIRError:
            raise Unsupported("is not supported") from None
    return module


class _Reader:
    def __init__(self, module: Any) -> None:
        self.weights: dict[str, np.ndarray[Any, Any]] = {}
        self._symbols = ir.SymbolTable(module.operation)
        self._values: dict[Any, Value] = {}
        self._types: dict[Any, tuple[TensorType, bool]] = {}
        self._lines: dict[Any, Location | None] = {}
        # A function has None while it is being read.
        self._functions: dict[str, Block | None] = {}
        # A value is known by its address, so none may be freed.
        self._expansions: list[Any] = []

    def _define(self, values: Iterable[Any], producer: Op | None = None) -> list[Value]:
        defined = []
        for value in values:
            if value.type not in self._types:
                if _is_token(value):
                    continue
                self._types[value.type] = _read_type(value.type)
            defined.append(Value(*self._types[value.type], producer))
            self._values[value] = defined[-1]
        return defined

    def _use(self, values: Iterable[Any]) -> list[Value]:
        return [self._values[value] for value in values if value in self._values]

    def function(self, name: str, caller: Location | None) -> Block:
        if name not in self._functions:
            self._functions[name] = None
            if not (blocks := self._symbols[name].regions[0].blocks):
                raise Unsupported(f"names @{name}, which has no body")
            self._functions[name] = self._block(blocks[0], caller)
        if (block := self._functions[name]) is None:
            raise Unsupported(f"makes @{name} recursive; use a loop")
        return block

    def _block(self, block: Any, around: Location | None) -> Block:
        arguments = self._define(block.arguments)
        *body, terminator = (op.operation for op in block.operations)
        ops = [self._op(op, around) for op in body]
        return Block(arguments, ops, self._use(terminator.operands))

    def _op(self, source: Any, around: Location | None) -> Op:
        if (place := source.location.attr) not in self._lines:
            self._lines[place] = find_user_line(source.location)
        name, line = source.name.removeprefix("stablehlo."), self._lines[place]
        if name == "custom_call":
            name = f"@{read_attribute(source.attributes['call_target_name'])}"
        op = Op(name, self._use(source.operands), [], {}, [], line)
        try:
            # Types come first, as a constant of a type that is refused cannot be read.
            op.results = self._define(source.results, op)
            op.attributes = _read_attributes(source)
            op.regions = [self._block(r.blocks[0], line or around) for r in source.regions]
            self._resolve(op, source, line or around)
        except Unsupported as problem:
            used_at = find_user_line_of_uses(source) if name == "constant" else None
            raise refuse(used_at or line or around, op.description, problem) from None
        return op

    def _resolve(self, op: Op, source: Any, line: Location | None) -> None:
        """Gives an op that stands for something else the name, or the body, of that."""
        if op.name == "composite" and op["name"].startswith("chlo.") and has_rule(op["name"]):
            op.name, op.attributes = op["name"], op.get("composite_attributes", {})
        elif op.name in ("composite", "func.call"):
            callee = op.get("callee") or op["decomposition"]
            op.name, op.regions = "call", [self.function(callee, line)]
        elif op.name.startswith("chlo.") and not has_rule(op.name):
            self._expansions.append(module := _expand_chlo(source))
            body = self._block(module.body.operations[0].entry_block, line)
            for inner in body.ops:
                inner.location = None
            op.name, op.regions = "call", [body]
        elif op.name == "constant" and _is_large(op["value"]):
            name, value = f"constant{len(self.weights)}", op["value"]
            self.weights[name] = (
                value.view(op.out.dtype.value) if value.dtype.kind == "u" else value
            )
            op.name, op.attributes = "weight", {"name": name}


def _is_large(constant: Any) -> bool:
    if not isinstance(constant, np.ndarray):
        raise Unsupported("has no dense value")
    return constant.size > _MOST_INLINE_ELEMENTS and any(constant.strides)


def read_module(module: Any, location: Location | None = None) -> Module:
    """Reads @main and all that it calls. `location` is for the ops that have none."""
    reader = _Reader(module)
    if "main" not in ir.SymbolTable(module.operation):
        raise CompileError("the StableHLO module has no function @main")
    try:
        return Module(reader.function("main", location), location, reader.weights)
    except Unsupported as problem:
        raise refuse(location, "the function", problem) from None
