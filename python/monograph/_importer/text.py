"""Writes MLIR text: SSA names, regions, locations and literals."""

import contextlib
import contextvars
import dataclasses
import math
from collections.abc import Iterator, Sequence

import torch

Number = bool | int | float

_ELEMENT_TYPES = {
    torch.bool: "i1",
    torch.uint8: "i8",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}
INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Unsupported(Exception):
    """An op cannot be lowered. The message completes a sentence that starts with its name."""


@dataclasses.dataclass(frozen=True)
class Location:
    """A line of Python."""

    file: str = "<unknown>"
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Writer:
    """Collects the text of one module. `emit` writes to the one that is `active`."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.location = Location()
        self.pools: dict[str, int | None] = {}
        self._aliases: dict[Location, str] = {}
        self._value_count = 0

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = _writer.set(self)
        try:
            yield
        finally:
            _writer.reset(token)

    def new_name(self) -> str:
        self._value_count += 1
        return f"%{self._value_count}"

    def location_text(self) -> str:
        """Returns the current location, as it is written after an op."""
        return f"loc({self._aliases.setdefault(self.location, f'#loc{len(self._aliases)}')})"

    def location_definitions(self) -> list[str]:
        return [
            f"{alias} = loc({quote(location.file)}:{location.line}:0)"
            for location, alias in self._aliases.items()
        ]


_writer: contextvars.ContextVar[Writer] = contextvars.ContextVar("writer")
writer = _writer.get


def emit_results(count: int, op: str) -> list[str]:
    """Writes an op, and returns the names of its results."""
    out = writer()
    names = [out.new_name() for _ in range(count)]
    results = f"{', '.join(names)} = " if names else ""
    out.lines += f"{results}{op} {out.location_text()}".split("\n")
    return names


def emit(op: str) -> str:
    """Writes an op that has one result."""
    return emit_results(1, op)[0]


def emit_effect(op: str) -> None:
    """Writes an op that has no result."""
    emit_results(0, op)


def emit_terminator(op: str, values: Sequence[tuple[str, str]]) -> None:
    """Writes an op that hands on values, each given as a name and a type."""
    names, types = (", ".join(value[part] for value in values) for part in (0, 1))
    emit_effect(f"{op} {names} : {types}" if values else op)


class Region:
    """Takes the ops that are written inside its `with` block, and prints as them in braces."""

    def __init__(self, label: str = "") -> None:
        self._label = f"\n{label}" if label else ""
        self._lines: list[str] = []

    def __enter__(self) -> "Region":
        self._outer, writer().lines = writer().lines, self._lines
        return self

    def __exit__(self, *_: object) -> None:
        writer().lines = self._outer

    def __str__(self) -> str:
        return "{" + self._label + "".join(f"\n  {line}" for line in self._lines) + "\n}"


@contextlib.contextmanager
def located(location: Location | None) -> Iterator[None]:
    """Gives ops a location. With None they keep that of the enclosing op."""
    out = writer()
    outer = out.location
    out.location = location or outer
    try:
        yield
    finally:
        out.location = outer


def quote(string: str) -> str:
    """Returns a string literal."""
    escaped = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}"
        for byte in string.encode(errors="surrogateescape")
    )
    return f'"{"".join(escaped)}"'


def element_type(dtype: torch.dtype) -> str:
    if dtype not in _ELEMENT_TYPES:
        known = ", ".join(str(known).removeprefix("torch.") for known in _ELEMENT_TYPES)
        raise Unsupported(f"has type {dtype}; use one of {known}")
    return _ELEMENT_TYPES[dtype]


def bit_width(dtype: torch.dtype) -> int:
    return 1 if dtype == torch.bool else 8 * dtype.itemsize


def literal(value: Number, dtype: torch.dtype) -> str:
    """Returns a number converted to `dtype`. Integers wrap around, as in PyTorch."""
    if dtype == torch.bool:
        return "true" if value else "false"
    half_range = 1 << (bit_width(dtype) - 1)
    if not dtype.is_floating_point:
        if not math.isfinite(value):
            raise Unsupported(f"needs {value} as {dtype}, which cannot hold it")
        return str((int(value) + half_range) % (2 * half_range) - half_range)
    if abs(value) <= torch.finfo(dtype).max:
        mantissa, e, exponent = repr(float(value)).partition("e")
        return f"{mantissa}{'' if '.' in mantissa else '.0'}{e}{exponent}"
    # MLIR spells infinities and NaN only as bit patterns.
    rounded = torch.tensor(float(value), dtype=torch.float64, device="cpu").to(dtype)
    return f"0x{int(rounded.view(INTEGER_OF_SIZE[dtype.itemsize])) % (2 * half_range):X}"
