"""Sums up the times of a program's nodes."""

import ast
import collections
import functools
import linecache
import os
from collections.abc import Callable
from typing import Any

# So that a table fits a screen.
_MAX_ROWS = 20
_UNKNOWN = "(no source)"


def _line_of(node: dict[str, Any]) -> tuple[str, int]:
    """A location is a file, a line and a column."""
    file, line, _ = ["", "", *node["location"].rsplit(":", 2)][-3:]
    return (file, int(line)) if line.isdigit() else ("", 0)


@functools.lru_cache(maxsize=16)
def _definitions(text: str) -> list[ast.ClassDef | ast.FunctionDef]:
    """Lists the classes, from the innermost, and then the functions, from the outermost."""
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except SyntaxError:
        return []
    classes = [node for node in reversed(nodes) if isinstance(node, ast.ClassDef)]
    return [*classes, *(node for node in nodes if isinstance(node, ast.FunctionDef))]


def _module_of(node: dict[str, Any]) -> str:
    file, line = _line_of(node)
    definitions = _definitions("".join(linecache.getlines(file)))
    return next((d.name for d in definitions if d.lineno <= line <= (d.end_lineno or 0)), _UNKNOWN)


def _source_of(node: dict[str, Any]) -> str:
    file, line = _line_of(node)
    text = linecache.getline(file, line).strip()
    return f"{os.path.basename(file)}:{line}  {text[:56]}".rstrip() if file else _UNKNOWN


class Profile(list[dict[str, Any]]):
    """Each node's `name`, `location`, `runs` and `microseconds`. It prints as tables."""

    def _totals(self, key: Callable[[dict[str, Any]], str]) -> dict[str, tuple[int, float]]:
        groups = collections.defaultdict(list)
        for node in self:
            groups[key(node)].append(node)
        totals = {
            name: (sum(n["runs"] for n in nodes), sum(n["microseconds"] for n in nodes))
            for name, nodes in groups.items()
        }
        return dict(sorted(totals.items(), key=lambda item: -item[1][1]))

    def by_line(self) -> dict[str, tuple[int, float]]:
        """Returns the runs and microseconds of each source line, from the slowest."""
        return self._totals(_source_of)

    def by_module(self) -> dict[str, tuple[int, float]]:
        """Does the same for the class, or else the function, that each line is in."""
        return self._totals(_module_of)

    def __repr__(self) -> str:
        return f"{_table('Line', self.by_line())}\n\n{_table('Module', self.by_module())}"


def _table(title: str, totals: dict[str, tuple[int, float]]) -> str:
    def summed(
        name: str, rows: list[tuple[str, tuple[int, float]]]
    ) -> tuple[str, tuple[int, float]]:
        return name, (sum(runs for _, (runs, _) in rows), sum(time for _, (_, time) in rows))

    rows = list(totals.items())
    total = summed("Total", rows)
    if len(rows) > _MAX_ROWS:
        rows[_MAX_ROWS - 1 :] = [summed(f"{len(rows) - _MAX_ROWS + 1} more", rows[_MAX_ROWS - 1 :])]
    lines = [
        f"{time:12.1f} {time / (total[1][1] or 1):6.1%} {runs:8}  {name}"
        for name, (runs, time) in [*rows, total]
    ]
    return "\n".join([f"{'µs':>12} {'Share':>6} {'Runs':>8}  {title}", *lines])
