"""`lengen explain`."""

import json
import math

import pytest
import torch
from torch import nn
from torch.nn import functional

from lengen_hpc.errors import InputError
from lengen_hpc.explain import diagnosis
from lengen_hpc.explain.diagnosis import Subject, diagnose, subject_of
from lengen_hpc.explain.explanation import Remedy
from lengen_hpc.explain.findings import explanation_findings, picked, verdict
from lengen_hpc.explain.interception import AttentionRecorder
from lengen_hpc.explain.mistakes import first_errors, mistake
from lengen_hpc.explain.remedies import Offsets, offset_remedy, remedies_for
from lengen_hpc.store.task_files import RESULT, FullResult
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.studies.sorting.problem import Sorting
from lengen_hpc.training.batches import Batch, SameLengthBatches
from models import random_model
from recipes import study_and_params
from workspaces import FinishedTask

FLIP_FLOP = {"problem": "flip_flop", "train_max_length": 4, "test_max_length": 8}
TOKENS = torch.tensor([[3, 1, 4, 1, 5, 9]])


class Blurring(nn.Module):
    """A model that sorts with one attention, whose weight on the right key falls with length."""

    def __init__(self):
        super().__init__()
        self.sharpness = nn.Parameter(torch.tensor(math.log(8.5)))

    def forward(self, tokens, start=0, places=None):
        answers = functional.pad(tokens[:, :start].sort().values, (start, 0))[:, : tokens.shape[1]]
        values = functional.one_hot(tokens, 41).float()[:, None]
        query = functional.one_hot(answers, 41)[:, None] * self.sharpness
        is_given = (torch.arange(tokens.shape[1]) < start)[None]
        mixed = functional.scaled_dot_product_attention(query, values, values, is_given, scale=1)
        # The separator wins where no number has half of the attention.
        return torch.cat(
            [mixed[:, 0, start:, :40], torch.full_like(mixed[:, 0, start:, :1], 0.5)], -1
        )


def blurring(scores):
    names = [*map(str, range(40)), "SEP"]
    return Subject(
        model=Blurring(),
        source_at=lambda _: SameLengthBatches(SortingParams(seed=0), Sorting(40).draw, names),
        token_names=names,
        trained_lengths=[range(2, 5)],
        scores=scores,
    )


def test_a_model_that_fails_by_blurring_is_found_out_and_mended():
    found = diagnose(blurring({4: 1.0, 8: 1.0}), None, 50)
    assert found.scores == {4: 1, 8: 1, 10: 0}
    assert (found.length, found.score, set(found.first_errors)) == (10, 0, {1})
    assert found.mistakes[0].written == ["SEP"] * 10
    (head,) = found.heads
    shares = torch.tensor([8.5, *[1] * 9]) / 17.5
    assert head.examined.entropy == pytest.approx(float(torch.special.entr(shares).sum()))
    assert picked(found)[:2] == ("a sharper softmax", "scores times 1.25")
    assert "from 0.000 to 1.000" in (text := " ".join(explanation_findings(found)))
    assert "if above 1) helps" in text


def test_where_nothing_is_better_no_cause_is_claimed():
    found = diagnose(blurring({4: 1.0}), 6, 50)
    assert picked(found) is None
    assert "no cause is shown" in explanation_findings(found)[-1]


@pytest.mark.parametrize(
    ("mended", "broken", "expected"),
    [(0, 0, "no clear change"), (6, 0, "no clear change"), (7, 0, "helps"), (2, 20, "hurts")],
)
def test_a_verdict_allows_for_chance_and_for_the_remedies_tried(mended, broken, expected):
    assert verdict(Remedy("", "", {}, 0, mended, broken, 0), tried=2) == expected


def test_remedies_are_picked_and_tested_on_different_samples(monkeypatch):
    scored, errors_of = [], diagnosis.first_errors

    def noting(model, batches):
        scored.append(frozenset(tuple(row.tolist()) for batch in batches for row in batch.tokens))
        return errors_of(model, batches)

    monkeypatch.setattr(diagnosis, "first_errors", noting)
    diagnose(blurring({4: 1.0}), 12, 100)
    # Each setting is scored on one set, and the best of them on another and at the training length.
    *_, picking, fresh, _ = scored
    assert (len(picking), len(fresh), len(picking & fresh)) == (100, 100, 0)


@pytest.mark.parametrize("position", ["none", "alibi", "stick_breaking"])
def test_the_recorded_weights_are_those_that_the_model_uses(position):
    model = random_model(position=position, n_heads=2)
    with AttentionRecorder() as recorder:
        assert torch.equal(model(TOKENS), model(TOKENS))
    attention, weights = model.blocks[0].attention, recorder.weights[0]
    stream, seen = model.tokens(TOKENS), []
    values = attention.qkv(attention.norm(stream))[..., 16:].view(1, 6, 2, 4).transpose(1, 2)
    attention.output.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    model(TOKENS)
    torch.testing.assert_close((weights @ values).transpose(1, 2).flatten(2), seen[0])


