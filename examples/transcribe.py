"""Transcribes up to 30 seconds of speech with Whisper, in one launch."""

import argparse
import wave

import numpy as np
import torch
from transformers import AutoProcessor, WhisperForConditionalGeneration

import monograph

RATE = 16_000


def read_wave(path):
    """Returns the samples of a 16-bit .wav file, in one channel and at Whisper's rate."""
    with wave.open(str(path)) as file:
        if file.getsampwidth() != 2:
            raise SystemExit(f"{path} does not have 16-bit samples")
        frames = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        samples = frames.reshape(-1, file.getnchannels()).mean(1) / 32768
        times = np.arange(0, len(samples), file.getframerate() / RATE)
    return np.interp(times, np.arange(len(samples)), samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("audio", help="a .wav file")
    parser.add_argument("--model", default="openai/whisper-tiny")
    options = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    processor = AutoProcessor.from_pretrained(options.model)
    model = WhisperForConditionalGeneration.from_pretrained(options.model).to(device)
    generate = monograph.hf.compile_generate(model, max_length=448)

    features = processor(read_wave(options.audio), sampling_rate=RATE, return_tensors="pt")
    print(processor.batch_decode(generate(**features), skip_special_tokens=True)[0].strip())


if __name__ == "__main__":
    main()
