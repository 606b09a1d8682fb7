"""Each field of `GenerationConfig` gives the tokens of `model.generate`, or is refused at once."""

import copy
import dataclasses
import functools
from typing import Any

import pytest
import torch
import transformers
from hf_models import FAMILIES, make, make_whisper, sounds, tokens

import monograph
from monograph.hf import _settings

# For each field, values that must give the same tokens as Transformers.
ACCEPTED = {
    "max_length": [11],
    "max_new_tokens": [1, 7],
    "min_length": [4, 10],
    "min_new_tokens": [4],
    "do_sample": [False, None],
    "temperature": [0.0],
    "top_k": [0, 3, None],
    "top_p": [0.3],
    "repetition_penalty": [1.0, 2.0, 0.5],
    "remove_invalid_values": [False],
    "bos_token_id": [7],
    "eos_token_id": [list(range(10, 60))],
    "pad_token_id": [0, 7],
    "decoder_start_token_id": [7],
    "suppress_tokens": [list(range(1, 101, 2)), None],
    "begin_suppress_tokens": [list(range(20, 101)), None],
    "use_cache": [False],
    "cache_implementation": ["dynamic"],
    "cache_config": [{}],
    "max_cache_len": [64],
    "prefill_chunk_size": [64],
    "compile_config": [transformers.CompileConfig()],
    "continuous_batching_config": [None],
    "disable_compile": [True],
    "low_memory": [True],
    "transformers_version": ["5.0.0"],
    "num_beams": [1],
    "num_beam_groups": [2],
    "diversity_penalty": [0.5],
    "early_stopping": [True],
    "length_penalty": [2.0],
    "num_return_sequences": [1],
    "output_attentions": [False],
    "output_hidden_states": [True],
    "output_logits": [True],
    "output_scores": [True],
    "return_dict_in_generate": [False],
    "min_p": [0.5],
    "top_h": [0.5],
    "typical_p": [0.5],
    "epsilon_cutoff": [0.1],
    "eta_cutoff": [0.1],
    "renormalize_logits": [True],
    "penalty_alpha": [0.0],
    "guidance_scale": [1.0],
    "encoder_repetition_penalty": [1.0],
    "no_repeat_ngram_size": [0],
    "bad_words_ids": [[[token] for token in range(10, 60)]],
    "forced_bos_token_id": [None],
    "forced_eos_token_id": [None],
    "stop_strings": [None],
    "encoder_no_repeat_ngram_size": [0],
    "token_healing": [False],
    "use_mtp": [False],
    "is_assistant": [False],
    "assistant_confidence_threshold": [0.9],
    "assistant_ensemble_weight": [0.5],
    "assistant_lookbehind": [3],
    "target_lookbehind": [3],
    "num_assistant_tokens": [3],
    "num_assistant_tokens_schedule": ["heuristic"],
    "max_matching_ngram_size": [3],
    "speculation_type": ["dflash"],
    "prompt_lookup_num_tokens": [None],
}
REFUSED = {
    "max_time": 1.0,
    "cache_implementation": "quantized",
    "penalty_alpha": 0.6,
    "guidance_scale": 2.0,
    "encoder_repetition_penalty": 2.0,
    "encoder_no_repeat_ngram_size": 2,
    "sequence_bias": [[[5], 1.0]],
    "exponential_decay_length_penalty": (2, 1.5),
    "watermarking_config": transformers.WatermarkingConfig(),
    "token_healing": True,
    "use_mtp": True,
    "is_assistant": True,
    "assistant_early_exit": 1,
    "dola_layers": "low",
    "constraints": [],
    "force_words_ids": [[5]],
}
REFUSED_IF_SAMPLING = ["top_h", "typical_p", "epsilon_cutoff", "eta_cutoff"]
FIELDS = [name for name in vars(transformers.GenerationConfig()) if not name.startswith("_")]


