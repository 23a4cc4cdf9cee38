"""What git knows of a project, and the stand-in for its repository that a task's copy gets."""

import json
import os
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from lengen_hpc.snapshot.kinds import is_sweep_output
from lengen_hpc.store.folder import CHECKPOINTS

INDEX = "index"


def repository_of(path: Path) -> Path | None:
    """Return the top folder of the git repository that contains `path`, unless it is ignored."""
    folder = path if path.is_dir() else path.parent
    top = Path(_git(folder, "rev-parse", "--show-toplevel") or "")
    if top == Path() or (top != path and _git(folder, "check-ignore", "--", str(path))):
        return None
    return top


def ignored_in(folder: Path, besides: Iterable[Path]) -> set[Path] | None:
    """Return the files and folders that git ignores, or None if git cannot tell.

    Git does not search the paths `besides`, nor any sweep beside them: each has many folders.
    """
    skipped = {each for each in besides if folder in each.parents}
    roots = {each.parent for each in skipped if each.parent.name == CHECKPOINTS}
    skipped.update(each for root in roots for each in root.glob("*") if is_sweep_output(each))
    paths = [f":(exclude,literal){each.relative_to(folder)}" for each in skipped]
    flags = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
    names = _git(folder, "ls-files", *flags, "--", ".", *paths)
    return None if names is None else {folder / name for name in names.split("\0") if name}


def stand_in_files(folder: Path) -> dict[str, bytes]:
    """Return the files of a `.git` that has the folder's present commit, branches and tags.

    It borrows the repository's objects and settings, and git writes to neither.
    """
    places = _git(folder, "rev-parse", "--git-dir", "--git-common-dir")
    if places is None:
        return {}
    own, common = ((folder / line).resolve() for line in places.split("\n"))
    branch = _git(folder, "symbolic-ref", "--quiet", "HEAD")
    config = ["[include]", f"path = {json.dumps(str(common / 'config'), ensure_ascii=False)}"]
    config += ["[core]", "repositoryformatversion = 1", "bare = false"]
    # A copy has other inodes, for which `git status` would read every file, and so make it count.
    config += ["checkStat = minimal", "trustctime = false"]
    if _git(folder, "config", "extensions.objectformat") == "sha256":
        config += ["[extensions]", "objectformat = sha256"]
    texts = {
        "HEAD": f"ref: {branch}" if branch else _git(folder, "rev-parse", "HEAD"),
        "config": "\n".join(config),
        "packed-refs": _git(folder, "for-each-ref", "--format=%(objectname) %(refname)"),
        "objects/info/alternates": str(common / "objects"),
        "refs/.keep": "git takes no folder without refs/ for a repository",
    }
    files = {name: os.fsencode(f"{text}\n") for name, text in texts.items() if text}
    copied = [own / INDEX, *own.glob("sharedindex.*"), common / "shallow"]
    return files | {path.name: path.read_bytes() for path in copied if path.is_file()}


def _git(folder: Path, *arguments: str) -> str | None:
    """Return the output of a git command, or None if git is missing or fails."""
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "-C", str(folder), *arguments]
        output = subprocess.run(command, capture_output=True, check=True).stdout
        return os.fsdecode(output).removesuffix("\n")
    return None
