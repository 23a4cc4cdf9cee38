"""Records `stored/`: tiny sweeps as the first release left them on disk, and what it made of them.

Run it with the Python of a checkout of that release, and never with later code:

    RELEASE/.venv/bin/python tests/compatibility/stored_sweeps.py
"""

import json
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import torch
from pinning import (
    FUNCTION,
    HERE,
    INPUTS,
    REPOSITORY,
    output_of,
    projections,
    read_json,
    working_in,
    write_json,
    write_spec,
)

import lengen_hpc
from lengen_hpc import api

STORED = HERE / "stored"

TRAINED = {"n_layers": 1, "n_embd": 12, "n_heads": 2, "batch_size": 13, "lr": 0.01}
TRAINED |= {"max_iters": 31, "eval_every": 20, "eval_samples": 37}
SPECS = {
    "sorting": {
        "study": "sorting",
        "params": TRAINED
        | {"vocab_n": 7, "test_min_k": 4, "test_max_k": 5, "use_mlp": False, "max_iters": 91},
        "grid": {"train_max_k": [3, 4], "seed": [1, 2]},
    },
    "addition": {
        "study": "addition",
        "params": TRAINED | {"test_max_digits": 3, "hint_symbols": 7, "mlp_ratio": 1},
        "grid": {
            "position": ["fire"],
            "randomize_positions": [False],
            "train_max_digits": [1, 2],
            "init_seed": [1, 2],
        },
        "include": [{"position": "coupling", "max_positions": 9, "train_max_digits": 2}],
    },
    "charlm": {
        "study": "charlm",
        "params": TRAINED | {"corpus": "verse.txt", "train_length": 7, "mlp_ratio": 1},
        "grid": {"position": ["learned", "rope"], "seed": [1, 2]},
    },
    "rope": {
        "study": "rope",
        "params": {"model": "./model", "documents": "verse.txt", "passkey_trials": 1}
        | {"evaluator": "./evaluator", "short_context": 17, "short_stride": 61},
        "grid": {"method": ["none", "yarn"], "context": [131, 203]},
    },
    "function": {
        "study": FUNCTION,
        "params": {"steps": 211},
        "grid": {"width": [3, 5], "seed": [1, 2]},
    },
}
# Their last task is stopped halfway, with a save.
INTERRUPTED = ("sorting", "function")
RESCORING = {
    "sorting": {"test_max_k": 7, "eval_samples": 53},
    "addition": {"test_max_digits": 4, "eval_samples": 53},
    "charlm": {"test_lengths": [9], "eval_samples": 53},
}
# These go to the stand-in for SLURM. Of the first, one task ends and one raises an exception.
FAILED = {"study": FUNCTION, "grid": {"width": [3, -1]}}
# Cancelled in the queue.
CANCELLED = {
    "study": "sorting",
    "grid": {"train_max_k": [2, 3, 4], "seed": [1, 2]},
    "exclude": [{"train_max_k": 4}],
    "search": {"axis": "train_max_k", "metric": "gen_em", "threshold": 0.9},
    "resources": {"gpus": 1, "cpus": 2, "mem": "2G", "time": "1:00:00", "tasks_per_gpu": 1},
}


