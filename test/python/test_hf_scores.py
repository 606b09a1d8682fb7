"""The settings that adjust scores or stop a text, other inputs, and what `generate` returns."""

import pytest
import tokenizers
import torch
import transformers
from hf_models import make, make_small, tokens

import monograph

PROMPTS = tokens(2, 5)


@pytest.fixture(scope="module")
def model():
    return make_small("gpt2")


@pytest.fixture(scope="module")
def generate(model):
    return monograph.hf.compile_generate(model, max_length=32, batch_size=2)


def assert_agrees(generate, model, *inputs, **options):
    options = {"max_new_tokens": 16} | options
    expected = model.generate(*inputs, **options).tolist()
    assert generate(*inputs, **options).tolist() == expected
    return expected


def assert_same_tables(ours, theirs):
    torch.testing.assert_close(torch.stack(ours), torch.stack(theirs), atol=1e-4, rtol=1e-4)


def test_the_defaults_of_bart():
    model = make("bart")
    settings = {"forced_bos_token_id": 1, "no_repeat_ngram_size": 2, "min_length": 5}
    vars(model.generation_config).update(settings)
    generate = monograph.hf.compile_generate(model, max_length=24, batch_size=2)
    free = assert_agrees(generate, model, PROMPTS)
    assert (free[0][1], free[0][-1]) == (1, 2)
    assert assert_agrees(generate, model, PROMPTS, begin_suppress_tokens=[free[0][2]]) != free
    # A forced token is written though it is too early to stop, or a bad word.
    assert_agrees(generate, model, PROMPTS, max_new_tokens=3, bad_words_ids=[[1]])
    assert_agrees(generate, model, PROMPTS, max_new_tokens=1)
    assert len(generate.programs) == 1


def test_bad_words_and_repeats(model, generate):
    # A reward for repeating itself gives the model something to be kept from.
    rewarded = {"repetition_penalty": 0.1}
    options = rewarded | {"no_repeat_ngram_size": 3}
    first, second = free = model.generate(PROMPTS, max_new_tokens=16, **options).tolist()
    assert free != model.generate(PROMPTS, max_new_tokens=16, **rewarded).tolist()
    words = [first[3:6], second[7:9], [second[12]], [2], [9, 9, 9]]
    assert assert_agrees(generate, model, PROMPTS, **options, bad_words_ids=words) != free


def test_scores_and_logits(model, generate):
    options = {"output_scores": True, "output_logits": True, "return_dict_in_generate": True}
    options |= {"repetition_penalty": 1.5, "suppress_tokens": [4], "max_new_tokens": 9}
    options["eos_token_id"] = int(model.generate(PROMPTS, **options).sequences[0, 8])
    ours, theirs = generate(PROMPTS, **options), model.generate(PROMPTS, **options)
    assert type(ours) is type(theirs) and ours.keys() == theirs.keys()
    assert ours.sequences.tolist() == theirs.sequences.tolist()
    assert_same_tables(ours.scores, theirs.scores)
    assert_same_tables(ours.logits, theirs.logits)
    with pytest.raises(ValueError, match="output_attentions"):
        generate(PROMPTS, **options, output_attentions=True)


@pytest.mark.full
def test_the_scores_of_several_samples(model, generate):
    options = {"do_sample": True, "temperature": 0.3, "top_k": 9, "top_p": 0.8, "min_p": 0.5}
    options |= {"num_return_sequences": 2, "max_new_tokens": 1}
    options |= {"output_scores": True, "return_dict_in_generate": True}
    ours = generate(PROMPTS, **options)
    assert_same_tables(ours.scores, model.generate(PROMPTS, **options).scores)
    assert ours.scores[0].gather(1, ours.sequences[:, -1:]).isfinite().all()


def test_embeddings_for_a_prompt(model, generate):
    embeddings = model.get_input_embeddings()(tokens(2, 19)).flip(2)
    mask = torch.ones_like(tokens(2, 19))
    mask[1, :3] = 0
    options = {"inputs_embeds": embeddings, "attention_mask": mask, "repetition_penalty": 2.0}
    assert_agrees(generate, model, **options, max_new_tokens=9)
    assert_agrees(generate, model, **options, max_new_tokens=None, max_length=24)
    with pytest.raises(ValueError, match="pass only one"):
        generate(PROMPTS, inputs_embeds=embeddings)
    with pytest.raises(ValueError, match="of width 32, but got 7"):
        generate(inputs_embeds=embeddings[..., :7])


@pytest.fixture(scope="module")
def tokenizer():
    words = {f"<{token}>": token for token in range(101)} | {"abcdef": 101}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "abcdef"))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer)


