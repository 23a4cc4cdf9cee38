"""`export`: an archive that works by itself, and holds nothing that it should not."""

import gzip
import io
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import zipfile

import pytest
import torch

import lengen_hpc
from project import TINY_ALGORITHMIC, Project
from waiting import wait_until

TOKEN, USER = "hf_" + "Zq7" * 10, "quillon"
TABLE = "table --rows lr --cols stage --value loss"
ENCODING = """
    from lengen_hpc.training.positions import Positions

    class Decay(Positions):
        def __init__(self, architecture):
            super().__init__()
            self.heads = architecture.n_heads

        def bias(self, positions, layer):
            return -(positions[:, None] - positions).float().expand(self.heads, -1, -1)
"""


def members(archive):
    with tarfile.open(archive) as tar:
        files = (member for member in tar if member.isfile())
        return {member.name.partition("/")[2]: tar.extractfile(member).read() for member in files}


def everything_in(content):
    """Return some bytes together with all that is compressed in them."""
    if content.startswith(b"\x1f\x8b"):
        return content + everything_in(gzip.decompress(content))
    if content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return content + b"".join(
                everything_in(archive.read(name)) for name in archive.namelist()
            )
    return content


def unpacked(project, tmp_path, *flags):
    """Export the sweep `run`, delete the project, and return the archive's folder as a project."""
    project.run("export", "run", "--out", tmp_path / "artifact.tar.gz", *flags)
    shutil.rmtree(project.path)
    (tmp_path / "reviewer").mkdir()
    reviewer = Project(tmp_path / "reviewer/artifact")
    subprocess.run(
        ["tar", "xzf", tmp_path / "artifact.tar.gz"], cwd=reviewer.path.parent, check=True
    )
    return reviewer


def commands_in_readme(reviewer):
    blocks = re.findall(r"```sh\n(.*?)```", (reviewer.path / "README.md").read_text(), re.DOTALL)
    return "".join(blocks).splitlines()


def follow_readme(reviewer):
    """Run the README's commands, except those that install. Return what the last one prints."""
    for program, *words in map(shlex.split, commands_in_readme(reviewer)):
        if program == "lengen":
            finished = reviewer.run(*words)
            printed = finished.stdout
            assert "all the same" not in finished.stderr
        elif program == "cmp":
            subprocess.run(["cmp", *words], cwd=reviewer.path, check=True)
    return printed


def append(project, name, text):
    project.write(name, (project.path / name).read_text() + text)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [pytest.param([], marks=pytest.mark.extended), ["--anonymous"]])
def test_a_commands_archive_is_checked_from_its_readme_alone(script, tmp_path, flags):
    script.write("notes.md", "Not for the reviewers.")
    append(script, "train.py", "open(args.note).read()\nopen('logs/new.txt', 'w')\n")
    script.git("init")
    script.write(".gitignore", "logs/\ndrafts/\n")
    script.write("logs/log.txt", "The script needs this folder, and nothing in it.")
    script.write("drafts/notes.md", "Not even this folder's name is for the reviewers.")
    script.write("data/words.txt", "")
    append(
        script,
        "run.yaml",
        f"outputs: {{t.tex: {TABLE}}}\nparams: {{note: {script.path}/data/words.txt}}",
    )
    script.run("submit", "run.yaml")
    append(script, "train.py", "unused = 1\n")
    script.run("submit", "run.yaml", "--keep", "--set", "seed=1,2")
    table = (script.path / "analysis/run/outputs/t.tex").read_bytes()

    reviewer = unpacked(script, tmp_path, *flags)
    assert "and its 1 earlier stage: identical" in follow_readme(reviewer)
    assert (reviewer.path / "checked/t.tex").read_bytes() == table
    assert [
        name for name in reviewer.files() if re.search(r"notes.md|log.txt|journal$|\.pt$", name)
    ] == []
    assert not (reviewer.path / "project/drafts").exists()
    assert "(an export)" in reviewer.run("list").stdout