@contextmanager
def in_a_copy():
    """Of the stored sweeps, beside their inputs."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(STORED, folder, dirs_exist_ok=True)
        with working_in(Path(folder).resolve()) as root:
            yield root


def overrides(name):
    return [f"{key}={value}" for key, value in RESCORING[name].items()]


def folder_of(name, number):
    (folder,) = Path("checkpoints", name).rglob(f"task_{number:04d}")
    return folder


def logits(model):
    with torch.no_grad():
        return model(torch.tensor([[1, 4, 2, 6, 3]]))[0, -1, :7].tolist()


def scores(name, number):
    result = read_json(folder_of(name, number) / "result.json")
    return {key: result[key] for key in ("metrics", "details", "diverged")}


def ending(name):
    """Of the last task. The function returns its weights among its scores."""
    if name == "function":
        return scores(name, 3)
    return projections(lengen_hpc.load(name, 3).state_dict())


def shape(value, path=""):
    """Each key in a JSON value, as a path, with the kind of what it holds unless that is null."""
    kinds = {int: "number", float: "number"}
    found = (
        {path}
        if value is None
        else {path, f"{path}: {kinds.get(type(value), type(value).__name__)}"}
    )
    if isinstance(value, dict):
        found = found.union(*(shape(each, f"{path}.{key}") for key, each in value.items()))
    if isinstance(value, list):
        found = found.union(*(shape(each, f"{path}[]") for each in value))
    return found


def typed(paths):
    """Less the plain paths that a typed one implies."""
    implied = {path.partition(": ")[0] for path in paths if ": " in path}
    return sorted(set(paths) - implied)


def json_shapes(name):
    commands = {
        "status": [name],
        "decode": [name, "0-3"],
        "aggregate": [name],
        "submit": [f"{name}.yaml", "--dry-run"],
        "resume": [name, "--dry-run"],
    }
    if name == "sorting":
        commands["compare"] = [name, name]
    outputs = {each: output_of(each, *words, "--json") for each, words in commands.items()}
    return {command: shape(json.loads(output)) for command, output in outputs.items()}


def interrupt(name):
    words = ["submit", f"{name}.yaml", "--workers", "1", "--set", "save_every_seconds=0"]
    process = subprocess.Popen([sys.executable, "-m", "lengen_hpc", *words])
    while not any(Path("checkpoints", name).rglob("task_0003/resume_*.pt")):
        assert process.poll() is None
        time.sleep(0.002)
    process.send_signal(signal.SIGINT)
    process.wait()
    assert api.status(name).statuses[3].state == "cancelled", "it finished first; try again"


def record_sweep(name):
    spec = write_spec(name, SPECS[name])
    if name in INTERRUPTED:
        axis, values = next(iter(SPECS[name]["grid"].items()))
        for where in ("seed=1", f"{axis}={values[0]}"):
            api.submit(spec, where=[where], workers=1)
        interrupt(name)
    else:
        api.submit(spec, workers=1)
    statuses = api.status(name).statuses
    expected = {
        "states": [each.state for each in statuses],
        "identities": [each.task.params.identity() for each in statuses],
    }
    if name in RESCORING:
        done = [each.task.id for each in statuses if each.result]
        expected["logits"] = {task: logits(lengen_hpc.load(name, task)) for task in done}
    return expected | {f"{key} --json": typed(each) for key, each in json_shapes(name).items()}


def record_on_slurm(folder):
    sys.path.insert(0, str(REPOSITORY / "tests/support"))
    from project import Project
    from slurm_standin.cluster import Cluster

    project, cluster = Project(folder / "on_slurm"), Cluster(folder / "cluster")
    shutil.copy(INPUTS / "line_fit.py", project.path)
    project.use(cluster)
    try:
        cluster.set(slots=1)
        project.run("submit", project.spec("failed", **FAILED))
        cluster.drain()
        cluster.set(slots=0)
        project.run("submit", project.spec("cancelled", **CANCELLED))
        project.run("cancel", "cancelled")
        cluster.drain()
        keys = ("id", "state", "cause", "job", "spare", "metrics")
        tasks = {name: project.tasks("status", name) for name in ("failed", "cancelled")}
    finally:
        cluster.shut_down()
    keep(project.path)
    return {name: [{key: task[key] for key in keys} for task in tasks[name]] for name in tasks}


def keep(root):
    """Copy all but the code, the scripts and the figures."""
    ignore = shutil.ignore_patterns("code", "*.sh", "*.pkl", "*.lock")
    shutil.copytree(root / "checkpoints", STORED / "checkpoints", ignore=ignore, dirs_exist_ok=True)
    for path in (*root.glob("*.yaml"), *root.glob("analysis/*/*.csv")):
        (copy := STORED / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    for path in STORED.rglob("*"):
        if path.suffix in (".json", ".jsonl", ".out", ".err") or path.name == "log.txt":
            path.write_text(scrubbed(path.read_text(), root))


def scrubbed(text, root):
    """With nothing that tells of the machine that recorded it."""
    for real, made_up in (
        (root, "/home/ada/project"),
        (Path(torch.__file__).parents[1], "/home/ada/site-packages"),
        (sys.base_prefix, "/usr"),
        (Path(lengen_hpc.__file__).parents[1], "/home/ada/lengen"),
    ):
        text = text.replace(str(real), made_up)
    text = re.sub(rf"\b{re.escape(socket.gethostname())}\b", "login1", text)
    text = re.sub(r'("user": ?)"[^"]*"', r'\1"ada"', text)
    # Long ago by any clock, since a job on another host counts as alive while it is young.
    return re.sub(r"\b\d{4}-\d\d-\d\d(?=[T ])", "2025-01-01", text)


def main():
    shutil.rmtree(STORED, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        with working_in(Path(scratch, "stored")) as root:
            expected = {name: record_sweep(name) for name in SPECS}
            keep(root)
            for name in RESCORING:
                api.submit(f"{name}.yaml", overrides=overrides(name), workers=1)
                expected[name]["scored_again"] = scores(name, 1)
        with working_in(Path(scratch, "undisturbed")):
            for name in INTERRUPTED:
                api.submit(write_spec(name, SPECS[name]), where=["seed=2"], workers=1)
                expected[name]["undisturbed"] = ending(name)
        expected["on_slurm"] = record_on_slurm(Path(scratch))
    write_json(STORED / "expected.json", expected)


if __name__ == "__main__":
    main()
