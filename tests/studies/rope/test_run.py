"""transformers is imported inside the tests, so that only the worker that runs them pays for it."""

import math
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from lengen_hpc.studies.rope.params import RopeParams
from lengen_hpc.studies.rope.study import RopeStudy
from project import VERSE
from workspaces import FinishedTask

BASE, NATIVE, S = 10_000, 2048, 4


def yarn(k, w, r, n):
    def plane_with(turns):
        return r * math.log(NATIVE / (2 * math.pi * turns)) / (2 * math.log(BASE))

    first, last = math.floor(plane_with(24)), math.ceil(plane_with(2))
    ramp = min(max((k - first) / (last - first), 0), 1)
    return (1 - ramp) * w + ramp * w / S


def llama3(k, w, r, n):
    g = min(max((NATIVE * w / (2 * math.pi) - 1.5) / (6 - 1.5), 0), 1)
    return g * w + (1 - g) * w / S


def rebased(stretch, k, r):
    return (BASE * stretch ** (r / (r - 2))) ** (-2 * k / r)


# k is the plane, w its unscaled frequency, r the number of rotated dimensions, and n the length.
FORMULAS = {
    "none": (lambda k, w, r, n: w, 1),
    "linear": (lambda k, w, r, n: w / S, 1),
    "ntk": (lambda k, w, r, n: rebased(S, k, r), 1),
    "dynamic": (lambda k, w, r, n: rebased(S * max(n, NATIVE) / NATIVE - (S - 1), k, r), 1),
    "yarn": (yarn, 1 + 0.1 * math.log(S)),
    "longrope": (
        lambda k, w, r, n: w / (1 + k / 10) if n > NATIVE else w,
        math.sqrt(1 + math.log(S) / math.log(NATIVE)),
    ),
    "llama3": (llama3, 1),
}


class Run(FinishedTask):
    def __init__(self, folder, settings, saved=None):
        super().__init__(RopeStudy(), RopeParams(**settings), folder, saved)


def library_perplexity(folder, context, **rope):
    """Return the perplexity by transformers' own RoPE scaling and its own loss."""
    from tokenizers import Tokenizer
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.from_pretrained(folder)
    config.rope_parameters |= rope
    model = AutoModelForCausalLM.from_pretrained(folder, config=config)
    tokens = Tokenizer.from_file(f"{folder}/tokenizer.json").encode(VERSE).ids[:context]
    return math.exp(model(ids := torch.tensor([tokens]), labels=ids).loss.item())


