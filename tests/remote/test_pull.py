"""`pull`, through an `ssh` that runs its command on this machine."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from project import Project

AWKWARD = "it's $(touch hacked) `touch hacked` *"
OWN_FILES = (
    "output/.hydra/a.yaml",
    "output/resume_0000001_0123abcd.pt",
    "files/out/resume_best.pt",
)
# A plain file stands for the socket of a shared connection.
SSH = """#!/bin/sh
while :; do
    case "$1" in
        -G) echo "hostname $2"; echo "$SSH_CONFIG"; exit ;;
        -oControlPath=*) socket=${{1#*=}} ;;
        -Oexit) echo "logout $socket" >> {home}/connections; exit ;;
        -o*) ;;
        *) break ;;
    esac
    shift
done
[ "$1" = cluster ] || {{ echo "ssh: Could not resolve hostname $1" >&2; exit 255; }}
shift
[ -e "$socket" ] || echo "login $socket" >> {home}/connections
[ -z "$socket" ] || : > "$socket"
echo "$*" >> {home}/commands
case "$*" in *rsync*) ;; *) echo "Welcome to the cluster" ;; esac
cd {home} && export PATH={home}/bin && {run}
"""


def link(folder, *programs):
    folder.mkdir(exist_ok=True)
    for program in programs:
        (folder / program).symlink_to(shutil.which(program))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A home folder with a root in it, whose tables are out of date."""
    home = Project(tmp_path_factory.mktemp("remote") / "home")
    home.run("submit", home.spec(grid={"x": [1, 2, 3]}), "--where", "x=1,2", "--root", AWKWARD)
    root = home.path / AWKWARD
    (root / "analysis/toy/runs.csv").write_text("task\nstale\n")
    (root / "checkpoints/toy/task_0000/Final.pt").write_bytes(b"weights" * 100_000)
    for name in OWN_FILES:
        (path := root / "checkpoints/toy/task_0000" / name).parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_text(name)
        path.chmod(0o600)
    path.parent.chmod(0o700)
    path.with_name("last.pt").symlink_to(path.name)
    return home.path


@pytest.fixture
def remote(finished, project, tmp_path):
    """Sets up the programs at each end, and returns the remote root."""

    def remote(here=(), there=(), run='exec sh -c "$*"'):
        if "rsync" in (*here, *there) and not shutil.which("rsync"):
            pytest.skip("needs rsync")
        home = shutil.copytree(finished, tmp_path / "home", symlinks=True)
        link(home / "bin", "sh", "find", "tar", "head", "test", "printf", *there)
        link(tmp_path / "bare-bin", *here)
        (tmp_path / "bare-bin/ssh").write_text(SSH.format(home=home, run=run))
        (tmp_path / "bare-bin/ssh").chmod(0o755)
        return home / AWKWARD

    return remote


@pytest.mark.parametrize(
    ("here", "there"),
    [(["rsync"], ["rsync"]), (["rsync"], []), ([], [])],
    ids=["rsync", "rsync here only", "tar"],
)
def test_pull_makes_up_to_date_tables_and_on_request_copies_the_weights(
    project, remote, here, there
):
    root = remote(here, there)
    before = sorted(root.rglob("*"))
    reply = project.run("pull", f"cluster:~/{AWKWARD}")
    assert "not finished: 1 (task 2)" in reply.stderr
    assert ("rsync: not found" in reply.stderr) == (here != there), "ssh's messages are shown"
    login, socket, logout, closed = (root.parent / "connections").read_text().split()
    assert (login, logout, closed) == ("login", "logout", socket)
    assert not Path(socket).parent.exists()
    assert [row["y"] for row in project.table("toy", "runs")] == ["1", "2"]
    folders = ["analysis", "analysis/toy", "analysis/toy/tables"]
    tables = [path for path in project.files() if not path.startswith("checkpoints")]
    assert tables == sorted(folders + reply.stdout.split())
    assert sorted(path.name for path in project.folder(0).iterdir()) == [
        *("attempts", "metrics.jsonl", "result.json")
    ]

    for _ in range(2):
        project.run("pull", f"cluster:{root}/checkpoints/toy", "--checkpoints")
    assert (project.folder(0) / "Final.pt").read_bytes() == b"weights" * 100_000
    assert [(project.folder(0) / name).read_text() for name in OWN_FILES] == list(OWN_FILES)
    link_target = project.folder(0) / "files/out/last.pt"
    assert link_target.read_text() == OWN_FILES[-1]
    assert [path.stat().st_mode & 0o077 for path in (link_target, link_target.parent)] == [0, 0]
    assert project.states() == ["done", "done", "new"]
    assert ("tar" not in (root.parent / "commands").read_text()) == bool(there)
    assert sorted(root.rglob("*")) == before
    assert not [*root.parent.parent.rglob("hacked"), *project.path.rglob(".*.tmp")]


