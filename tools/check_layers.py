"""Checks that the code's layers depend on each other only as docs/architecture.md allows."""

import ast
import graphlib
import re
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path

MLIR = {"llvm", "mlir"}
DIALECT = MLIR | {"Planner", "Dialect"}
PASSES = DIALECT | {"Analysis", "Transforms", "Conversion"}
RUNTIME = {"Program", "flatbuffers", "monograph-c", "Runtime"}

# What a folder of lib/ or include/monograph/ may include, besides itself. The longest match wins.
ALLOWED = {
    "Planner": set(),
    "Program": {"flatbuffers"},
    "Runtime": RUNTIME,
    "Runtime/CUDA": RUNTIME | {"cuda"},
    "Runtime/XLA": {"monograph-c", "xla"},
    "CAPI": RUNTIME,
    "Dialect": DIALECT,
    "Analysis": DIALECT,
    "Transforms": PASSES,
    "Conversion": PASSES,
    "Target": MLIR | {"Dialect", "Analysis", "Program", "flatbuffers"},
    "Target/Report": MLIR | {"Dialect", "Analysis"},
    "Pipelines": PASSES | {"Target", "Program", "flatbuffers"},
}

# It serves every front end, so it depends on none.
STAGE_BUILDER = "monograph._ir"

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def classify(header: str) -> str | None:
    """Returns the layer or library that a header belongs to, if its use is restricted."""
    first, *rest = header.split("/")
    if first == "monograph":
        return rest[0] if len(rest) > 1 else None
    if first in ("llvm", "llvm-c", "mlir", "mlir-c"):
        return first.removesuffix("-c")
    if first in ("flatbuffers", "monograph-c", "xla"):
        return first
    return "cuda" if re.match(r"cuda|cublas|cudnn|nvtx", first) else None


def check(path: Path, name: str) -> Iterator[str]:
    """Yields the violations in the file at `path`, whose name within its tree is `name`."""
    layer = max((key for key in ALLOWED if name.startswith(f"{key}/")), key=len, default=None)
    if layer is None:
        yield f"{path}: error: this folder is in no layer; add it to {Path(__file__).name}"
        return
    allowed = ALLOWED[layer] | {layer.split("/")[0], None}
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if (match := INCLUDE.match(line)) and classify(match[1]) not in allowed:
            yield f"{path}:{number}: error: the {layer} layer may not include {match[1]}"


def imported_names(path: Path, package: str) -> Iterator[str]:
    """Yields the full name of all that a file imports, also inside functions and for typing."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


def check_python(tree: Path) -> Iterator[str]:
    """Yields a circle of imports if there is one, and what the stage builder may not import."""
    files = {
        ".".join(path.relative_to(tree).with_suffix("").parts).removesuffix(".__init__"): path
        for path in sorted(tree.glob("**/*.py"))
    }
    imports = {}
    for module, path in files.items():
        package = ".".join(path.parent.relative_to(tree).parts)
        names = sorted(imported_names(path, package))
        imports[module] = [name if name in files else name.rpartition(".")[0] for name in names]
        for name in names if package == STAGE_BUILDER else ():
            if not name.startswith(package) and name.split(".")[0] not in sys.stdlib_module_names:
                yield f"{path}: error: the stage builder may not import {name}"
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        circle = error.args[1][::-1]
        yield f"{files[circle[0]]}: error: a circle of imports: {' -> '.join(circle)}"


def main(root: Path) -> int:
    violations = [
        violation
        for tree in (root / "include" / "monograph", root / "lib")
        for path in sorted(tree.glob("*/**/*"))
        if path.suffix in (".cpp", ".h")
        for violation in check(path, path.relative_to(tree).as_posix())
    ]
    violations += check_python(root / "python")
    for violation in violations:
        print(violation, file=sys.stderr)
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1]))
