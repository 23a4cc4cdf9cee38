"""Asking git about the user's project, and making the small `.git` that a task's copy gets."""

import json
import os
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lengen_hpc.snapshot.non_inputs import BYPRODUCT, is_sweep_output
from lengen_hpc.store.folder import ANALYSIS, CHECKPOINTS, sweep_names
from lengen_hpc.store.git_state import GitState
from lengen_hpc.store.out_files import read_out_files

INDEX = "index"


def repository_of(path: Path) -> Path | None:
    """Return the top folder of the git repository that contains `path`.

    Return None if there is no such repository, or if git ignores `path`.
    """
    folder = path if path.is_dir() else path.parent
    top = Path(_git(folder, "rev-parse", "--show-toplevel") or "")
    if top == Path() or (top != path and _git(folder, "check-ignore", "--", str(path))):
        return None
    return top


def state_of(workdir: Path, root: Path) -> GitState | None:
    """Return the commit of the repository around `workdir`, and whether its files are committed.

    What we write under `root` or for `--out` does not count, and neither does an editor's backup.
    """
    top = repository_of(workdir)
    commit = top and _git(top, "rev-parse", "--verify", "HEAD")
    if not (top and commit):
        return None
    names = sweep_names(root)
    ours = {root / folder / name for folder in (CHECKPOINTS, ANALYSIS) for name in names}
    inside = (path for path in ours | read_out_files(root) if path.is_relative_to(top))
    exclusions = [f":(exclude,literal){path.relative_to(top)}" for path in inside]
    exclusions += [":(exclude,glob)**/__pycache__/**", f":(exclude,glob)**/{CHECKPOINTS}/.outputs*"]
    flags = ("--porcelain", "-z", "--no-renames", "--untracked-files=normal")
    status = _git(top, "--no-optional-locks", "status", *flags, "--", ".", *exclusions)
    if status is None:
        return GitState(commit=commit, is_clean=False)
    changed = (Path(line[3:]) for line in status.split("\0") if line)
    return GitState(commit=commit, is_clean=all(BYPRODUCT.fullmatch(path.name) for path in changed))


def ignored_in(folder: Path, unsearched: Iterable[Path]) -> set[Path] | None:
    """Return the files and folders that git ignores, or None if git cannot tell.

    For speed, git skips the `unsearched` paths. If one of these is `checkpoints/NAME`, git also
    skips the other sweeps in that `checkpoints/` folder.
    """
    skipped = {path for path in unsearched if folder in path.parents}
    roots = {path.parent for path in skipped if path.parent.name == CHECKPOINTS}
    skipped.update(path for root in roots for path in root.glob("*") if is_sweep_output(path))
    exclusions = [f":(exclude,literal){path.relative_to(folder)}" for path in skipped]
    flags = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
    names = _git(folder, "ls-files", *flags, "--", ".", *exclusions)
    return None if names is None else {folder / name for name in names.split("\0") if name}


def ignored_among(folder: Path, paths: Iterable[Path]) -> set[Path]:
    """Return those of the paths in a repository that git ignores."""
    names = b"".join(os.fsencode(path) + b"\0" for path in paths)
    reply = _git(folder, "check-ignore", "-z", "--stdin", standard_input=names) if names else None
    return {Path(name) for name in (reply or "").split("\0") if name}


class History(NamedTuple):
    """What a repository says about who has worked on it."""

    commits: list[str]
    names: set[str]
    emails: set[str]
    remotes: set[str]


def history_of(folder: Path) -> History:
    """Return the commits, people and remotes that git knows in a folder, with the user's own."""
    log = _git(folder, "log", "--all", "--format=%H%x00%an%x00%cn%x00%ae%x00%ce") or ""
    rows = [line.split("\0") for line in log.split("\n") if line]
    remotes = _git(folder, "config", "--get-regexp", r"^remote\..*url$") or ""

    def with_own(values: Iterable[str], key: str) -> set[str]:
        return {*values, _git(folder, "config", key) or ""} - {""}

    return History(
        commits=[row[0] for row in rows],
        names=with_own((name for row in rows for name in row[1:3]), "user.name"),
        emails=with_own((email for row in rows for email in row[3:]), "user.email"),
        remotes={line.partition(" ")[2] for line in remotes.splitlines()},
    )


def stand_in_files(folder: Path) -> dict[str, bytes]:
    """Return the files of a small `.git` with a repository's current commit, branches and tags.

    The small `.git` reads the real repository's objects and settings, and never writes to them.
    """
    git_folders = _git(folder, "rev-parse", "--git-dir", "--git-common-dir")
    if git_folders is None:
        return {}
    git_dir, common = ((folder / line).resolve() for line in git_folders.split("\n"))
    branch = _git(folder, "symbolic-ref", "--quiet", "HEAD")
    config = ["[include]", f"path = {json.dumps(str(common / 'config'), ensure_ascii=False)}"]
    config += ["[core]", "repositoryformatversion = 1", "bare = false"]
    # A copy has new inodes, so `git status` would read every file, and make each a dependency.
    config += ["checkStat = minimal", "trustctime = false"]
    if _git(folder, "config", "extensions.objectformat") == "sha256":
        config += ["[extensions]", "objectformat = sha256"]
    texts = {
        "HEAD": f"ref: {branch}" if branch else _git(folder, "rev-parse", "HEAD"),
        "config": "\n".join(config),
        "packed-refs": _git(folder, "for-each-ref", "--format=%(objectname) %(refname)"),
        "objects/info/alternates": str(common / "objects"),
        # Git accepts a folder as a repository only if `refs/` exists.
        "refs/.keep": "git takes no folder without refs/ for a repository",
    }
    files = {name: os.fsencode(f"{text}\n") for name, text in texts.items() if text}
    copied = [git_dir / INDEX, *git_dir.glob("sharedindex.*"), common / "shallow"]
    return files | {path.name: path.read_bytes() for path in copied if path.is_file()}


def _git(folder: Path, *arguments: str, standard_input: bytes = b"") -> str | None:
    """Return the output of a git command, or None if git is missing or fails."""
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "-C", str(folder), *arguments]
        output = subprocess.run(command, input=standard_input, capture_output=True, check=True)
        return os.fsdecode(output.stdout).removesuffix("\n")
    return None
