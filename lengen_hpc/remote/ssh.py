"""The user's own ssh, logging in once for several commands: a login may ask for a second factor."""

import re
import shutil
import subprocess
import tempfile
import weakref
from pathlib import Path

from lengen_hpc.errors import LengenError
from lengen_hpc.signals import IS_POSIX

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


def _lacks_control_path(host: str) -> bool:
    """Where the user's configuration shares connections, one may be open already."""
    reply = subprocess.run(["ssh", "-G", host], stdin=subprocess.DEVNULL, capture_output=True)
    return reply.returncode == 0 and not re.search(rb"^controlpath ", reply.stdout, re.MULTILINE)


def _close(host: str, socket: Path) -> None:
    if socket.exists():
        command = ["ssh", f"-oControlPath={socket}", "-Oexit", host]
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    shutil.rmtree(socket.parent, ignore_errors=True)
