"""What gives a sweep's author away: paths, user names, hosts, and git's people and commits."""

import getpass
import os
import re
import socket
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from lengen_hpc.snapshot import git
from lengen_hpc.snapshot.own_source import PACKAGE
from lengen_hpc.store.journal import JobEntry, Request, Submission, read_journal
from lengen_hpc.store.sweep import Sweep
from lengen_hpc.store.task_files import read_attempts

ANONYMOUS = "anonymous"


@dataclass(frozen=True, kw_only=True)
class Identities:
    """With every field empty, this stands for an export that is not anonymous."""

    paths: Mapping[str, str] = field(default_factory=dict)
    """Each path, with the one that replaces it."""
    users: frozenset[str] = frozenset()
    hosts: frozenset[str] = frozenset()
    authors: frozenset[str] = frozenset()
    """Full names and email addresses."""
    remotes: frozenset[str] = frozenset()
    commits: frozenset[str] = frozenset()
    """The repositories' whole history."""
    submitted_commits: frozenset[str] = frozenset()


def identities_of(sweep: Sweep, projects: Mapping[Path, str]) -> Identities:
    """Collect a sweep's identities. `projects` has the archive's folder for each project."""
    users, hosts, submitted = set(_own_names()), {socket.gethostname()}, set()
    for entry in read_journal(sweep.folder).entries:
        if isinstance(entry, Request) and entry.git:
            submitted.add(entry.git.commit)
        elif isinstance(entry, JobEntry):
            users.add(entry.user)
            hosts.add(entry.cluster or "")
        if isinstance(entry, Submission):
            hosts.update(entry.bad_nodes, (process.host for process in entry.processes))
    for task in sweep.all_tasks:
        hosts.update(attempt.host for attempt in read_attempts(sweep.path_of(task)))
    histories = [git.history_of(top if top.is_dir() else Path.cwd()) for top in projects]
    names = {name for history in histories for name in history.names}
    full_names = {name for name in names if " " in name}
    return Identities(
        paths=_paths(sweep, projects),
        users=frozenset((users | names) - full_names - {"", "home"}),
        hosts=frozenset({*hosts, *(host.partition(".")[0] for host in hosts)} - {"", "localhost"}),
        authors=frozenset(full_names.union(*(history.emails for history in histories))),
        remotes=frozenset(
            form for history in histories for url in history.remotes for form in _forms_of(url)
        ),
        commits=frozenset(submitted.union(*(history.commits for history in histories))),
        submitted_commits=frozenset(submitted),
    )


def _own_names() -> Iterator[str]:
    yield from (os.environ.get(name, "") for name in ("USER", "LOGNAME"))
    yield Path.home().name
    with suppress(KeyError, OSError):  # In a container, the user's number may have no name.
        yield getpass.getuser()
    with suppress(ImportError, KeyError):
        import pwd

        yield pwd.getpwuid(os.getuid()).pw_name


def _paths(sweep: Sweep, projects: Mapping[Path, str]) -> dict[str, str]:
    folder = sweep.folder
    places = [
        (Path(sys.prefix), "python"),
        (PACKAGE, PACKAGE.name),
        (Path.home(), "home"),
        (folder.path.parent, "sweeps/checkpoints"),
        (folder.root, "sweeps"),
        *projects.items(),
    ]
    paths = {}
    for path, name in places:
        for form in _spellings(path):
            if form not in ("/", "/usr", "/usr/local"):
                paths[form] = f"/{ANONYMOUS}/{name}"
    # This is listed only for where it leads, in case it is a link to another file system.
    paths.pop(str(folder.path.parent), None)
    return paths


def _spellings(path: Path) -> Iterable[str]:
    """Return a path as given, with its links resolved, and as the user's shell has entered it."""
    spellings = {str(path), os.path.realpath(path)}
    entered = Path(os.environ.get("PWD", "/"))
    for folder in (entered, *entered.parents):
        if os.path.realpath(folder) in spellings:
            spellings.add(str(folder))
    return spellings


def _forms_of(url: str) -> set[str]:
    """Return a remote's URL, and its `owner/name`, which its other URLs share."""
    match = re.search(r"[:/]([^:/@]+/[^:/]+?)(\.git)?/?$", url)
    return {url, match[1]} if match and ":" in url else {url}
