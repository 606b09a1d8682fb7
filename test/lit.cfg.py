"""Configures lit. Run some tests with `build/bin/monograph-lit -v build/test/Transforms`."""

import os
import shutil
from pathlib import Path

import lit.formats

source = Path(config.monograph_source_dir)
build = Path(config.monograph_build_dir)

config.name = "Monograph"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs", "gpu", "python", "unit"]
config.test_source_root = str(source / "test")
config.test_exec_root = str(build / "test")

config.environment["PATH"] = os.pathsep.join(
    [str(build / "bin"), config.llvm_tools_dir, os.environ["PATH"]]
)
config.substitutions += [
    ("%plugin", str(build / "lib" / "MonographPlugin.so")),
    ("%python", str(source / ".venv" / "bin" / "python")),
]

if shutil.which("chromium"):
    config.available_features.add("chromium")
if shutil.which("ptxas"):
    config.available_features.add("cuda-toolkit")
if lit_config.params.get("full"):
    config.available_features.add("full")
