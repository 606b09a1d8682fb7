"""An output file is replaced as a whole or not at all."""

import contextlib
import os
import resource
import signal
import stat
import subprocess
import time

import pytest

from monograph._paths import find_tool

OLD = b"the old contents"
# Its weight makes the output larger than any temporary file of the compiler.
PROGRAM = f"""
func.func @main() -> tensor<65536xi32> {{
  %weight = arith.constant dense<{list(range(65536))}> : tensor<65536xi32>
  return %weight : tensor<65536xi32>
}}
"""
each_tool = pytest.mark.parametrize("tool", ["monograph-compile", "monograph-opt"])


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in.mlir").write_text(PROGRAM)
    return tmp_path / "in.mlir"


@pytest.fixture
def output(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "file").write_bytes(OLD)
    return tmp_path / "out" / "file"


def expect_refusal(command, message, output, **options):
    run = subprocess.run(command, stderr=subprocess.PIPE, text=True, **options)
    assert (run.returncode, message in run.stderr) == (1, True), run.stderr
    assert output.read_bytes() == OLD
    assert list(output.parent.iterdir()) == [output]


@each_tool
def test_bad_input(tool, source, output):
    source.write_text("func.func")
    expect_refusal([find_tool(tool), source, "-o", output], "in.mlir:1:10: error", output)


@each_tool
def test_no_room(tool, source, output):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    command = [find_tool(tool), source, "-o", output]
    message = f"cannot write '{output}': File too large"
    expect_refusal(command, message, output, preexec_fn=limit_files)
    with open("/dev/full", "wb") as full:
        expect_refusal([*command[:-1], "-"], "No space left on device", output, stdout=full)


@each_tool
def test_unwritable_folder(tool, source, output):
    output.parent.chmod(0o555)
    as_a_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    command = [*as_a_user, find_tool(tool), source, "-o", output]
    expect_refusal(command, f"cannot write '{output}': Permission denied", output)


def test_no_output_changes_unless_all_can(source, output):
    command = [find_tool("monograph-compile"), source, "-o", output]
    expect_refusal([*command, f"--report={output.parent}/absent/r.json"], "No such file", output)
    expect_refusal([*command, f"--report={output}"], "two outputs are named", output)
    expect_refusal([*command, f"--report={source}"], "would replace the input", output)
    with open("/dev/full", "wb") as full:
        expect_refusal([*command, "--report=-"], "No space left", output, stdout=full)
    assert source.read_text() == PROGRAM


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_kill_during_the_write(number, source, output):
    # The report goes to a full pipe, which holds the compiler in the middle of its writes.
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, b".")
    os.set_blocking(writer, True)

    command = [find_tool("monograph-compile"), source, "-o", output]
    with subprocess.Popen([*command, "--report=-"], stdout=writer) as compiler:
        while not any(file.stat().st_size for file in set(output.parent.iterdir()) - {output}):
            assert compiler.poll() is None
            time.sleep(0.01)
        compiler.send_signal(number)
        compiler.wait()
    os.close(reader)
    os.close(writer)
    assert output.read_bytes() == OLD
    assert number == signal.SIGKILL or list(output.parent.iterdir()) == [output]

    subprocess.run(command, check=True)
    assert subprocess.check_output([find_tool("monograph-run"), output]).endswith(b",65535\n")


@each_tool
def test_a_link_and_the_permissions_stay(tool, source, output, tmp_path):
    output.chmod(0o600)
    link = tmp_path / "link"
    link.symlink_to(output)
    subprocess.run([find_tool(tool), source, "-o", link], check=True)
    assert link.is_symlink()
    assert stat.S_IMODE(output.stat().st_mode) == 0o600
    assert output.read_bytes() == subprocess.check_output([find_tool(tool), source, "-o", "-"])


def test_a_pipe_is_written_and_not_replaced(source, tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with subprocess.Popen([find_tool("monograph-compile"), source, "-o", pipe]):
        assert subprocess.check_output([find_tool("monograph-run"), "-"], input=pipe.read_bytes())
    assert pipe.is_fifo()


def test_an_artifact_does_not_go_to_a_terminal(source, output):
    terminal = os.openpty()
    command = [find_tool("monograph-compile"), source, "-o", "-"]
    expect_refusal(command, "an artifact is not text", output, stdout=terminal[1])
    for end in terminal:
        os.close(end)
