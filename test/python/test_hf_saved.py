"""A saved generator runs without its model: from Python, from `monograph-run` and from C."""

import subprocess

import pytest
import torch
import transformers
from doc_pages import ROOT, needs_build
from hf_models import FAMILIES, make, make_small, make_whisper, sounds, tokens

import monograph
from monograph._paths import find_library, find_tool

LENGTH = 40
PROMPT = tokens(1, 5)
DEFAULTS = {"max_new_tokens": 9, "repetition_penalty": 1.3, "suppress_tokens": [7]}


@pytest.fixture(scope="module")
def model():
    return make_small("llama")


@pytest.fixture(scope="module")
def path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "llama.mgx"
    monograph.hf.compile_generate(model, LENGTH, batch_size=2).save(path, **DEFAULTS)
    return path


def call_main(program, given, **settings):
    names = ["max_new_tokens", "temperature", "top_k", "top_p", "min_p", "repetition_penalty"]
    kinds = {"max_new_tokens": torch.int64, "top_k": torch.int64}
    knobs = [
        torch.tensor(settings.get(n, -1), dtype=kinds.get(n, torch.float32), device=given.device)
        for n in names
    ]
    (main,) = (entry for entry in program.describe()["entries"] if entry["name"] == "main")
    rows, length = map(int, main["inputs"][1]["type"].split("x")[:2])
    output = torch.full((rows, length), -1, device=given.device)
    length = program(given, output, *knobs)
    program.check()
    return output[:1, : int(length)].tolist()


def test_a_loaded_generator_takes_the_same_calls(model, path, tmp_path):
    monograph.hf.load(path).save(tmp_path / "again.mgx")
    generate, prompts = monograph.hf.load(tmp_path / "again.mgx"), tokens(2, 20)
    prompts[1, :4] = 0
    for options in ({}, {"repetition_penalty": 1.0, "forced_eos_token_id": 3}, {"min_length": 30}):
        expected = model.generate(prompts, **DEFAULTS | options)
        assert generate(prompts, **options).tolist() == expected.tolist()
    greedy = generate(PROMPT).tolist()
    assert generate(PROMPT, do_sample=True, top_k=1).tolist() == greedy
    assert generate(PROMPT, do_sample=True).tolist() != greedy


def test_the_config_of_a_call_overrides_what_was_saved(model, path):
    config = transformers.GenerationConfig(max_new_tokens=14)
    expected = model.generate(PROMPT, **DEFAULTS | {"max_new_tokens": 14})
    assert expected.shape[1] > 5 + DEFAULTS["max_new_tokens"]
    assert monograph.hf.load(path)(PROMPT, generation_config=config).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("prompts", "options", "problem"),
    [
        (PROMPT, {"num_beams": 2}, "this call's num_beams; give that setting to save"),
        (PROMPT, {"no_repeat_ngram_size": 2}, "this call's no_repeat_ngram_size"),
        (PROMPT, {"logits_processor": [print]}, "this call's logits_processor"),
        (None, {"inputs_embeds": torch.ones(1, 2, 32)}, "takes no inputs_embeds"),
        (tokens(3, 2), {}, "room for 2"),
    ],
)
def test_what_was_not_compiled_is_refused(path, prompts, options, problem):
    with pytest.raises(ValueError, match=problem):
        monograph.hf.load(path)(prompts, **options)


def test_another_artifact_is_refused(tmp_path):
    monograph.compile(torch.nn.ReLU(), (torch.ones(1),)).save(tmp_path / "relu.mgx")
    with pytest.raises(ValueError, match="not a saved generator"):
        monograph.hf.load(tmp_path / "relu.mgx")


def test_the_main_entry(model, path):
    program = monograph.load(path)
    for length, settings in (
        (1, {}),
        (5, {"repetition_penalty": 3.0}),
        (37, {"max_new_tokens": 3}),
    ):
        expected = model.generate(tokens(1, length), **DEFAULTS | settings).tolist()
        assert call_main(program, tokens(1, length)[0], **settings) == expected
    assert len(call_main(program, tokens(1, 39)[0])[0]) == LENGTH
    greedy = call_main(program, PROMPT[0])
    assert call_main(program, PROMPT[0], temperature=1.0, top_k=0) != greedy
    for narrow in ({"top_k": 1}, {"top_p": 0.0}, {"min_p": 1.0}):
        assert call_main(program, PROMPT[0], temperature=1.0, **narrow) == greedy
    with pytest.raises(monograph.DeviceFault, match="no room for a new token"):
        call_main(program, PROMPT[0], max_new_tokens=0)


def test_monograph_run(model, path):
    inputs = [f"5xi64={','.join(map(str, PROMPT[0].tolist()))}", f"2x{LENGTH}xi64=-1", "i64=4"]
    inputs += ["f32=-1", "i64=-1", "f32=-1", "f32=-1", "f32=-1"]
    command = [find_tool("monograph-run"), path, *(f"--input={text}" for text in inputs)]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    expected = model.generate(PROMPT, **DEFAULTS | {"max_new_tokens": 4})[0].tolist()
    assert f"={','.join(map(str, expected))},-1," in printed


@needs_build
def test_the_c_example(model, path, tmp_path):
    library, tool = find_library().parent, tmp_path / "generate"
    flags = ["-Wall", "-Werror", f"-I{ROOT}/include", f"-L{library}", f"-Wl,-rpath,{library}"]
    source = ROOT / "examples/generate.c"
    subprocess.run(["cc", source, *flags, "-lmonograph", "-pthread", "-o", tool], check=True)
    command = [tool, path, "max_new_tokens=12", *map(str, PROMPT[0].tolist())]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    expected = model.generate(PROMPT, **DEFAULTS | {"max_new_tokens": 12})
    assert list(map(int, printed.split())) == expected[0, 5:].tolist()
    failed = subprocess.run([tool, path, "500"], capture_output=True, text=True)
    assert failed.returncode == 1 and "out of range" in failed.stderr


@pytest.mark.full
@pytest.mark.parametrize("kind", ["beams", "assistant", "whisper"])
def test_other_kinds_of_generation(kind, tmp_path):
    inputs, settings, extras = PROMPT, {"max_new_tokens": 9}, {}
    if kind == "beams":
        model = make("bart")
        settings |= {"num_beams": 2, "forced_bos_token_id": 1, "bad_words_ids": [[1, 1]]}
    elif kind == "assistant":
        model, extras = make_small("llama"), {"assistant_model": make_small("gpt2")}
    else:
        model = make_whisper(**FAMILIES["whisper"][2], encoder_layers=1, decoder_layers=1)
        inputs, settings = sounds(model, 1), settings | {"force_unique_generate_call": True}
    monograph.hf.compile_generate(model, 16, **extras).save(tmp_path / "g.mgx", **settings)
    generate, expected = monograph.hf.load(tmp_path / "g.mgx"), model.generate(inputs, **settings)
    assert generate(inputs).tolist() == expected.tolist()
    assert call_main(generate.programs[0], inputs[0]) == expected.tolist()
