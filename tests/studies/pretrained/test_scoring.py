"""The scores are those of greedy decoding, as `generate` does it for one sample at a time."""

import math

import pytest
import torch

import text_problems

pytestmark = pytest.mark.slow


def generated(network, samples, sample):
    """Return the output of transformers' own decoding, by the rules in the docs."""
    tokenizer, params = samples.format.tokenizer, samples.params
    tokens = tokenizer(sample.text, return_tensors="pt").input_ids
    most = math.ceil(params.max_output_ratio * len(sample.answer))
    if network.config.model_type == "gpt2":
        most = min(most, network.config.n_positions + 1 - tokens.shape[1])
    ends = tokenizer.convert_tokens_to_ids(["<end>", "</turn>"] if params.chat else ["<end>"])
    written = network.generate(
        tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=most, eos_token_id=ends
    )
    text = tokenizer.decode(written[0, tokens.shape[1] :], skip_special_tokens=True).lstrip()
    return (text if params.chat else text[:1] + text[1:].partition(params.stop)[0]).strip()


def stock(folder, **overrides):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(folder, **overrides)


def extended(*values):
    return pytest.param(*values, marks=pytest.mark.extended)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("llama", {"shots": 3}),
        ("llama", {"shots": 12, "micro_batch_size": 1, "stop": "s"}),
        ("llama", {"shots": 1, "chat": True, "micro_batch_size": 3}),
        ("gpt2", {"shots": 4, "max_output_ratio": 9}),  # The table of positions runs out.
        ("mistral", {"shots": 3}),
        ("mamba", {"shots": 1}),
        extended("gemma2", {"shots": 3}),
        extended("opt", {"shots": 3}),
        extended("bloom", {"shots": 3}),
        extended("gpt_neox", {"shots": 3}),
    ],
)
def test_every_judged_output_is_that_of_generate(run, samples_of, model_of, kind, changes):
    folder, changes = model_of(kind), changes | {"problem": "text_problems:any_words"}
    task, samples = run(model=folder, **changes), samples_of(folder, **changes)
    network, judged = stock(folder), set(text_problems.JUDGED)
    text_problems.JUDGED.clear()
    tests = list(samples.test(5, 8))
    outputs = [(sample.example.prompt, generated(network, samples, sample)) for sample in tests]
    assert set(outputs) <= judged
    assert len({output for _, output in outputs}) > 1
    right = sum(text_problems.by_chance(*pair) for pair in outputs)
    assert task.outcome.details["exact_match_by_length"]["5"] == right / 8


@pytest.mark.parametrize(
    ("kind", "can_share"), [("llama", True), ("gpt2", True), ("mistral", True), ("mamba", False)]
)
def test_only_a_model_with_keys_and_values_shares_its_cache(samples_of, model_of, kind, can_share):
    from lengen_hpc.studies.pretrained.decoding import can_share_cache
    from lengen_hpc.studies.pretrained.language_model import LanguageModel

    assert can_share_cache(LanguageModel(samples_of(model_of(kind)).params)) == can_share


def test_an_answer_is_right_however_the_model_splits_it(run, samples_of, model, monkeypatch):
    changes = {"problem": "text_problems:told", "stop": "e", "test_lengths": [6]}
    changes |= {"max_output_ratio": 2, "eval_samples": 12}
    samples, network = samples_of(**changes), stock(model)
    answers = {
        sample.example.prompt: generated(network, samples, sample) for sample in samples.test(6, 12)
    }
    answers = {prompt: text for prompt, text in answers.items() if text and "e" not in text}
    monkeypatch.setattr(text_problems, "ANSWERS", answers)
    details = run(**changes).outcome.details
    right = sum(generated(network, samples, s) == s.example.answer for s in samples.test(6, 12))
    assert details["exact_match_by_length"]["6"] == right / 12 > 0.5
    # The model's own split differs from the tokenizer's, so teacher forcing alone would say wrong.
    assert details["token_accuracy_by_length"]["6"] < 0.8


def test_the_kept_examples_are_whole_and_do_not_depend_on_the_batches(run, samples_of, model):
    together, apart = (run(f"by{size}", shots=2, micro_batch_size=size) for size in (None, 1))
    assert together.outcome.details == apart.outcome.details
    samples, examples = samples_of(shots=2), together.outcome.details["examples_by_length"]["5"]
    assert [(example["prompt"], example["output"]) for example in examples] == [
        (sample.text, generated(stock(model), samples, sample)) for sample in samples.test(5, 2)
    ]
    lengths = [len(sample.prompt) for sample in samples.test(5, 8)]
    assert together.outcome.details["tokens_by_length"]["5"] == sum(lengths) / 8
    assert not any("examples" in key for key in together.rows[0])


@pytest.mark.parametrize("method", ["yarn", "dynamic"])
def test_a_scaled_model_writes_what_transformers_scaled_one_does(run, samples_of, model, method):
    details = run(shots=4, method=method, factor=8).outcome.details
    samples, rope = samples_of(shots=4), stock(model).config.rope_parameters
    for example, sample in zip(details["examples_by_length"]["5"], samples.test(5, 2), strict=True):
        scaled = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 32}
        if method == "dynamic":
            stretch = 8 * len(sample.prompt) / 32 - 7
            scaled = {"rope_theta": rope["rope_theta"] * stretch ** (16 / 14)}
        network = stock(model, rope_parameters=rope | scaled)
        assert example["output"] == generated(network, samples, sample)
        assert example["output"] != generated(stock(model), samples, sample)


def test_logits_are_made_only_at_the_answers_of_one_micro_batch(samples_of):
    from lengen_hpc.studies.pretrained.language_model import LanguageModel
    from lengen_hpc.studies.pretrained.scoring import TextAccuracy, TextEvaluator

    samples = samples_of(shots=8, micro_batch_size=3)
    model, shapes = LanguageModel(samples.params).eval(), []
    model.network.lm_head.register_forward_hook(lambda _, __, logits: shapes.append(logits.shape))
    evaluator = TextEvaluator(model, samples, samples.tested, may_share=True)
    for batch in evaluator.batches(samples.test(5, 6)):
        evaluator.add(batch, TextAccuracy(), keeps_examples=False)
    rows = [shape[:2].numel() for shape in shapes]
    assert max(rows) == 3 * (5 + 1)
    assert rows.count(0) == 1  # The shots are read once.


@pytest.mark.parametrize(
    ("written", "output", "has_stopped", "may_become"),
    [
        ("\n\n red", "red", False, True),
        (" red blue \n\nQ", "red blue \n\nQ", False, True),
        (" red blue\n\nQ: more", "red blue", True, False),
        (" red blue<end>", "red blue", True, True),
        (" red blue gold", "red blue gold", False, False),
        (" red green", "red green", False, False),
    ],
)
def test_an_output_stops_only_after_some_text(samples_of, written, output, has_stopped, may_become):
    prompt_format = samples_of(stop="\n\nQ:").format
    tokens = prompt_format.encode(written)
    assert prompt_format.output(tokens) == (output, has_stopped)
    assert prompt_format.may_become(tokens, " red blue") == may_become


def test_half_a_character_may_still_become_the_answer(samples_of):
    prompt_format = samples_of().format
    assert prompt_format.may_become(prompt_format.encode("red 猫")[:-1], "red 猫")
