"""A spec's `outputs`: checked at `submit`, and made whenever the report is."""

import json

import pytest

from finished_runs import made_up_revision
from lengen_hpc import api
from lengen_hpc.spec.spec import load_content
from project import TOY, Project

TABLE = "table --rows x --value y"


@pytest.fixture
def aggregate(tmp_path):
    """Aggregates made-up results of a spec, and returns the folder of its outputs."""

    def aggregate(
        outputs, seeds=(1, 2), outcome=lambda params: ({"y": params.x + params.seed}, {})
    ):
        grid = {"x": [1, 2], "scale": [1, 3], "seed": list(seeds)}
        content = {"command": "true {x} {scale} {seed}", "grid": grid, "outputs": outputs}
        made_up_revision(tmp_path, load_content(content, [], "s"), outcome)
        api.aggregate("s", root=tmp_path)
        return tmp_path / "analysis/s/outputs"

    return aggregate


@pytest.mark.slow
def test_each_output_is_what_its_command_writes_and_the_index_names_its_runs(aggregate, tmp_path):
    commands = {
        "t.tex": "table --rows x --value y --where scale=3",
        "p.svg": "lengen plot --x x --y y --hue scale",
        "v.md": "compare --by x --across scale --value max:y",
    }
    folder = aggregate(commands)
    index = json.loads((folder / "index.json").read_text())["outputs"]
    assert (
        index["t.tex"]["command"] == "lengen table s --rows x --value y --where scale=3 --out t.tex"
    )
    assert index["t.tex"]["runs"] == ["task_0002", "task_0003", "task_0006", "task_0007"]
    table = api.table("s", rows="x", value="y", where="scale=3", root=tmp_path)
    assert (folder / "t.tex").read_text() == table.attrs["latex"]
    verdict = api.compare("s", by="x", across="scale", value="max:y", root=tmp_path)
    assert (folder / "v.md").read_text() == verdict.markdown
    assert b"<svg" in (folder / "p.svg").read_bytes()
    assert (folder / index["p.svg"]["numbers"]).read_text().startswith("scale,x,mean")
    report = folder.with_name("report.html")
    assert min(path.stat().st_mtime_ns for path in folder.iterdir()) >= report.stat().st_mtime_ns


@pytest.mark.slow
def test_no_old_output_outlives_its_runs_its_command_or_its_line(aggregate):
    kept = {"new.csv": f"{TABLE} --mean-over scale"}
    folder = aggregate(
        kept | {"fails.csv": f"{TABLE} --where scale=1", "gone.csv": kept["new.csv"]}
    )
    (folder / "mine.txt").write_text("the user's")
    aggregate(kept | {"fails.csv": TABLE}, seeds=(1, 2, 6))
    assert sorted(path.name for path in folder.iterdir()) == ["index.json", "mine.txt", "new.csv"]
    assert "\n1,4.0," in (folder / "new.csv").read_text()
    notes = folder.with_name("notes.txt")
    assert "fails.csv was not made: These scores differ in scale" in notes.read_text()

    aggregate(kept, seeds=(9,), outcome=lambda _: None)
    assert [path.name for path in folder.iterdir()] == ["mine.txt"]
    assert "No run has finished" in notes.read_text()


@pytest.mark.parametrize(
    ("name", "command", "complaint"),
    [
        ("t.tex", "table --rows positon", "did you mean position?"),
        ("t.tex", "table --rows position --col lr", "there is no flag --col; did you mean --cols?"),
        ("t.tex", "table --cols lr", "required: --rows"),
        ("t.tex", "table --rows lr --where lr=fast", "fast"),
        ("t.tex", "table --rows lr --digits 99", "must be from 0 to 17"),
        ("t.tex", "table --rows lr --out other.tex", "leave out --out"),
        ("t.tex", "table other --rows lr", "an output names no sweep"),
        ("t.tex", "table --rows lr ; touch hacked", "no shell runs it"),
        ("t.tex", "table --rows 'lr", "cannot be split"),
        ("t.tex", "rm -rf x", "must start with table, plot or compare"),
        ("t.tex", "table --help", "required: --rows"),
        ("t.tex", ["table"], "takes one command"),
        ("t.tex", "plot", "must end in .pdf"),
        ("t.pdf", "table --rows lr", "a table is no image"),
        ("v.csv", "compare --by lr", "cannot be a CSV file"),
        ("v.md", "compare", "as in --by position"),
        ("../t.tex", "table --rows lr", "no plain file name"),
        ("index.json", "compare --by lr", "is the list of the outputs"),
    ],
)
def test_submit_refuses_a_faulty_output_with_its_line(refusal_at_submit, name, command, complaint):
    spec = {"study": "algorithmic", "params": {"problem": "sort"}, "outputs": {name: command}}
    message = refusal_at_submit(spec)
    assert complaint in message
    assert "spec.yaml:2: outputs" in message


def test_set_reaches_the_outputs_unless_a_parameter_has_that_name(load):
    spec = "command: run {args}\ngrid: {x: [1]}\noutputs: {a.tex: table --rows x}\n"
    loaded = load(spec, "outputs.b.md=table --rows x,sweep")
    assert loaded.spec.outputs == {"a.tex": "table --rows x", "b.md": "table --rows x,sweep"}
    assert load(spec, "outputs={c.md: compare --by x}").spec.outputs == {"c.md": "compare --by x"}
    loaded = load(spec + "params: {outputs: 1}", "outputs=5")
    assert (loaded.tasks[0].outputs, list(loaded.spec.outputs)) == (5, ["a.tex"])
    assert load(spec, "params.outputs=5").tasks[0].outputs == 5


@pytest.mark.slow
def test_the_finishing_job_and_pull_make_the_outputs(project, cluster, tmp_path):
    spec = project.spec(grid={"x": [1, 2]}, outputs={"t.csv": TABLE, "old.csv": TABLE})
    project.run("submit", spec)
    cluster.drain()
    table = (project.path / "analysis/toy/outputs/t.csv").read_text()
    assert "\n2,2.0," in table

    laptop = Project(tmp_path / "laptop")
    laptop.run("pull", project.path)
    project.run("submit", project.spec(study=TOY, grid={"x": [1]}, outputs={"t.csv": TABLE}))
    laptop.run("pull", project.path)
    pulled = laptop.path / "analysis/toy/outputs"
    assert sorted(path.name for path in pulled.iterdir()) == ["index.json", "t.csv"]
    assert (pulled / "t.csv").read_text().splitlines() == table.splitlines()[:2]
