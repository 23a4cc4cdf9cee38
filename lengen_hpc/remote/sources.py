"""The source of a pull: a local folder, or a folder on a host that the user's ssh can reach."""

import io
import os
import re
import shlex
import shutil
import subprocess
import tarfile
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from lengen_hpc.errors import InputError, LengenError, warn
from lengen_hpc.signals import IS_POSIX
from lengen_hpc.store.files import atomic_file
from lengen_hpc.store.folder import ANALYSIS, CHECKPOINTS
from lengen_hpc.store.task_files import COPY

# Marks the start of our output, since a login script may print a greeting first.
START = b"\0lengen\0"
PRINT_START = r"printf '\0lengen\0'"

# How long the connection stays open if this process is killed before it can close it.
IDLE_SECONDS = 60


class Ssh:
    """One ssh connection that all commands to a host share, so that the user logs in only once.

    It opens with the first command, and closes when this object is garbage-collected.
    """

    def __init__(self, host: str) -> None:
        if shutil.which("ssh") is None:
            raise LengenError(f"ssh is not on the PATH, and is needed to pull from {host}")
        self.options: list[str] = []
        # Windows' ssh cannot share a connection.
        if IS_POSIX and _lacks_control_path(host):
            # Not under TMPDIR, which can be too long for a socket's path.
            socket = Path(tempfile.mkdtemp(prefix="lengen-", dir="/tmp"), "ssh")
            self.options = [
                f"-oControlPath={socket}",
                "-oControlMaster=auto",
                f"-oControlPersist={IDLE_SECONDS}",
            ]
            weakref.finalize(self, _close, host, socket)


class Listing(NamedTuple):
    """The files that a source has, and its folders that other users cannot read.

    All paths are relative to the source's root.
    """

    files: list[PurePosixPath]
    private_folders: list[PurePosixPath]

    @classmethod
    def of(cls, names: Iterable[str]) -> "Listing":
        """Sort names into files and private folders. A folder's name ends with a slash.

        Absolute paths, and paths that contain `..`, are skipped.
        """
        listing = cls([], [])
        for name in filter(None, names):
            path = PurePosixPath(name)
            if path.is_absolute() or ".." in path.parts:
                continue
            if name.endswith("/"):
                listing.private_folders.append(path)
            else:
                listing.files.append(path)
        return listing