@pytest.fixture
def trained(project):
    """A project with an own encoding, a stage, an edit and added seeds."""
    project.preload_torch()
    project.write("mine.py", ENCODING)
    sections = {
        "params": TINY_ALGORITHMIC | {"position": "mine:Decay"},
        "stages": [{"max_iters": 5}],
        "outputs": {"t.tex": "table --rows stage --value val_loss"},
    }
    project.run("submit", project.spec("run", "algorithmic", grid={"seed": [1]}, **sections))
    append(project, "mine.py", "VERSION = 2\n")
    project.run(
        "submit", project.spec("run", "algorithmic", grid={"seed": [1, 2]}, **sections), "--keep"
    )
    return project


@pytest.mark.slow
def test_a_trained_study_is_reproduced_and_loaded_in_its_archive(trained, tmp_path):
    table = (trained.path / "analysis/run/outputs/t.tex").read_bytes()
    weights = torch.load(next(trained.folder(1, "run").glob("Final_*")), weights_only=True)["model"]
    reviewer = unpacked(trained, tmp_path, "--weights", "--anonymous")
    reviewer.preload_torch()
    assert "and its 1 earlier stage: identical" in follow_readme(reviewer)
    assert (reviewer.path / "checked/t.tex").read_bytes() == table
    try:
        model = lengen_hpc.load("run", 1, root=reviewer.path)
    finally:
        sys.modules.pop("mine", None)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.extended
def test_the_readme_works_in_a_fresh_environment(trained, tmp_path):
    reviewer = unpacked(trained, tmp_path)
    lines = "\n".join(commands_in_readme(reviewer)).replace("python3", sys._base_executable, 1)
    reply = subprocess.run(
        ["bash", "-ec", lines], cwd=reviewer.path, capture_output=True, text=True
    )
    assert "earlier stage: identical" in reply.stdout, reply.stdout + reply.stderr


@pytest.fixture
def planted(script):
    """The script's project, whose user has a name and a home. Returns all that must not get out."""
    home = script.path.parent
    script.environment |= {
        "USER": USER,
        "LOGNAME": USER,
        "HOME": str(home),
        "MY_API_KEY": "k3y" * 6,
    }
    script.git("init")
    script.git("remote", "add", "origin", "git@example.org:some-lab/some-paper.git")
    script.git(
        "commit", "--allow-empty", "-m", "First", "--author", "Some Author <some@example.org>"
    )
    commit = script.git("rev-parse", "HEAD")
    return [
        TOKEN,
        "k3y" * 6,
        USER,
        str(home),
        "some-lab",
        "Some Author",
        "some@example",
        commit[:7],
    ]


@pytest.mark.slow
def test_an_anonymous_archive_holds_no_token_name_or_path_anywhere(script, planted, tmp_path):
    code = """
        import gzip, os, pathlib, subprocess, sys, torch

        def run(seed: int, token: str, note: str, owner: str, workspace):
            commit = subprocess.getoutput("git log --format='%h %an %ae'; git remote -v")
            leak = f"{token} {note} {os.environ['MY_API_KEY']} {pathlib.Path.home()} {commit}"
            print(leak)
            workspace.log(1, {"y": 1, "text": leak})
            torch.save({"args": [leak], "w": torch.ones(3)}, workspace.folder / "model.pt")
            (workspace.folder / "packed.ckpt").write_bytes(gzip.compress(leak.encode()))
            if seed == 2:
                raise RuntimeError(leak)
            return {"y": 1, "text": leak}
    """
    script.preload_torch()
    params = {"token": TOKEN, "note": f"{script.path.parent}/data by {USER}", "owner": USER}
    outputs = {"t.md": "table --rows note,owner,token --value y", "p.svg": "plot --x note --y y"}
    script.study(code, params=params, grid={"seed": [1, 2]}, outputs=outputs)
    script.run("submit", "mine.yaml", status=1)
    for attempt in script.path.glob("checkpoints/mine/*/attempts/0001.json"):
        attempt.write_text(
            attempt.read_text().replace(f'"{socket.gethostname()}"', '"gpu17.lab.example"')
        )
    out = tmp_path / "a.tar.gz"
    reply = script.run("export", "mine", "--out", out, "--anonymous", "--weights")
    assert "packed.ckpt" in reply.stderr

    files = members(out)
    everything = everything_in(out.read_bytes()) + b"".join(map(everything_in, files.values()))
    assert [text for text in (*planted, "gpu17") if text.encode() in everything] == []
    assert b"RuntimeError" in files["analysis/mine/report.html"]
    assert files.keys() >= {"analysis/mine/outputs/t.md", "analysis/mine/outputs/p.svg"}
    saved = torch.load(io.BytesIO(files["checkpoints/mine/task_0000/model.pt"]), weights_only=True)
    assert (saved["w"].tolist(), "/anonymous/home" in saved["args"][0]) == ([1, 1, 1], True)
    with tarfile.open(out) as tar:
        assert {(member.uid, member.gid, member.uname, member.gname) for member in tar} == {
            (0, 0, "", "")
        }

    script.run("export", "mine", "--out", out, "--weights")
    everything = b"".join(map(everything_in, members(out).values()))
    assert [text for text in planted[:3] if text.encode() in everything] == [USER]


