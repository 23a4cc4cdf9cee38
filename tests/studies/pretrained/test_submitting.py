"""What the pretrained study refuses or fixes before any job is sent, and one whole sweep."""

import json
import shutil
from pathlib import Path

import pytest

import lengen_hpc
from lengen_hpc import api
from lengen_hpc.cluster.references import open_spec
from lengen_hpc.errors import SourceError
from lengen_hpc.training.huggingface.weights import PROMPTING_PATTERNS, Weights

pytestmark = pytest.mark.slow
COMMIT, LATER_COMMIT = "a" * 40, "b" * 40
TASK = {"problem": "text_problems:copy_words", "train_max_length": 3, "eval_samples": 4}


@pytest.fixture
def refused(refusal_at_submit, model):
    def refused(sections=(), **changes):
        params = TASK | {"model": model} | changes
        return refusal_at_submit({"study": "pretrained", "params": params, **dict(sections)})

    return refused


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"problem": "text_problems:two_lines"}, r"holds the stop '\n'"),
        ({"problem": "text_problems:numbers"}, "must be text; for a problem of tokens"),
        ({"problem": "text_problems:no_answer"}, "answer is empty"),
        ({"problem": "text_problems:unseeded"}, "does not come from `rng`"),
        ({"problem": "text_problems:constant"}, "Make the examples grow"),
        ({"problem": "text_problems:self_denying"}, "refuses its own answer"),
        ({"problem": "text_problems:in_set_order"}, "differs from process to process"),
        ({"problem": "text_problems:mixed"}, "is a mixture"),
        ({"problem": "flip_flop"}, "has no prompt to give"),
        ({"problem": "needle"}, "has no length from 1 to 3"),
        ({"problem": "needle", "train_max_length": 40}, "has no length from 31 to 40"),
        ({"problem": "count", "test_lengths": [3, 900]}, "has no length 900"),
        ({"test_lengths": []}, "test_lengths is empty"),
        ({"stop": r"\n\n"}, "for a newline, use double quotes"),
        ({"n_layers": 2}, "n_layers is not a parameter"),
        ({"factor": 2}, "factor would do nothing"),
        ({"max_iters": 5, "dtype": "bfloat16"}, "would round most updates away"),
        ({"model": "./nowhere"}, "is not a folder"),
        ({"model": "no/such"}, "is not in the cache under HF_HOME"),
        ({"model": "no/such", "revision": COMMIT}, "is not in the cache under HF_HOME"),
        ({"model": "some/local/folder"}, "must start with ./"),
    ],
)
def test_a_faulty_task_is_refused(refused, changes, complaint):
    assert complaint in refused(**changes)


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ({"model_type": "bert", "architectures": ["BertModel"]}, "not a causal language model"),
        ({"model_type": "t5", "architectures": None}, "is a t5, and not a causal"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "not a causal language model"),
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Own"}}, "model's own code"),
    ],
)
def test_a_model_that_is_not_causal_is_refused(tmp_path, model, refused, config, complaint):
    path = shutil.copytree(model, tmp_path / "model") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    (path.parent / "own.py").write_text("raise SystemExit('the code was run')")
    assert complaint in refused(model=str(path.parent))


def test_what_a_model_cannot_do_is_refused(tmp_path, model_of, refused):
    gpt2 = model_of("gpt2")
    assert "has a table of 96 positions" in refused(model=gpt2, test_lengths=[3, 50])
    assert "or fewer shots" in refused(model=gpt2, test_lengths=[3], shots=12)
    long_test = {"tests": {"long": {"test_lengths": [60]}}}
    assert "at the test length 60" in refused(long_test, model=gpt2, test_lengths=[3])
    assert "is of the type gpt2" in refused(model=gpt2, test_lengths=[3], method="yarn")
    assert "parent's model" in refused({"stages": [{"model": gpt2}]})
    (shutil.copytree(gpt2, tmp_path / "plain") / "chat_template.jinja").unlink()
    assert "has no chat template" in refused(model=str(tmp_path / "plain"), chat=True)


@pytest.mark.parametrize("problem", ["needle", "text_problems:copy_words"])
def test_the_algorithmic_study_refuses_text_and_names_the_way_out(refusal, problem):
    (line,) = refusal(f"study: algorithmic\nparams: {{problem: '{problem}'}}")
    assert "use `study: pretrained`" in line


