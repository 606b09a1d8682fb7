"""Writes MLIR text: SSA names, regions and locations."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator, Sequence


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

    def __init__(self, saturates_float8: bool = False) -> None:
        # Whether a number too large for a float without infinities becomes its largest, or NaN.
        self.saturates_float8 = saturates_float8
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