@dataclass(frozen=True)
class Source:
    """The root folder to pull from. It is on this machine if `host` is None."""

    host: str | None
    root: PurePosixPath

    def __str__(self) -> str:
        return f"{self.host}:{self.root}" if self.host else str(self.root)

    def files(self, sweep: str | None) -> Listing:
        """List the files of one sweep, or of all if `sweep` is None. Links to files count too."""
        tops = [f"{top}/{sweep}" if sweep else top for top in (CHECKPOINTS, ANALYSIS)]
        if self.host is None:
            root = Path(self.root)
            if not root.is_dir():
                raise InputError(f"{root} is not a folder")
            return Listing.of(name for top in tops for name in _names_under(root, top))
        find = (
            rf"find -H {shlex.join(tops)} -path '*/task_*/{COPY}' -prune -o -type f -print0 "
            r"-o -type l -exec test -f {} \; -print0 "
            r"-o -type d ! -perm -005 -exec printf '%s/\0' {} +"
        )
        # Ignore errors: either folder may be absent, and jobs remove files while find runs.
        script = f"{PRINT_START}; {find} 2>/dev/null; exit 0"
        reply = subprocess.run(self._ssh(script), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        if reply.returncode:
            raise LengenError(f"{self} cannot be read: ssh ended with status {reply.returncode}")
        return Listing.of(map(os.fsdecode, reply.stdout.partition(START)[2].split(b"\0")))

    def fetch(self, paths: Sequence[PurePosixPath], into: Path, like: Path) -> None:
        """Copy the files at `paths` into the empty folder `into`.

        rsync makes hard links to any unchanged files in the folder `like`, instead of copying them.
        """
        if self.host is None:
            for path in paths:
                (into / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(self.root / path, into / path)
            return
        if not (self._with_rsync(paths, into, like) or self._with_tar(paths, into)):
            raise LengenError(f"the copy from {self} was interrupted, so nothing here was changed")

    def _with_rsync(self, paths: Sequence[PurePosixPath], into: Path, like: Path) -> bool:
        """Copy with rsync, and return whether that worked. Either machine may lack rsync."""
        # On Windows, rsync would take a drive letter for a host.
        if not IS_POSIX or shutil.which("rsync") is None:
            return False
        flags = ["--times", "--copy-links", "--from0", "--files-from=-", f"--link-dest={like}"]
        # Versions of rsync quote remote paths differently, so the remote shell runs `cd`.
        flags.append(f"--rsync-path={self._cd_command()} && rsync")
        if options := self._connection.options:
            flags.append(f"--rsh={shlex.join(['ssh', *options])}")
        command = ["rsync", *flags, f"{self.host}:./", str(into)]
        # Leave stderr alone, since ssh uses it for messages and prompts.
        reply = subprocess.run(command, input=_listing(paths), stdout=subprocess.DEVNULL)
        if reply.returncode:
            warn(f"rsync ended with status {reply.returncode}, so the files are copied with tar")
        return reply.returncode == 0

    def _with_tar(self, paths: Sequence[PurePosixPath], into: Path) -> bool:
        # Pass the list in a file: with a pipe, ssh could block while nobody reads its output.
        with tempfile.TemporaryFile() as listing:
            listing.write(_listing(paths))
            listing.seek(0)
            command = self._ssh(f"{PRINT_START}; tar --null -T - -chf -")
            with subprocess.Popen(command, stdin=listing, stdout=subprocess.PIPE) as ssh:
                is_complete = ssh.stdout is not None and _unpack(ssh.stdout, set(paths), into)
        # GNU tar ends with 1 if a file grew as it was read, as a running task's log may.
        return is_complete and ssh.returncode in (0, 1)

    @cached_property
    def _connection(self) -> Ssh:
        return Ssh(str(self.host))

    def _ssh(self, script: str) -> list[str]:
        # Run it with sh, since the login shell may be csh or fish.
        in_root = f"{self._cd_command()} || exit 2; {script}"
        return ["ssh", *self._connection.options, str(self.host), shlex.join(["sh", "-c", in_root])]

    def _cd_command(self) -> str:
        """Return the command that changes from the remote home folder to the root."""
        path = self.root.relative_to("~") if self.root.parts[:1] == ("~",) else self.root
        return shlex.join(["cd", str(path) if path.is_absolute() else f"./{path}"])


def read_source(text: str) -> tuple[Source, str | None]:
    """Parse `HOST:PATH` or a local path, and return `(source, sweep name)`.

    The name is None unless the path is one sweep's folder, such as `checkpoints/NAME`.
    """
    host, path = None, PurePosixPath(Path(text).expanduser().absolute().as_posix())
    is_local = Path(text).drive or Path(text).exists()
    match = re.fullmatch(r"([^/:]+):(.*)", text, re.DOTALL)
    if match and not is_local:
        host, path = match[1], PurePosixPath(match[2])
        if not re.fullmatch(r"\w[\w.@+-]*", host):
            raise InputError(f"{host!r} is not a host; write HOST:PATH or USER@HOST:PATH")
    if path.parent.name in (CHECKPOINTS, ANALYSIS):
        return Source(host, path.parent.parent), path.name
    return Source(host, path.parent if path.name in (CHECKPOINTS, ANALYSIS) else path), None


def _names_under(root: Path, top: str) -> Iterator[str]:
    """Yield the path of each file and each private folder under `root / top`.

    A folder is private if other users cannot read it. A folder's path ends with a slash.
    """
    for parent, folders, files in os.walk(root / top):
        folder = Path(parent)
        if COPY in folders and folder.name.startswith("task_"):
            folders.remove(COPY)
        name = folder.relative_to(root).as_posix()
        with suppress(FileNotFoundError):
            is_public = folder.stat().st_mode & 0o005 == 0o005
            if not is_public:
                yield f"{name}/"
        yield from (f"{name}/{file}" for file in files if (folder / file).is_file())


def _listing(paths: Sequence[PurePosixPath]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def _unpack(stream: IO[bytes], expected: set[PurePosixPath], into: Path) -> bool:
    """Extract the expected files from a tar stream, and no others. Return whether all arrived."""
    seen = b""
    arrived: set[PurePosixPath] = set()
    while not seen.endswith(START) and (byte := stream.read(1)):
        seen = seen[-len(START) :] + byte
    with suppress(tarfile.TarError), tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in archive:
            path = PurePosixPath(member.name)
            # tar sends a file's content once, and any further path to it as a hard link.
            first = PurePosixPath(member.linkname) if member.islnk() else None
            if path not in expected or not (member.isfile() or first in arrived):
                continue
            content = (into / first).open("rb") if first else archive.extractfile(member)
            with content or io.BytesIO() as source, atomic_file(into / path) as file:
                shutil.copyfileobj(source, file)
            (into / path).chmod((into / path).stat().st_mode & (member.mode | 0o600))
            arrived.add(path)
    stream.read()
    return arrived == expected


def _lacks_control_path(host: str) -> bool:
    """Return whether the user's ssh configuration leaves connection sharing unset."""
    reply = subprocess.run(["ssh", "-G", host], stdin=subprocess.DEVNULL, capture_output=True)
    return reply.returncode == 0 and not re.search(rb"^controlpath ", reply.stdout, re.MULTILINE)


def _close(host: str, socket: Path) -> None:
    if socket.exists():
        command = ["ssh", f"-oControlPath={socket}", "-Oexit", host]
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    shutil.rmtree(socket.parent, ignore_errors=True)