@pytest.mark.slow
def test_source_that_gives_its_author_away_stops_the_export_until_it_is_edited(
    script, planted, tmp_path
):
    source, out = (script.path / "train.py").read_text(), tmp_path / "a.tar.gz"
    script.write("train.py", f"# See /scratch/{USER}/notes.\n{source}")
    script.run("submit", "run.yaml", "--where", "lr=1", "--where", "stage=0")
    export = ("export", "run", "--out", out, "--anonymous")
    assert "train.py:1 holds a user or host name" in script.run(*export, status=2).stderr
    script.write("train.py", f"{source}print('another result')")
    script.run(*export, status=2)
    assert not out.exists()

    script.write("train.py", source)
    assert "later edit" in script.run(*export).stderr
    assert members(out)["project/train.py"].decode() == source


@pytest.mark.slow
def test_secret_and_ignored_files_stay_out_and_those_that_a_run_needed_are_named(script, tmp_path):
    script.git("init")
    script.write(".gitignore", "config.json\nprivate/\n")
    for name in (".env", "private/unread.py", "later.txt", "../outside.txt"):
        script.write(name, "confidential = 1")
    reads = "[open(name).read() for name in ('.env', 'later.txt', '../outside.txt')]"
    append(script, "train.py", f"{reads}\nkey = 'input_ids_and_mask'\nwandb_key = '{'a1' * 20}'\n")
    script.run("submit", "run.yaml", "--where", "lr=1", "--where", "stage=0")
    append(script, ".gitignore", "later.txt\n")
    stderr = script.run("export", "run", "--out", "a.tar.gz").stderr
    files = members(script.path / "a.tar.gz")
    assert [
        name for name in files if b"confidential" in files[name] or b"a1" * 9 in files[name]
    ] == []
    assert files["project/train.py"].endswith(b"key = 'input_ids_and_mask'\nwandb_key = '***'\n")
    for name in (".env", "config.json", "later.txt", "outside.txt"):
        assert name in stderr
        assert name.encode() in files["README.md"]
    assert "unread" not in stderr

    script.write("a.tar.gz", "something else")
    assert "would replace" in script.run("export", "run", "--out", "a.tar.gz", status=2).stderr
    assert "must end in .tar.gz" in script.run("export", "run", "--out", "a.zip", status=2).stderr


@pytest.mark.slow
def test_a_killed_export_leaves_no_archive_and_every_result(script, tmp_path):
    script.run("submit", "run.yaml", "--where", "lr=1", "--where", "stage=0")
    os.truncate(script.folder(0, "run") / "output/model.pt", 2**32)
    result = (script.folder(0, "run") / "result.json").read_bytes()
    (folder := tmp_path / "out").mkdir()
    script.environment["TMPDIR"] = str(script.marks)
    process = script.start("export", "run", "--out", folder / "a.tar.gz", "--weights")
    wait_until(lambda: any(path.stat().st_size for path in folder.iterdir()))
    process.send_signal(signal.SIGKILL)
    process.wait()
    (leftover,) = folder.iterdir()
    assert re.fullmatch(r"\.\w+\.tmp", leftover.name)
    leftover.unlink()
    assert (script.folder(0, "run") / "result.json").read_bytes() == result