def test_the_default_tests_double_within_the_lengths_that_the_problem_has(load, model):
    grid = "grid: {problem: [parity, count], train_max_length: [30]}"
    tasks = load(f"study: pretrained\nparams: {{model: {model}}}\n{grid}").tasks
    assert [task.test_lengths for task in tasks] == [(30, 60, 120, 240), (30, 60, 120, 155)]


@pytest.mark.parametrize(
    ("error", "complaint"),
    [("GatedRepoError", "it is gated"), ("RepositoryNotFoundError", "has no such model")],
)
def test_the_hub_s_refusal_is_explained(monkeypatch, error, complaint):
    import huggingface_hub

    kind = getattr(huggingface_hub.errors, error)

    def refuse(*_, **__):
        raise kind.__new__(kind)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(SourceError, match=complaint):
        Weights("model", "some/model", None).pinned()


@pytest.fixture
def cached(tmp_path, model, monkeypatch):
    """The tiny model as `some/model` in a Hugging Face cache, whose `main` is at COMMIT."""
    folder = tmp_path / "hub" / "models--some--model"
    for commit in (COMMIT, LATER_COMMIT):
        shutil.copytree(model, folder / "snapshots" / commit)
    (folder / "refs").mkdir()
    (folder / "refs" / "main").write_text(COMMIT)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(folder.parent))
    return folder


def test_a_chat_template_counts_for_this_study_alone(cached):
    folder = cached / "snapshots" / COMMIT

    def hashes():
        of_rope = Weights("model", str(folder), None)
        return of_rope.revision, Weights("model", str(folder), None, PROMPTING_PATTERNS).revision

    of_rope, of_this_study = hashes()
    (folder / "chat_template.jinja").write_text("another")
    assert hashes()[0] == of_rope
    assert hashes()[1] != of_this_study
    # The rope study has fetched too few files for this one.
    (folder / "tokenizer_config.json").unlink()
    assert Weights("model", "some/model", COMMIT)._is_cached()
    assert not Weights("model", "some/model", COMMIT, PROMPTING_PATTERNS)._is_cached()


def test_a_sweep_with_stages_and_a_second_axis_runs_offline_and_keeps_its_revision(project, cached):
    project.environment |= {"HF_HUB_CACHE": str(cached.parent), "HF_HUB_OFFLINE": "1"}
    params = {"model": "some/model", "problem": "needle", "train_max_length": 150, "shots": 1}
    spec = project.spec(
        "needle",
        study="pretrained",
        params=params | {"test_lengths": [150, 300], "eval_samples": 2},
        stages=[{"max_iters": 2, "lora_rank": 2}],
        tests={"by_depth": {"problem.depth": [0, 1]}},
    )
    project.run("submit", spec, "--local")
    table = project.table("needle", "by_length")
    assert {row["metric"] for row in table} >= {"em", "token_acc", "tokens", "by_depth.em"}
    assert (project.path / "analysis/needle/heatmap_by_depth.png").exists()
    page = (project.path / "analysis/needle/report.html").read_text()
    assert "mean exact match at 300 (by_depth@1_0)" in page

    assert r'stop="\n"' in project.run("decode", "needle", 0, "--all-params").stdout

    explained = api.explain("needle", 1, length=300, root=project.path)
    (example, _) = explained.as_json()["examples"][300]
    assert example["prompt"].count("Question:") == 2
    assert example["answer"] in explained.page.read_text()
    network = lengen_hpc.load("needle", 1, root=project.path)
    assert network.tokenizer.eos_token == "<end>"
    assert any("lora_" in name for name in network.state_dict())

    # The first stage's checkpoint has no weights, and the second could not be loaded without it.
    assert list(api.clean("needle", weights=True, root=project.path).files) == [1]

    (cached / "refs" / "main").write_text(LATER_COMMIT)
    for name, commit in {"needle": COMMIT, "new": LATER_COMMIT}.items():
        loaded, _ = open_spec(Path(project.path, spec), project.path, [], name)
        assert {task.revision for task in loaded.tasks} == {commit}


@pytest.mark.extended
@pytest.mark.parametrize("steps", [0, 3])
def test_doctor_rehearses_a_task_and_a_cluster_runs_it(project, cluster, model, steps):
    params = {"model": model, "problem": "count", "train_max_length": 3, "eval_samples": 4}
    spec = project.spec("tuned", "pretrained", params=params | {"max_iters": steps})
    assert "FAIL" not in project.run("doctor", spec).stderr
    project.run("submit", spec, "--wait")
    assert [row["steps"] for row in project.table("tuned", "runs")] == [str(steps)]
