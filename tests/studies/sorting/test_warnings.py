"""The warnings for sorting specs whose results could mislead."""

import warnings

import pytest

from finished_runs import made_up_runs
from lengen_hpc.errors import LengenWarning
from lengen_hpc.report.aggregate import notes_on

STUDY = "study: sorting\n"


def passing(params):
    return {"gen_em": 0.7, "in_dist_em": 1.0}, {}


@pytest.mark.parametrize(
    ("params", "overlaps"),
    [
        ("train_max_k: 16", False),
        ("train_max_k: 17", True),
        ("train_max_k: 40", True),
        ("train_max_k: 32, regime: fixed", True),
        ("train_max_k: 33, regime: fixed", False),
        ("train_k_choices: [16, 33]", False),
        ("train_k_choices: [16, 32, 33]", True),
    ],
)
def test_a_spec_that_tests_on_trained_lengths_gets_a_warning(load, params, overlaps):
    with warnings.catch_warnings(record=True, action="always") as caught:
        load(f"{STUDY}params: {{{params}}}")
    assert ["trained on" in str(warning.message) for warning in caught] == (
        [True] if overlaps else []
    )


def test_a_dry_run_warns_once_and_still_plans(project):
    grid = {"train_max_k": [16, 17, 18], "position": ["none", "rope", "alibi"]}
    spec = project.spec(study="sorting", grid=grid)
    reply = project.run("submit", spec, "--dry-run")
    assert reply.stderr.count("gen_em includes lengths that were trained on") == 1
    assert "To train: 9" in reply.stdout


def test_the_notes_and_findings_name_the_runs_that_were_tested_on_trained_lengths(tmp_path, load):
    with pytest.warns(LengenWarning):
        loaded = load(STUDY + "grid: {train_max_k: [16, 17, 18]}")
    runs = made_up_runs(tmp_path, loaded, passing)
    (note,) = notes_on(runs.sweep, runs.finished, [])
    assert note.startswith("gen_em includes lengths that were trained on")
    assert note.endswith("tasks 1-2")
    findings = " ".join(finding.text for finding in loaded.study.findings(runs))
    assert "overlap the training lengths in tasks 1-2" in findings


@pytest.mark.parametrize(
    ("metric", "column", "passes"),
    [("gen_em", "min_k_at_0.6", True), ("in_dist_em", "min_k_at_0.95", False)],
)
def test_a_searchs_threshold_is_for_its_own_metric_alone(tmp_path, load, metric, column, passes):
    search = f"search: {{metric: {metric}, threshold: 0.6}}"
    loaded = load(f"{STUDY}grid: {{train_max_k: [4, 8]}}\n{search}")
    table = loaded.study.tables(made_up_runs(tmp_path, loaded, passing))["min_k_thresholds"]
    assert table[column].notna().tolist() == [passes]
