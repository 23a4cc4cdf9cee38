"""The server behind `warm_start.WarmProcess`: `python warm_server.py ADDRESS MODULE...`."""

import atexit
import ctypes
import gc
import importlib
import marshal
import os
import runpy
import select
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from functools import cache
from pathlib import Path

USUAL_MODULES = (
    *("lengen_hpc.__main__", "lengen_hpc.cli.progress"),
    *("lengen_hpc.cluster.finisher", "lengen_hpc.worker.supervisor"),
    *("lengen_hpc.report.writing", "lengen_hpc.studies.command.run"),
    *("submitit", "jinja2", "pandas", "scipy.stats", "filelock"),
)
JOB_MODULES = ("lengen_hpc.job", "lengen_hpc.worker.supervisor", "lengen_hpc.studies.command.run")
"""All that most tasks need. A small server is much quicker to fork."""
TORCH_MODULES = (
    *("torch", "lengen_hpc.training.recipe", "lengen_hpc.explain.page"),
    *("lengen_hpc.report.figures.standard", "matplotlib.backends.backend_pdf", "fontTools.subset"),
)
PR_SET_CHILD_SUBREAPER = 36


@cache
def server_address(modules):
    """Start a server that has imported these modules and ends with this process."""
    # Not under TMPDIR, which can be too long for a socket's path.
    folder = tempfile.TemporaryDirectory(prefix="warm-", dir="/tmp")
    address = f"{folder.name}/socket"
    server = subprocess.Popen(
        [sys.executable, __file__, address, *modules],
        env=os.environ | {"OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    atexit.register(folder.cleanup)
    atexit.register(server.communicate)
    assert server.stdout.readline() == b"ready\n"
    return address


def serve(address, modules):
    for name in modules:
        importlib.import_module(name)
    gc.freeze()
    sys.path.remove(str(Path(__file__).parent))  # A process gets only its own PYTHONPATH.
    os.fsync = lambda descriptor: None  # No test cuts the power, and a snapshot has many files.
    if frozen := sys.modules.get("lengen_hpc.snapshot.frozen"):
        _lend_bytecode(frozen)
    if "torch" in modules:
        _start_local_workers_warm(address)
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        print("ready", flush=True)
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            with listener.accept()[0] as connection:
                if not os.fork():
                    listener.close()
                    _exit_after(_supervise, connection)
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
    os._exit(0)


def _lend_bytecode(frozen):
    """Give each new snapshot the bytecode that `conftest.py` has compiled, which Python checks."""
    write, package = frozen.Snapshot.write, frozen.PACKAGE
    caches = list(package.rglob("__pycache__"))

    def write_with_bytecode(snapshot, folder):
        write(snapshot, folder)
        for bytecode in caches:
            with suppress(OSError):
                (folder.code(snapshot.version) / bytecode.relative_to(package.parent)).symlink_to(
                    bytecode
                )

    frozen.Snapshot.write = write_with_bytecode


def _start_local_workers_warm(address):
    """Spare each the import of torch. It is then no child of the command, and gets no signal."""
    local = importlib.import_module("lengen_hpc.cluster.local")
    client = shlex.join(
        [sys.executable, "-IS", str(Path(__file__).with_name("warm_start.py")), address]
    )
    launch, python = local.launch, shlex.quote(sys.executable)
    local.launch = lambda *arguments: launch(*arguments).replace(python, client, 1)


def _supervise(connection):
    """Fork the requested process, and reply with its PID and then with its exit code."""
    # Reap its orphans here, which a container's init may never do.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    _, streams, _, _ = socket.recv_fds(connection, 1, 3)
    with connection.makefile("rb") as file:
        request = marshal.load(file)
    if not (pid := os.fork()):
        os.setsid()
        for target, descriptor in enumerate(streams):
            os.dup2(descriptor, target)
            os.close(descriptor)
        connection.sendall(b"%d\n" % os.getpid())
        connection.close()
        _exit_after(_run_python, **request)
    for descriptor in (*streams, 1, 2):
        os.close(descriptor)
    with suppress(ChildProcessError):
        while True:
            ended, status = os.wait()
            if ended == pid:
                with suppress(BrokenPipeError):
                    connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(status))


def _run_python(arguments, cwd, env):
    """Do what `python [-I] -m MODULE ...` or `python -u SNAPSHOT ...` would."""
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if arguments[0] == "-I":
        del arguments[0]
    else:
        sys.path[:0] = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
        with suppress(ModuleNotFoundError):
            sys.modules.pop("sitecustomize", None)
            importlib.import_module("sitecustomize")
    flag, target, *rest = arguments
    sys.argv = [target, *rest]
    if flag == "-m":
        sys.path.insert(0, cwd)
        sys.modules.pop(target, None)
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        sys.stdout.reconfigure(write_through=True)
        # The modules that are already imported are equal to the snapshot's. The rest come from it.
        sys.modules["lengen_hpc"].__path__ = [f"{target}/lengen_hpc"]
        runpy.run_path(target, run_name="__main__")


def _exit_after(function, *arguments, **keywords):
    """Call a function and exit as Python does, but without the slow teardown of modules."""
    atexit._clear()
    status = 0
    try:
        function(*arguments, **keywords)
    except SystemExit as error:
        status = error.code or 0
        if isinstance(status, str):
            print(status, file=sys.stderr)
            status = 1
    except BaseException:
        traceback.print_exc()
        status = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(status)


if __name__ == "__main__":
    serve(sys.argv[1], sys.argv[2:])
