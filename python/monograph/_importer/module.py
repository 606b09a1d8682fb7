"""Builds the MLIR module: its entry points, weights, state and metadata."""

import collections
import dataclasses
import itertools
import json
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.utils import _pytree as pytree

from .._errors import CompileError
from .._ir.dtypes import DType
from .._ir.stages import Tensor, TensorType
from .._ir.text import (
    Location,
    Region,
    Unsupported,
    Writer,
    emit,
    emit_effect,
    emit_terminator,
    located,
    quote,
)
from .._origin.survey import Survey
from .bounds import BoundedArguments, Ranges
from .export import METHOD_PREFIX
from .float8 import casts_saturate
from .functionalize import PARAMETERS, REQUIRED_LAYOUT
from .graph import FAILED, GraphImporter, node_location
from .layout import share_memory
from .ops.creation import literal_tensor
from .ops.pools import pool_names
from .small_sizes import DECISIONS
from .symbols import Symbols
from .tracing import SHARED_STATE
from .types import element_type, static_type

_STORED_INPUTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_STORED_OUTPUTS = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


@dataclasses.dataclass
class Results:
    """What a function returns, and the new values of the inputs that it mutates, by position."""

    returned: list[Any]
    overwritten: dict[int, Tensor] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class ImportedModule:
    mlir: str
    # The tensors behind the module's globals, by name.
    weights: dict[str, torch.Tensor]
    # The GPU that the examples or the weights are on, if any.
    gpu: int | None
    # What the trace read from Python objects, if they are at hand.
    survey: Survey | None = None


def identity(tensor: torch.Tensor) -> Hashable:
    """Tied weights have the same identity, and so become one global."""
    memory = tensor.data_ptr() or id(tensor)
    return tensor.device, memory, tensor.dtype, tensor.shape, tensor.stride(), tensor.is_neg()


def _named_tensors(module: torch.nn.Module) -> list[tuple[str, torch.Tensor]]:
    named = (
        module.named_parameters(remove_duplicate=False),
        module.named_buffers(remove_duplicate=False),
    )
    return [(name, t) for name, t in itertools.chain(*named) if t.layout == torch.strided]


def _stored_tensor(program: ExportedProgram, target: str) -> Any:
    return program.state_dict[target] if target in program.state_dict else program.constants[target]


def _attributes(tensor: TensorType, *others: str) -> str:
    listed = [*others, *(["mg.unsigned"] if tensor.dtype == DType.U8 else [])]
    return f" {{{', '.join(listed)}}}" if listed else ""


def _constant_leaf(value: Any, role: str) -> dict[str, Any]:
    if not isinstance(value, bool | int | float | str | None):
        raise CompileError(f"{role} is a {type(value).__name__}; use tensors, numbers or strings")
    return {"constant": value}


def _name_tuple_type(kind: type[Any], is_builtin: bool) -> None:
    name = f"{kind.__module__}.{kind.__qualname__}"
    if not is_builtin:
        pytree._register_namedtuple(kind, serialized_type_name=name)
        return
    # PyTorch's own, such as the result of `sort`, are known to it but have no name.
    pytree.SUPPORTED_SERIALIZED_TYPES[kind] = pytree._SerializeNodeDef(kind, name, None, None)
    pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE[name] = kind


def _dump_structure(spec: pytree.TreeSpec) -> str:
    """Serializes a structure. PyTorch first needs a name for each kind of named tuple in it."""
    pending = [spec]
    while pending:
        node = pending.pop()
        kind = node.context if node.type is collections.namedtuple else node.type
        name = getattr(pytree.SUPPORTED_SERIALIZED_TYPES.get(kind), "serialized_type_name", None)
        if (
            kind
            and issubclass(kind, tuple)
            and name in (None, pytree.NO_SERIALIZED_TYPE_NAME_FOUND)
        ):
            _name_tuple_type(kind, is_builtin=kind is node.type)
        pending += node.children()
    return pytree.treespec_dumps(spec)


