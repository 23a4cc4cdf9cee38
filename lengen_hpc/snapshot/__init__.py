"""Running tasks on the user's project as it was submitted, and noticing what has changed since.

The terms of this package:

- A *snapshot* is the user's project and lengen_hpc itself, stored in the sweep's folder at `submit`
  (`frozen.py`). A file that is stored there is *frozen*. Large data is linked instead (`scan.py`).
- A *copy* is the working tree that one attempt of a task runs in. It is built from the snapshot and
  removed afterwards, except for what the task wrote (`task_copy.py`). The user's own files are the
  *originals*.
- The *recorder* runs in each of a task's Python processes, and logs what they use
  (`startup/sitecustomize.py`). From that log comes the task's list of *dependencies* (`reads.py`).
- A *fingerprint* is a short string that changes when a dependency does, such as a file's hash.
- A task is *stale* if a dependency has changed, since it ran, in a way that may affect its result
  (`stale.py`, `edits.py`). The user answers with `--redo` or `--keep`.
- A *version* is a group of runs that depended on the same code, data, libraries and environment
  variables (`versions.py`). Runs of different versions are not averaged. The name of a snapshot,
  which is a hash of its content, is also called its version.
"""
