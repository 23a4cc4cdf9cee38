"""Scripts that a site profile may name as its `python`, and that mishandle SLURM's signals."""

import sys

WITHOUT_EXEC = """
PYTHON "$@"
exit $?
"""
# Like a container's daemon, it starts Python outside the job's processes, and only waits for it.
# The pipe is opened for reading too, or the writer would wait for ever once the job is killed.
SWALLOWS_SIGNALS = """
trap '' USR2
mkfifo "$MARKS/status-$$"
(setsid bash -c 'PYTHON "$@"; echo $? 1<> "$0"' "$MARKS/status-$$" "$@" &)
read -r status < "$MARKS/status-$$"
exit $status
"""


def write_wrapper(project, script):
    project.add_programs("mkfifo", "setsid")
    path = project.marks / "wrapper"
    path.write_text("#!/bin/bash" + script.replace("PYTHON", sys.executable))
    path.chmod(0o755)
    return str(path)
