"""Weights, state and artifacts."""

import copy
import os
import resource
import signal
import weakref

import numpy as np
import pytest
import safetensors.torch
import torch
from runtime_helpers import (
    AFFINE,
    HAS_GPU,
    SAMPLES,
    affine_weights,
    compile_text,
    load_text,
    needs_gpu,
    vector,
)

import monograph

EXPECTED = [12, 24, 36, 48]


def test_weights_are_borrowed_and_kept_alive(device):
    weights = affine_weights(device)
    program = load_text(AFFINE, device, weights=weights | {"unused": vector(device)})
    weights.pop("scale").fill_(3)
    weights.clear()
    clutter = [torch.zeros(4, device=device) for _ in range(8)]
    assert program(vector(device) + clutter[0]).tolist() == [13, 26, 39, 52]


def test_a_borrowed_weight_is_let_go(device):
    weights = affine_weights(device)
    program, scale = load_text(AFFINE, device, weights=weights), weakref.ref(weights["scale"])
    shift = weakref.ref(weights["shift"])
    del weights
    program.set_weights({"scale": vector(device)})
    assert program(vector(device)).tolist() == [11, 24, 39, 56]
    assert scale() is None and shift() is not None
    del program
    assert shift() is None


def test_other_weights_are_copied(device):
    scale = np.full(8, 2, np.float32)[::2]
    shift = torch.nn.Parameter(torch.arange(5.0, device=device) * 10)[1:]
    program = load_text(AFFINE, device, weights={"scale": scale, "shift": shift})
    assert program(vector(device)).tolist() == EXPECTED


def test_swapping_reaches_instances_and_bound_calls(device, tmp_path):
    program, x = load_text(AFFINE, device, weights=affine_weights(device)), vector(device)
    other, bound = program.instance(), program.bind(x)
    before = program(x)
    program.set_weights({"shift": vector(device) * 0})
    assert before.tolist() == EXPECTED
    assert program(x).tolist() == other(x).tolist() == bound.replay().tolist() == [2, 4, 6, 8]

    path = tmp_path / "poids é.safetensors"
    safetensors.torch.save_file({"scale": vector("cpu"), "other": torch.ones(1).half()}, path)
    other.set_weights(path)
    assert program(x).tolist() == bound.replay().tolist() == [1, 4, 9, 16]


def test_wrong_weights_change_nothing(device, tmp_path):
    program, zeros = load_text(AFFINE, device, weights=affine_weights(device)), torch.zeros(4)
    with pytest.raises(ValueError, match="weight 'shift': expected 4xf32, got 4xf64"):
        program.set_weights({"scale": zeros, "shift": zeros.double()})
    with pytest.raises(ValueError, match="no weight or state named 'shfit'"):
        program.set_weights({"scale": zeros, "shfit": zeros})

    path = tmp_path / "w.safetensors"
    for tensors, message in [
        ({"scale": zeros, "shift": torch.zeros(5)}, r"'shift' in .* expected 4xf32, got 5xf32"),
        ({"model.scale": zeros}, "holds none of the program's weights"),
    ]:
        safetensors.torch.save_file(tensors, path)
        with pytest.raises(ValueError, match=message):
            program.set_weights(path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="lies outside the file"):
        program.set_weights(path)
    assert program(vector(device)).tolist() == EXPECTED


def test_missing_weights_are_named(device):
    with pytest.raises(ValueError, match="were not given: 'shift'"):
        load_text(AFFINE, device, weights={"scale": vector(device)})


def test_a_call_cannot_write_to_a_weight(device):
    weights = affine_weights(device)
    with pytest.raises(ValueError, match="overlaps weight 'shift'"):
        load_text(AFFINE, device, weights=weights)(vector(device), out=weights["shift"])


def test_save_and_load(device, tmp_path):
    program, path = (
        load_text(AFFINE, device, weights=affine_weights(device)),
        tmp_path / "模型 1.mgx",
    )
    program.save(path)
    loaded = monograph.load(path)
    loaded.save(path)
    assert loaded(vector(device)).tolist() == EXPECTED
    assert monograph.load(path)(vector(device)).tolist() == EXPECTED
    assert loaded.report() == program.report() and loaded.report()["nodes"]["kernel"] == 1
    assert [item["is_embedded"] for item in loaded.describe()["globals"]] == [True, True]

    program.save(path, embed_weights=False)
    with pytest.raises(ValueError, match="does not embed"):
        monograph.load(path)
    with pytest.raises(TypeError, match="use save and load"):
        copy.deepcopy(program)


def test_state(samples, device, tmp_path):
    accumulate, x = samples.entry("accumulate"), vector(device)
    other = samples.instance()
    accumulate(x)
    state = samples.get_state()
    assert accumulate(x).tolist() == EXPECTED
    assert {name: value.tolist() for name, value in state.items()} == {
        "total": [11, 22, 33, 44],
        "calls": [1, 1, 1],
    }
    assert other.entry("accumulate")(x).tolist() == [11, 22, 33, 44]

    samples.set_state({"total": np.zeros(8, np.float32)[::2]})
    assert accumulate(x).tolist() == [1, 2, 3, 4]
    samples.set_state(state)
    assert accumulate(x).tolist() == EXPECTED

    samples.save(tmp_path / "p.mgx")
    samples.reset_state()
    for program in (samples, monograph.load(tmp_path / "p.mgx")):
        assert program.get_state()["calls"].tolist() == [0, 0, 0]
        assert program.entry("accumulate")(x).tolist() == [11, 22, 33, 44]


