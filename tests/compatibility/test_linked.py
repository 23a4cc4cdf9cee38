"""A sweep of release 0.2.0 has nothing newly stale, and resumes with the links that it has."""

import shutil

import pytest
from linked_sweeps import LINKED, add_large_files


@pytest.mark.slow
@pytest.mark.parametrize("name", ["function", "shell"])
def test_it_resumes_unasked_and_its_next_submit_is_asked(project, name):
    shutil.copytree(LINKED, project.path, dirs_exist_ok=True)
    add_large_files(project.path)
    # That release took neither for a change.
    project.write("figure.png", "drawn again")
    project.write("train.py", '"""New."""\n' + (project.path / "train.py").read_text())
    assert (project.states(name), project.stale(name)) == (["done", "failed"], [[], []])

    project.run("resume", name)
    assert (project.column("x", name), project.stale(name)) == ([10_000_002] * 2, [[], []])
    assert [row["n_runs"] for row in project.table(name, "summary")] == ["2"]
    assert (project.path / ".cache/2.features").exists()
    assert not (project.path / "out/own.txt").exists()

    assert "out/large.bin" in project.run("submit", f"{name}.yaml", status=2).stderr
    project.run(
        "submit", f"{name}.yaml", "--set", "data=[out/large.bin]", "--set", "shared=[.cache]"
    )
    assert project.stale(name) == [[], []]
