"""The examples run, and with real weights give what Transformers gives."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from torch_helpers import DEVICE

import monograph

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        names = runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out, names

    return run


def pretrained(kind, name):
    try:
        return kind.from_pretrained(name, dtype=torch.float32).to(DEVICE)
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")


def test_demo(run_example):
    printed, _ = run_example("demo.py")
    assert "eigenvalue 9.000" in printed and "eigenvalue -5.000" in printed


@pytest.mark.full
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_generate(run_example, name):
    model = pretrained(transformers.AutoModelForCausalLM, name)
    tokenizer, prompt = transformers.AutoTokenizer.from_pretrained(name), "Bread is made by"
    expected = model.generate(
        **tokenizer(prompt, return_tensors="pt").to(DEVICE), max_new_tokens=48
    )
    printed, _ = run_example("generate.py", prompt, "--model", name, "--tokens", 48)
    assert printed.startswith(tokenizer.decode(expected[0]) + "\n[")


@pytest.mark.full
def test_chat(run_example):
    name, messages = "HuggingFaceTB/SmolLM2-135M-Instruct", []
    model = pretrained(transformers.AutoModelForCausalLM, name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    questions = "What is the capital of France?", "And of Italy?"
    for question in questions:
        messages.append({"role": "user", "content": question})
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        ).to(DEVICE)
        ids = model.generate(**inputs, max_new_tokens=16)[0, inputs.input_ids.shape[1] :]
        answer = tokenizer.decode(ids, skip_special_tokens=True)
        messages.append({"role": "assistant", "content": answer})
    printed, _ = run_example("chat.py", *questions, "--tokens", 16, "--length", 128)
    assert printed == "".join(f"{message['content']}\n" for message in messages[1::2])


@pytest.mark.full
def test_transcribe(run_example, tmp_path):
    name, audio = "openai/whisper-tiny", tmp_path / "speech.wav"
    model = pretrained(transformers.WhisperForConditionalGeneration, name)
    words = "The weather is very nice today, so we will walk to the market."
    subprocess.run(["espeak-ng", "-s", "140", "-w", audio, words], check=True)
    printed, names = run_example("transcribe.py", audio)

    processor = transformers.AutoProcessor.from_pretrained(name)
    features = processor(names["read_wave"](audio), sampling_rate=16_000, return_tensors="pt")
    expected = processor.batch_decode(
        model.generate(**features.to(DEVICE)), skip_special_tokens=True
    )
    assert printed.strip() == expected[0].strip() and "today" in printed


@pytest.mark.full
def test_the_speech_pipeline_on_long_audio(tmp_path):
    """By default it searches five beams, and detects the language."""
    name, file = "openai/whisper-tiny", tmp_path / "speech.wav"
    model = pretrained(transformers.WhisperForConditionalGeneration, name)
    places = "market", "river", "station", "church", "school", "garden", "harbour", "library"
    words = " ".join(f"On the next day, the whole family walked to the {x}." for x in places)
    subprocess.run(["espeak-ng", "-s", "115", "-w", file, words], check=True)
    audio = runpy.run_path(str(EXAMPLES / "transcribe.py"))["read_wave"](file)
    assert len(audio) > 30 * 16_000

    parts = transformers.AutoProcessor.from_pretrained(name)
    parts = {"tokenizer": parts.tokenizer, "feature_extractor": parts.feature_extractor}
    pipe = transformers.pipeline("automatic-speech-recognition", model, **parts, device=DEVICE)
    prompt = {"prompt_ids": pipe.tokenizer.get_prompt_ids("A family.", "pt").to(DEVICE)}
    calls = [{"return_timestamps": True}, {"return_timestamps": True, "generate_kwargs": prompt}]
    expected = [pipe(audio, **options) for options in calls]
    model.generate = monograph.hf.compile_generate(model, max_length=448)
    assert [pipe(audio, **options) for options in calls] == expected
    assert "family" in expected[0]["text"] and len(expected[0]["chunks"]) > 2


@pytest.mark.full
def test_translate_a_padded_batch():
    name = "google-t5/t5-small"
    model = pretrained(transformers.AutoModelForSeq2SeqLM, name)
    texts = [
        f"translate English to German: {x}" for x in ("Good morning.", "The house is by a lake.")
    ]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = tokenizer(texts, padding=True, return_tensors="pt").to(DEVICE)
    generate = monograph.hf.compile_generate(model, max_length=32, batch_size=2)
    assert generate(**inputs).tolist() == model.generate(**inputs).tolist()


@pytest.mark.full
def test_embed(run_example, tmp_path):
    pretrained(transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2")
    printed, names = run_example("embed.py", "--artifact", tmp_path / "embed.mgx")
    assert "ferry" in printed and "boat" in printed

    program, model = monograph.load(tmp_path / "embed.mgx"), names["Embedder"]().to(DEVICE).eval()
    assert len(program.describe()["entries"]) == 1
    tokenizer = transformers.AutoTokenizer.from_pretrained(names["MODEL"])
    for sentences in ([""], ["word " * count for count in range(16)], ["long " * 254, "short"]):
        tokens = tokenizer(sentences, padding=True, return_tensors="pt").to(DEVICE)
        monograph.verify(program, model, (tokens.input_ids, tokens.attention_mask))
