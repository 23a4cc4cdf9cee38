"""Starting Python processes by forking a server that has done the slow imports.

Imports are most of the time that a command, a job or a SLURM stand-in program takes, and the tests
start thousands of them. `warm_server.py` is the server, and this is its client. It also runs as a
program, `python warm_start.py ADDRESS ARGUMENT...`, so it imports only modules written in C.
"""

import _socket
import marshal
import os
import sys


class WarmProcess:
    """Runs `python ARGUMENTS` as a real process with its own session, streams and environment."""

    def __init__(self, address, arguments, *, cwd, env, streams):
        """`streams` are the file descriptors of stdin, stdout and stderr."""
        connection = _socket.socket(_socket.AF_UNIX)
        connection.connect(address)
        descriptors = b"".join(stream.to_bytes(4, sys.byteorder) for stream in streams)
        connection.sendmsg([b"\n"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
        connection.sendall(marshal.dumps({"arguments": arguments, "cwd": cwd, "env": dict(env)}))
        self._replies = os.fdopen(connection.detach(), "rb")
        self.pid = int(self._replies.readline())
        self.returncode = None

    def wait(self):
        if self.returncode is None:
            with self._replies:
                self.returncode = int(self._replies.readline())
        return self.returncode

    def send_signal(self, number):
        os.kill(self.pid, number)


if __name__ == "__main__":
    address, *arguments = sys.argv[1:]
    cwd = os.path.realpath(os.curdir)
    sys.exit(WarmProcess(address, arguments, cwd=cwd, env=os.environ, streams=[0, 1, 2]).wait())
