"""Checks that each layer of the C++ code includes only what docs/architecture.md allows."""

import re
import sys
from collections.abc import Iterator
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
    "CAPI": RUNTIME,
    "Dialect": DIALECT,
    "Analysis": DIALECT,
    "Transforms": PASSES,
    "Conversion": PASSES,
    "Target": MLIR | {"Dialect", "Analysis", "Program", "flatbuffers"},
    "Target/Report": MLIR | {"Dialect", "Analysis"},
    "Pipelines": PASSES | {"Target", "Program", "flatbuffers"},
}

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def classify(header: str) -> str | None:
    """Returns the layer or library that a header belongs to, if its use is restricted."""
    first, *rest = header.split("/")
    if first == "monograph":
        return rest[0] if len(rest) > 1 else None
    if first in ("llvm", "llvm-c", "mlir", "mlir-c"):
        return first.removesuffix("-c")
    if first in ("flatbuffers", "monograph-c"):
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


def main(root: Path) -> int:
    violations = [
        violation
        for tree in (root / "include" / "monograph", root / "lib")
        for path in sorted(tree.glob("*/**/*"))
        if path.suffix in (".cpp", ".h")
        for violation in check(path, path.relative_to(tree).as_posix())
    ]
    for violation in violations:
        print(violation, file=sys.stderr)
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1]))
