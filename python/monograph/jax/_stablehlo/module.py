"""Builds the MLIR module: its entry point and its weights."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..._ir.text import Location, Region, Writer, emit_effect, emit_terminator, located, quote
from . import ops
from .interpreter import Closure
from .reader import read_module
from .syntax import Block, Op, Value


@dataclasses.dataclass(frozen=True)
class Interface:
    num_inputs: int
    num_results: int
    # Whether the program has checks of its own, which a call may fail.
    can_fail: bool


@dataclasses.dataclass(frozen=True)
class Translation:
    mlir: str
    weights: dict[str, np.ndarray[Any, Any]]
    interface: Interface


def _walk(block: Block, seen: set[Block]) -> Iterator[Op]:
    seen.add(block)
    for op in block.ops:
        yield op
        for region in op.regions:
            if region not in seen:
                yield from _walk(region, seen)


def _declare(value: Value, *attributes: str) -> str:
    listed = [*attributes, *["mg.unsigned"] * value.is_unsigned]
    return f"{value.type.type} {{{', '.join(listed)}}}" if listed else value.type.type


def _write_main(out: Writer, main: Block, names: Sequence[str]) -> None:
    arguments = [value.type.named(out.new_name()) for value in main.arguments]
    with Region() as body:
        emit_terminator("return", [(t.name, t.type) for t in Closure(main)(*arguments)])
    labels = [[f"mg.name = {quote(name)}"] for name in names] + [[]] * len(arguments)
    formals = ", ".join(
        f"{tensor.name}: {_declare(value, *label)} {out.location_text()}"
        for tensor, value, label in zip(arguments, main.arguments, labels, strict=False)
    )
    emit_effect(f"func.func @main({formals}) -> ({', '.join(map(_declare, main.results))}) {body}")


def translate(
    source: Any,
    location: Location | None = None,
    names: Sequence[str] = (),
    num_results: int | None = None,
) -> Translation:
    """Translates a module of jaxlib's.

    `location` and `names` are those of @main and its inputs. It returns its first `num_results`
    results, or all.
    """
    module, out = read_module(source, location), Writer()
    module.main.results = module.main.results[:num_results]
    every_op = list(_walk(module.main, set()))
    with out.active(), located(location):
        with Region() as body:
            for op in every_op:
                if op.name == "weight":
                    emit_effect(
                        f"ml_program.global private @{op['name']}"
                        f"(#ml_program.extern<{op.out.type}>) : {op.out.type}"
                    )
            _write_main(out, module.main, names)
        emit_effect(f"module {body}")
    return Translation(
        "\n".join([*out.location_definitions(), *out.lines, ""]),
        module.weights,
        Interface(
            len(module.main.arguments),
            len(module.main.results),
            any(op.name == ops.FAIL for op in every_op),
        ),
    )
