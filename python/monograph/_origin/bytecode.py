"""Lists the names that a function may read, and says whose code it is."""

import dataclasses
import dis
import enum
import functools
import itertools
import types
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from .._importer.graph import is_user_file

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")
_LOOKUPS = ("getattr", "hasattr", "attrgetter")
# Our own searches, and PyTorch's distributions, are traced as any library's code is.
_AS_LIBRARIES = (
    f"{Path(__file__).parents[1]}/hf/",
    f"{Path(torch.__file__).parent}/distributions/",
)


class Author(enum.Enum):
    # Python, PyTorch, NumPy or Monograph, whose variables do not bear on a result.
    PLATFORM = enum.auto()
    # Another installed package, whose variables are taken for constants and caches.
    LIBRARY = enum.auto()
    USER = enum.auto()


@functools.cache
def author_of(file: str) -> Author:
    if file.startswith(_AS_LIBRARIES):
        return Author.LIBRARY
    if not is_user_file(file) or file.startswith("<frozen") or "-packages/numpy/" in file:
        return Author.PLATFORM
    return Author.LIBRARY if "-packages/" in file else Author.USER


@dataclasses.dataclass(frozen=True)
class Names:
    # With the strings in the code, since `getattr` may be given one.
    attributes: frozenset[str]
    globals: frozenset[str]
    imports: frozenset[str]
    # Whether it may also read an attribute whose name it does not spell out.
    computes_names: bool
    has_loop: bool


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _spells_name_out(arguments: Sequence[dis.Instruction]) -> bool:
    """Recognizes the code that follows `getattr` in `getattr(a.b, "name", default)`."""
    rest = list(itertools.dropwhile(lambda i: i.opname == "LOAD_ATTR", arguments[1:]))
    if not rest:
        return False
    owner, name = arguments[0], rest[0]
    is_one_load = owner.opname.startswith("LOAD") and isinstance(owner.argval, str)
    is_literal = name.opname == "LOAD_CONST" and isinstance(name.argval, str)
    return is_one_load and is_literal and any("CALL" in i.opname and i.arg for i in rest[1:3])


@functools.lru_cache(maxsize=2**16)
def names_in(code: types.CodeType) -> Names:
    """Returns what some code and the functions nested in it load. Stores do not count."""
    instructions = list(_instructions(code))

    def arguments_of(*operations: str) -> frozenset[str]:
        return frozenset(i.argval for i in instructions if i.opname in operations)

    attributes = arguments_of(*_ATTRIBUTE_LOADS)
    # Other names are put in by tools. That of pytest's `assert` leads to all of a test session.
    variables = frozenset(filter(str.isidentifier, arguments_of(*_GLOBAL_LOADS)))
    strings = {
        item
        for i in instructions
        if i.opname == "LOAD_CONST"
        for item in (i.argval if isinstance(i.argval, tuple) else [i.argval])
        if isinstance(item, str) and item.isidentifier()
    }
    has_computed_lookup = any(
        i.argval in _LOOKUPS and not _spells_name_out(instructions[place + 1 :])
        for place, i in enumerate(instructions)
    )
    return Names(
        attributes | strings,
        variables,
        arguments_of("IMPORT_NAME"),
        has_computed_lookup or "vars" in variables or "__dict__" in attributes,
        any("JUMP_BACKWARD" in i.opname for i in instructions),
    )
