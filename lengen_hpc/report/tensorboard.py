"""Each task's `metrics.jsonl` as a TensorBoard event file."""

import re
import shutil
import time
from pathlib import Path

from lengen_hpc.errors import InputError
from lengen_hpc.formatting import format_value
from lengen_hpc.store.files import atomic_file
from lengen_hpc.store.metrics_log import logged_numbers
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import METRICS

FOLDER = "tensorboard"
# A file system takes names of at most 255 bytes.
MAX_NAME = 200


def require_tensorboard() -> None:
    try:
        __import__("tensorboard")
    except ImportError:
        raise InputError(
            "--tensorboard needs the package tensorboard: pip install tensorboard"
        ) from None


def write_event_files(sweep: Sweep) -> list[Path]:
    """Write an event file for each task that has logged anything, and return the files' paths."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    folder, paths, now = sweep.folder.analysis / FOLDER, [], time.time()
    for old in folder.glob("task_*"):
        shutil.rmtree(old)
    for task in sweep.tasks:
        if not (rows := list(logged_numbers(sweep.path_of(task) / METRICS))):
            continue
        paths.append(folder / _run_name(sweep, task) / f"events.out.tfevents.{now:.0f}.lengen")
        with atomic_file(paths[-1]) as file:
            writer = RecordWriter(file)
            writer.write(Event(wall_time=now, file_version="brain.Event:2").SerializeToString())
            for row in rows:
                values = [{"tag": key, "simple_value": row[key]} for key in row if key != "step"]
                event = Event(wall_time=now, step=int(row["step"]), summary={"value": values})
                writer.write(event.SerializeToString())
    return paths


def _run_name(sweep: Sweep, task: Task) -> str:
    """Name a task by its id and its swept parameters, so that TensorBoard can filter by them."""
    values = task.description()
    pairs = (f"{name}={format_value(values[name])}" for name in sweep.varying() if name in values)
    return re.sub(r"[^\w=,.+-]", "_", ",".join([task.id, *pairs]), flags=re.ASCII)[:MAX_NAME]
