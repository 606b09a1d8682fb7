"""Configuring, `cmake --install` and `pip install`, each outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from doc_pages import MLIR_PREFIX, ROOT, needs_build, read_blocks

pytestmark = needs_build

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
TOOLS = sorted(PROJECT["project"]["scripts"])
PROGRAM = ROOT / "test" / "tools" / "Inputs" / "everything.mlir"


def run(*command, status=0, **options):
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert done.returncode == status, done.stdout
    return done.stdout


def use_tools(folder, scratch):
    for tool in TOOLS:
        assert run(folder / tool, "--version") == f"{tool} {PROJECT['project']['version']}\n"
    planned, artifact = scratch / "planned.mlir", scratch / "program.mgx"
    run(folder / "monograph-opt", PROGRAM, "--monograph-lower", "-o", planned)
    run(folder / "monograph-compile", planned, "--from=planned", "-o", artifact)
    results = run(folder / "monograph-run", artifact, "--input=4xi32=1,2,3,4", "--input=i64=1")
    assert results == "4xi32=16,160,48,64\n2xi64=7,7\n"
    assert "error" in run(folder / "monograph-run", planned, status=1)


def configure(build, *options, status=0, **keywords):
    command = [shutil.which("cmake"), "-S", ROOT, "-B", build, "-G", "Ninja", *options]
    return " ".join(run(*command, status=status, **keywords).split())


def test_an_mlir_of_another_version_is_refused(tmp_path):
    (tmp_path / "MLIRConfig.cmake").write_text(
        "set(LLVM_VERSION_MAJOR 21)\nset(LLVM_PACKAGE_VERSION 21.1.0)\n"
    )
    message = configure(tmp_path / "build", f"-DMLIR_DIR={tmp_path}", status=1)
    assert f"Monograph needs MLIR 22, but {tmp_path} holds 21.1.0" in message
    message = configure(tmp_path / "build", f"-DMLIR_DIR={tmp_path}/absent", status=1)
    assert "which has no MLIRConfig.cmake" in message


def test_another_mlir_22_is_used_and_cuda_is_optional(tmp_path):
    other = tmp_path / "other"
    shutil.copytree(MLIR_PREFIX / "lib/cmake/mlir", other / "lib/cmake/mlir")
    shutil.copytree(MLIR_PREFIX / "lib/cmake/llvm", other / "lib/cmake/llvm")
    for entry in [*MLIR_PREFIX.iterdir(), *MLIR_PREFIX.glob("lib/*")]:
        if not (link := other / entry.relative_to(MLIR_PREFIX)).exists():
            link.symlink_to(entry)
    no_toolkit = "-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON"
    assert "CPU only" in configure(
        tmp_path / "build", f"-DMLIR_DIR={other}/lib/cmake/mlir", no_toolkit
    )
    rules = (tmp_path / "build" / "build.ninja").read_text()
    assert f"{other}/lib/libMLIRIR.a" in rules
    assert f"{MLIR_PREFIX}/include" not in rules
    assert "CUDA/Driver.cpp" not in rules


def test_missing_packages_are_named(tmp_path):
    hidden = ["-DCMAKE_DISABLE_FIND_PACKAGE_MLIR=ON", "-DMONOGRAPH_FLATC=OFF"]
    message = configure(tmp_path / "first", *hidden, status=1)
    assert "apt-get install flatbuffers-compiler libmlir-22-dev" in message
    message = configure(tmp_path / "second", "-DSKBUILD=2", status=1, env={"PATH": str(tmp_path)})
    assert "apt-get install clang-22 lld-22" in message


def test_cmake_install_serves_an_outside_pass(tmp_path):
    run("cmake", "--install", ROOT / "build", "--prefix", tmp_path / "elsewhere")
    prefix = (tmp_path / "elsewhere").rename(tmp_path / "a prefix")
    use_tools(prefix / "bin", tmp_path)

    build = tmp_path / "build"
    source = ROOT / "examples" / "outside-pass"
    compilers = ["-DCMAKE_C_COMPILER=clang-22", "-DCMAKE_CXX_COMPILER=clang++-22"]
    run("cmake", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}", *compilers)
    run("cmake", "--build", build)

    [plugin] = prefix.glob("lib*/MonographPlugin.so")
    stock = [f"--load-dialect-plugin={plugin}", f"--load-pass-plugin={plugin}"]
    options = [
        f"--load-pass-plugin={build}/libCountLaunches.so",
        "--pass-pipeline=builtin.module(monograph-lower,count-launches)",
    ]
    for tool in [MLIR_PREFIX / "bin" / "mlir-opt", *stock], [prefix / "bin" / "monograph-opt"]:
        output = run(*tool, *options, PROGRAM, "-o", os.devnull)
        assert re.search(r"everything.mlir:\d+:\d+: remark: launches in this loop: [1-9]", output)


def expect_a_whole_package(folder):
    native = ["bin/monograph-compile", "bin/monograph-plan", "bin/monograph-run"]
    files = [file for file in folder.glob("*/*") if file.parent.name in ("bin", "lib")]
    assert sorted(str(file.relative_to(folder)) for file in files) == [
        *native,
        "lib/libmonograph-xla.so",
        "lib/libmonograph.so",
    ]
    for file in files:
        assert not re.search("libLLVM|libMLIR|libcuda|libcublas|libzstd", run("ldd", file))


def test_the_package_component_and_its_commands(tmp_path):
    """Lays the package out as pip would, from the build that there is."""
    site = tmp_path / "site"
    [component] = PROJECT["tool"]["scikit-build"]["install"]["components"]
    shutil.copytree(ROOT / "python", site)
    run("cmake", "--install", ROOT / "build", "--component", component, "--prefix", site)
    expect_a_whole_package(site / "monograph")

    for name, entry_point in PROJECT["project"]["scripts"].items():
        module, function = entry_point.split(":")
        (site / name).write_text(f"#!{sys.executable}\nimport {module}\n{module}.{function}()\n")
        (site / name).chmod(0o755)
    use_tools(site, tmp_path)


@pytest.mark.full
def test_pip_install(tmp_path):
    """Builds from a git URL, and installs the wheel for the system's Python and for this one."""
    url = f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, url)
    [wheel] = tmp_path.glob("monograph-*-py3-none-manylinux_*_x86_64.whl")
    audit = " ".join(run(sys.executable, "-m", "auditwheel", "show", wheel).split())
    assert re.search(r'consistent with the following platform tag: "(\w+)"', audit)[1] in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        assert all(re.match(r"monograph(/|-.*\.dist-info/)", name) for name in archive.namelist())

    for name, python in ("system", "/usr/bin/python3"), ("own", sys.executable):
        environment = tmp_path / name
        run(python, "-m", "venv", environment)
        run(environment / "bin" / "pip", "install", wheel)
        [package] = environment.glob("lib/*/site-packages/monograph")
        expect_a_whole_package(package)
        use_tools(environment / "bin", tmp_path)

    # PyTorch is large, so it is borrowed. The installed package comes first on the path.
    import torch

    (package.parent / "torch.pth").write_text(str(Path(torch.__file__).parents[1]))
    example = next(block for block in read_blocks(ROOT / "README.md") if block.language == "python")
    check = f"\nassert monograph.__path__ == [{str(package)!r}]\n"
    (tmp_path / "example.py").write_text(example.code + check)
    run(environment / "bin" / "python", "example.py", cwd=tmp_path)