@pytest.mark.parametrize("method", FORMULAS)
def test_each_methods_frequencies_follow_its_formula(method):
    transformers = pytest.importorskip("transformers")
    from lengen_hpc.training.huggingface.scaling import scaling_for

    formula, amplitude = FORMULAS[method]
    settings = {"beta_fast": 24, "beta_slow": 2, "low_freq_factor": 1.5, "high_freq_factor": 6}
    # pythia-70m rotates 16 of a head's 64 dimensions, and TinyLlama all.
    for family, r in (("gpt_neox", 16), ("llama", 64)):
        shape = {"hidden_size": 512, "num_attention_heads": 8, "max_position_embeddings": NATIVE}
        config = transformers.AutoConfig.for_model(family, **shape)
        for n in (8192, 1024, NATIVE):
            params = RopeParams(method=method, factor=S, context=n, **settings)
            scaling = scaling_for(
                config, params, params.context, [1 + k / 10 for k in range(r // 2)]
            )
            expected = [formula(k, BASE ** (-2 * k / r), r, n) for k in range(r // 2)]
            assert scaling.frequencies.tolist() == pytest.approx(expected, rel=1e-5)
            assert scaling.amplitude == pytest.approx(amplitude)


@pytest.mark.parametrize("family", ["gpt_neox", "llama", "mistral", "qwen2", "qwen3"])
def test_perplexity_is_the_librarys_own_unscaled_and_scaled(tmp_path, tiny, family):
    from tiny_llama import NATIVE_CONTEXT, save_tiny_model

    folder = save_tiny_model(tmp_path / "model", family)
    # Longer than one chunk of logits.
    settings = tiny | {"model": str(folder), "context": 600, "evaluator": None, "passkey_trials": 0}
    seen = set()
    for method in ("none", "dynamic", "yarn"):
        rope = {"rope_type": method, "factor": 4.0}
        if method == "yarn":
            rope["original_max_position_embeddings"] = NATIVE_CONTEXT
        expected = library_perplexity(folder, 600, **({} if method == "none" else rope))
        found = Run(tmp_path / method, settings | {"method": method}).outcome.metrics["ppl"]
        assert found == pytest.approx(expected, rel=1e-4)
        seen.add(round(math.log(found), 3))
    assert len(seen) == 3


def test_longrope_searches_within_its_budget_and_keeps_the_best(tmp_path, tiny):
    from transformers import AutoConfig

    from lengen_hpc.training.huggingface.scaling import scaling_for

    run = Run(tmp_path / "run", tiny | {"method": "longrope", "search_budget": 12})
    tried = run.outcome.details["search"]
    best = min(tried, key=lambda candidate: candidate["ppl"])
    assert run.outcome.metrics["candidates"] == len(tried) == 12
    assert best["ppl"] < tried[0]["ppl"]
    # The best candidate is scored on other text than it was chosen on.
    assert run.outcome.metrics["ppl"] != pytest.approx(best["ppl"])

    kept = torch.load(run.folder / "Final_rope_mlongrope_s4_search12_ctx256.pt", weights_only=True)
    config = AutoConfig.from_pretrained(tiny["model"])
    chosen = scaling_for(config, run.params, run.params.context, best["factors"])
    assert torch.equal(kept["frequencies"], chosen.frequencies)


@pytest.mark.parametrize("changes", [{"search_budget": 0}, {"context": 128}])
def test_longrope_says_when_it_has_not_searched(tmp_path, tiny, changes):
    run = Run(tmp_path / "run", tiny | {"method": "longrope"} | changes)
    assert run.outcome.metrics["candidates"] == 0


def test_an_interrupted_task_repeats_no_measurement_and_ends_the_same(tmp_path, tiny):
    settings = tiny | {"method": "longrope", "search_budget": 16}
    whole = Run(tmp_path / "whole", settings)
    rest = Run(tmp_path / "rest", settings, whole.states[15])
    assert rest.outcome == whole.outcome
    assert rest.steps == [(step, 20) for step in range(16, 21)]


def test_longppl_is_the_perplexity_of_the_key_tokens_which_tasks_share(tmp_path, tiny):
    from lengen_hpc.studies.rope.passages import first_tokens
    from lengen_hpc.studies.rope.pretrained import Pretrained
    from lengen_hpc.studies.rope.run import KeySpans
    from lengen_hpc.training.huggingface.weights import Weights

    assert Run(tmp_path / "first", tiny).outcome.metrics["key_tokens"] >= 0
    model = Pretrained(Weights("model", tiny["model"], None), "float32", torch.device("cpu"))
    passage = first_tokens(VERSE, model.tokenizer, 256)
    (path,) = tmp_path.glob("inputs/keys-*.json")

    KeySpans(spans=[passage.spans[20], passage.spans[99]]).write(path)
    metrics = Run(tmp_path / "second", tiny).outcome.metrics
    expected = math.exp(-model.log_probabilities(passage.tokens)[[19, 98]].mean())
    assert (metrics["key_tokens"], metrics["longppl"]) == (2, pytest.approx(expected))

    KeySpans(spans=[]).write(path)
    metrics = Run(tmp_path / "third", tiny | {"method": "yarn"}).outcome.metrics
    assert (metrics["key_tokens"], metrics["longppl"]) == (0, None)


def test_a_continuation_is_greedy_whatever_the_model_asks_for(tmp_path, tiny):
    from lengen_hpc.studies.rope.pretrained import Pretrained
    from lengen_hpc.training.huggingface.weights import Weights

    folder = shutil.copytree(tiny["model"], tmp_path / "model")
    (folder / "generation_config.json").write_text('{"do_sample": true, "repetition_penalty": 9.0}')
    model = Pretrained(Weights("model", str(folder), None), "float32", torch.device("cpu"))
    tokens = model.tokenizer.encode(VERSE[:400]).ids
    for _ in range(10):
        tokens.append(int(model.network(torch.tensor([tokens])).logits[0, -1].argmax()))
    assert model.continuation(tokens[:-10], 10) == model.tokenizer.decode(tokens[-10:])


def test_a_passkey_prompt_fills_its_context_with_the_key_at_its_depth(tiny):
    from tokenizers import Tokenizer

    from lengen_hpc.studies.rope import passkey

    tokenizer = Tokenizer.from_file(str(Path(tiny["model"], "tokenizer.json")))
    filler = len(tokenizer.encode(passkey.FILLER).ids)
    for trial in passkey.trials(5, seed=0):
        tokens = passkey.prompt(trial, tokenizer, 4096)
        text = tokenizer.decode(tokens)
        assert 4086 - filler < len(tokens) <= 4086
        assert text.count(str(trial.key)) == 2
        assert text.index(str(trial.key)) / len(text) == pytest.approx(trial.depth, abs=0.02)


@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2"])
def test_grouped_queries_get_their_own_keys_in_float32(tmp_path, monkeypatch, family):
    transformers = pytest.importorskip("transformers")
    from lengen_hpc.studies.rope.pretrained import Pretrained
    from tiny_llama import save_tiny_model

    folder = save_tiny_model(tmp_path, family, num_key_value_heads=1, sliding_window=4)
    tokens, calls = torch.arange(9)[None], []
    plain = transformers.AutoModelForCausalLM.from_pretrained(folder)
    expected = plain(tokens).logits, plain.generate(tokens, max_new_tokens=3)
    attend = torch.nn.functional.scaled_dot_product_attention

    def recording(query, key, *more, **options):
        calls.append((key.shape[1], options.get("enable_gqa")))
        return attend(query, key, *more, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", recording)
    weights = SimpleNamespace(path=folder, tokenizer=None)
    network = Pretrained(weights, "float32", torch.device("cpu")).network
    found = network(tokens).logits, network.generate(tokens, max_new_tokens=3)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    assert set(calls) == {(2, None)}
