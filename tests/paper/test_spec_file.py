"""The spec's file stays the truth, and each run knows its commit."""

import shlex

import pytest

from lengen_hpc.snapshot.git import state_of
from lengen_hpc.spec.source import file_digests

SPEC = "study: toy_study:ToyStudy\ngrid:\n  x: [1]  # the only axis\n"


def exact_command(project):
    """Return the words of the command with which `status` says to get exactly the sweep."""
    lines = project.run("status", "trial").stdout.splitlines()
    return shlex.split(lines[2])[1:] if len(lines) > 1 else None


def swept(project, *command):
    return [task["params"]["x"] for task in project.tasks(*command, "--dry-run", "--root", "new")]


@pytest.mark.slow
def test_a_sweep_that_differs_from_its_file_says_so_with_a_command_that_gives_it(project):
    project.write("toy.yaml", SPEC)
    project.run("submit", "toy.yaml", "--name", "trial", "--set", "resources.time=5")
    assert exact_command(project) is None

    project.run("submit", "trial", "--set", "x=1,2")
    assert swept(project, *exact_command(project)) == [1, 2]
    for name in ("notes.txt", "report.html"):
        text = (project.path / "analysis/trial" / name).read_text()
        assert "lengen submit toy.yaml --name=trial --set resources.time=5 --set x=1,2" in text

    project.write("toy.yaml", SPEC.replace("[1]", "[7]"))
    assert "edited since the last submit (x)" in project.run("status", "trial").stdout
    assert swept(project, *exact_command(project)) == [1, 2]
    project.run(*exact_command(project))
    assert "differs from toy.yaml" in project.run("status", "trial").stdout

    project.write("toy.yaml", SPEC.replace("[1]", "[1, 2]"))
    assert exact_command(project) is None
    (project.path / "toy.yaml").unlink()
    assert swept(project, *exact_command(project)) == [1, 2]


def test_comments_layout_and_the_spelling_of_numbers_are_no_edit(tmp_path):
    def digests(text):
        (tmp_path / "s.yaml").write_text(text)
        return file_digests(tmp_path / "s.yaml")

    plain = digests("study: s\ngrid: {optim.lr: [1e-3], seed: [1, 2]}\n")
    respelled = (
        "# Why.\ngrid:\n  seed:\n  - 1\n  - 2\n  optim: {lr: 0.001}\nstudy: 's'\nlabels: {a: b}"
    )
    assert digests(respelled) == plain
    assert digests("study: s\ngrid: {optim.lr: [1e-3], seed: [1, 3]}\n") != plain


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lines", "instruction"),
    [
        ("grid:\n  lr: [1, 2]\n  seed: [1]\n", "In run.yaml:5, change seed to"),
        ("params: {seed: 1}\ngrid: {lr: [1, 2]}\n", "In run.yaml:3, remove seed from `params`"),
    ],
)
def test_advice_names_the_line_and_no_set_that_would_undo_the_edit(script, lines, instruction):
    script.write(
        "run.yaml", "command: python train.py --out {dir} {args}\nmetrics: {loss: loss}\n" + lines
    )
    script.run("submit", "run.yaml", "--set", "seed=1,2", "--set", "note=x")
    advice = script.run("compare", "run", "--by", "lr", "--value", "min:loss").stderr.splitlines()
    assert advice[1].startswith(instruction)
    assert advice[2:] == ["  seed: [1, 2, 3, 4]", "lengen submit run.yaml --set note=x"]


@pytest.mark.slow
def test_a_run_keeps_the_commit_that_it_ran_with(script):
    script.git("init")
    script.git("add", ".")
    script.git("commit", "-m", "First")
    first = script.git("rev-parse", "HEAD")
    script.run("submit", "run.yaml", "--where", "lr=1")
    script.git("commit", "--allow-empty", "-m", "Second")
    second = script.git("rev-parse", "HEAD")

    # Our own files leave the tree clean.
    script.run("table", "run", "--rows", "stage", "--value", "loss", "--out", "table.tex")
    script.write("__pycache__/train.pyc", "")
    assert state_of(script.path, script.path).is_clean

    script.write("helper.py", "")
    script.run("submit", "run.yaml")
    states = [(row["git_commit"], row["git_clean"]) for row in script.table("run", "runs")]
    assert states == [(first, "True"), (second, "False")] * 2
    assert f"{first} (clean)" in script.run("decode", 0).stdout
    page = (script.path / "analysis/run/report.html").read_text()
    assert f"{second} (with uncommitted changes)" in page
