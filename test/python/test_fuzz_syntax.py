"""Seeded runs of the fuzzer of the dialect's syntax."""

import random
import subprocess

import pytest
from doc_pages import ROOT
from fuzz_syntax import find_failure

from monograph._paths import find_tool


def fuzz(compiler, seeds):
    for seed in seeds:
        failure = find_failure(compiler, seed)
        assert not failure, f"seed {seed}:\n{failure}"


def test_short_run():
    fuzz(find_tool("monograph-compile"), range(300))


def test_damaged_bytecode():
    source = ROOT / "test" / "tools" / "Inputs" / "everything.mlir"
    command = [find_tool("monograph-opt"), "--emit-bytecode"]
    bytecode = subprocess.check_output(command, input=source.read_bytes())
    rng = random.Random(0)
    for _ in range(300):
        damaged = bytearray(bytecode)
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        command = [find_tool("monograph-compile"), "-", "-o", "/dev/null", "--to=planned"]
        run = subprocess.run(command, input=damaged, capture_output=True)
        assert run.returncode == 0 or (run.returncode == 1 and b"error: " in run.stderr)


def test_a_crash_is_noticed(tmp_path):
    crashing = tmp_path / "compiler"
    crashing.write_text('#!/bin/sh\ncase "$*" in *--to=*) cat ;; *) kill -SEGV $$ ;; esac\n')
    crashing.chmod(0o755)
    assert "status -11" in find_failure(crashing, 0)


@pytest.mark.full
def test_long_run():
    fuzz(find_tool("monograph-compile"), range(300, 20_000))


@pytest.mark.full
def test_under_sanitizers(monkeypatch):
    build = ROOT / "build-sanitized"
    flags = "-O0 -fsanitize=address,undefined -fno-sanitize=vptr"
    options = ["-DMONOGRAPH_BUILD_TESTS=OFF", f"-DCMAKE_CXX_FLAGS_RELEASE={flags}"]
    subprocess.run(["cmake", "-S", ROOT, "-B", build, "-G", "Ninja", *options], check=True)
    subprocess.run(["cmake", "--build", build, "--target", "monograph-compile"], check=True)
    # MLIR itself is not instrumented, so it does not lift the poison that its headers lay.
    monkeypatch.setenv("ASAN_OPTIONS", "allow_user_poisoning=0:detect_container_overflow=0")
    fuzz(build / "bin" / "monograph-compile", range(5000))
