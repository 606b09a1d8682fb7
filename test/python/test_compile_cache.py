"""The cache of artifacts on disk, and the lines that a long compile prints."""

import concurrent.futures
import os
import subprocess
import time

import pytest

from monograph import _cache, _compiler, _paths, _progress

MLIR = """
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.negf %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MONOGRAPH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def runs(monkeypatch):
    """Lists the runs of the compiler."""
    commands, run = [], subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda *a, **k: commands.append(a) or run(*a, **k))
    return commands


def test_the_key_covers_the_text_and_the_options(runs):
    first = _compiler.compile_mlir(MLIR, "cpu", "auto")
    assert _compiler.compile_mlir(MLIR, "cpu", "auto") == first and len(runs) == 1
    _compiler.compile_mlir(MLIR.replace("4x", "5x"), "cpu", "auto")
    _compiler.compile_mlir(MLIR, "sm_90-emulated", "auto")
    _compiler.compile_mlir(MLIR, "cpu", "paired")
    assert len(runs) == 4


def test_the_key_covers_the_compiler(runs, tmp_path, monkeypatch):
    tool, real = tmp_path / "monograph-compile", _paths.find_tool("monograph-compile")
    monkeypatch.setattr(_paths, "find_tool", lambda _: tool)
    for version in ("1", "1.1"):
        tool.write_text(f'#!/bin/sh\n# {version}\nexec "{real}" "$@"\n')
        tool.chmod(0o700)
        _compiler.compile_mlir(MLIR, "cpu", "auto")
    assert len(runs) == 2


def test_a_damaged_entry_is_a_miss(folder):
    _cache.put("key", b"artifact")
    [entry] = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert _cache.get("key") is None


def test_readers_see_only_whole_entries():
    values = [bytes([n]) * 300_000 for n in range(4)]

    def write_and_read(number):
        _cache.put("key", values[number % 4])
        return _cache.get("key") in values

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert all(threads.map(write_and_read, range(60)))


def test_the_least_recently_used_entry_goes_first(monkeypatch):
    monkeypatch.setattr(_cache, "_MAX_BYTES", 2500)
    for age, key in enumerate(("used", "unused"), 1):
        _cache.put(key, bytes(1000))
        os.utime(_cache._path(key), (age, age))
    _cache.get("used")
    _cache.put("new", bytes(1000))
    assert [key for key in ("used", "unused", "new") if _cache.get(key)] == ["used", "new"]


def test_an_unusable_folder_is_only_a_warning(folder):
    folder.write_text("not a folder")
    with pytest.warns(UserWarning, match="MONOGRAPH_CACHE_DIR"):
        assert _compiler.compile_mlir(MLIR, "cpu", "auto")


def test_only_long_work_shows_progress(monkeypatch, capsys):
    with _progress.Progress("quick"):
        pass
    monkeypatch.setattr(_progress, "_SECONDS_BETWEEN_LINES", 0.01)
    printed = ""
    with _progress.Progress("slow"):
        while "\n" not in printed:
            time.sleep(0.01)
            printed += capsys.readouterr().err
    assert printed.startswith("monograph: slow (")