class ModuleBuilder:
    """Collects functions that share their weights and state."""

    def __init__(
        self,
        programs: Sequence[ExportedProgram],
        owner: torch.nn.Module | None = None,
        survey: Survey | None = None,
    ) -> None:
        """`programs` are all that will be called, which tells state from constant weights.

        The globals get the names that they have in the checkpoints of `owner`.
        """
        self._own_names: dict[Hashable, list[str]] = collections.defaultdict(list)
        parts = {id(derived.source): derived.parts for derived in survey.derived} if survey else {}
        for name, tensor in _named_tensors(owner) if owner is not None else ():
            self._own_names[identity(tensor)].append(name)
            for role, part in parts.get(id(tensor), {}).items():
                self._own_names[identity(part)].append(f"{name}.{role}")
        self._survey = survey
        self._writer = Writer(saturates_float8=casts_saturate())
        self._importer = GraphImporter()
        self._names: dict[Hashable, str] = {}
        self._weights: dict[str, torch.Tensor] = {}
        self._entries: dict[str, dict[str, Any]] = {}
        self._devices: list[torch.device] = []
        # Functions, pools and globals share one namespace. It is the globals that give way.
        self._symbols = {"main", "default", *(name for p in programs for name in pool_names(p))}
        self._state = {
            identity(_stored_tensor(program, str(spec.target)))
            for program in programs
            for spec in program.graph_signature.output_specs
            if spec.kind in _STORED_OUTPUTS
        }

    def _global(self, target: str, tensor: torch.Tensor) -> str:
        if identity(tensor) not in self._names:
            name = (self._own_names[identity(tensor)] or [target.removeprefix(METHOD_PREFIX)])[0]
            while name in self._symbols:
                name += "_"
            self._symbols.add(name)
            self._names[identity(tensor)] = name
            self._weights[name] = tensor
        return f"@{quote(self._names[identity(tensor)])}"

    def _load(self, target: str, tensor: torch.Tensor) -> Tensor:
        """Returns the value of a weight, or the present value of state."""
        kind = static_type(tensor)
        op = "global_load" if identity(tensor) in self._state else "global_load_const"
        return kind.named(emit(f"ml_program.{op} {self._global(target, tensor)} : {kind.type}"))

    def call(self, program: ExportedProgram, inputs: Sequence[Any]) -> Results:
        """Writes the ops of a functional program, applied to its flattened inputs."""
        signature = program.graph_signature
        placeholders = program.graph.find_nodes(op="placeholder")
        arguments, remaining = [], iter(inputs)
        for spec, node in zip(signature.input_specs, placeholders, strict=True):
            if spec.kind == InputKind.USER_INPUT:
                arguments.append(next(remaining))
            elif not node.users:
                arguments.append(None)
            else:
                with located(node_location(next(iter(node.users)))):
                    arguments.append(self._load_input(program, spec.kind, str(spec.target)))

        user_inputs = [s.arg.name for s in signature.input_specs if s.kind == InputKind.USER_INPUT]
        results = Results([])
        values = self._lower(program.graph_module, arguments)
        for output, value in zip(signature.output_specs, values, strict=True):
            target = str(output.target)
            if output.kind in _STORED_OUTPUTS:
                stored = _stored_tensor(program, target)
                value = value.to(element_type(stored.dtype)).expand(stored.shape)
                symbol = self._global(target, stored)
                emit_effect(f"ml_program.global_store {symbol} = {value.name} : {value.type}")
            elif output.kind == OutputKind.USER_INPUT_MUTATION:
                results.overwritten[user_inputs.index(target)] = value
            else:
                results.returned.append(value)
        return results

    def _lower(self, graph: torch.fx.GraphModule, arguments: Sequence[Any]) -> list[Any]:
        results = self._importer.call(graph, arguments)
        self._raise_problems()
        return results

    def _load_input(self, program: ExportedProgram, kind: InputKind, target: str) -> Any:
        try:
            if kind not in _STORED_INPUTS:
                raise Unsupported(f"is a {kind.name.lower()} input; use tensors")
            tensor = _stored_tensor(program, target)
            can_change = self._survey and self._survey.holds(tensor)
            if "lifted_tensor" in target and tensor.numel() == 1 and not can_change:
                return literal_tensor(tensor)
            return self._load(target, tensor)
        except Unsupported as problem:
            self._importer.report(f"'{target}'", problem)
            return FAILED

    def _raise_problems(self) -> None:
        if self._importer.problems:
            message = "\n  ".join(["cannot compile:", *self._importer.problems])
            raise CompileError(message, refused_nodes=self._importer.refused)

    def add_program(
        self, name: str, program: ExportedProgram, location: Location | None
    ) -> BoundedArguments:
        """Adds an exported program as an entry point, or as one more size of it."""
        notes = {node.name: node.meta for node in program.graph.find_nodes(op="placeholder")}
        inputs = {
            spec.arg.name: (
                spec.arg.value
                if isinstance(spec.arg, ConstantArgument)
                else notes[spec.arg.name].get("val")
            )
            for spec in program.graph_signature.input_specs
            if spec.kind == InputKind.USER_INPUT
        }
        structure = program.call_spec.in_spec, program.call_spec.out_spec

        def body(*arguments: Any) -> Results:
            for decision in program.graph_module.meta.get(DECISIONS, ()):
                decision.check(self._importer.symbols)
            return self.call(program, arguments)

        bounded = self.add_function(
            name, inputs, body, structure, location, program.range_constraints
        )
        entry = next(reversed(self._entries.values()))
        entry["parameters"] = program.graph_module.meta.get(PARAMETERS, [])
        for leaf, argument in zip(entry["in_leaves"], inputs, strict=True):
            if layout := notes[argument].get(REQUIRED_LAYOUT):
                leaf["layout"] = layout
        return bounded

    def add_graph(self, graph: torch.fx.GraphModule, examples: Sequence[torch.Tensor]) -> None:
        """Adds a functional graph that takes tensors and returns a list, as the default entry."""
        inputs = {f"argument {number}": example for number, example in enumerate(examples)}
        results = [0] * len(pytree.tree_leaves(graph.graph.output_node().args))
        structure = pytree.tree_structure((tuple(inputs), {})), pytree.tree_structure(results)
        self.add_function(
            "main", inputs, lambda *a: Results(self._lower(graph, a)), structure, None
        )

    def add_function(
        self,
        name: str,
        inputs: dict[str, Any],
        body: Callable[..., Results],
        structure: tuple[pytree.TreeSpec, pytree.TreeSpec],
        location: Location | None,
        ranges: Ranges | None = None,
    ) -> BoundedArguments:
        """Adds an entry point. `inputs` are examples of the leaves of its arguments, by name."""
        symbol = name if name not in self._entries else f"{name}.{len(self._entries)}"
        self._importer.symbols = Symbols()
        bounded = BoundedArguments(inputs, ranges or {}, self._importer.symbols)
        with self._writer.active(), located(location):
            leaves = [self._argument(bounded, *item) for item in inputs.items()]
            self._raise_problems()
            named = {n: t for n, t in zip(inputs, leaves, strict=True) if isinstance(t, Tensor)}
            with Region() as region:
                try:
                    named = bounded.define(named)
                except Unsupported as problem:
                    self._importer.report("the shape of an argument", problem)
                    self._raise_problems()
                arguments = list(named.values())
                leaves = [named.get(*pair) for pair in zip(inputs, leaves, strict=True)]
                results = body(*leaves)
                returned = [value for value in results.returned if isinstance(value, Tensor)]
                types = [value.type + _attributes(value) for value in returned]
                for position, value in results.overwritten.items():
                    target = leaves[position]
                    returned.append(value.to(target.dtype).expand(target.shape))
                    overwrites = f"mg.overwrites = {arguments.index(target)}"
                    types.append(target.type + _attributes(target, overwrites))
                emit_terminator("return", [(value.name, value.type) for value in returned])
            at = self._writer.location_text()
            formals = ", ".join(
                f"{t.name}: {t.type}"
                f"{_attributes(t, f'mg.name = {quote(n)}', *bounded.attributes(n))} {at}"
                for n, t in named.items()
            )
            emit_effect(f"func.func @{quote(symbol)}({formals}) -> ({', '.join(types)}) {region}")
        self._entries[symbol] = {
            "name": name,
            "in_spec": _dump_structure(structure[0]),
            "out_spec": _dump_structure(structure[1]),
            "in_leaves": _describe_leaves(leaves, "input"),
            "out_leaves": _describe_leaves(results.returned, "result"),
        }
        return bounded

    def _argument(self, bounded: BoundedArguments, name: str, example: Any) -> Any:
        try:
            if isinstance(example, torch.Tensor):
                self._devices.append(example.device)
            if isinstance(example, torch.Tensor | torch.SymInt):
                return bounded.declare(name)
        except Unsupported as problem:
            self._importer.report(f"argument '{name}'", problem)
        return example

    def _declare(self, name: str, tensor: torch.Tensor, is_state: bool) -> None:
        kind = static_type(tensor)
        others = [
            other for other in self._own_names[identity(tensor)] if other not in self._weights
        ]
        aliases = [f"mg.aliases = [{', '.join(map(quote, others))}]"] if others else []
        emit_effect(
            f"ml_program.global private {'mutable ' * is_state}@{quote(name)}"
            f"(#ml_program.extern<{kind.type}>) : {kind.type}{_attributes(kind, *aliases)}"
        )

    def finish(self) -> ImportedModule:
        state = frozenset(name for key, name in self._names.items() if key in self._state)
        for name, other in itertools.product(sorted(state), self._weights):
            if name != other and share_memory(self._weights[name], self._weights[other]):
                raise CompileError(f"'{name}' and '{other}': {SHARED_STATE}")
        functions, self._writer.lines = self._writer.lines, []
        with self._writer.active():
            with Region() as body:
                for name, device in self._writer.pools.items():
                    place = "" if device is None else f" device {device}"
                    emit_effect(f"mg.mempool @{quote(name)}{place}")
                for name, tensor in self._weights.items():
                    self._declare(name, tensor, name in state)
                self._writer.lines += functions
            metadata = quote(json.dumps({"entries": self._entries}))
            flags = "mg.deterministic, " * torch.are_deterministic_algorithms_enabled()
            emit_effect(f"module attributes {{{flags}mg.metadata = {metadata}}} {body}")
        lines = [*self._writer.location_definitions(), *self._writer.lines, ""]
        devices = [*self._devices, *(tensor.device for tensor in self._weights.values())]
        gpu = next((device.index for device in devices if device.type == "cuda"), None)
        return ImportedModule("\n".join(lines), self._weights, gpu, self._survey)


def _describe_leaves(leaves: Sequence[Any], role: str) -> list[dict[str, Any]]:
    numbers = iter(range(len(leaves)))
    return [
        {role: next(numbers)} if isinstance(leaf, Tensor) else _constant_leaf(leaf, f"one {role}")
        for leaf in leaves
    ]