@dataclasses.dataclass
class Subject:
    model: Any
    inputs: torch.Tensor
    mask: torch.Tensor | None

    def __post_init__(self):
        # An eager call that returns hidden states leaves hooks behind.
        self.reference = copy.deepcopy(self.model)
        self.generate = monograph.hf.compile_generate(self.model, max_length=32, batch_size=3)

    def call(self, generate, fields, options):
        """Calls with some `fields` set in the model's own generation config."""
        with pytest.MonkeyPatch.context() as patch:
            for model in (self.model, self.reference):
                patch.setattr(model, "generation_config", copy.deepcopy(model.generation_config))
                vars(model.generation_config).update(fields)
            return generate(self.inputs, **{"attention_mask": self.mask} | options).tolist()

    def assert_agrees(self, fields=(), **options):
        expected = self.call(self.reference.generate, fields, options)
        assert self.call(self.generate, fields, options) == expected, (fields, options)
        return expected

    def assert_refuses(self, problem, fields=(), **options):
        programs = self.generate.programs
        with pytest.raises(ValueError, match=problem):
            self.call(self.generate, fields, options)
        assert self.generate.programs == programs


@functools.cache
def subject_of(family):
    small = FAMILIES[family][2]
    if family == "whisper":
        model = make_whisper(**small, encoder_layers=1, decoder_layers=1)
        return Subject(model, sounds(model, 3), None)
    model = make(family, **small, **{"n_layer" if family == "gpt2" else "num_layers": 1})
    texts = tokens(3, 6)
    for row, count in enumerate([0, 2, 5]):
        texts[row, slice(count) if family == "gpt2" else slice(6 - count, 6)] = 0
    return Subject(model, texts, (texts != 0).long())


@pytest.fixture(params=["gpt2", "t5", "whisper"])
def subject(request):
    return subject_of(request.param)


def test_every_field_has_a_case():
    assert [name for name in FIELDS if name not in ACCEPTED | REFUSED] == []


def test_accepted_fields(subject):
    for name in filter(FIELDS.__contains__, ACCEPTED):
        if name == "prefill_chunk_size" and subject.model.config.is_encoder_decoder:
            subject.assert_refuses(name, prefill_chunk_size=64)
            continue
        # With these, half of the tokens stop, so that the rows end at different places.
        is_about_ends = name in ("min_length", "min_new_tokens", "pad_token_id")
        base = {"eos_token_id": list(range(10, 60))} if is_about_ends else {}
        base |= {} if name == "max_length" else {"max_new_tokens": 6}
        for value in ACCEPTED[name]:
            expected = subject.assert_agrees(base, **{name: value})
            assert subject.call(subject.generate, base | {name: value}, {}) == expected, name


def test_refused_fields(subject):
    for name in REFUSED.keys() & FIELDS:
        field = {name: REFUSED[name]}
        subject.assert_refuses(name, field)
        subject.assert_refuses(name, **field)
        config = copy.deepcopy(subject.model.generation_config)
        vars(config).update(field)
        subject.assert_refuses(name, generation_config=config)
    for name in REFUSED_IF_SAMPLING:
        subject.assert_refuses(name, do_sample=True, temperature=0.5, **{name: 0.5})


def test_a_field_of_a_later_version_is_refused(monkeypatch):
    subject = subject_of("gpt2")
    monkeypatch.setattr(_settings, "FIELDS", (*FIELDS, "novelty"))
    subject.assert_refuses("novelty=0 is not supported", {"novelty": 0})


def test_settings_from_several_places(subject):
    subject.assert_agrees()
    subject.assert_agrees({"max_new_tokens": 12}, max_length=9)
    subject.assert_agrees({"max_length": 9}, max_new_tokens=12)
    subject.assert_agrees({"max_new_tokens": 12, "a_note": "unread"}, max_length=None)
    subject.assert_agrees({"num_beams": 4, "max_length": 12}, num_beams=1)
    config = transformers.GenerationConfig(max_new_tokens=4, repetition_penalty=1.0)
    subject.assert_agrees({"repetition_penalty": 3.0, "min_length": 5}, generation_config=config)
    subject.assert_agrees(generation_config=subject.model.generation_config)


