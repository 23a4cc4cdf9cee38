"""Results that an earlier release may have got wrong are named, with a command that works."""

import json
import os
import shlex

import pytest

pytestmark = pytest.mark.slow

ADDS = """
    import pathlib, sys
    step, out, *start = sys.argv[1:]
    pathlib.Path(out, "x").write_text(step)
    print("x", step)
"""


def test_a_parent_that_a_stage_has_overwritten_is_named(project):
    project.write("add.py", ADDS)
    spec = "command: python add.py {step} {dir} {previous}\nmetrics: {x: x}\nparams: {step: 1}"
    project.write("mine.yaml", spec + "\nstages: [{step: 2}]")
    project.run("submit", "mine.yaml")
    result = project.folder(1, "mine") / "result.json"
    result.write_text(json.dumps(json.loads(result.read_text()) | {"own_source": None}))
    assert "earlier release" not in project.run("aggregate", "mine").stderr

    during_the_stage = (project.folder(1, "mine") / "output/x").stat().st_mtime
    os.utime(project.folder(0, "mine") / "output/x", (during_the_stage, during_the_stage))
    (line,) = [it for it in project.run("aggregate", "mine").stderr.splitlines() if "release" in it]
    assert "overwrite its parent's files" in line
    said = project.run(*shlex.split(line.partition("again: lengen ")[2])).stderr
    assert ("earlier release" in said, project.column("x")) == (False, [1, 2])
