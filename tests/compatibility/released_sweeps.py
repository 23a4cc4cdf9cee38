"""Records `released/RELEASE/SWEEP`: tiny sweeps as a release stored them, and what it made of them.

    python tests/compatibility/released_sweeps.py first|second|third

Every command runs the released code. The user's files are those in `released/project`. Most sweeps
are left unfinished. After they are copied, the release resumes them, and `RELEASE.json` holds what
it reported before and after.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, suppress
from pathlib import Path
from unittest import mock

import psutil
from edited_sweeps import keep
from pinning import HERE, read_tables, write_json
from releases import extract_release

RELEASED = HERE / "released"

TINY = "n_layers: 1, n_embd: 4, n_heads: 1, batch_size: 5, lr: 0.03, eval_samples: 7"
ALGORITHMIC = f"""study: algorithmic
params: {{{TINY}, problem: parity, mlp_ratio: 1, max_iters: 9, stop_samples: 7, curve_samples: 3,
  train_max_length: 4, test_max_length: 6, save_every_seconds: 0}}
"""
SUBCLASS = f"""study: subclass:OwnStudy
params: {{{TINY}, use_mlp: false, max_iters: 9, vocab_n: 5, train_max_k: 3, test_min_k: 4,
  test_max_k: 4, init_from: gpt2}}
"""
ADD = "command: python add.py {step} {dir} {previous}\nmetrics: {total: total}\n"
SPECS = {
    "kept": "study: edited:run\ngrid: {seed: [1, 2]}\n",
    "algorithmic": ALGORITHMIC
    + "grid: {position: [learned]}\ninclude: [{position: rope, max_iters: 90}]\n",
    "stages": ALGORITHMIC
    + "grid: {position: [rope]}\nstages: [{train_max_length: 5}, {max_iters: 90}]\n",
    "shorter": ALGORITHMIC + "grid: {position: [none]}\nstages: [{train_max_length: 2}]\n",
    "started": ALGORITHMIC + "grid: {position: [none], init_from: [start.pt]}\n",
    "encoding": ALGORITHMIC + "grid: {position: ['encoding:Decay'], position.rate: [0.25]}\n",
    "subclass": SUBCLASS,
    # The second release ignored a subclass's dropout. `overriding/` covers that.
    "no_dropout": SUBCLASS + "grid: {dropout: [0]}\n",
    # The first release stored a dataclass within a dataclass as one value.
    "nested": """study: functions:dotted
grid: {seed: [1, 2]}
""",
    "dotted": "study: functions:dotted\ngrid: {optimizer.lr: [0.125], seed: [1, 2]}\n",
    "tune": """study: functions:tuned
grid: {lr: [0.125, 0.25, 0.5], steps: [1, 3]}
tune: {over: [lr], budget: steps, by: 'min:loss'}
""",
    "search": """study: functions:searched
grid: {length: [1, 2, 3, 4]}
search: {axis: length, metric: score, threshold: 0.5}
""",
    "spellings": """command: python echo.py {seed} {a} {b} {c} {d} {e} --clip={clip} {sizes}