def test_other_arguments(subject):
    nothing = transformers.LogitsProcessorList()
    subject.assert_agrees(logits_processor=nothing, synced_gpus=False, max_new_tokens=4)
    subject.assert_agrees(attention_mask=None, max_new_tokens=8)
    subject.assert_refuses("prefix_allowed_tokens_fn", prefix_allowed_tokens_fn=print)


def test_a_penalty_on_the_padding_token():
    """Some versions of Transformers count left padding as a repetition."""
    subject = subject_of("gpt2")
    all_but_two = list(range(1, 100))
    for penalty in (0.01, 100.0):
        subject.assert_agrees(repetition_penalty=penalty, suppress_tokens=all_but_two)


def test_a_start_token_for_each_text():
    subject_of("t5").assert_agrees(decoder_start_token_id=[4, 5, 6], max_new_tokens=6)


def test_a_mask_that_cannot_be_followed():
    subject = subject_of("t5")
    subject.assert_refuses("only 0 and 1", attention_mask=subject.mask * 2)
    subject.assert_refuses("all padding", attention_mask=subject.mask * 0)


def test_a_setting_in_the_config_of_the_model_itself(monkeypatch):
    subject = subject_of("gpt2")
    monkeypatch.setitem(vars(subject.model.config), "num_beams", 2)
    subject.assert_refuses("model.config has num_beams")


def test_defaults_that_are_refused_compile_nothing():
    model = make("gpt2", **FAMILIES["gpt2"][2], n_layer=1, n_positions=12)
    model.lm_head.weight[5] = torch.nan
    model.generation_config.guidance_scale = 2
    with pytest.warns(UserWarning, match="nothing is compiled yet, because guidance_scale=2"):
        generate = monograph.hf.compile_generate(model, max_length=12)
    assert not generate.programs
    # The default length also ends at the model's last position.
    prompt, options = tokens(1, 1) * 0 + 7, {"guidance_scale": 1, "remove_invalid_values": True}
    expected = model.generate(prompt, **options)
    assert generate(prompt, **options).tolist() == expected.tolist()
    assert expected.shape == (1, 12)


def test_the_settings_that_only_whisper_has():
    subject = subject_of("whisper")
    for options in (
        {"language": ["en", "de", "fr"], "task": "translate"},
        {"temperature": (0.0, 0.2)},
        {"temperature": 0.0, "compression_ratio_threshold": 0.1, "do_sample": True},
        {"condition_on_prev_tokens": True, "return_timestamps": False},
        {"force_unique_generate_call": True},
    ):
        subject.assert_agrees(**options, max_new_tokens=6)
    subject.assert_agrees({"force_unique_generate_call": True, "max_length": 5})
    subject.assert_agrees({"forced_decoder_ids": [[1, None], [2, 94]], "max_length": 5})
    stop = subject.assert_agrees(max_new_tokens=8)[1][3]
    for padding in (0, stop):
        subject.assert_agrees(eos_token_id=stop, pad_token_id=padding, max_new_tokens=8)
    subject.assert_refuses("several temperatures", temperature=(0.0, 0.2), logprob_threshold=-1.0)
    subject.assert_refuses("no_speech_threshold", {"no_speech_threshold": 0.6})
    subject.assert_refuses("condition_on", return_timestamps=True, condition_on_prev_tokens=True)
    subject.assert_refuses("return_segments", return_segments=True)


def test_timestamps_that_whisper_writes_unasked():
    subject = subject_of("whisper")
    fields = {"no_timestamps_token_id": 20, "max_new_tokens": 6}
    # Timestamps from 31 on are past the end of the audio, and the others call for another window.
    subject.assert_agrees(fields, suppress_tokens=list(range(31)))
    subject.assert_refuses(
        "wrote timestamps", fields, suppress_tokens=[*range(21), *range(31, 101)]
    )
