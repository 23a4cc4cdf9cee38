"""Fine-tuning, stages, resuming and loading."""

import pytest
import torch

from lengen_hpc.errors import InputError

pytestmark = pytest.mark.slow
TOKENS = torch.tensor([[7, 30, 200, 41, 300]])
STEPS = {"max_iters": 4, "lr": 1e-2}


def are_equal(one, other):
    return one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in one)


def logits(task):
    return task.study.load_model(task.path)(TOKENS).logits


@pytest.mark.parametrize("rank", [None, 2])
def test_an_interrupted_task_ends_bit_equal_in_training_or_in_scoring(run, model_of, rank):
    # GPT-2 has dropout, which draws from the global generator.
    changes = STEPS | {"model": model_of("gpt2"), "lora_rank": rank, "micro_batch_size": 3}
    changes |= {"shots": 2, "eval_every": 2}
    whole = run("whole", **changes)
    in_training = run("resumed", saved=whole.states[2], **changes)
    assert in_training.steps[0] == (3, 4)
    in_scoring = run("resumed", saved=whole.states[4 + 8 + 3], **changes)
    assert in_scoring.steps[0] == (4 + 8 + 6, 4 + 3 * 8)
    for resumed in (in_training, in_scoring):
        assert are_equal(resumed.weights, whole.weights)
        assert resumed.outcome == whole.outcome
        assert resumed.rows == whole.rows[-1:]


def test_a_save_from_other_tests_is_not_used(run):
    saved = run("first", micro_batch_size=2).states[4]
    changed = run("first", saved=saved, test_lengths=[3])
    assert changed.outcome == run(test_lengths=[3]).outcome
    assert changed.steps[0] == (4 + 8, 4 + 2 * 8)  # Otherwise the old save would hide new ones.


@pytest.mark.parametrize("micro_batch_size", [None, 3])
def test_the_gradient_is_that_of_transformers_loss_on_the_answer_and_its_stop(
    tmp_path, model, micro_batch_size
):
    from transformers import AutoModelForCausalLM

    from lengen_hpc.training.streams import numpy_rng
    from tiny_language_model import pinned
    from workspaces import Workspace

    study, params = pinned(model, shots=8, micro_batch_size=micro_batch_size, **STEPS)
    recipe = study.recipe(params, Workspace(tmp_path / "task"))
    trainer, _, backpropagate = recipe.set_up()
    loss = backpropagate(params.train_lengths)

    samples, rng = recipe.batches.samples, numpy_rng(recipe.batches.rngs(0, "cpu")["examples"])
    drawn = list(samples.training(samples.training_lengths(params.train_lengths, 4, rng), rng))
    network, total = AutoModelForCausalLM.from_pretrained(model), 0
    for sample in drawn:
        assert samples.format.tokenizer.decode(sample.answer) == f"{sample.example.answer}\n"
        labels = torch.tensor([[-100] * len(sample.prompt) + sample.answer])
        own = network(torch.tensor([sample.prompt + sample.answer]), labels=labels).loss
        total += own * len(sample.answer) / sum(len(sample.answer) for sample in drawn)
    total.backward()
    torch.testing.assert_close(loss, total)
    for ours, theirs in zip(trainer.model.parameters(), network.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, rtol=1e-3, atol=1e-5)


def test_fine_tuning_learns_and_predict_agrees_with_the_scores(run):
    task = run(max_iters=150, lr=1e-2, batch_size=16, train_max_length=1, test_lengths=[1, 4])
    assert task.outcome.details["exact_match_by_length"] == {"1": 1, "4": 0}
    assert (task.outcome.metrics["reach"], task.outcome.metrics["em_4x"]) == (1, 0)
    (answer,) = task.study.predict(task.path, ["Words: gold\nCopy:\n"])
    assert (answer.written, answer.is_right) == ("gold", None)


def test_a_task_stores_only_what_it_has_trained_and_a_chain_of_stages_loads(run, model):
    from transformers import AutoModelForCausalLM

    scored = run("scored")
    assert scored.weights == {}
    torch.testing.assert_close(
        logits(scored), AutoModelForCausalLM.from_pretrained(model)(TOKENS).logits
    )
    full = run("full", previous=scored, **STEPS)
    lora = run("lora", previous=full, lora_rank=2, **STEPS)
    assert lora.weights
    assert all("lora_" in name for name in lora.weights)
    assert not torch.allclose(logits(lora), logits(full), atol=0.01)
    # A negligible rate shows what each stage starts from.
    for name, rank in {"same": 2, "wider": 3, "all": None}.items():
        stage = run(name, previous=lora, max_iters=1, lr=1e-12, lora_rank=rank)
        torch.testing.assert_close(logits(stage), logits(lora), rtol=0, atol=1e-3)
    again = run("again", previous=lora)
    assert again.weights == {}
    assert again.outcome.details == lora.outcome.details
    assert lora.study.score(lora.params, lora) == lora.outcome

    full.path.write_bytes(scored.path.read_bytes())
    with pytest.raises(InputError, match=r"builds on the weights in .*missing or have changed"):
        logits(lora)


def test_a_run_that_diverges_scores_zero(run):
    outcome = run(max_iters=3, lr=1e30, clip_norm=None, optimizer="sgd").outcome
    assert outcome.diverged
    assert (outcome.metrics["gen_em"], outcome.metrics["val_loss"]) == (0, None)


@pytest.mark.parametrize("steps", [0, 4])
def test_a_rehearsal_times_the_task_and_resumes_from_its_save(tmp_path, model, steps):
    from tiny_language_model import pinned
    from workspaces import Workspace

    study, params = pinned(model, max_iters=steps, lora_rank=2)
    first, second = (study.rehearsal(params, Workspace(tmp_path / "task")) for _ in range(2))
    timing = first.measure()
    second.resume(first.save())
    assert (timing.steps, timing.longest_length) == (steps, 5)
    assert (timing.training_seconds > 0) == (steps > 0)


def test_a_lora_on_bfloat16_weights_is_kept_in_float32(run):
    task = run(dtype="bfloat16", lora_rank=2, shots=8, **STEPS)
    assert {tensor.dtype for tensor in task.weights.values()} == {torch.float32}
    assert task.outcome.metrics["val_loss"] < run("before", shots=8).outcome.metrics["val_loss"]
