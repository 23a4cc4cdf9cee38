"""Where files are pulled from: a folder here, or one on a host that the user's own ssh reaches."""

import os
import re
import shlex
import shutil
import subprocess
import tarfile
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO

from lengen_hpc.errors import InputError, LengenError, warn
from lengen_hpc.signals import IS_POSIX
from lengen_hpc.store.files import atomic_file
from lengen_hpc.store.folder import ANALYSIS, CHECKPOINTS

# A login script may print a greeting before our own output.
START = b"\0lengen\0"
PRINT_START = r"printf '\0lengen\0'"

# How long the connection outlives a process that is killed before it can close it.
IDLE_SECONDS = 60


class Ssh:
    """The connection opens with the first command, and closes when this object is dropped."""

    def __init__(self, host: str) -> None:
        if shutil.which("ssh") is None:
            raise LengenError(f"ssh is not on the PATH, and {host} needs it")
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


@dataclass(frozen=True)
class Source:
    host: str | None
    root: PurePosixPath

    def __str__(self) -> str:
        return f"{self.host}:{self.root}" if self.host else str(self.root)

    def files(self, sweep: str | None) -> list[PurePosixPath]:
        """The files of one sweep, or of all, from the root."""
        tops = [f"{top}/{sweep}" if sweep else top for top in (CHECKPOINTS, ANALYSIS)]
        if self.host is None:
            root = Path(self.root)
            if not root.is_dir():
                raise InputError(f"{root} is not a folder")
            found = (path for top in tops for path in (root / top).rglob("*") if path.is_file())
            return [PurePosixPath(path.relative_to(root).as_posix()) for path in found]
        # Either folder may be absent, and jobs remove files while find looks.
        find = f"find -H {shlex.join(tops)} -type f -print0 2>/dev/null"
        script = f"{PRINT_START}; {find}; exit 0"
        reply = subprocess.run(self._ssh(script), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        if reply.returncode:
            raise LengenError(f"{self} cannot be read: ssh ended with status {reply.returncode}")
        names = reply.stdout.partition(START)[2].split(b"\0")
        paths = (PurePosixPath(os.fsdecode(name)) for name in names if name)
        return [path for path in paths if not path.is_absolute() and ".." not in path.parts]

    def fetch(self, paths: Sequence[PurePosixPath], into: Path, like: Path) -> None:
        """Copy files into an empty folder. rsync reuses those that `like` already has."""
        if self.host is None:
            for path in paths:
                (into / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(self.root / path, into / path)
            return
        if not (self._with_rsync(paths, into, like) or self._with_tar(paths, into)):
            raise LengenError(f"the copy from {self} broke off, so nothing here was changed")

    def _with_rsync(self, paths: Sequence[PurePosixPath], into: Path, like: Path) -> bool:
        """Either end may lack it, which the other way then makes good."""
        # On Windows it would take the drive of a local path for a host.
        if not IS_POSIX or shutil.which("rsync") is None:
            return False
        flags = ["--times", "--from0", "--files-from=-", f"--link-dest={like}"]
        # Releases differ in how they quote a remote path, so the remote shell goes there first.
        flags.append(f"--rsync-path={self._go_to_root()} && rsync")
        if options := self._connection.options:
            flags.append(f"--rsh={shlex.join(['ssh', *options])}")
        command = ["rsync", *flags, f"{self.host}:./", str(into)]
        # Its stderr is ssh's too, which may have something to tell or ask the user.
        reply = subprocess.run(command, input=_listing(paths), stdout=subprocess.DEVNULL)
        if reply.returncode:
            warn(f"rsync ended with status {reply.returncode}, so the files are copied with tar")
        return reply.returncode == 0

    def _with_tar(self, paths: Sequence[PurePosixPath], into: Path) -> bool:
        # From a file, since ssh would stop reading a pipe while nobody reads its output.
        with tempfile.TemporaryFile() as listing:
            listing.write(_listing(paths))
            listing.seek(0)
            command = self._ssh(f"{PRINT_START}; tar --null -T - -cf -")
            with subprocess.Popen(command, stdin=listing, stdout=subprocess.PIPE) as ssh:
                is_whole = ssh.stdout is not None and _unpack(ssh.stdout, set(paths), into)
        return is_whole and ssh.returncode == 0

    @cached_property
    def _connection(self) -> Ssh:
        return Ssh(str(self.host))

    def _ssh(self, script: str) -> list[str]:
        # Through sh, since the login shell may be of another family.
        whole = f"{self._go_to_root()} || exit 2; {script}"
        return ["ssh", *self._connection.options, str(self.host), shlex.join(["sh", "-c", whole])]

    def _go_to_root(self) -> str:
        """ssh starts in the home folder."""
        path = self.root.relative_to("~") if self.root.parts[:1] == ("~",) else self.root
        return shlex.join(["cd", str(path) if path.is_absolute() else f"./{path}"])


def _listing(paths: Sequence[PurePosixPath]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def _unpack(stream: IO[bytes], awaited: set[PurePosixPath], into: Path) -> bool:
    """Whether all the awaited files came. No other is written."""
    seen = b""
    while not seen.endswith(START) and (byte := stream.read(1)):
        seen = seen[-len(START) :] + byte
    with suppress(tarfile.TarError), tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in archive:
            path = PurePosixPath(member.name)
            if path in awaited and (content := archive.extractfile(member)):
                with atomic_file(into / path) as file:
                    shutil.copyfileobj(content, file)
                awaited.remove(path)
    stream.read()
    return not awaited


def read_source(text: str) -> tuple[Source, str | None]:
    """`HOST:PATH` or a folder, with the sweep's name if the path is of one and not of a root."""
    host, path = None, PurePosixPath(Path(text).expanduser().absolute().as_posix())
    is_here = Path(text).drive or Path(text).exists()
    if (match := re.fullmatch(r"([^/:]+):(.*)", text, re.DOTALL)) and not is_here:
        host, path = match[1], PurePosixPath(match[2])
        if not re.fullmatch(r"\w[\w.@+-]*", host):
            raise InputError(f"{host!r} is not a host; write HOST:PATH or USER@HOST:PATH")
    if path.parent.name in (CHECKPOINTS, ANALYSIS):
        return Source(host, path.parent.parent), path.name
    return Source(host, path.parent if path.name in (CHECKPOINTS, ANALYSIS) else path), None


def _lacks_control_path(host: str) -> bool:
    """Where the user's configuration shares connections, one may be open already."""
    reply = subprocess.run(["ssh", "-G", host], stdin=subprocess.DEVNULL, capture_output=True)
    return reply.returncode == 0 and not re.search(rb"^controlpath ", reply.stdout, re.MULTILINE)


def _close(host: str, socket: Path) -> None:
    if socket.exists():
        command = ["ssh", f"-oControlPath={socket}", "-Oexit", host]
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    shutil.rmtree(socket.parent, ignore_errors=True)