def test_the_users_own_way_of_sharing_connections_is_left_alone(project, remote):
    root = remote()
    project.environment["SSH_CONFIG"] = "controlpath /home/me/.ssh/cluster"
    project.run("pull", "cluster:absent", status=1)
    assert (root.parent / "connections").read_text() == "login \n"


def test_an_interrupted_copy_changes_nothing(project, remote):
    root = remote(run='sh -c "$*" | head -c 300000')
    project.run("pull", f"cluster:{root}")
    before = project.files()
    assert (
        "was interrupted"
        in project.run("pull", f"cluster:{root}", "--checkpoints", status=1).stderr
    )
    assert project.files() == before


def test_pull_takes_a_folder_and_a_sweeps_name(project, remote):
    root = remote()
    project.run("pull", root, "toy")
    assert len(project.table("toy", "runs")) == 2
    assert "did you mean toy?" in project.run("pull", root, "tyo", status=2).stderr


def test_a_missing_host_or_folder_is_reported(project, remote):
    remote()
    assert "Could not resolve" in project.run("pull", "clutter:x", status=1).stderr
    assert "cluster:absent cannot be read" in project.run("pull", "cluster:absent", status=1).stderr


def test_without_the_study_the_sources_own_tables_are_copied(project, remote):
    root = remote()
    del project.environment["PYTHONPATH"]
    assert "may be out of date" in project.run("pull", root).stderr
    assert project.table("toy", "runs") == [{"task": "stale"}]


@pytest.mark.slow
def test_pull_never_mixes_two_sweeps_of_one_name(project, remote):
    root = remote()
    project.run("submit", project.spec(grid={"x": [7]}))
    assert "was submitted under" in project.run("pull", root, status=2).stderr
    project.run("pull", ".", "--checkpoints", "--root", "copy")
    assert (
        "another sweep of that name" in project.run("pull", root, "--root", "copy", status=2).stderr
    )
    assert [row["x"] for row in project.table("toy", "runs")] == ["7"]


@pytest.mark.slow
def test_without_posix_results_are_pulled_and_read_and_nothing_is_run(project, remote):
    root = remote()
    spec = project.spec(grid={"x": [1, 2, 3]})
    reading = [
        *("pull", f"cluster:{root}", "--checkpoints", ";", "aggregate", "toy", ";"),
        *("status", "toy", ";", "decode", "toy", "0", ";", "compare", "toy", "toy", ";"),
        *("submit", spec, "--dry-run", ";"),
    ]
    running = ["submit", spec, ";", "resume", "toy", ";", "redo", "toy", "--all", ";", "doctor"]
    reply = subprocess.run(
        [sys.executable, "-m", "without_posix", *reading, *running],
        cwd=project.path,
        env=project.environment,
        capture_output=True,
        text=True,
    )
    assert reply.stdout.splitlines()[-1:] == ["0 0 0 0 0 0 1 1 1 1"], reply.stderr
    assert reply.stderr.count("needs Linux or macOS") == 4
    assert "first submit" not in reply.stderr  # That folder is on the other side.
    assert project.states() == ["done", "done", "new"]
    assert not (project.path / "checkpoints/toy/journal").exists()
    assert (root.parent / "connections").read_text().split() == ["login", "login"]