def test_a_weight_is_not_a_state(device):
    with pytest.raises(ValueError, match="'scale' is a weight"):
        load_text(AFFINE, device, weights=affine_weights(device)).set_state(
            {"scale": vector("cpu")}
        )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a Monograph artifact"),
        (lambda data: data[:20], "cut short"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data + b"\0", "damaged"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: data[:8] + b"\3" + data[9:], "format version 3.* newer Monograph"),
    ],
)
def test_a_damaged_artifact_is_refused(tmp_path, damage, message):
    path = tmp_path / "p.mgx"
    path.write_bytes(damage(compile_text(SAMPLES, "cpu")))
    with pytest.raises(ValueError, match=f"p.mgx.*{message}"):
        monograph.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path):
    program, path = load_text(SAMPLES, "cpu"), tmp_path / "p.mgx"
    path.write_bytes(b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=r"cannot write .*p\.mgx"):
            program.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert os.listdir(tmp_path) == ["p.mgx"] and path.read_bytes() == b"old"
    with pytest.raises(OSError, match="No such file"):
        program.save(tmp_path / "absent" / "p.mgx")
    with pytest.raises(OSError, match="cannot read"):
        monograph.load(tmp_path)


@pytest.mark.skipif(HAS_GPU, reason="needs a machine with no GPU")
def test_a_gpu_program_without_a_gpu(tmp_path):
    data = compile_text(AFFINE, "sm_90")
    program = monograph.Program.from_bytes(data, weights=affine_weights("cpu"))
    assert program.report()["nodes"]["kernel"] == 1
    program.save(tmp_path / "p.mgx")
    assert vector("cpu", 10, 20, 30, 40).numpy().tobytes() in (tmp_path / "p.mgx").read_bytes()
    for use in (lambda: program(vector("cpu")), lambda: monograph.load(tmp_path / "p.mgx")):
        with pytest.raises(RuntimeError, match="compiled for sm_90, but no GPU can be used"):
            use()
    with pytest.raises(ValueError, match="compiled for sm_90, so it cannot run on cpu"):
        monograph.load(tmp_path / "p.mgx", device="cpu")


@needs_gpu
def test_code_for_an_older_gpu_runs_from_its_ptx():
    program = monograph.Program.from_bytes(compile_text(SAMPLES, "sm_80"))
    assert program.entry("spin")(torch.zeros(64, 64, device="cuda"), 9)[0, 0] == 9


def test_mlir_may_get_its_weights_after_compiling(device):
    program = monograph.compile(AFFINE, (vector(device),))
    with pytest.raises(ValueError, match="they were not given: 'scale', 'shift'"):
        program(vector(device))
    for name, weight in affine_weights(device).items():
        program.set_weights({name: weight})
    assert program(vector(device)).tolist() == [12, 24, 36, 48]


@pytest.mark.parametrize("size", [4, 5 << 20], ids=["small", "large"])
@pytest.mark.parametrize("embeds", [False, True], ids=["safetensors", "artifact"])
def test_a_file_that_is_overwritten_changes_nothing(device, tmp_path, embeds, size):
    text, x = AFFINE.replace("4xf32", f"{size}xf32"), torch.ones(size, device=device)
    weights, artifact = {"scale": x * 2, "shift": x * 3}, tmp_path / "affine.mgx"
    load_text(text, device, weights=weights).save(artifact, embed_weights=embeds)
    path = artifact if embeds else tmp_path / "weights.safetensors"
    if not embeds:
        safetensors.torch.save_file(weights, path)
    program = monograph.load(artifact, weights=None if embeds else path)
    for contents in bytes(path.stat().st_size), b"":
        path.write_bytes(contents)
        assert program.instance()(x).unique().tolist() == [5]
    program.save(artifact)
    assert monograph.load(artifact)(x).unique().tolist() == [5]


def test_a_weight_of_a_type_that_no_program_has_is_refused(device, tmp_path):
    program, path = load_text(AFFINE, device, weights=affine_weights(device)), tmp_path / "f8"
    safetensors.torch.save_file(
        {"scale": torch.ones(4).to(torch.float8_e8m0fnu), "shift": torch.zeros(4)}, path
    )
    with pytest.raises(ValueError, match=r"'scale' in .*: expected 4xf32, got a tensor of F8_E8M0"):
        program.set_weights(path)
    assert program(vector(device)).tolist() == [12, 24, 36, 48]


@pytest.mark.parametrize("count", [7, 8, 40])
@pytest.mark.parametrize(
    "move",
    [
        lambda weight: weight.untyped_storage().resize_(1 << 20),
        lambda weight: weight.set_(weight.untyped_storage(), 4, (4,)),
        lambda weight: setattr(weight, "data", weight.clone()),
        lambda weight: setattr(weight, "data", weight.as_strided((4,), (2,))),
    ],
    ids=["storage", "offset", "data", "strides"],
)
def test_one_weight_that_moves_among_many_is_found(device, count, move):
    module = torch.nn.Sequential(*(torch.nn.PReLU(4) for _ in range(count))).to(device)
    x = torch.ones(1, 4, device=device)
    weights = {name: torch.ones(8, device=device)[:4] for name in module.state_dict()}
    program = monograph.compile(module, (x,))
    program.set_weights(weights)
    assert (program._instance.loaded._addresses is not None) == (count >= 8)
    assert torch.equal(program(-x), -x)
    move(weights["3.weight"])
    with pytest.raises(monograph.DeadInputError, match=r"3\.weight"):
        program(x)
