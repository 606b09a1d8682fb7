"""Writes docs/dialect.md and docs/passes.md from the ODS files. With --check it only compares."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NOTICE = "<!-- Generated from {} by tools/write_references.py. -->\n\n"
PASSES_TITLE = """# Passes

`monograph-opt` and the plugin have these passes, and each can run alone. The
[tutorial](tutorial.md#stopping-and-resuming) shows the `monograph-lower` pipeline that
joins them, and `mg-verify-level`, which it starts with.
"""


def run_tablegen(file: str, *options: str) -> str:
    cache = (ROOT / "build" / "CMakeCache.txt").read_text()
    [mlir_dir] = re.findall(r"^MLIR_DIR:\w+=(.*)", cache, re.MULTILINE)
    prefix = Path(mlir_dir).resolve().parents[2]
    command = [prefix / "bin" / "mlir-tblgen", f"-I{prefix}/include", "-Iinclude", *options, file]
    text = subprocess.check_output(command, cwd=ROOT, text=True)
    return re.sub(r"\A<!--.*\n+", "", text).replace("\n\n```\n", "\n\n```text\n")


def list_cases(table: re.Match[str]) -> str:
    return ", ".join(f"`{row.split()[-2]}`" for row in table[2].splitlines()) + "\n"


def describe_dialect() -> str:
    """Keeps each op's summary, syntax and description, and drops what is about C++."""
    text = run_tablegen("include/monograph/Dialect/Ops.td", "-gen-dialect-doc", "-dialect=mg")
    for pattern, replacement in [
        (r"\A.*", "# The `mg` dialect"),
        (r"^(\[TOC\]|Syntax:|(Traits|Interfaces|Effects): .*)$", ""),
        (r"^#### (Attributes|Operands|Parameters|Results):\n\n(.+\n)+", ""),
        (r"^```text\n#mg\.\w+<\n(.+\n)+", ""),
        (r"^#### Cases:\n\n(.+\n){2}((.+\n)+)", list_cases),
        (r" \(::monograph::\w+\)$", ""),
        (r"^```mlir$", "<!-- test: fragment -->\n```mlir"),
    ]:
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    return NOTICE.format("include/monograph/Dialect") + text


def describe_passes() -> str:
    file = "include/monograph/Transforms/Passes.td"
    text = run_tablegen(file, "-gen-pass-doc")
    text = text.replace("### `-", "## `").replace("#### Options", "Options:")
    return f"{NOTICE.format(file)}{PASSES_TITLE}\n{text}"


def main() -> None:
    if sys.argv[1:] not in ([], ["--check"]):
        sys.exit(__doc__)
    for name, text in [("dialect.md", describe_dialect()), ("passes.md", describe_passes())]:
        page = ROOT / "docs" / name
        text = re.sub(r"\n{3,}", "\n\n", text).rstrip() + "\n"
        if not sys.argv[1:]:
            page.write_text(text)
        elif page.read_text() != text:
            sys.exit(f"docs/{name} is out of date; run .venv/bin/python tools/write_references.py")


if __name__ == "__main__":
    main()
