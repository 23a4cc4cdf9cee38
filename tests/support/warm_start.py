"""Starting Python processes by forking a server that has done the slow imports.

Imports are most of the time that a command or a job takes on a toy sweep, and the tests start
about a thousand. A `WarmProcess` is a real process, with its own session, streams and environment.
`warm_server.py` is the server. This is its client, which the SLURM stand-in imports too.
"""

import json
import os
import signal
import socket
from contextlib import suppress


class WarmProcess:
    """Runs `python ARGUMENTS`, with the part of `subprocess.Popen`'s interface that tests use."""

    def __init__(self, address, arguments, *, cwd, env, streams):
        """`streams` are the file descriptors of stdin, stdout and stderr."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(address)
            socket.send_fds(connection, [b"\n"], streams)
            request = {"arguments": arguments, "cwd": str(cwd), "env": dict(env)}
            connection.sendall(json.dumps(request).encode() + b"\n")
            self._replies = connection.makefile()
        self.pid = int(self._replies.readline())
        self.returncode = None

    def wait(self):
        if self.returncode is None:
            with self._replies:
                self.returncode = int(self._replies.readline())
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)
