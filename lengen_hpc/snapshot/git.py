"""Asking git about the user's project, and making the small `.git` that a task's copy gets."""

import json
import os
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from lengen_hpc.snapshot.non_inputs import is_sweep_output
from lengen_hpc.store.folder import CHECKPOINTS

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


def _git(folder: Path, *arguments: str) -> str | None:
    """Return the output of a git command, or None if git is missing or fails."""
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "-C", str(folder), *arguments]
        output = subprocess.run(command, capture_output=True, check=True).stdout
        return os.fsdecode(output).removesuffix("\n")
    return None