def test_stop_strings(model, generate, tokenizer):
    first, second = model.generate(PROMPTS, max_new_tokens=16).tolist()
    # They start and end within tokens, and one starts in the prompt.
    strings = [tokenizer.decode(part)[1:-1] for part in (first[3:7], second[8:11])]
    ended = assert_agrees(generate, model, PROMPTS, stop_strings=strings, tokenizer=tokenizer)
    assert len(ended[0]) <= 11
    # With no stop token, the text that ends first is not padded.
    options = {"stop_strings": strings, "tokenizer": tokenizer, "eos_token_id": None}
    assert assert_agrees(generate, model, PROMPTS, **options) != ended


@pytest.mark.full
@pytest.mark.parametrize(("beams", "drafts"), [(2, None), (1, 3)])
def test_rules_for_several_texts_of_one_prompt(model, generate, tokenizer, beams, drafts):
    prompt, options = PROMPTS[:1], {"num_beams": beams, "max_new_tokens": 16}
    options["no_repeat_ngram_size"] = 3 - beams
    options["bad_words_ids"] = [model.generate(prompt, **options)[0, 6:8].tolist()]
    whole = model.generate(prompt, **options)[0]
    options |= {"stop_strings": tokenizer.decode(whole[10:12])[1:-1], "tokenizer": tokenizer}
    expected = model.generate(prompt, **options, length_penalty=0.0)
    ours = generate(prompt, **options, length_penalty=0.0, prompt_lookup_num_tokens=drafts)
    assert ours.tolist() == expected.tolist() and len(ours[0]) < len(whole)


class Discourage(transformers.LogitsProcessor):
    """Lowers the scores of the tokens so far, and on every third step bans the even ones."""

    def __init__(self, amount):
        self.amount = amount

    def __call__(self, input_ids, scores):
        if input_ids.shape[1] % 3 == 0:
            scores[:, ::2] = -torch.inf
        return scores.scatter(1, input_ids, scores.gather(1, input_ids) - self.amount)


class SumExceeds(transformers.StoppingCriteria):
    def __call__(self, input_ids, scores, **kwargs):
        return input_ids.sum(1) + input_ids[:, -1] > 600


def test_the_users_own_processor_and_criterion(model, generate):
    processor = Discourage(5.0)
    options = {"logits_processor": [processor], "stopping_criteria": [SumExceeds()]}
    before = assert_agrees(generate, model, PROMPTS, **options)
    assert len(before[0]) < 21
    programs = generate.programs
    assert_agrees(generate, model, PROMPTS.flip(0), **options)
    assert generate.programs == programs
    processor.amount = -5.0
    assert assert_agrees(generate, model, PROMPTS, **options) != before


class AllEndWith(transformers.StoppingCriteria):
    def __init__(self, token):
        self.token = token

    def __call__(self, input_ids, scores, **kwargs):
        return (input_ids[:, -1] == self.token).all()


def test_the_users_code_sees_only_the_rows_of_the_call(model, generate, tmp_path):
    token = int(model.generate(PROMPTS[:1], max_new_tokens=3)[0, -1])
    criteria = [AllEndWith(token)]
    assert len(assert_agrees(generate, model, PROMPTS[:1], stopping_criteria=criteria)[0]) <= 8
    generate.save(tmp_path / "two.mgx", stopping_criteria=criteria)
    with pytest.raises(ValueError, match="stopping_criteria take 2"):
        monograph.hf.load(tmp_path / "two.mgx")(PROMPTS[:1])


class FirstEndsWith(transformers.StoppingCriteria):
    def __call__(self, input_ids, scores, **kwargs):
        if input_ids[0, -1] == 41:  # noqa: SIM103
            return True
        return False


@pytest.mark.full
@pytest.mark.parametrize("beams", [1, 3])
def test_the_processors_of_transformers_and_a_plain_answer(model, generate, beams):
    processors = [
        transformers.RepetitionPenaltyLogitsProcessor(3.0),
        transformers.MinLengthLogitsProcessor(9, 2, device=PROMPTS.device),
    ]
    options = {"logits_processor": processors, "stopping_criteria": [FirstEndsWith()]}
    for prompts in (PROMPTS, PROMPTS[:, :1]):
        assert_agrees(generate, model, prompts, **options, num_beams=beams)


def test_objects_that_would_replace_a_setting_are_refused(generate):
    with pytest.raises(ValueError, match="both EosTokenCriteria and eos_token_id"):
        generate(PROMPTS, stopping_criteria=[transformers.EosTokenCriteria(5)])
    with pytest.raises(ValueError, match="MaxTimeCriteria is not supported"):
        generate(PROMPTS, stopping_criteria=[transformers.MaxTimeCriteria(1.0)])


def test_a_processor_that_counts_in_python_is_refused(generate):
    class Counting(transformers.LogitsProcessor):
        calls = 0

        def __call__(self, input_ids, scores):
            self.calls += 1
            return scores + self.calls

    with pytest.raises(monograph.CompileError, match="calls"):
        generate(PROMPTS, logits_processor=[Counting()])
