"""Runs the code blocks of a page of the manual. docs/extending.md gives the rules."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CMAKE_CACHE = ROOT / "build" / "CMakeCache.txt"
# A packed build has the package's tools, but not the build folder or MLIR.
needs_build = pytest.mark.skipif(not CMAKE_CACHE.exists(), reason="needs the build folder and MLIR")
MLIR_PREFIX = None
if CMAKE_CACHE.exists():
    mlir_folder = re.search(r"^MLIR_DIR:\w+=(.*)", CMAKE_CACHE.read_text(), re.MULTILINE)[1]
    MLIR_PREFIX = Path(mlir_folder).resolve().parents[2]
BLOCK = re.compile(
    r"(?P<marks>(?:^ *<!-- (?:file|test): .* -->\n)*)"
    r"^(?P<indent> *)```(?P<language>.*)\n(?P<code>(?s:.*?))^ *```$",
    re.MULTILINE,
)

# Runs each file that standard input names, and then answers on the descriptor in its argument.
INTERPRETER = """
import os, sys
answers = int(sys.argv.pop())
for line in sys.stdin:
    with open(line.strip()) as file:
        exec(compile(file.read(), file.name, "exec"), globals())
    os.write(answers, b".")
"""


@dataclass
class Block:
    line: int
    language: str
    code: str
    file: str | None
    tests: set[str]


def read_blocks(page):
    text = page.read_text()
    for match in BLOCK.finditer(text):
        files = re.findall(r"file: (\S+)", match["marks"])
        tests = set(re.findall(r"test: (\w+)", match["marks"]))
        assert tests <= {"fragment", "full", "gpu", "skip"}, f"{page}: unknown mark in {tests}"
        code = re.sub(f"^{match['indent']}", "", match["code"], flags=re.MULTILINE)
        line = text.count("\n", 0, match.start("language")) + 1
        yield Block(line, match["language"], code, files[0] if files else None, tests)


def matches(expected, actual):
    """Compares up to white space. In `expected`, `...` stands for anything."""
    parts = (r"\s+".join(map(re.escape, part.split())) for part in expected.split("..."))
    return re.fullmatch(".*?".join(parts), actual.strip(), re.DOTALL) is not None


class Reader(ExitStack):
    """Someone who follows a page from top to bottom, in a folder of their own."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.interpreter = None
        for name in ("benchmarks", "build", "examples", "test", "tools"):
            (folder / name).symlink_to(ROOT / name)
        (folder / ".venv").symlink_to(sys.prefix)
        folders = ROOT / "build" / "bin", Path(sys.executable).parent, MLIR_PREFIX / "bin"
        path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
        self.options = {"cwd": folder, "env": {**os.environ, "PATH": path}, "text": True}

    def follow(self, block):
        if block.file:
            (self.folder / block.file).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / block.file).write_text(block.code)
        match block.language:
            case "sh":
                self.expect_success(["bash", "-e", "-o", "pipefail", "-c", block.code])
            case "console":
                self.type_commands(block.code)
            case "mlir" if "fragment" in block.tests:
                self.parse_fragment(block.code)
            case "mlir":
                self.expect_success(["monograph-opt"], block.code)
            case _ if block.file:
                pass  # A later command uses it.
            case "python":
                self.interpret(block)
            case "c":
                flags = ["-fsyntax-only", "-Wall", "-Werror", f"-I{ROOT}/include"]
                self.expect_success(["cc", *flags, "-xc", "-"], block.code)
            case "json":
                json.loads(block.code)
            case other:
                assert other == "text", f"a block of '{other}' needs a mark, or to be `text`"

    def run(self, command, text=""):
        return subprocess.run(
            command, input=text, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **self.options
        )

    def expect_success(self, command, text=""):
        run = self.run(command, text)
        assert run.returncode == 0, run.stdout

    def type_commands(self, transcript):
        commands = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", transcript, re.MULTILINE)
        assert commands, "a console block needs a line that starts with '$ '"
        for command, expected in commands:
            run = self.run(["bash", "-c", command])
            assert matches(expected, run.stdout), f"`{command}` printed:\n{run.stdout}"
            assert run.returncode == 0 or (run.returncode == 1 and "error" in expected), command

    def interpret(self, block):
        if self.interpreter is None:
            answers, other_end = os.pipe()
            self.answers = self.enter_context(os.fdopen(answers, "rb", buffering=0))
            command = [sys.executable, "-c", INTERPRETER, str(other_end)]
            self.interpreter = self.enter_context(
                subprocess.Popen(
                    command, stdin=subprocess.PIPE, pass_fds=[other_end], **self.options
                )
            )
            os.close(other_end)
        file = self.folder / f"line_{block.line}.py"
        file.write_text(block.code)
        print(file, file=self.interpreter.stdin, flush=True)
        assert self.answers.read(1), "Python raised the exception in the captured output"

    def parse_fragment(self, code):
        """Parses some ops, giving each value that they do not define the type that they want."""
        code = code.replace("...", "")
        defined = re.findall(r"(%\w+)(?=(?:, %\w+)* =|: )", code)
        types = {name: "none" for name in re.findall(r"%\w+", code) if name not in defined}
        flags = ["--mlir-very-unsafe-disable-verifier-on-parsing", "--mlir-print-op-generic"]
        while True:
            arguments = ", ".join(f"{name}: {type}" for name, type in types.items())
            text = f"func.func @fragment({arguments}) {{\n{code}}}"
            run = self.run(["monograph-opt", *flags, "--verify-each=false"], text)
            wanted = re.search(r"value '(%\w+)' expects .*: '(.*)' vs 'none'", run.stdout)
            if not wanted:
                break
            types[wanted[1]] = wanted[2]
        assert run.returncode == 0, run.stdout
