"""What the RoPE study refuses before any job is sent."""

import json
import shutil
from pathlib import Path

import pytest

from lengen_hpc.errors import InputError
from lengen_hpc.store.files import write_bytes
from lengen_hpc.studies.rope.params import RopeParams
from lengen_hpc.studies.rope.study import RopeStudy
from lengen_hpc.training.huggingface.weights import Weights
from workspaces import Workspace

COMMIT = "a" * 40


@pytest.fixture
def refused(refusal_at_submit, tiny):
    return lambda **changes: refusal_at_submit({"study": "rope", "params": tiny | changes})


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ("params: {method: ntk, beta_fast: 16}", "2: beta_fast would do nothing here: it belongs"),
        ("params: {factor: 2}", "2: factor would do nothing here"),
        (
            "include:\n- {method: yarn, beta_slow: 2}\n- {method: linear, beta_slow: 2}",
            "4: beta_slow would do nothing",
        ),
        ("params: {method: linear, factor: 0.5}", "must be at least 1"),
        ("params: {method: yarn, beta_slow: 32}", "beta_slow (32) must be below beta_fast (32)"),
        (
            "params: {method: llama3, low_freq_factor: 2, high_freq_factor: 2}",
            "low_freq_factor (2) must be below high_freq_factor (2)",
        ),
        ("params: {model: some/model}", 'model "some/model" needs revision: a full commit'),
        ("params: {revision: main}", "needs revision"),
        ("params: {evaluator: some/model}", "needs evaluator_revision"),
        ("params: {model: ./nowhere}", "is not a folder"),
        ("params: {documents: gone.txt}", 'documents "gone.txt" is not a file or a folder'),
    ],
)
def test_a_parameter_that_is_invalid_or_not_the_methods_own_is_refused(refusal, lines, complaint):
    (line,) = refusal(f"study: rope\n{lines}")
    assert complaint in line


def test_in_a_grid_a_parameter_multiplies_only_the_methods_that_take_it(load):
    grid = "method: [none, linear, yarn], factor: [2, 4], beta_fast: [16, 32]"
    assert len(load(f"study: rope\ngrid: {{{grid}}}").tasks) == 1 + 2 + 4


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"passages": 20}, "with passages = 20, document 1 has"),
        ({"passages": 3, "method": "longrope"}, "needs 256 more tokens after the first"),
        ({"context": 600}, "has a context of 512 tokens, but the task's context is 600"),
        ({"short_context": 256}, "short_context (256) must be below context (256)"),
        ({"model": "no/such", "revision": COMMIT}, "cannot be fetched at aaa"),
    ],
)
def test_what_the_files_cannot_serve_is_refused(refused, changes, complaint):
    assert complaint in refused(**changes)


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ({"model_type": "gpt2"}, "is of the type gpt2"),
        ({"model_type": "own", "auto_map": {"AutoModel": "code.Own"}}, "is of the type own"),
        ({"rope_parameters": {"rope_type": "llama3"}}, "is already scaled, by llama3"),
    ],
)
def test_a_model_that_cannot_be_scaled_is_refused(tmp_path, tiny, refused, config, complaint):
    path = shutil.copytree(tiny["model"], tmp_path / "model") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    assert complaint in refused(model=str(path.parent))


def test_pickled_weights_are_never_read(tmp_path, tiny, refused):
    folder = shutil.copytree(tiny["model"], tmp_path / "model")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    assert "has no model.safetensors" in refused(model=str(folder))


def test_a_model_in_the_cache_is_found_at_its_revision_with_no_network(tmp_path, tiny, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    folder = shutil.copytree(tiny["model"], tmp_path / "models--my--model/snapshots" / COMMIT)
    (weights := Weights("model", "my/model", COMMIT)).fetch()
    assert weights.path == folder
    with pytest.raises(InputError, match="cannot be fetched"):
        Weights("model", "my/model", "b" * 40).fetch()


def test_a_folder_counts_by_its_files(tmp_path, tiny):
    copy = shutil.copytree(tiny["model"], tmp_path / "model")
    revision = Weights("model", tiny["model"], None).revision
    Weights("model", str(copy), revision).fetch()
    shutil.copy(Path(tiny["evaluator"], "model.safetensors"), copy)
    with pytest.raises(InputError, match="has changed"):
        Weights("model", str(copy), revision).fetch()


@pytest.mark.slow
def test_a_sweep_goes_from_submit_to_its_report_with_no_torch_in_the_submitter(project, tiny):
    spec = project.spec("scaled", "rope", params=tiny, grid={"method": ["none", "yarn"]})
    project.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    assert " torch" not in project.run("submit", spec, "--workers", 1).stderr
    assert "2 of 2 runs finished." in project.report("scaled")
    assert project.figures("scaled") == ["fig1_perplexity_by_context", "fig2_passkey"]
    (task,) = project.tasks("decode", "Final_rope_myarn_s4_fast32_slow1_ctx256.pt")
    assert task["id"] == "task_0001"


def test_a_rehearsal_times_one_pass_over_the_context(tmp_path, tiny):
    study = RopeStudy()
    params, workspace = study.pin(RopeParams(**tiny)), Workspace(tmp_path / "task", None, None)
    for name, content in study.prepare([params], workspace.inputs).items():
        write_bytes(workspace.inputs / name, content)
    timing = study.rehearsal(params, workspace).measure()
    assert timing.longest_length == 256
    assert timing.steps == 2 * params.passages + params.passkey_trials