def test_each_remedy_is_the_change_that_it_names_and_is_undone():
    def weights_with(model, name=None, setting=None):
        change = (
            remedies_for(model, 3, 6, has_softmax=True)[name][setting] if name else torch.no_grad
        )
        with AttentionRecorder() as recorder, change():
            model(TOKENS)
        return recorder.weights[0]

    biased = random_model(position="alibi")
    sharper = weights_with(biased, "a sharper softmax", "scores times 2")
    torch.testing.assert_close(sharper, (2 * weights_with(biased).log()).softmax(-1))
    factors = (torch.arange(1, 7).log() / math.log(3)).clamp(min=1)[:, None]
    scaled = weights_with(biased, "log-n scaling", "scores times ln(keys) / ln(3), if above 1")
    torch.testing.assert_close(scaled, (factors * weights_with(biased).log()).softmax(-1))

    rope = random_model(position="rope")
    before, found = rope(TOKENS), remedies_for(rope, 3, 6, has_softmax=True)
    with found["position interpolation"]["positions over 2"]():
        interpolated = rope(TOKENS)
    torch.testing.assert_close(interpolated, rope(TOKENS, places=torch.arange(6) / 2))
    with found["a larger RoPE base"]["base times 4"]():
        assert rope.positions.base == 40_000
    assert torch.equal(rope(TOKENS), before)


def test_a_mistake_is_what_greedy_decoding_writes():
    model, sample = random_model(), Sorting(9).draw(4, 1, torch.Generator().manual_seed(0))
    tokens = sample.tokens[0, :5].tolist()
    for _ in range(4):
        tokens.append(int(model(torch.tensor([tokens]))[0, -1].argmax()))
    found = mistake(model, sample, list(range(10)))
    assert found == (tokens[:5], sample.targets[0].tolist(), tokens[5:])


@pytest.mark.parametrize(
    ("first_moved", "expected"), [(0, [4, 5, 6, 5, 6, 4]), (1, [0, 5, 6, 5, 6, 0])]
)
def test_another_offset_moves_the_positions_that_training_moved(first_moved, expected):
    model = random_model(position="learned", learned_positions=12)
    offsets, positions = Offsets(first_moved, 12), torch.tensor([[0, 1, 2, 1, 2, 0]])
    before = model(TOKENS, places=positions)
    settings = offset_remedy(model.positions, offsets, 2)["another offset"]
    assert list(settings) == [f"positions plus {n}" for n in (1, 2, 4, 9)]
    with settings["positions plus 4"]():
        shifted = model(TOKENS, places=positions)
    assert torch.equal(shifted, model(TOKENS, places=torch.tensor([expected])))
    assert torch.equal(model(TOKENS, places=positions), before)
    assert not offset_remedy(model.positions, offsets, 11)


def test_the_first_error_counts_only_scored_tokens():
    class Echo(nn.Linear):
        def forward(self, tokens, start=0, places=None):
            return functional.one_hot(tokens, 10).float()

    targets = torch.tensor([[0, 1, 0, 1, 0, 9], [0, 1, 0, 1, 5, 0]])
    is_scored = torch.tensor([[0, 1, 0, 1, 1, 1], [0, 1, 0, 1, 1, 0]]).bool()
    batch = Batch(TOKENS.repeat(2, 1), targets, is_scored=is_scored)
    assert first_errors(Echo(1, 1), [batch]).tolist() == [3, 0]


def explain(folder, name, length=None, **changes):
    task = FinishedTask(*(pair := study_and_params(name, folder, max_iters=2, **changes)), folder)
    rest = {"task": "", "evaluation": {}, "submission": 1, "seconds": 1, "params": {}}
    FullResult(**task.outcome.model_dump(), **rest).write(folder / RESULT)
    return diagnose(subject_of(pair[0], task.params, next(folder.glob("Final_*.pt"))), length, 50)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "changes", "remedies"),
    [
        ("sorting", {"position": "rope"}, 4),
        ("addition", {}, 2),
        ("addition", {"position": "coupling"}, 3),
        ("algorithmic", {"max_positions": 60}, 3),
        ("algorithmic", {"max_positions": 60, "random_offset": False}, 2),
        ("algorithmic", {"position": "stick_breaking"} | FLIP_FLOP, 0),
        ("algorithmic", {"model": "lstm", "model.hidden": 4}, 0),
    ],
    ids=str,
)
def test_every_study_and_model_gets_the_parts_that_apply(tmp_path, name, changes, remedies):
    found = explain(tmp_path / "task", name, **changes)
    assert (len(found.remedies), bool(found.heads)) == (remedies, "model" not in changes)
    assert found.length > found.trained_length
    assert all(mistake.expected != mistake.written for mistake in found.mistakes)
    assert len(found.first_errors) == round((1 - found.score) * found.samples) > 0


@pytest.mark.parametrize(
    ("name", "length", "cause"),
    [
        ("sorting", 999, "not enough distinct numbers"),
        ("sorting", 0, "below 1"),
        ("algorithmic", 99, "max_positions is"),
        ("charlm", None, "exact match"),
    ],
)
def test_a_length_that_cannot_be_tested_is_refused_with_the_cause(tmp_path, name, length, cause):
    with pytest.raises(InputError, match=cause):
        explain(tmp_path / "task", name, length)


@pytest.mark.slow
def test_the_command_writes_a_page_and_json(project):
    params = {"problem": "parity", "train_max_length": 2, "max_iters": 2, "n_embd": 8}
    spec = project.path / "tiny.yaml"
    spec.write_text(json.dumps({"study": "algorithmic", "params": params | {"n_heads": 1}}))
    project.preload_torch()
    project.run("submit", spec)
    found = json.loads(project.run("explain", "tiny", "0", "--length", "5", "--json").stdout)
    assert (found["length"], found["page"]) == (5, "analysis/tiny/explain_task_0000.html")
    page = (project.path / found["page"]).read_text()
    assert page.count("<img") == 4
    assert all(
        words in page for words in ("Wrong outputs", "a sharper softmax", "uniform attention")
    )
