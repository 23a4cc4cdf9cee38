"""What a stage gets from its parent, what a tuning does when runs go wrong, and scoring again."""

import pytest

from messages import mentions

pytestmark = pytest.mark.slow

SAVES_WHERE_IT_LOADED = """
    step=$1 folder=${3:-$2}
    read -r total < "$folder/last" || total=0
    echo $((total + step)) > "$folder/last"
    [ -n "$3" ] || { mv "$folder/last" "$folder/total" && ln -s "$folder/total" "$folder/last"; }
    [ -e "$MARKS/fail-$step" ] && rm "$MARKS/fail-$step" && exit 1
    echo "x $((total + step))"
"""
WRECKS_ITS_PARENT = """
import shutil

def run(workspace, x: int = 1):
    total = x + (int((workspace.previous / "sum").read_text()) if workspace.previous else 0)
    if workspace.previous:
        shutil.rmtree(workspace.previous)
    (workspace.folder / "sum").write_text(str(total))
    return {"total": total}
"""


def command(project, stages):
    project.add_programs("mv", "ln", "rm")
    project.write("add.sh", SAVES_WHERE_IT_LOADED)
    spec = "command: bash add.sh {step} {dir} {previous}\nmetrics: {x: 'x (\\d+)'}\n"
    project.write("mine.yaml", f"{spec}params: {{step: 1}}\nstages: {stages}")
    return "mine.yaml"


def test_what_a_stage_saves_in_previous_is_its_own_and_the_next_stage_finds_it(project):
    project.run("submit", command(project, "[{step: [10, 20]}, {step: 100}]"))
    assert project.column("x") == [1, 11, 21, 111, 121]
    assert (project.folder(0, "mine") / "output/last").read_text() == "1\n"
    # No copy is left, and a path into it still leads to the parent's files.
    link = project.folder(1, "mine") / ".previous/task_0000"
    assert (link.is_symlink(), (link / "output/total").read_text()) == (True, "1\n")
    project.run("pull", ".", "--checkpoints", "--root", "../copy")
    project.run("clean", "mine", "--yes")
    assert (project.folder(0, "mine") / "output/total").exists()


def test_a_stage_that_fails_goes_on_from_what_it_saved_in_previous(project):
    (project.marks / "fail-10").touch()
    project.run("submit", command(project, "[{step: 10}]"), status=None)
    left = project.folder(1, "mine") / ".previous"
    assert [path.name for path in left.rglob("*") if path.is_file()] == ["last"]
    project.run("resume", "mine")
    assert project.column("x") == [1, 21]


def test_a_function_cannot_harm_its_parent(project):
    project.run("submit", project.study(WRECKS_ITS_PARENT, stages=[{"x": [10, 20]}]))
    assert (project.column("total"), project.states("mine")) == ([1, 11, 21], ["done"] * 3)


def test_a_stage_whose_parent_saved_elsewhere_fails_and_says_so(project):
    project.write("fixed.py", "open('ckpt', 'w').write('1'); print('x 1')")
    spec = "command: python fixed.py {n} {dir} {previous}\nmetrics: {x: x}\nparams: {n: 1}"
    project.write("mine.yaml", spec + "\nstages: [{n: 2}]")
    assert "saved nothing in its {dir}" in project.run("submit", "mine.yaml", status=1).stderr


def test_a_function_runs_again_for_a_new_test_setting_with_its_stages_and_loses_no_file(project):
    code = """
        from typing import Annotated
        from lengen_hpc.sweep.params import Role

        def run(workspace, x: int = 1, longest: Annotated[int, Role.EVALUATION] = 4):
            before = int((workspace.previous / "w").read_text()) if workspace.previous else 0
            assert not (workspace.folder / "w").exists()
            (workspace.folder / "w").write_text(str(before + longest))
            return {"total": before + longest}
    """
    project.run("submit", spec := project.study(code, stages=[{"x": 2}]))
    said = project.run("submit", spec, "--set", "longest=8").stderr
    assert mentions(said, "cannot score without training", "2 finished tasks again")
    assert (project.column("total"), project.stale()) == ([8, 16], [[], []])
    saved = (path.read_text() for path in project.path.glob("checkpoints/mine/**/w"))
    assert sorted(map(int, saved)) == [4, 8, 8, 16]


def test_a_candidate_that_raises_is_named_with_the_line_that_ends_the_tuning(project):
    code = """
        def run(size: int = 0, lr: float = 0, steps: int = 0):
            assert size != 9 and (size, lr) != (2, 0.5), "too large"
            return {"loss": lr if steps == 1 or lr > 0.1 else float("nan")}
    """
    grid = {"size": [1, 2], "lr": [0.1, 0.2, 0.5], "steps": [1, 3]}
    spec = project.study(
        code, grid=grid, tune={"over": ["lr"], "budget": "steps", "by": "min:loss"}
    )
    said = project.run("submit", spec, status=1).stderr
    assert "The tuning waits for size = 2, lr = 0.5" in said
    line = next(line.strip() for line in said.splitlines() if "exclude:" in line)
    project.write(spec, (project.path / spec).read_text() + line)
    assert "ended for 2 of 2" in project.run("submit", spec).stderr
    chosen = [row["lr"] for row in project.table("mine", "tune") if row["outcome"] == "chosen"]
    assert chosen == ["0.2", "0.2"]


def test_a_search_gives_no_answer_from_scores_beyond_one(project):
    code = "def run(k: int = 0): return {'x': 5 * k}"
    spec = project.study(code, grid={"k": [1, 2, 3]}, search={"axis": "k", "metric": "x"})
    assert "scores from 0 to 1" in project.run("submit", spec, status=1).stderr
    (row,) = project.table("mine", "search")
    assert (row["min_k"], row["search"]) == ("", "scores out of range")