metrics: {checksum: 'checksum (.+)'}
params: {a: 4e4, b: 007, c: 2.0, d: False, e: 1e-3, clip: null, sizes: [1.50, 2]}
grid: {seed: [1, 2]}
""",
    "chained": ADD + "params: {step: 1.0}\nstages: [{step: 1e1}, {step: 1e2}]\n",
    "unchained": ADD.replace(" {previous}", "") + "params: {step: 1}\nstages: [{step: 2}]\n",
    "overwritten": ADD + "params: {step: 1}\nstages: [{step: 13}]\n",
}
SWEEPS = {
    "first": ["nested"],
    "second": ["algorithmic", "no_dropout", "dotted", "spellings"],
    "third": [name for name in SPECS if name not in ("nested", "algorithmic", "no_dropout")],
}
# The task of each sweep that is cancelled halfway, with a save.
CANCELLED = {"algorithmic": 1, "stages": 2}
TRAINED = ("algorithmic", "stages", "shorter", "started", "encoding", "subclass", "no_dropout")
TOKENS = [[1, 0, 4, 2]]
PRINT_LOGITS = f"""
import json, sys, torch, lengen_hpc
name, *tasks = sys.argv[1:]
models = {{task: lengen_hpc.load(name, task) for task in tasks}}
print(json.dumps({{task: models[task](torch.tensor({TOKENS}))[0, -1].tolist() for task in tasks}}))
"""


def command(*words):
    return [sys.executable, "-m", "lengen_hpc", *words]


def run(*words):
    """Run a command and return its output. Exit status 1 only means that a task has failed."""
    reply = subprocess.run(command(*words), stdout=subprocess.PIPE, text=True)
    assert reply.returncode in (0, 1), words
    return reply.stdout


def submit(name):
    words = ["submit", f"{name}.yaml", "--local", "--workers", "1"]
    if name == "algorithmic":
        run(*words, "--where", "position=learned")
    if name in CANCELLED:
        cancel_halfway(name, subprocess.Popen(command(*words)))
    elif name == "kept":
        run(*words, "--where", "seed=1")
        Path("edited.py").write_text(Path("edited.py").read_text().replace("1 +", "10 +"))
        run(*words, "--keep")
    elif name == "started":
        (weights,) = (RELEASED / "third/shorter").rglob("task_0000/Final_*.pt")
        shutil.copy(weights, "start.pt")
        run(*words)
    else:
        run(*words)


def cancel_halfway(name, submitter):
    """Cancel a local run once its last task has saved. The task is paused while `cancel` starts."""
    saves = f"task_{CANCELLED[name]:04d}/resume_*.pt"
    while not any(Path("checkpoints", name).glob(saves)):
        assert submitter.poll() is None
        time.sleep(0.002)
    workers = psutil.Process(submitter.pid).children(recursive=True)
    for worker in workers:
        worker.suspend()
    canceller = subprocess.Popen(command("cancel", name))
    entries = Path("checkpoints", name, "journal")
    while not any("cancellation" in path.read_text() for path in entries.glob("0*/entry.json")):
        assert canceller.poll() in (None, 0)
        time.sleep(0.1)
    time.sleep(1)
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            worker.resume()
    canceller.wait()
    submitter.wait()
    assert any(Path("checkpoints", name).glob(saves)), "the task finished first; try again"


def reported(name):
    """Return what the release says of a sweep: its tasks, its tables and its models' logits."""
    tasks = json.loads(run("decode", name, "--json", f"0-{last_task(name)}"))["tasks"]
    keys = ("id", "state", "params", "metrics")
    report = {"tasks": [{key: task[key] for key in keys} for task in tasks]}
    report["tables"] = read_tables(Path("analysis", name))
    if name in TRAINED:
        done = [task["id"] for task in tasks if task["state"] == "done"]
        script = [sys.executable, "-c", PRINT_LOGITS, name, *done]
        report["logits"] = json.loads(subprocess.check_output(script))
    return report


def last_task(name):
    return len(json.loads(Path("checkpoints", name, "manifest.json").read_text())["tasks"]) - 1


def record(name, root, copy, package):
    """Run a sweep in a project of its own, copy the project, and return the release's reports."""
    root.mkdir(parents=True)
    (root / f"{name}.yaml").write_text(SPECS[name])
    for path in (RELEASED / "project").glob("*.py"):
        if re.search(rf"\b{path.stem}(:\w|\.py)", SPECS[name]):
            shutil.copy(path, root)
    with chdir(root):
        submit(name)
        if name in CANCELLED:
            run("aggregate", name)
        report = reported(name)
        keep(root, copy, package)
        if any(task["state"] != "done" for task in report["tasks"]):
            with mock.patch.dict(os.environ, MARKS="1"):
                run("resume", name)
            report["resumed"] = reported(name)
            del report["resumed"]["tables"]
    return report


def main(release):
    with tempfile.TemporaryDirectory() as scratch:
        package = Path(scratch, "release").resolve()
        extract_release(release, package)
        os.environ.update(PYTHONPATH=str(package), OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
        shutil.rmtree(RELEASED / release, ignore_errors=True)
        expected = {}
        for name in SWEEPS[release]:
            root = Path(scratch, name, "home", "project").resolve()
            expected[name] = record(name, root, RELEASED / release / name, package)
    write_json(RELEASED / f"{release}.json", expected, depth=3)


if __name__ == "__main__":
    main(sys.argv[1])
