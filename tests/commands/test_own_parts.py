"""The tutorial's problem, model and encoding, through the real commands."""

import json
import os
import shutil
import signal

import pytest
import torch

from examples import EXAMPLES
from waiting import wait_until

pytestmark = pytest.mark.slow

PARAMS = {
    "problem": "my_problems:distinct",
    "train_max_length": 3,
    "max_iters": 10,
    "batch_size": 8,
}
PARAMS |= {"n_layers": 1, "n_embd": 8, "n_heads": 2, "eval_samples": 20, "save_every_seconds": 0}
INCLUDE = [
    {"model": "my_models:Gru", "model.hidden": 6},
    {"position": "my_encodings:Window", "position.width": 2},
]
# Added to the problem's module: it waits while a file exists, and notes its import and exit.
PROBES = """
import atexit, os, pathlib, time
MARKS = pathlib.Path(os.environ["MARKS"])
(MARKS / "imported").touch()
atexit.register(lambda: (MARKS / f"exited-{os.getppid()}").touch())
plain = distinct

@problem(vocab_size=50)
def distinct(length, rng):
    if list(pathlib.Path("checkpoints/mine").glob("task_*/resume_*")):
        while (MARKS / "hold").exists():
            (MARKS / "held").write_text(str(os.getpid()))
            time.sleep(0.05)
    return plain(length, rng)
"""


@pytest.fixture
def own(project):
    """Return a project that has the example modules from the docs."""
    for name, code in EXAMPLES.items():
        project.write(name, code + PROBES if name == "my_problems.py" else code)
    project.preload_torch()
    return project


def test_own_parts_survive_a_kill_and_are_scored_again_and_loaded(own):
    spec, held = own.spec("mine", "algorithmic", params=PARAMS, include=INCLUDE), own.marks / "held"
    (own.marks / "hold").touch()
    submit = own.start("submit", spec, "--workers", 1)
    wait_until(lambda: held.exists() and held.read_text())
    os.kill(int(held.read_text()), signal.SIGKILL)
    own.release()
    submit.communicate()
    attempts = [*own.attempts(0, "mine"), *own.attempts(1, "mine")]
    assert any(attempt["first_step"] for attempt in attempts)
    weights, scores = own.weights("mine"), own.table("mine", "by_length")

    reply = own.run("submit", spec, "--set", "test_max_length=12")
    assert "To score again, without training: 2" in reply.stderr
    assert own.weights("mine") == weights
    longer = own.table("mine", "by_length")
    assert [row for row in longer if int(row["length"]) <= 9] == scores != longer
    result = json.loads((own.folder(0, "mine") / "result.json").read_text())
    assert result["log_evaluation"] == result["evaluation"] | {"test_max_length": 9}
    written = own.run("predict", "mine", 1, 4, 2).stdout.split()
    assert set(written) <= {*map(str, range(50)), "BOS", "SEP", "PAD", "..."}
    assert len(list(own.marks.glob("exited-*"))) > 1, "a task's exit hooks must run"

    # Weights are not loaded into code that has changed since they were trained.
    (weights_path,) = own.folder(0, "mine").glob("Final_*.pt")
    trained_with = (own.path / "my_models.py").read_text()
    own.write("my_models.py", trained_with + "SCALE = 2\n")
    for words in (
        ["predict", "mine", 0, 1],
        ["predict", weights_path, 1],
        ["explain", "mine", 0],
        ["submit", spec, "--set", "test_max_length=15"],
    ):
        assert "my_models.py has changed" in own.run(*words, status=2).stderr
    own.write("my_models.py", trained_with)

    # A module that only the checkpoint names is never imported, inside a sweep or outside.
    (path,) = own.folder(0, "mine").glob("Final_*.pt")
    own.write("other.py", "open('imported-other', 'w')")
    content = torch.load(path, weights_only=True)
    content["params"]["model"] = "other:Gru"
    torch.save(content, path)
    for source in (["mine", 0], [shutil.copy(path, own.path)]):
        assert "code that a sweep's spec names" in own.run("predict", *source, 1, status=2).stderr
    assert not (own.path / "imported-other").exists()

    (own.marks / "imported").unlink()
    assert own.states("mine") == ["done", "done"]
    assert not (own.marks / "imported").exists()
    for module in own.path.glob("my_*.py"):
        module.unlink()
    reply = own.run("compare", "mine", "analysis/mine/summary.csv", "--metric", "em_4x", "--json")
    assert [cell["difference"] for cell in json.loads(reply.stdout)["cells"]] == [0, 0]


def test_the_class_in_the_docs_is_a_valid_problem(own):
    assert "->  _" in own.run("problems", "my_sequences:Lagged", "--set", "problem.lag=3").stdout
