import math
from collections import Counter
from itertools import pairwise

import pytest
import torch

from lengen_hpc.studies.charlm.params import CharlmParams
from lengen_hpc.studies.charlm.problem import Corpus
from lengen_hpc.studies.charlm.study import CharlmStudy
from lengen_hpc.training.streams import stream
from project import TINY_CHARLM, VERSE
from published import published_file
from workspaces import TrainedTask


class Run(TrainedTask):
    def __init__(self, folder, saved=None, **changes):
        (path := folder.with_name("verse.txt")).write_text(VERSE)
        params = CharlmParams(**TINY_CHARLM | {"corpus": str(path)} | changes)
        super().__init__(CharlmStudy(), params, folder, saved)


def test_the_defaults_are_the_published_recipe():
    published = {
        **{"train_length": 64, "test_lengths": (128,), "max_positions": 128, "eval_samples": 1600},
        **{"batch_size": 32, "max_iters": 300, "lr": 3e-4, "min_lr": 3e-4, "warmup_iters": 0},
        **{"weight_decay": 0.1, "clip_norm": 1, "n_layers": 4, "n_heads": 4, "n_embd": 128},
    }
    assert published.items() <= CharlmParams().model_dump().items()


def test_a_token_is_a_character_and_training_never_reads_the_last_tenth():
    corpus = Corpus("añ😀" * 30 + "z" * 10)
    assert (corpus.vocab_size, corpus.training[:4].tolist()) == (4, [0, 2, 3, 0])
    assert 1 not in corpus.training_windows(500, 8, stream(0, "test"))
    assert corpus.validation_windows(99, 8).tolist() == [[1] * 9] * 2


def test_the_bigram_adds_one_to_every_count():
    cut, size = len(VERSE) * 9 // 10, len(set(VERSE))
    pairs, firsts = Counter(pairwise(VERSE[:cut])), Counter(VERSE[: cut - 1])
    logs = [math.log((pairs[a, b] + 1) / (firsts[a] + size)) for a, b in pairwise(VERSE[cut:])]
    assert Corpus(VERSE).bigram_perplexity == pytest.approx(math.exp(-sum(logs) / len(logs)))


def test_a_copy_of_tiny_shakespeare_is_the_same_task_and_has_the_known_bigram():
    study, path = CharlmStudy(), published_file("tinyshakespeare.txt")
    assert study.pin(CharlmParams()).key() == study.pin(CharlmParams(corpus=str(path))).key()
    corpus = Corpus(path.read_text())
    assert (corpus.vocab_size, round(corpus.bigram_perplexity, 2)) == (65, 11.96)


@pytest.mark.parametrize(
    "settings",
    [{"position": "learned"}, {"position": "rope", "randomize_positions": True}],
    ids=["learned", "randomized rope"],
)
def test_an_interrupted_run_ends_bit_for_bit_the_same(tmp_path, settings):
    whole = Run(tmp_path / "whole", eval_every=10, **settings)
    rest = Run(tmp_path / "rest", whole.states[15], eval_every=10, **settings)
    assert rest.has_weights_of(whole)
    assert (rest.rows, rest.outcome) == (whole.rows[1:], whole.outcome)
    assert Run(tmp_path / "quiet", eval_every=0, **settings).has_weights_of(whole)


def test_a_model_beats_the_bigram_and_its_perplexity_is_that_of_its_losses(tmp_path):
    run = Run(tmp_path, position="alibi", max_iters=150, micro_batch_size=5)
    metrics, by_position = run.outcome.metrics, run.outcome.details["loss_by_position"]
    assert metrics["ppl"] < metrics["bigram_ppl"]

    windows = Corpus(VERSE).validation_windows(run.params.eval_samples, 16)
    log_probabilities = (
        run.model(windows[:, :-1]).log_softmax(dim=-1).gather(2, windows[:, 1:, None])
    )
    assert by_position == pytest.approx((-log_probabilities.mean(dim=(0, 2))).tolist(), abs=1e-4)
    assert metrics["ppl_at_16"] == pytest.approx(
        torch.exp(-log_probabilities.mean()).item(), rel=1e-4
    )


def test_other_test_lengths_score_the_same_weights_again(tmp_path):
    old = Run(tmp_path / "old", position="rope")
    fresh = Run(tmp_path / "fresh", position="rope", test_lengths=(4, 32))
    assert fresh.params.key() == old.params.key()
    assert CharlmStudy().score(fresh.params, old) == fresh.outcome


def test_a_run_that_diverges_has_no_perplexity(tmp_path):
    outcome = Run(tmp_path, lr=1e30, clip_norm=None).outcome
    assert (outcome.diverged, outcome.metrics["ppl"]) == (True, None)


def test_learned_positions_need_a_row_for_every_test_length(refusal):
    (line,) = refusal("study: charlm\nparams: {test_lengths: [128, 256]}")
    assert line == "spec.yaml:2: test_lengths (256) needs 256 positions, and max_positions is 128"
